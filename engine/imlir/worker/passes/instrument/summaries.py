"""Code that reads a memref of any layout once, for its range, its sum and its counts of NaNs and finite elements."""

from __future__ import annotations

import math
from collections.abc import Sequence

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.ir_types import Type, Value
from imlir.shared.protocol.probes import Figure
from imlir.shared.syntax.types import DYNAMIC
from imlir.worker.ir.builder import Builder, Index, Operand, segments

_LANES = 16
_GREATER, _LESS, _UNORDERED = "2 : i64", "4 : i64", "14 : i64"
"""Predicates of `arith.cmpf`."""
_INFINITIES = {32: ("0x7F800000", "0xFF800000"), 64: ("0x7FF0000000000000", "0xFFF0000000000000")}


class Rows:
    """A memref as rows of evenly spaced elements. One without gaps is a single row."""

    def __init__(self, at: Builder, array: Value) -> None:
        type_ = array.type
        self._at, self._element = at, type_.element_type
        self._space = f", {type_.memory_space}" if type_.memory_space is not None else ""
        self._base, self._offset, self.sizes, self.strides = parts_of(at, array)
        self.total, is_dense = at.index(1), at.constant(1, "i1")
        for size, stride in reversed(list(zip(self.sizes, self.strides, strict=True))):
            fits = at.value("arith.ori", [at.holds(stride, "eq", self.total.value), at.holds(size, "eq", 1)], "i1")
            is_dense = at.value("arith.andi", [is_dense, fits], "i1")
            self.total *= size
        rows = at.index(at.select(is_dense, 1, math.prod(self.sizes[:-1], start=at.index(1))))
        self._count = rows.at_most(self.total)
        self._length = at.index(at.select(is_dense, self.total, self.sizes[-1] if self.sizes else 1))
        self._step = at.index(at.select(is_dense, 1, self.strides[-1] if self.sizes else 1))

    def copy_to(self, flat: Value) -> None:
        at = self._at
        with at.loop(0, self._count) as number:
            row = self._row(number, self._step)
            with at.loop(0, self._length) as column:
                at.store(at.load(row, column), flat, number * self._length + column)

    def summary(self, is_unsigned: bool) -> dict[Figure, Value]:
        at = self._at
        # Vectors pack other elements in another way than memrefs do.
        has_lanes = not isinstance(self._element, ir.ComplexType) and queries.bit_width(self._element) in (
            8,
            16,
            32,
            64,
        )
        has_lanes = has_lanes and not (queries.is_float(self._element) and self._element.width == 8)
        single = _Tally(at, self._element, is_unsigned, None)
        several = _Tally(at, self._element, is_unsigned, _LANES) if has_lanes else None
        width = len(start := single.start())

        def add_row(number: Index, carried: Sequence[Value]) -> list[Value]:
            rest, lanes = at.index(0), list(carried[width:])
            if several:
                rest = at.index(at.select(at.holds(self._step, "eq", 1), self._length // _LANES * _LANES, 0))
                dense, vector = self._row(number, 1), f"vector<{_LANES}x{self._element}>"
                lanes = at.carry(
                    (0, rest, _LANES), lanes, lambda i, s: several.add(s, at.value("vector.load", [dense, i], vector))
                )
            row = self._row(number, self._step)
            return (
                at.carry((rest, self._length, 1), carried[:width], lambda i, s: single.add(s, at.load(row, i))) + lanes
            )

        ends = at.carry((0, self._count, 1), start + (several.start() if several else []), add_row)
        return single.figures(ends[:width], ends[width:], self.total)

    def _row(self, number: Index, step: Operand) -> Value:
        start = self._offset
        for size, stride in reversed(list(zip(self.sizes, self.strides, strict=True))[:-1]):
            start, number = start + number % size * stride, number // size
        is_known = isinstance(step, int)
        dynamic = f"array<i64: {DYNAMIC}>"
        return self._at.value(
            "memref.reinterpret_cast",
            [self._base, start, self._length, *[step] * (not is_known)],
            f"memref<?x{self._element}, strided<[{step if is_known else '?'}], offset: ?>{self._space}>",
            operandSegmentSizes=segments(1, 1, 1, int(not is_known)),
            static_offsets=dynamic,
            static_sizes=dynamic,
            static_strides=f"array<i64: {step}>" if is_known else dynamic,
        )


def parts_of(at: Builder, array: Value) -> tuple[Value, Index, list[Index], list[Index]]:
    """Its base, offset, sizes and strides."""
    rank = array.type.rank
    base_type = ir.MemRefType.get([], array.type.element_type, memory_space=array.type.memory_space)
    base, *numbers = at.op("memref.extract_strided_metadata", [array], [base_type, *["index"] * (1 + 2 * rank)]).results
    offset, *rest = map(at.index, numbers)
    return base, offset, rest[:rank], rest[rank:]


def is_nan(at: Builder, value: Value) -> Value:
    return _compared(at, number := _real(at, value), _UNORDERED, number)


def _compared(at: Builder, left: Value, predicate: str, right: Value) -> Value:
    return at.value("arith.cmpf", [left, right], queries.with_element(left.type, "i1"), predicate=predicate)


def _converted(at: Builder, name: str, value: Value, element: str) -> Value:
    type_ = queries.with_element(value.type, element)
    return value if type_ == value.type else at.value(name, [value], type_)


def _real(at: Builder, value: Value) -> Value:
    """A float as an `f32` or an `f64`, or the magnitude of a complex number."""
    if isinstance(value.type, ir.ComplexType):
        return at.value("complex.abs", [value], value.type.element_type)
    return _converted(at, "arith.extf", value, f"f{max(32, queries.bit_width(value.type))}")


class _Tally:
    """Its state is the lowest, the highest and the sum; and for floats the counts of NaNs and of finite ones."""

    def __init__(self, at: Builder, element: Type, is_unsigned: bool, lanes: int | None) -> None:
        part = element.element_type if isinstance(element, ir.ComplexType) else element
        self._at, self._lanes, self._sign = at, lanes, "u" if is_unsigned else "s"
        self._is_float = queries.is_float(part)
        self._bits = max(32, queries.bit_width(part)) if self._is_float else queries.bit_width(part)

    def start(self) -> list[Value]:
        total, bits = self._constant("0.0", "f64"), self._bits
        if self._is_float:
            ends = [self._constant(end, f"f{bits}") for end in _INFINITIES[bits]]
            return [*ends, total, self._constant(0, "i32"), self._constant(0, "i32")]
        limits = ((1 << bits) - 1, 0) if self._sign == "u" else ((1 << bits - 1) - 1, -(1 << bits - 1))
        return [*(self._constant(limit, f"i{bits}") for limit in limits), total]

    def add(self, state: Sequence[Value], item: Value) -> list[Value]:
        at, (low, high, total, *counts) = self._at, state
        if self._is_float:
            item = _real(at, item)
            infinity = self._constant(_INFINITIES[self._bits][0], f"f{self._bits}")
            is_finite = _compared(at, at.value("math.absf", [item], item.type), _LESS, infinity)
            term = _converted(
                at, "arith.extf", at.select(is_finite, item, self._constant("0.0", f"f{self._bits}")), "f64"
            )
            low, high = (
                at.select(_compared(at, item, p, end), item, end) for p, end in ((_LESS, low), (_GREATER, high))
            )
            counts = [
                at.value("arith.addi", [count, _converted(at, "arith.extui", flag, "i32")], count.type)
                for count, flag in zip(counts, (is_nan(at, item), is_finite), strict=True)
            ]
        else:
            is_index = isinstance(queries.element_type(item.type), ir.IndexType)
            cast = "arith.index_cast" if is_index else "builtin.unrealized_conversion_cast"
            item = _converted(at, cast, item, f"i{self._bits}")
            low, high = (
                at.value(f"arith.{m}{self._sign}i", [item, e], e.type) for m, e in (("min", low), ("max", high))
            )
            term = _converted(at, f"arith.{self._sign}itofp", item, "f64")
        return [
            low,
            high,
            at.value("arith.addf", [total, term], total.type, fastmath="#arith.fastmath<reassoc>"),
            *counts,
        ]

    def figures(self, state: Sequence[Value], lanes: Sequence[Value], size: Index) -> dict[Figure, Value]:
        """`lanes` is the state of the tally of vectors, if there was one."""
        at, suffix = self._at, "imumf" if self._is_float else f"{self._sign}i"
        if lanes:
            kinds = (f"min{suffix}", f"max{suffix}", "add", "add", "add")
            state = [
                at.value("vector.reduction", [vector, value], value.type, kind=f"#vector.kind<{kind}>")
                for vector, value, kind in zip(lanes, state, kinds, strict=False)
            ]
        widening = ("arith.extf", "f64") if self._is_float else (f"arith.ext{self._sign}i", "i64")
        low, high = (_converted(at, widening[0], end, widening[1]) for end in state[:2])
        nans, finite = [at.value("arith.index_castui", [n], "index") for n in state[3:]] or (at.constant(0), size.value)
        return {Figure.NANS: nans, Figure.FINITE: finite, Figure.LOW: low, Figure.HIGH: high, Figure.SUM: state[2]}

    def _constant(self, number: int | str, element: str) -> Value:
        return self._at.constant(number, f"vector<{self._lanes}x{element}>" if self._lanes else element)
