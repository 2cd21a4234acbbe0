"""The pass `stablehlo-match-xla`, which runs before upstream's lowering to linalg.

That sign-extends the unsigned factors of a product, rounds a sum of narrow floats after each term, and leaves the
conversion of a float undefined if it is out of the integer's range.
"""

from __future__ import annotations

from typing import Any

from imlir.shared import queries
from imlir.shared.syntax.types import bit_width, element_of, is_float, is_integer
from imlir.worker.ir.builder import Builder
from imlir.worker.ir.editing import replace, replace_with_text, shaped_type

_PRODUCTS = ("stablehlo.dot", "stablehlo.dot_general", "stablehlo.convolution")


def run(module: Any) -> None:
    for op in queries.operations(module):
        if op.name in _PRODUCTS:
            _widen(op)
        elif op.name == "stablehlo.convert":
            _saturate(op)


def _widen(op: Any) -> None:
    result = element_of(str(op.result.type))
    summed = "f32" if is_float(result) and bit_width(result) <= 16 else result
    factors = {element_of(str(value.type)) for value in op.operands}
    if summed == result and not any(factor.startswith(("ui", "complex")) or factor == "i1" for factor in factors):
        return
    at = Builder(op)

    def converted(value: Any, element: str) -> Any:
        type_ = str(shaped_type(value).but(element=element))
        return value if type_ == str(value.type) else at.value("stablehlo.convert", [value], type_)

    if factors | {result} != {summed}:
        operands = [converted(value, summed) for value in op.operands]
        (product,) = at.like(op, operands, [str(shaped_type(op.result).but(element=summed))]).results
        replace(op, [converted(product, result)])


def _saturate(op: Any) -> None:
    source, result = shaped_type(op.operands[0]), shaped_type(op.result)
    if not (is_float(source.element) and is_integer(result.element)) or result.element == "i1":
        return
    count, flags = 1 << bit_width(result.element), source.but(element="i1")
    least = 0 if result.element.startswith("u") else -count // 2

    def full(number: object, element: str) -> str:
        type_ = source.but(element=element)
        return f'"chlo.constant_like"(%a0) {{value = {number} : {element}}} : ({source}) -> {type_}'

    replace_with_text(
        op,
        f"""%plain = stablehlo.convert %a0 : ({source}) -> {result}
        %floor = {full(f"{least}.0", source.element)}
        %ceiling = {full(f"{least + count}.0", source.element)}
        %least = {full(least, result.element)}
        %most = {full(least + count - 1, result.element)}
        %zero = {full(0, result.element)}
        %is_low = stablehlo.compare LE, %a0, %floor : ({source}, {source}) -> {flags}
        %is_high = stablehlo.compare GE, %a0, %ceiling : ({source}, {source}) -> {flags}
        %is_nan = stablehlo.compare NE, %a0, %a0 : ({source}, {source}) -> {flags}
        %raised = stablehlo.select %is_low, %least, %plain : {flags}, {result}
        %clamped = stablehlo.select %is_high, %most, %raised : {flags}, {result}
        %r0 = stablehlo.select %is_nan, %zero, %clamped : {flags}, {result}""",
    )
