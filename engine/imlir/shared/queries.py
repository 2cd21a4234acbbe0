"""Ask the bindings about ops, locations and errors."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from imlir.shared import bindings
from imlir.shared.bindings import ir
from imlir.shared.errors import Diagnostic, Note, Span
from imlir.shared.syntax.tokens import STRING, unquoted

_POSITION = re.compile(rf"({STRING}):(\d+):(\d+)")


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
