"""IR on its way to and from the user's own tool, whose MLIR may be another than that of the bindings."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from imlir.shared import bindings, queries
from imlir.shared.errors import Error
from imlir.shared.syntax import tool_output
from imlir.worker.ir import context


def for_tool(source: str | bytes) -> str:
    """The generic form, with locations and blobs."""
    module = context.load(source)
    text = queries.generic_text(module, enable_debug_info=True).rstrip() + "\n"
    return text + tool_output.resources(bindings.printed(module.operation)) if "dense_resource<" in text else text


def cut_text(source: bytes, move: str, arguments: tuple[object, ...]) -> str | None:
    from imlir.worker.passes import shrink

    with _able_to_read(source):
        candidate = shrink.cut(source, move, arguments)
        return for_tool(candidate.bytecode) if candidate else None


def places_in_text(source: bytes, move: str) -> list[tuple[int, int]]:
    from imlir.worker.passes import shrink

    with _able_to_read(source):
        return shrink.places(source, move)


@contextlib.contextmanager
def _able_to_read(source: bytes) -> Iterator[None]:
    """The dialects tell terminators and dead ops, so they are done without only where they refuse the text."""
    try:
        context.load(source)
        is_refused = False
    except Error:
        is_refused = True
    with context.without_dialects() if is_refused else contextlib.nullcontext():
        yield
