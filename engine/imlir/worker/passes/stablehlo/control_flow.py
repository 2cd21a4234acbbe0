"""The pass `stablehlo-control-flow-to-scf`. Upstream's lowering to linalg leaves control flow alone."""

from __future__ import annotations

from typing import Any

from imlir.shared import queries
from imlir.worker.ir.builder import Builder
from imlir.worker.ir.editing import replace


def run(module: Any) -> None:
    for op in reversed(queries.operations(module)):
        if (rewrite := _REWRITES.get(op.name)) and not _is_in_scalar_body(op):
            replace(op, rewrite(op, Builder(op)))


def _is_in_scalar_body(op: Any) -> bool:
    """Such as a sort's comparator, which must stay StableHLO."""
    while op := op.parent:
        if op.name.startswith("stablehlo.") and op.name not in _REWRITES:
            return True
    return False


def _scalar(at: Builder, tensor: Any) -> Any:
    return at.value("tensor.extract", [tensor], tensor.type.element_type)


def _move(source: Any, target: Any, is_condition: bool = False) -> None:
    source.blocks[0].append_to(target)
    block = target.blocks[0]
    terminator = block.operations[len(block.operations) - 1].operation
    at = Builder(terminator)
    if is_condition:
        at.op("scf.condition", [_scalar(at, terminator.operands[0]), *block.arguments])
    else:
        at.op("scf.yield", terminator.operands)
    terminator.erase()


def _while(op: Any, at: Builder) -> Any:
    loop = at.op("scf.while", op.operands, op.results.types, 2)
    _move(op.regions[0], loop.regions[0], is_condition=True)
    _move(op.regions[1], loop.regions[1])
    return loop.results


def _if(op: Any, at: Builder) -> Any:
    branch = at.op("scf.if", [_scalar(at, op.operands[0])], op.results.types, 2)
    for source, target in zip(op.regions, branch.regions, strict=True):
        _move(source, target)
    return branch.results


def _case(op: Any, at: Builder) -> Any:
    """The last branch also serves any index out of range, so it is the default."""
    *cases, default = op.regions
    index = at.value("arith.index_cast", [_scalar(at, op.operands[0])], "index")
    numbers = f"array<i64: {', '.join(map(str, range(len(cases))))}>" if cases else "array<i64>"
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
