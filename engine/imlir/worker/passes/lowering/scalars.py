"""The pass `expand-scalar-ops`: ops on numbers, and on vectors of them, that upstream does not take to LLVM."""

from __future__ import annotations

from typing import Any

import ml_dtypes

from imlir.shared import queries
from imlir.shared.syntax.types import element_of, shaped
from imlir.shared.typespec import dtype_of
from imlir.worker.ir.editing import replace_with_text


def run(module: Any) -> None:
    for op in queries.operations(module):
        if op.name == "complex.bitcast":
            replace_with_text(op, _reinterpreted(*(str(value.type) for value in (op.operands[0], op.result))))
        elif op.name in _CLASSES and dtype_of(element_of(str(op.operands[0].type))):
            replace_with_text(op, _classified(op.name, str(op.operands[0].type)))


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


def _classified(name: str, type_: str) -> str:
    lanes, limits = shaped(type_), ml_dtypes.finfo(dtype_of(element_of(type_)))
    numbers = {"zero": 0, "smallest": limits.smallest_normal, "largest": limits.max}
    literal = "dense<{:.17e}>" if lanes else "{:.17e}"
    constants = (f"%{key} = arith.constant {literal.format(float(n))} : {type_}\n" for key, n in numbers.items())
    test = _CLASSES[name].format(type=type_, flags=lanes.but(element="i1") if lanes else "i1")
    return f"{''.join(constants)}%size = math.absf %a0 : {type_}\n{test}"


def _reinterpreted(source: str, result: str) -> str:
    """A complex number has the bits of a vector of its two parts."""
    if source == result:
        return f"%r0 = builtin.unrealized_conversion_cast %a0 : {source} to {result}"
    part = (source if source.startswith("complex") else result)[len("complex<") : -1]
    pair = f"vector<2x{part}>"
    if source.startswith("complex"):
        return f"""%re = complex.re %a0 : {source}
            %im = complex.im %a0 : {source}
            %pair = vector.from_elements %re, %im : {pair}
            %one = vector.bitcast %pair : {pair} to vector<1x{result}>
            %r0 = vector.to_elements %one : vector<1x{result}>"""
    return f"""%one = vector.broadcast %a0 : {source} to vector<1x{source}>
        %pair = vector.bitcast %one : vector<1x{source}> to {pair}
        %re, %im = vector.to_elements %pair : {pair}
        %r0 = complex.create %re, %im : {result}"""
