"""The pass `stablehlo-widen-reductions`, which runs before upstream's lowering to linalg.

That adds one term after another in the element type, so a sum of f16 ones stops at 2048, and one of f32 ones at 2^24.
XLA adds in a tree, and loses little. A wider accumulator does the same for a loop.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.syntax.types import bit_width, is_float
from imlir.worker.ir.builder import Builder
from imlir.worker.ir.editing import shaped_type

_ACCUMULATING = {"stablehlo.add", "stablehlo.subtract", "stablehlo.multiply"}
_OF_ONE_WIDTH = {"stablehlo.reduce_precision", "stablehlo.bitcast_convert", "stablehlo.convert", "func.call"}
_MOST_TERMS_IN_F32 = 1 << 14


def run(module: Any) -> None:
    widen_narrow_floats(module)
    for op in _accumulations(module):
        if _terms(op) > _MOST_TERMS_IN_F32:
            _widen(op, lambda element: element == "f32", "f64")


def widen_narrow_floats(module: Any) -> None:
    """The back end `xla` does this too, so that both round once."""
    for op in _accumulations(module):
        _widen(op, lambda element: is_float(element) and bit_width(element) <= 16, "f32")


def _accumulations(module: Any) -> list[Any]:
    def accumulates(op: Any) -> bool:
        body = queries.operations(op)[1:]
        names = {inner.name for inner in body}
        return bool(names & _ACCUMULATING) and not names & _OF_ONE_WIDTH and not any(inner.regions for inner in body)

    reductions = ("stablehlo.reduce", "stablehlo.reduce_window")
    return [op for op in queries.operations(module) if op.name in reductions and accumulates(op)]


def _terms(op: Any) -> float:
    if op.name == "stablehlo.reduce_window":
        return math.prod(op.attributes["window_dimensions"])
    sizes = [shaped_type(op.operands[0]).sizes[axis] for axis in op.attributes["dimensions"]]
    return math.prod(math.inf if size is None else size for size in sizes)


def _widen(op: Any, is_narrow: Callable[[str], bool], wide: str) -> None:
    def is_due(value: Any) -> bool:
        return isinstance(value.type, ir.RankedTensorType) and is_narrow(shaped_type(value).element)

    def widened(value: Any) -> Any:
        return ir.Type.parse(str(shaped_type(value).but(element=wide)))

    block = op.regions[0].blocks[0]
    if not any(map(is_due, block.arguments)):
        return
    body = [inner.operation for inner in block.operations]
    computed = [result for inner in body if not inner.name.endswith("constant") for result in inner.results]
    for value in filter(is_due, [*block.arguments, *computed]):
        value.set_type(widened(value))
    # What is still narrow comes from outside, or is a constant.
    for user in [op, *body]:
        for at, value in enumerate(user.operands):
            if is_due(value):
                user.operands[at] = Builder(user).value("stablehlo.convert", [value], widened(value))
    for result in filter(is_due, op.results):
        uses, narrow = [(use.owner, use.operand_number) for use in result.uses], result.type
        result.set_type(widened(result))
        back = Builder(op).op("stablehlo.convert", [result], [narrow])
        back.move_after(op)
        for user, at in uses:
            user.operands[at] = back.result
