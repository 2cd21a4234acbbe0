"""The pass `stablehlo-control-flow-to-scf`. Upstream's lowering to linalg leaves control flow alone."""

from __future__ import annotations

from collections.abc import Sequence

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.ir_types import Module, Operation, Region, Value
from imlir.worker.ir.builder import Builder
from imlir.worker.ir.editing import replace
from imlir.worker.passes.lowering.tensors import extract


def run(module: Module) -> None:
    for op in reversed(queries.operations(module)):
        if (rewrite := _REWRITES.get(op.name)) and not _is_in_scalar_body(op):
            replace(op, rewrite(op, Builder(op)))


def _is_in_scalar_body(op: Operation) -> bool:
    """Such as a sort's comparator, which must stay StableHLO."""
    return any(outer.name.startswith("stablehlo.") and outer.name not in _REWRITES for outer in queries.ancestors(op))


def _move(source: Region, target: Region, is_condition: bool = False) -> None:
    source.blocks[0].append_to(target)
    block = target.blocks[0]
    terminator = queries.ops_of(block)[-1]
    at = Builder(terminator)
    if is_condition:
        at.op("scf.condition", [extract(at, terminator.operands[0]), *block.arguments])
    else:
        at.op("scf.yield", terminator.operands)
    terminator.erase()


def _while(op: Operation, at: Builder) -> Sequence[Value]:
    loop = at.op("scf.while", op.operands, op.results.types, 2)
    _move(op.regions[0], loop.regions[0], is_condition=True)
    _move(op.regions[1], loop.regions[1])
    return loop.results


def _if(op: Operation, at: Builder) -> Sequence[Value]:
    branch = at.op("scf.if", [extract(at, op.operands[0])], op.results.types, 2)
    for source, target in zip(op.regions, branch.regions, strict=True):
        _move(source, target)
    return branch.results


def _case(op: Operation, at: Builder) -> Sequence[Value]:
    """The last branch also serves any index out of range, so it is the default."""
    *cases, default = op.regions
    index = at.value("arith.index_cast", [extract(at, op.operands[0])], "index")
    numbers = ir.DenseI64ArrayAttr.get(list(range(len(cases))))
    switch = at.op("scf.index_switch", [index], op.results.types, len(op.regions), cases=numbers)
    for source, target in zip([default, *cases], switch.regions, strict=True):
        _move(source, target)
    return switch.results


_REWRITES = {
    "stablehlo.while": _while,
    "stablehlo.if": _if,
    "stablehlo.case": _case,
    "stablehlo.optimization_barrier": lambda op, at: list(op.operands),
}
