"""Number the user's ops in their locations, so that any op that a pass makes of them tells which it stands for."""

from __future__ import annotations

from collections.abc import Iterator

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.errors import Span
from imlir.shared.ir_types import Module, Operation
from imlir.shared.protocol.profiles import SourceOp
from imlir.worker.ir import context, locations

_TAG = "imlir.source_op"
"""The name of a file whose line numbers are the ops' numbers, from 1."""
_CONTROL = ("scf.", "affine.", "gpu.", "async.", "memref.", "stablehlo.while", "stablehlo.if", "stablehlo.case")
_NO_WORK = (".constant", ".yield", ".return", ".br", ".condition", ".terminator", ".poison", ".in_parallel")


def tag(module: Module, trace_input: bytes | None = None) -> list[SourceOp]:
    """If `module` is a stage, its ops get the numbers of the ops of its trace's input that they came from."""
    start = context.load(trace_input) if trace_input else None
    originals = list(_units(start.operation)) if start else []
    found = [*map(_described, originals)]
    by_location: dict[str, int] = {}
    by_span: dict[Span | None, int] = {}
    for number, (op, described) in enumerate(zip(originals, found, strict=True)):
        for inner in _members(op) if described.span else ():
            by_location.setdefault(str(inner.location), number)
            by_span.setdefault(queries.span_of(inner.location), number)
    if start:
        locations.fill(module)

    def origins(op: Operation) -> list[int]:
        spans = locations.read(op.location).spans
        exact = by_location.get(str(op.location)) if spans else None
        return [by_span[span] for span in spans if span in by_span] if exact is None else [exact]

    for op in _units(module.operation):
        if not (numbers := origins(op)):
            numbers = [len(found)]
            found.append(_described(op))
        for inner in _members(op):
            tags = [ir.Location.file(_TAG, number + 1, 1) for number in origins(inner) or numbers]
            inner.location = ir.Location.fused([inner.location, *tags])
    return found


def numbers_of(op: Operation) -> list[int]:
    """The innermost first."""
    return [span.line - 1 for span in locations.read(op.location).spans if span.source == _TAG]


def does_work(op_name: str) -> bool:
    return not op_name.endswith(_NO_WORK)


def _holds_code(op: Operation) -> bool:
    """Its regions are no mere formula for one element."""
    return op.name.endswith((".func", ".module")) or (len(op.regions) > 0 and op.name.startswith(_CONTROL))


def _units(root: Operation) -> Iterator[Operation]:
    for op in (op for block in queries.blocks_of(root) for op in queries.ops_of(block)):
        yield op
        yield from _units(op) if _holds_code(op) else ()


def _members(unit: Operation) -> list[Operation]:
    return [unit] if _holds_code(unit) else queries.operations(unit)


def _described(op: Operation) -> SourceOp:
    is_control = _holds_code(op) or op.name.endswith((".call", ".call_indirect", "cond_br"))
    return SourceOp(op.name, next(iter(locations.read(op.location).spans), None), is_control)
