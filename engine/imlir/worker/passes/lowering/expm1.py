"""The pass `expand-expm1`. Upstream's `exp(x) - 1` loses every digit near 0, and its libm pass refuses most modules."""

from __future__ import annotations

from imlir.shared import queries
from imlir.shared.ir_types import Module, Value
from imlir.worker.ir.builder import Builder
from imlir.worker.ir.editing import replace

_ORDERED_EQUAL = "1 : i64"


def run(module: Module) -> None:
    for op in queries.operations(module):
        if op.name == "math.expm1":
            replace(op, [_expanded(Builder(op), op.operands[0])])


def _expanded(at: Builder, x: Value) -> Value:
    """With `u = exp(x)`, the rounding of `u` cancels in `(u - 1) * (x / log(u))`."""
    flags = queries.with_element(x.type, "i1")

    def apply(name: str, *operands: Value) -> Value:
        return at.value(name, operands, x.type)

    def if_equal(left: Value, right: Value, then: Value, otherwise: Value) -> Value:
        return at.select(at.value("arith.cmpf", [left, right], flags, predicate=_ORDERED_EQUAL), then, otherwise)

    one, minus_one = at.constant(1.0, x.type), at.constant(-1.0, x.type)
    power = apply("math.exp", x)
    rough = apply("arith.subf", power, one)
    corrected = apply("arith.mulf", rough, apply("arith.divf", x, apply("math.log", power)))
    # Where `u` is huge or infinite, or nearly 0, the rough answer is the right one.
    far_out = if_equal(rough, power, rough, if_equal(rough, minus_one, rough, corrected))
    return if_equal(power, one, x, far_out)
