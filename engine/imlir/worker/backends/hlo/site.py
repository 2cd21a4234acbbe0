"""Builds the StableHLO that takes one op's place."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.errors import Error
from imlir.shared.syntax.types import Shaped, bit_width, element_of, is_float, shaped
from imlir.worker.ir.builder import Builder


def hlo_element(type_: Any) -> str:
    return element_of(str(type_)).replace("index", "i64")


def shape_of(value: Any) -> tuple[int | None, ...]:
    parts = shaped(str(value.type))
    return parts.sizes if parts else ()


def tensor_of(shape: Sequence[int | None], element: Any) -> Any:
    return ir.Type.parse(str(Shaped("tensor", tuple(shape), hlo_element(element))))


class Site(Builder):
    def __init__(self, op: Any) -> None:
        super().__init__(op)
        self.subject = op
        self.element = hlo_element(op.results[0].type)

    def refusal(self, message: str) -> Error:
        return Error(message, queries.span_of(self.subject.location))

    def hlo(self, name: str, *operands: Any, element: Any = None, **attributes: Any) -> Any:
        """An elementwise op. A number among its operands takes the type of the first tensor."""
        like = next(value for value in operands if not isinstance(value, int | float))
        values = [self.splat(value, like) if isinstance(value, int | float) else value for value in operands]
        shapes = [shape_of(value) for value in values if name != "select" or shape_of(value)] or [()]
        if len({shape for shape in shapes if None not in shape}) > 1 or len(set(map(len, shapes))) > 1:
            raise self.refusal(f"sizes disagree: the operands have the shapes {' and '.join(map(str, shapes))}")
        type_ = tensor_of(min(shapes, key=lambda shape: shape.count(None)), element or values[-1].type)
        return self.value(name if "." in name else f"stablehlo.{name}", values, type_, **attributes)

    def splat(self, number: float, like: Any) -> Any:
        element = hlo_element(like.type)
        type_ = f"tensor<{element}>"
        if is_float(element):
            value = ir.DenseElementsAttr.get_splat(
                ir.Type.parse(type_), ir.FloatAttr.get(ir.Type.parse(element), number)
            )
        else:
            value = f"dense<{number}> : {type_}"
        return self.filled(self.value("stablehlo.constant", [], type_, value=value), like)

    def filled(self, scalar: Any, like: Any) -> Any:
        shape = shape_of(like)
        return self.spread(scalar, shape, [self.size(like, axis) for axis, size in enumerate(shape) if size is None])

    def size(self, tensor: Any, axis: int) -> Any:
        return self.cast(
            self.value("stablehlo.get_dimension_size", [tensor], "tensor<i32>", dimension=f"{axis} : i64"), "i64"
        )

    def spread(self, scalar: Any, shape: Sequence[int | None], dynamic: Sequence[Any]) -> Any:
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

    def cast(self, value: Any, element: str | None = None) -> Any:
        return self.hlo("convert", value, element=element or self.element)

    def unsigned(self, value: Any) -> Any:
        width = bit_width(hlo_element(value.type))
        return self.cast(value, f"ui{8 if width == 1 else width}")

    def signed(self, value: Any) -> Any:
        """To StableHLO `true` is 1, and to a signed op of arith it is -1."""
        return self.hlo("negate", self.cast(value, "i8")) if hlo_element(value.type) == "i1" else value

    def compare(self, direction: str, left: Any, right: Any) -> Any:
        return self.hlo(
            "compare",
            left,
            right,
            element="i1",
            comparison_direction=f"#stablehlo<comparison_direction {direction.upper()}>",
        )

    def is_nan(self, value: Any) -> Any:
        return self.compare("ne", value, value)

    def bits(self, value: Any) -> Any:
        return self.hlo("bitcast_convert", value, element=f"i{bit_width(hlo_element(value.type))}")

    def rounded(self, value: Any) -> Any:
        """The same float, behind a select. XLA then neither reassociates across it nor contracts it into an fma."""
        return self.hlo("select", self.is_nan(value), self.splat(math.nan, value), value)

    def hidden(self, constant: Any) -> Any:
        """XLA would drop a term that is 0, and so keep the sign of -0."""
        return self.value("stablehlo.optimization_barrier", [constant], constant.type)
