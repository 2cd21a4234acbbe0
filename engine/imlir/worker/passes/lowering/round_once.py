"""The pass `round-once`: the ops that upstream or LLVM would round more than once are computed in f64."""

from __future__ import annotations

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.ir_types import Module, Operation
from imlir.worker.ir.editing import replace_with_text
from imlir.worker.passes.lowering import rounding


def run(module: Module) -> None:
    for op in queries.operations(module):
        if op.name not in ("math.fma", "math.fpowi", "arith.sitofp", "arith.uitofp"):
            continue
        source, element = op.operands[0].type, queries.element_type(op.result.type)
        if op.name == "math.fma" and queries.bit_width(element) <= 16:
            replace_with_text(op, rounding.spelled(op))
        elif op.name == "math.fpowi" and queries.bit_width(element) <= 32:
            replace_with_text(op, _power(op))
        elif op.name.startswith("arith.") and isinstance(element, ir.BF16Type) and 24 < queries.bit_width(source) <= 64:
            replace_with_text(op, _conversion(op))


def _power(op: Operation) -> str:
    """It is computed by squaring, which doubles the error at each step."""
    wide = queries.with_element(op.result.type, "f64")
    return f"""%base = arith.extf %a0 : {op.result.type} to {wide}
        %power = math.fpowi %base, %a1 : {wide}, {op.operands[1].type}
        %r0 = arith.truncf %power : {wide} to {op.result.type}"""


def _conversion(op: Operation) -> str:
    """An integer that is too long for an f64 keeps, of its last 11 bits, only whether any was set."""
    source, wide = op.operands[0].type, queries.with_element(op.result.type, "f64")
    narrowing = f"%r0 = arith.truncf %exact : {wide} to {op.result.type}"
    if queries.bit_width(source) <= 53:
        return f"%exact = {op.name} %a0 : {source} to {wide}\n{narrowing}"
    literal = "dense<{}>" if isinstance(source, ir.ShapedType) else "{}"
    return f"""%mask = arith.constant {literal.format(2047)} : {source}
        %rest = arith.constant {literal.format(-2048)} : {source}
        %limit = arith.constant {literal.format(2.0**53)} : {wide}
        %low = arith.andi %a0, %mask : {source}
        %carry = arith.addi %low, %mask : {source}
        %sticky = arith.ori %a0, %carry : {source}
        %short = arith.andi %sticky, %rest : {source}
        %plain = {op.name} %a0 : {source} to {wide}
        %odd = {op.name} %short : {source} to {wide}
        %size = math.absf %plain : {wide}
        %fits = arith.cmpf olt, %size, %limit : {wide}
        %exact = arith.select %fits, %plain, %odd : {queries.with_element(op.result.type, "i1")}, {wide}
        {narrowing}"""
