"""Find the linalg ops that accumulate into `tensor.empty`, without running them."""

from __future__ import annotations

from imlir.shared import queries
from imlir.shared.bindings import linalg
from imlir.shared.errors import Diagnostic, Note
from imlir.shared.ir_types import Operation, Value
from imlir.worker.ir import context
from imlir.worker.passes.instrument.sanitizer.sites import described

_VIEWS = ("tensor.cast", "tensor.extract_slice", "tensor.expand_shape", "tensor.collapse_shape")
_HELP = "fill it first, with zeros for a sum: `%init = linalg.fill ins(%zero) outs({})`"


def unset_accumulators(text: str) -> list[Diagnostic]:
    module = context.load(text)
    return [
        _warning(op, empty)
        for op in queries.operations(module)
        if op.name.startswith("linalg.") and op.regions and op.results
        for position in range(len(op.operands) - len(op.results), len(op.operands))
        if (empty := _empty_behind(op.operands[position])) and _accumulates(op, position)
    ]


def _empty_behind(value: Value) -> Operation | None:
    while view := queries.producer(value, *_VIEWS):
        value = view.operands[0]
    # An empty sparse tensor holds zeros.
    return None if getattr(value.type, "encoding", None) else queries.producer(value, "tensor.empty")


def _accumulates(op: Operation, position: int) -> bool:
    """Its body reads that output, and some loop does not index it. A `select` may discard what is read."""
    arguments, maps = queries.body_of(op).arguments, linalg.get_indexing_maps(op)
    if not maps or len(arguments) != len(op.operands):
        return False
    users, written = queries.users(arguments[position]), maps[position].value
    may_discard = any(inner.name == "linalg.index" for inner in queries.operations(op)) and any(
        inner.name in ("arith.select", "scf.if") for inner in queries.operations(op)
    )
    return bool(users) and written.n_dims > len(written.results) and not may_discard


def _warning(op: Operation, empty: Operation) -> Diagnostic:
    user, source = described(op), described(empty)
    note = Note(f"{source} has a shape and no contents, so the result is undefined", source.span)
    message = f"{user} accumulates into `tensor.empty`"
    return Diagnostic(message, user.span, (note,), _HELP.format(source.label or "%empty"))
