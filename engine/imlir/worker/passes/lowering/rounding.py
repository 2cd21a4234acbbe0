"""The pass `expand-rounding-modes`.

Upstream lowers an op with a rounding mode to one of LLVM's constrained intrinsics, whose mode only promises what the
processor is set to. So the op rounds to nearest. Here it is computed in a type more than twice as wide, and then one
of the two neighbours in its own type is picked.
"""

from __future__ import annotations

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.errors import Error
from imlir.shared.ir_types import Module, Operation
from imlir.worker.ir.editing import replace_with_text

ATTRIBUTE = "roundingmode"
_MODES = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")
_WIDE = {"f16": "f64", "bf16": "f64", "f32": "f64", "f64": "f128"}
_LLVM_MODES = {0: "towardzero", 2: "upward", 3: "downward", 4: "tonearestaway"}


def run(module: Module) -> None:
    for op in queries.operations(module):
        if ATTRIBUTE not in op.attributes:
            continue
        if op.name.startswith("llvm."):
            if mode := _LLVM_MODES.get(op.attributes[ATTRIBUTE].value):
                fix = "LLVM would round to nearest; leave the op of arith or math for imlir to lower"
                raise Error(f"cannot run `{op.name}` with `{mode}`", queries.span_of(op.location), help=fix)
        elif mode_of(op) is None:
            del op.attributes[ATTRIBUTE]
        elif op.name in _EXACT and str(queries.element_type(op.result.type)) in _WIDE:
            replace_with_text(op, spelled(op))
        else:
            message = f"cannot round `{op.name}` to `{queries.element_type(op.result.type)}` with `{mode_of(op)}`"
            fix = f"rounding modes work on {', '.join(_WIDE)}"
            raise Error(message, queries.span_of(op.location), help=fix)


def mode_of(op: Operation) -> str | None:
    """That of an op of arith or math, unless it is the default."""
    number = op.attributes[ATTRIBUTE].value if ATTRIBUTE in op.attributes else 0
    return _MODES[number] if number else None


# `%x + %y`, rounded to odd: the last bit is set if any were lost, so that a second rounding sees them.
# An exact zero is -0 when rounding downward, unless both terms are +0.
_SUM = """%sum = arith.addf %x, %y : {wide}
    %y_kept = arith.subf %sum, %x : {wide}
    %x_kept = arith.subf %sum, %y_kept : {wide}
    %x_lost = arith.subf %x, %x_kept : {wide}
    %y_lost = arith.subf %y, %y_kept : {wide}
    %lost = arith.addf %x_lost, %y_lost : {wide}
    %lean = arith.mulf %lost, %sum : {wide}
    %is_inexact = arith.cmpf one, %lean, %zero : {wide}
    %is_above = arith.cmpf olt, %lean, %zero : {wide}
    %sticky = arith.extui %is_inexact : {flags} to {wide_bits}
    %excess = arith.extui %is_above : {flags} to {wide_bits}
    %sum_bits = arith.bitcast %sum : {wide} to {wide_bits}
    %cut = arith.subi %sum_bits, %excess : {wide_bits}
    %odd_bits = arith.ori %cut, %sticky : {wide_bits}
    %odd = arith.bitcast %odd_bits : {wide_bits} to {wide}
    %minus_x = arith.negf %x : {wide}
    %minus_sum = arith.subf %minus_x, %y : {wide}
    %zero_downward = arith.negf %minus_sum : {wide}
    %is_zero = arith.cmpf oeq, %sum, %zero : {wide}
    %exact = arith.select %is_zero, {zero_sum}, %odd : {flags}, {wide}"""
_WIDENED = "%x = arith.extf %a0 : {source} to {wide}\n%w = arith.extf %a1 : {source} to {wide}\n"
_EXACT = {
    "arith.truncf": "",
    "arith.convertf": "%exact = arith.extf %a0 : {source} to {wide}",
    "arith.addf": _WIDENED.replace("%w", "%y") + _SUM,
    "arith.subf": _WIDENED + "%y = arith.negf %w : {wide}\n" + _SUM,
    "arith.mulf": _WIDENED + "%exact = arith.mulf %x, %w : {wide}",
    # At twice the precision, an inexact quotient is never a narrow number, nor halfway between two.
    "arith.divf": _WIDENED + "%exact = arith.divf %x, %w : {wide}",
    "math.fma": _WIDENED.replace("%x", "%v")
    + "%x = arith.mulf %v, %w : {wide}\n%y = arith.extf %a2 : {source} to {wide}\n"
    + _SUM,
}
# The bits of a float count up with its size, so the neighbours of `%exact` are `%inner` and `%outer`.
_NEIGHBOURS = """%nearest = arith.truncf %exact : {wide} to {result}
    %back = arith.extf %nearest : {result} to {wide}
    %size = math.absf %exact : {wide}
    %back_size = math.absf %back : {wide}
    %went_out = arith.cmpf ogt, %back_size, %size : {wide}
    %went_in = arith.cmpf olt, %back_size, %size : {wide}
    %step_in = arith.extui %went_out : {flags} to {bits}
    %step_out = arith.extui %went_in : {flags} to {bits}
    %nearest_bits = arith.bitcast %nearest : {result} to {bits}
    %inner_bits = arith.subi %nearest_bits, %step_in : {bits}
    %outer_bits = arith.addi %nearest_bits, %step_out : {bits}
    %inner = arith.bitcast %inner_bits : {bits} to {result}
    %outer = arith.bitcast %outer_bits : {bits} to {result}"""
_BY_SIGN = """%goes_out = arith.cmpf {}, %exact, %zero : {{wide}}
    %r0 = arith.select %goes_out, %outer, %inner : {{flags}}, {{result}}"""
_PICKS = {
    "to_nearest_even": "%r0 = arith.truncf %exact : {wide} to {result}",
    "toward_zero": "%r0 = arith.bitcast %inner_bits : {bits} to {result}",
    "upward": _BY_SIGN.format("ogt"),
    "downward": _BY_SIGN.format("olt"),
    "to_nearest_away": """%outer_wide = arith.extf %outer : {result} to {wide}
        %ahead = arith.subf %outer_wide, %exact : {wide}
        %behind = arith.subf %exact, %back : {wide}
        %is_tie = arith.cmpf oeq, %ahead, %behind : {wide}
        %r0 = arith.select %is_tie, %outer, %nearest : {flags}, {result}""",
}


def spelled(op: Operation) -> str:
    """For `replace_with_text`."""
    source, result, mode = op.operands[0].type, op.result.type, mode_of(op) or _MODES[0]
    wide = queries.with_element(result, _WIDE.get(str(queries.element_type(source)), "f64"))
    exact, rest = _EXACT[op.name], f"{_NEIGHBOURS}\n{_PICKS[mode]}"
    if op.name == "arith.truncf":
        wide, rest = source, rest.replace("%exact", "%a0")
    zero = "dense<0.0>" if isinstance(result, ir.ShapedType) else "0.0"
    return f"%zero = arith.constant {zero} : {{wide}}\n{exact}\n{rest}".format(
        source=source,
        result=result,
        wide=wide,
        flags=queries.with_element(result, "i1"),
        bits=queries.with_element(result, f"i{queries.bit_width(result)}"),
        wide_bits=queries.with_element(result, f"i{queries.bit_width(wide)}"),
        zero_sum="%zero_downward" if mode == "downward" else "%sum",
    )
