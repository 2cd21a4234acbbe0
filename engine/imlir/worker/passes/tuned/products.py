"""Recognise a matrix product by its structure: a matmul in any layout, a batch of them, a convolution."""

from __future__ import annotations

from dataclasses import dataclass

from imlir.shared.bindings import ir
from imlir.shared.ir_types import Value
from imlir.shared.queries import body_of, is_one_of, producer
from imlir.worker.passes.tuned.structure import Access, Structured

_ACCUMULATORS = ("f32", "f64", "i32", "i64")
_FACTORS = ("f16", "bf16", "i8", "i16", *_ACCUMULATORS)
_CASTS = ("arith.extf", "arith.extsi", "arith.extui", "arith.sitofp", "arith.uitofp", "arith.truncf", "arith.trunci")


@dataclass(frozen=True)
class Factor:
    access: Access
    cast: str | None
    """The op that converts an element to the result's type."""


@dataclass(frozen=True)
class Product:
    """`result[batch, rows, columns] += left[batch, rows, depth] * right[batch, depth, columns]`.

    Each of the four is a list of the op's loops. The columns lie side by side in the result.
    """

    left: Factor
    right: Factor
    result: Access
    batch: list[int]
    rows: list[int]
    columns: list[int]
    depth: list[int]


def recognised(op: Structured) -> Product | None:
    """Its body must be `result + left * right`, with no rounding mode, and its result's rows must be dense."""
    factors = _factors(op)
    if factors is None or not op.reduced or not op.parallel:
        return None
    result = op.outputs[0]
    left, right = factors if op.parallel[-1] in factors[1].access.loops else reversed(factors)
    columns: list[int] = []
    for loop in reversed(op.parallel):
        if loop in left.access.loops or (columns and result.has_layout):
            break
        columns.insert(0, loop)
    rows = [loop for loop in op.parallel if loop not in right.access.loops and loop not in columns]
    # With one row or one column, nothing is used twice, and packing would not pay.
    if result.strides[-1] != 1 or any(all(op.extents[loop] == 1 for loop in side) for side in (rows, columns)):
        return None
    batch = [loop for loop in op.parallel if loop not in rows + columns]
    place = {loop: at for at, subscript in enumerate(left.access.subscripts) for loop in subscript}
    return Product(left, right, result, batch, rows, columns, sorted(op.reduced, key=lambda loop: place.get(loop, -1)))


def _factors(op: Structured) -> tuple[Factor, Factor] | None:
    if len(op.inputs) != 2 or len(op.outputs) != 1 or not is_one_of((result := op.outputs[0]).element, *_ACCUMULATORS):
        return None
    suffix = "f" if isinstance(result.element, ir.FloatType) else "i"
    total = producer(op.yielded[0], f"arith.add{suffix}")
    if total is None or total not in set(op.body) or result.argument not in set(total.operands):
        return None
    term = producer(total.operands[total.operands[0] == result.argument], f"arith.mul{suffix}")
    if term is None or term not in set(op.body) or any("roundingmode" in inner.attributes for inner in op.body):
        return None
    first, second = (_factor(op, value) for value in term.operands)
    return (first, second) if first and second else None


def _factor(op: Structured, value: Value) -> Factor | None:
    cast = producer(value)
    if cast is not None and cast.name not in _CASTS:
        return None
    element = value if cast is None else cast.operands[0]
    access = next((a for a in op.inputs if a.argument == element and is_one_of(a.element, *_FACTORS)), None)
    return Factor(access, cast.name if cast else None) if access else None


def fill_value(op: Structured) -> Value | None:
    """The scalar that the op sets every element to, if that is all that it does."""
    if op.body or op.inputs or len(op.outputs) != 1 or not op.overwrites(op.outputs[0].value):
        return None
    arguments = dict(zip(body_of(op.op).arguments, op.op.operands, strict=False))
    return arguments.get(op.yielded[0], op.yielded[0])
