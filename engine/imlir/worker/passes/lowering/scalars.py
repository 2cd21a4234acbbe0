"""The pass `expand-scalar-ops`: ops on numbers, and on vectors of them, that upstream does not take to LLVM."""

from __future__ import annotations

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.ir_types import Module, Type, Value
from imlir.shared.typespec import dtype_of, range_of
from imlir.worker.ir.builder import Builder
from imlir.worker.ir.editing import replace, replace_with_text


def run(module: Module) -> None:
    for op in queries.operations(module):
        if op.name == "complex.bitcast":
            replace(op, [_reinterpreted(Builder(op), op.operands[0], op.result.type)])
        elif op.name in _CLASSES and dtype_of(str(queries.element_type(op.operands[0].type))):
            replace_with_text(op, _classified(op.name, op.operands[0].type))


# Each is written with `%size`, the operand's absolute value, and with the ends of the normal numbers' range.
_CLASSES = {
    "math.isinf": "%r0 = arith.cmpf ogt, %size, %largest : {type}",
    "math.isnormal": """%is_large = arith.cmpf oge, %size, %smallest : {type}
        %is_finite = arith.cmpf ole, %size, %largest : {type}
        %r0 = arith.andi %is_large, %is_finite : {flags}""",
    "arith.flush_denormals": """%is_tiny = arith.cmpf olt, %size, %smallest : {type}
        %signed_zero = arith.mulf %a0, %zero : {type}
        %r0 = arith.select %is_tiny, %signed_zero, %a0 : {flags}, {type}""",
}


def _classified(name: str, type_: Type) -> str:
    limits = range_of(str(queries.element_type(type_)))
    numbers = {"zero": 0, "smallest": limits.smallest_normal, "largest": limits.max}
    literal = "dense<{:.17e}>" if isinstance(type_, ir.ShapedType) else "{:.17e}"
    constants = (f"%{key} = arith.constant {literal.format(float(n))} : {type_}\n" for key, n in numbers.items())
    test = _CLASSES[name].format(type=type_, flags=queries.with_element(type_, "i1"))
    return f"{''.join(constants)}%size = math.absf %a0 : {type_}\n{test}"


def _reinterpreted(at: Builder, value: Value, result: Type) -> Value:
    """A complex number has the bits of a vector of its two parts."""
    if value.type == result:
        return value
    if isinstance(value.type, ir.ComplexType):
        parts = [at.value(name, [value], value.type.element_type) for name in ("complex.re", "complex.im")]
        pair = at.value("vector.from_elements", parts, f"vector<2x{parts[0].type}>")
        return at.value("vector.to_elements", [at.value("vector.bitcast", [pair], f"vector<1x{result}>")], result)
    one = at.value("vector.broadcast", [value], f"vector<1x{value.type}>")
    pair = at.value("vector.bitcast", [one], f"vector<2x{result.element_type}>")
    return at.value("complex.create", at.op("vector.to_elements", [pair], [result.element_type] * 2).results, result)
