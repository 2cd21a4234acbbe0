"""IR as the user's own tool prints it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from imlir.client.process import Worker
from imlir.client.tool import Tool
from imlir.passes.manager import as_text
from imlir.shared.errors import Crash, Error
from imlir.shared.protocol import requests, requests_tool
from imlir.shared.syntax.constants import SHOWN_ELEMENTS

_NAMES = "mlir-use-nameloc-as-prefix"
_SPLIT = re.compile(r"(?m)^// -----\n")


def by_tool(
    worker: Worker, tool: Tool, sources: Sequence[bytes], *, generic: bool = False, elide: bool, located: bool = False
) -> list[str | None]:
    """`None` for one that the tool cannot read, as when a pass of imlir's has made a dialect that it lacks."""
    try:
        flags = [f"--{_NAMES}"] * (_NAMES in tool.help.flags) + ["--mlir-print-op-generic"] * generic
        flags += [f"--mlir-elide-elementsattrs-if-larger={SHOWN_ELEMENTS}"] * elide
        flags += ["--mlir-print-debuginfo", "--mlir-print-local-scope"] * located
        joined = b"\n// -----\n".join(as_text(worker, source) for source in sources)
        texts = _SPLIT.split(tool.convert(joined, flags + ["--split-input-file"] * (len(sources) > 1), "printing"))
    except Error as error:
        if isinstance(error, Crash) and len(sources) == 1:
            raise
        texts = []
    if len(texts) == len(sources):
        return [_with_user_names(worker, text.strip("\n") + "\n") for text in texts]
    if len(sources) == 1:
        return [None]
    halves = sources[: len(sources) // 2], sources[len(sources) // 2 :]
    return [text for half in halves for text in by_tool(worker, tool, half, elide=elide, located=located)]


def by_bindings(worker: Worker, source: str | bytes, generic: bool, elide: bool) -> str:
    """Text that only a tool can read is shown as it is held."""
    try:
        return worker.call("printing", requests.print_module(source, generic, elide))
    except Crash:
        raise
    except Error:
        return source if isinstance(source, str) else source.decode(errors="replace")


def _with_user_names(worker: Worker, text: str) -> str:
    return worker.call("printing", requests_tool.with_user_names(text)) if "$" in text else text
