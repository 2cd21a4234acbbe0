"""The pass `expand-small-floats`: conversions to and from floats of 8 bits or fewer, which LLVM has no types for.

Widening looks the bits up in a table. Narrowing counts the rounding boundaries below the number, since the codes of
the positive values are in order.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.ir_types import Module, Operation, Type, Value
from imlir.shared.syntax.constants import dense
from imlir.shared.syntax.types import Shaped, bit_width
from imlir.shared.typespec import dtype_of
from imlir.worker.ir import builder, editing


def run(module: Module) -> None:
    for op in queries.operations(module):
        if op.name in ("arith.extf", "arith.truncf"):
            source, target = (queries.element_type(value.type) for value in (op.operands[0], op.result))
            if _is_small(source) or _is_small(target):
                editing.replace(op, [_converted(op, source, target)])


def _is_small(element: Type) -> bool:
    return isinstance(element, ir.FloatType) and element.width <= 8 and dtype_of(str(element)) is not None


def _converted(op: Operation, source: Type, target: Type) -> Value:
    at, home = builder.Builder(op), editing.enclosing_module(op)

    def call(name: str, define: Callable[[str, str], str], small: Type, value: Value, result: Type | str) -> Value:
        if name not in editing.top_level(home, "func.func"):
            editing.append_text(home, define(name, str(small)))
        return at.call(name, [value], [result]).result

    def convert(value: Value) -> Value:
        if _is_small(source):
            value = call(f"imlir.from_{source}", _widening, source, value, "f64")
        elif not isinstance(source, ir.F64Type):
            value = at.value("arith.extf", [value], "f64")
        if _is_small(target):
            return call(f"imlir.to_{target}", _narrowing, target, value, target)
        return value if isinstance(target, ir.F64Type) else at.value("arith.truncf", [value], target)

    if not isinstance(op.result.type, ir.ShapedType):
        return convert(op.operands[0])
    lanes = at.op("vector.to_elements", op.operands, [source] * math.prod(op.result.type.shape)).results
    return at.value("vector.from_elements", [convert(lane) for lane in lanes], op.result.type)


def _values(small: str) -> NDArray[np.float64]:
    with np.errstate(invalid="ignore"):
        return np.arange(1 << bit_width(small), dtype=np.uint8).view(np.dtype(dtype_of(small))).astype(np.float64)


def _code(number: float, small: str) -> int:
    with np.errstate(all="ignore"):
        return int(np.array(number).astype(dtype_of(small)).view(np.uint8))


def _widening(name: str, small: str) -> str:
    values, bits = _values(small), f"i{bit_width(small)}"
    table = Shaped("vector", values.shape, "f64")
    return f"""func.func private @{name}(%x: {small}) -> f64 {{
      %table = arith.constant {dense(values, table)}
      %code = arith.bitcast %x : {small} to {bits}
      %at = arith.index_castui %code : {bits} to index
      %wide = vector.extract %table[%at] : f64 from {table}
      return %wide : f64
    }}"""


def _narrowing(name: str, small: str) -> str:
    width = bit_width(small)
    ordered = list(itertools.takewhile(lambda value: np.isfinite(value) and not np.signbit(value), _values(small)))
    beyond = 2 * ordered[-1] - ordered[-2] if ordered[0] == 0 else 2 * ordered[-1]
    middles = [(low + high) / 2 for low, high in itertools.pairwise([*ordered, beyond])]
    # A tie goes where ml_dtypes sends it, which is to the even code.
    bounds = np.array([m if _code(m, small) == code else np.nextafter(m, 0) for code, m in enumerate(middles)])
    table, lanes, bits = Shaped("vector", bounds.shape, "f64"), len(bounds), f"i{width}"
    sign = _code(-1.0, small) ^ _code(1.0, small) if ordered[0] == 0 else 0
    return f"""func.func private @{name}(%x: f64) -> {small} {{
      %bounds = arith.constant {dense(bounds, table)}
      %size = math.absf %x : f64
      %sizes = vector.broadcast %size : f64 to {table}
      %above = arith.cmpf ogt, %sizes, %bounds : {table}
      %ones = arith.extui %above : vector<{lanes}xi1> to vector<{lanes}xi32>
      %count = vector.reduction <add>, %ones : vector<{lanes}xi32> into i32
      %all = arith.constant {lanes} : i32
      %overflow = arith.constant {_code(math.inf, small)} : i32
      %overflows = arith.cmpi eq, %count, %all : i32
      %positive = arith.select %overflows, %overflow, %count : i32
      %zero = arith.constant 0 : i32
      %sign = arith.constant {sign} : i32
      %negative_zero = arith.constant {_code(-0.0, small)} : i32
      %is_zero = arith.cmpi eq, %positive, %zero : i32
      %signed = arith.ori %positive, %sign : i32
      %negative = arith.select %is_zero, %negative_zero, %signed : i32
      %raw = arith.bitcast %x : f64 to i64
      %none = arith.constant 0 : i64
      %is_negative = arith.cmpi slt, %raw, %none : i64
      %number = arith.select %is_negative, %negative, %positive : i32
      %nan = arith.constant {_code(math.nan, small)} : i32
      %is_nan = arith.cmpf uno, %x, %x : f64
      %code = arith.select %is_nan, %nan, %number : i32
      %narrow = arith.trunci %code : i32 to {bits}
      %result = arith.bitcast %narrow : {bits} to {small}
      return %result : {small}
    }}"""
