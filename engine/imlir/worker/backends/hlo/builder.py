"""Builds the StableHLO that takes one op's place."""

from __future__ import annotations

import math
from collections.abc import Sequence

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.errors import Error
from imlir.shared.ir_types import Operation, Type, Value
from imlir.shared.syntax.types import DYNAMIC
from imlir.worker.ir.builder import Builder


def hlo_element(type_: Type) -> str:
    element = queries.element_type(type_)
    return "i64" if isinstance(element, ir.IndexType) else str(element)


def has_floats(value: Value) -> bool:
    return queries.is_float(queries.element_type(value.type))


def shape_of(value: Value) -> tuple[int | None, ...]:
    return queries.static(value.type.shape) if isinstance(value.type, ir.ShapedType) else ()


def tensor_of(shape: Sequence[int | None], element: Type | str) -> Type:
    sizes = [DYNAMIC if size is None else size for size in shape]
    return ir.RankedTensorType.get(sizes, ir.Type.parse(element if isinstance(element, str) else hlo_element(element)))


class HloBuilder(Builder):
    def __init__(self, op: Operation) -> None:
        super().__init__(op)
        self.subject = op
        self.element = hlo_element(op.results[0].type)

    @property
    def width(self) -> int:
        return queries.bit_width(self.subject.results[0].type)

    def refusal(self, message: str) -> Error:
        return Error(message, queries.span_of(self.subject.location))

    def hlo(self, name: str, *operands: Value | float, element: Type | str | None = None, **attributes: str) -> Value:
        """An elementwise op. A number among its operands takes the type of the first tensor."""
        like = next(value for value in operands if not isinstance(value, int | float))
        values = [self.splat(value, like) if isinstance(value, int | float) else value for value in operands]
        shapes = [shape_of(value) for value in values if name != "select" or shape_of(value)] or [()]
        if len({shape for shape in shapes if None not in shape}) > 1 or len(set(map(len, shapes))) > 1:
            raise self.refusal(f"sizes disagree: the operands have the shapes {' and '.join(map(str, shapes))}")
        type_ = tensor_of(min(shapes, key=lambda shape: shape.count(None)), element or values[-1].type)
        return self.value(name if "." in name else f"stablehlo.{name}", values, type_, **attributes)

    def splat(self, number: float, like: Value) -> Value:
        type_ = tensor_of((), like.type)
        item = ir.FloatAttr.get(type_.element_type, number) if has_floats(like) else None
        value = f"dense<{number}> : {type_}" if item is None else ir.DenseElementsAttr.get_splat(type_, item)
        return self.filled(self.value("stablehlo.constant", [], type_, value=value), like)

    def filled(self, scalar: Value, like: Value) -> Value:
        shape = shape_of(like)
        return self.spread(scalar, shape, [self.size(like, axis) for axis, size in enumerate(shape) if size is None])

    def size(self, tensor: Value, axis: int) -> Value:
        return self.cast(
            self.value("stablehlo.get_dimension_size", [tensor], "tensor<i32>", dimension=f"{axis} : i64"), "i64"
        )

    def spread(self, scalar: Value, shape: Sequence[int | None], dynamic: Sequence[Value]) -> Value:
        type_, axes = tensor_of(shape, scalar.type), {"broadcast_dimensions": "array<i64>"}
        if not dynamic:
            return self.value("stablehlo.broadcast_in_dim", [scalar], type_, **axes)
        remaining, one = iter(dynamic), "tensor<1xi64>"
        sizes = [
            self.value("stablehlo.reshape", [next(remaining)], one)
            if size is None
            else self.value("stablehlo.constant", [], one, value=f"dense<{size}> : {one}")
            for size in shape
        ]
        whole = self.value("stablehlo.concatenate", sizes, f"tensor<{len(sizes)}xi64>", dimension="0 : i64")
        return self.value("stablehlo.dynamic_broadcast_in_dim", [scalar, whole], type_, **axes)

    def cast(self, value: Value, element: str | None = None) -> Value:
        return self.hlo("convert", value, element=element or self.element)

    def unsigned(self, value: Value) -> Value:
        width = queries.bit_width(value.type)
        return self.cast(value, f"ui{8 if width == 1 else width}")

    def signed(self, value: Value) -> Value:
        """To StableHLO `true` is 1, and to a signed op of arith it is -1."""
        return self.hlo("negate", self.cast(value, "i8")) if hlo_element(value.type) == "i1" else value

    def compare(self, direction: str, left: Value, right: Value | float) -> Value:
        attribute = f"#stablehlo<comparison_direction {direction.upper()}>"
        return self.hlo("compare", left, right, element="i1", comparison_direction=attribute)

    def is_nan(self, value: Value) -> Value:
        return self.compare("ne", value, value)

    def bits(self, value: Value) -> Value:
        return self.hlo("bitcast_convert", value, element=f"i{queries.bit_width(value.type)}")

    def rounded(self, value: Value) -> Value:
        """The same float, behind a select. XLA then neither reassociates across it nor contracts it into an fma."""
        return self.hlo("select", self.is_nan(value), self.splat(math.nan, value), value)

    def hidden(self, constant: Value) -> Value:
        """XLA would drop a term that is 0, and so keep the sign of -0."""
        return self.value("stablehlo.optimization_barrier", [constant], constant.type)
