"""The worker's MLIR context, and MLIR's errors as diagnostics."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from imlir import bindings
from imlir.bindings import ir
from imlir.errors import Diagnostic, Error, Note, Span
from imlir.syntax.tokens import STRING, unquoted

# A context never frees a constant or a location, so it is replaced once it has read this much.
_BYTES_PER_CONTEXT = 32 << 20
_POSITION = re.compile(rf"({STRING}):(\d+):(\d+)")

_context: Any = None
_dialects: tuple[str, ...] = ()
_bytes_read = 0
preloaded: set[str] = set()
"""The transform libraries that the context holds. Loading one twice is an error."""


def renew() -> None:
    global _context, _bytes_read
    _context, _bytes_read = bindings.new_context(_dialects), 0
    preloaded.clear()


def use_dialects(definitions: tuple[str, ...]) -> None:
    """From the next call on. A context cannot unload a dialect, so this takes a new one."""
    global _dialects
    earlier, _dialects = _dialects, definitions
    try:
        renew()
    except (ir.MLIRError, RuntimeError) as error:
        _dialects = earlier
        said = diagnostic_of(error) if isinstance(error, ir.MLIRError) else Diagnostic(str(error))
        raise Error(f"cannot load the dialect: {said.message}", said.span) from None


@contextmanager
def entered() -> Iterator[None]:
    if _bytes_read > _BYTES_PER_CONTEXT:
        renew()
    with _context, ir.Location.unknown():
        yield


def parse(source: str | bytes, *, unregistered: bool = True) -> Any:
    """A verified module from text or bytecode. Raises `ir.MLIRError`."""
    global _bytes_read
    _bytes_read += len(source)
    if (b"dialect_resources" if isinstance(source, bytes) else "dialect_resources") in source:  # type: ignore[operator]
        # A context renames a resource whose name it has seen before.
        _bytes_read += _BYTES_PER_CONTEXT
    ir.Context.current.allow_unregistered_dialects = unregistered
    try:
        return ir.Module.parse(source)
    finally:
        ir.Context.current.allow_unregistered_dialects = True


def load(source: str | bytes) -> Any:
    """A module from IR that carries its own locations."""
    try:
        return parse(source)
    except ir.MLIRError as error:
        raise Error.of(diagnostic_of(error)) from None


def span_of(location: Any) -> Span | None:
    """The innermost position that a location mentions."""
    match = _POSITION.search(str(location))
    return Span(unquoted(match[1]), int(match[2]), int(match[3])) if match else None


def diagnostic_of(error: Any, place: Callable[[Span], Span | None] = lambda span: span) -> Diagnostic:
    """The first error of an `ir.MLIRError`, in MLIR's own words. `place` maps positions to the user's text."""
    if not error.error_diagnostics:
        return Diagnostic(str(error).strip())
    first, *others = error.error_diagnostics
    notes = [Note(note.message, span_of(note.location)) for note in first.notes]
    notes = [note for note in notes if not note.message.startswith(("see current operation", "Available dialects"))]
    notes += [Note(other.message) for other in others[:2] if other.message != first.message]
    return Diagnostic(first.message.strip(), span_of(first.location), tuple(notes)).map_spans(place)


def operations(root: Any) -> list[Any]:
    """`root` and all the ops in it, outer ones first. An exception inside `walk` would abort the process.

    The handles keep nothing alive: one dangles once `root` is dropped, or an op around it is erased.
    """
    found: list[Any] = []
    advance = ir.WalkResult.ADVANCE

    def collect(operation: Any) -> Any:
        found.append(operation)
        return advance

    root.operation.walk(collect, ir.WalkOrder.PRE_ORDER)
    return found


def symbol_name(operation: Any) -> str | None:
    attributes = operation.attributes
    return ir.StringAttr(attributes["sym_name"]).value if "sym_name" in attributes else None


def generic_text(root: Any, **options: Any) -> str:
    """The generic form of verified IR, with no aliases."""
    return bindings.printed(root.operation, print_generic_op_form=True, use_local_scope=True, **options)
