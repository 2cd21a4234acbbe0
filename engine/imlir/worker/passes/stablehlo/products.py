"""The pass `stablehlo-match-xla`, which runs before upstream's lowering to linalg.

That sign-extends the unsigned factors of a product, rounds a sum of narrow floats after each term, and leaves the
conversion of a float undefined if it is out of the integer's range.
"""

from __future__ import annotations

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.ir_types import Module, Operation, Type, Value
from imlir.worker.ir.builder import Builder
from imlir.worker.ir.editing import replace, replace_with_text

_PRODUCTS = ("stablehlo.dot", "stablehlo.dot_general", "stablehlo.convolution")


def run(module: Module) -> None:
    for op in queries.operations(module):
        if op.name in _PRODUCTS:
            _widen(op)
        elif op.name == "stablehlo.convert":
            _saturate(op)


def _is_unsigned(element: Type) -> bool:
    return isinstance(element, ir.IntegerType) and (element.is_unsigned or element.width == 1)


def _widen(op: Operation) -> None:
    result, factors = op.result.type.element_type, {value.type.element_type for value in op.operands}
    summed = ir.F32Type.get() if isinstance(result, ir.FloatType) and result.width <= 16 else result
    if summed == result and not any(_is_unsigned(factor) or isinstance(factor, ir.ComplexType) for factor in factors):
        return
    at = Builder(op)

    def converted(value: Value, element: Type) -> Value:
        type_ = queries.with_element(value.type, element)
        return value if type_ == value.type else at.value("stablehlo.convert", [value], type_)

    if factors | {result} != {summed}:
        operands = [converted(value, summed) for value in op.operands]
        replace(op, [converted(at.like(op, operands, [queries.with_element(op.result.type, summed)]).result, result)])


def _saturate(op: Operation) -> None:
    source, result = op.operands[0].type, op.result.type
    real, integer = source.element_type, result.element_type
    if not (queries.is_float(real) and isinstance(integer, ir.IntegerType)) or integer.width == 1:
        return
    count, flags = 1 << integer.width, queries.with_element(source, "i1")
    least = 0 if integer.is_unsigned else -count // 2

    def full(number: object, element: Type) -> str:
        type_ = queries.with_element(source, element)
        return f'"chlo.constant_like"(%a0) {{value = {number} : {element}}} : ({source}) -> {type_}'

    replace_with_text(
        op,
        f"""%plain = stablehlo.convert %a0 : ({source}) -> {result}
        %floor = {full(f"{least}.0", real)}
        %ceiling = {full(f"{least + count}.0", real)}
        %least = {full(least, integer)}
        %most = {full(least + count - 1, integer)}
        %zero = {full(0, integer)}
        %is_low = stablehlo.compare LE, %a0, %floor : ({source}, {source}) -> {flags}
        %is_high = stablehlo.compare GE, %a0, %ceiling : ({source}, {source}) -> {flags}
        %is_nan = stablehlo.compare NE, %a0, %a0 : ({source}, {source}) -> {flags}
        %raised = stablehlo.select %is_low, %least, %plain : {flags}, {result}
        %clamped = stablehlo.select %is_high, %most, %raised : {flags}, {result}
        %r0 = stablehlo.select %is_nan, %zero, %clamped : {flags}, {result}""",
    )
