"""The pass `stablehlo-widen-reductions`, which runs before upstream's lowering to linalg.

That adds one term after another in the element type, so a sum of f16 ones stops at 2048, and one of f32 ones at 2^24.
XLA adds in a tree, and loses little. A wider accumulator does the same for a loop.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.ir_types import Module, Operation, Type, Value
from imlir.worker.ir.builder import Builder

_ACCUMULATING = {"stablehlo.add", "stablehlo.subtract", "stablehlo.multiply"}
_OF_ONE_WIDTH = {"stablehlo.reduce_precision", "stablehlo.bitcast_convert", "stablehlo.convert", "func.call"}
_MOST_TERMS_IN_F32 = 1 << 14


def run(module: Module) -> None:
    widen_narrow_floats(module)
    for op in _accumulations(module):
        if _terms(op) > _MOST_TERMS_IN_F32:
            _widen(op, lambda element: isinstance(element, ir.F32Type), "f64")


def widen_narrow_floats(module: Module) -> None:
    """The back end `xla` does this too, so that both round once."""
    for op in _accumulations(module):
        _widen(op, lambda element: isinstance(element, ir.FloatType) and element.width <= 16, "f32")


def _accumulations(module: Module) -> list[Operation]:
    def accumulates(op: Operation) -> bool:
        body = queries.operations(op)[1:]
        names = {inner.name for inner in body}
        return bool(names & _ACCUMULATING) and not names & _OF_ONE_WIDTH and not any(inner.regions for inner in body)

    reductions = ("stablehlo.reduce", "stablehlo.reduce_window")
    return [op for op in queries.operations(module) if op.name in reductions and accumulates(op)]


def _terms(op: Operation) -> float:
    if op.name == "stablehlo.reduce_window":
        return math.prod(op.attributes["window_dimensions"])
    sizes = [op.operands[0].type.shape[axis] for axis in op.attributes["dimensions"]]
    return math.prod(math.inf if ir.ShapedType.is_dynamic_size(size) else size for size in sizes)


def _widen(op: Operation, is_narrow: Callable[[Type], bool], wide: str) -> None:
    def is_due(value: Value) -> bool:
        return isinstance(value.type, ir.RankedTensorType) and is_narrow(value.type.element_type)

    block = queries.body_of(op)
    if not any(map(is_due, block.arguments)):
        return
    body = queries.ops_of(block)
    computed = [result for inner in body if not inner.name.endswith("constant") for result in inner.results]
    for value in filter(is_due, [*block.arguments, *computed]):
        value.set_type(queries.with_element(value.type, wide))
    # What is still narrow comes from outside, or is a constant.
    for user in [op, *body]:
        for at, value in enumerate(user.operands):
            if is_due(value):
                user.operands[at] = Builder(user).value(
                    "stablehlo.convert", [value], queries.with_element(value.type, wide)
                )
    for result in filter(is_due, op.results):
        uses, narrow = [(use.owner, use.operand_number) for use in result.uses], result.type
        result.set_type(queries.with_element(result.type, wide))
        back = Builder(op).op("stablehlo.convert", [result], [narrow])
        back.move_after(op)
        for user, at in uses:
            user.operands[at] = back.result
