"""Rewrite what JAX has lowered in the ops that these bindings know."""

from __future__ import annotations

import math
from collections.abc import Collection

from imlir.shared import bindings, queries
from imlir.shared.bindings import ir
from imlir.shared.ir_types import Operation
from imlir.shared.syntax import newer_stablehlo
from imlir.worker.ir import context, editing

_UNKNOWN = "newer"
"""A dialect that nothing registers, so that its ops parse whatever their types."""


def plain_stablehlo(generic: str, taken: Collection[str]) -> str:
    """Without what says how to spread it over devices, which is in a dialect that MLIR's bindings lack."""
    module = context.load(newer_stablehlo.respelled(generic, _UNKNOWN))
    for op in queries.operations(module):
        if op.name.startswith(f"{_UNKNOWN}."):
            editing.replace_with_text(op, _in_known_ops(op))
            continue
        if op.name in ("sdy.mesh", "sdy.sharding_constraint"):
            editing.replace(op, list(op.operands))
            continue
        for name in list(op.attributes):
            if name.startswith(("sdy.", "mhlo.sharding")) or name in ("arg_attrs", "res_attrs") or op.parent is None:
                del op.attributes[name]
    functions = editing.top_level(module, "func.func")
    for name in sorted(functions.keys() & taken):
        numbered = (f"{name}_{number}" for number in range(1, 1 << 30))
        editing.rename(
            module, functions[name], next(new for new in numbered if new not in taken and new not in functions)
        )
    return bindings.printed(module.operation)


def _in_known_ops(op: Operation) -> str:
    name, type_ = op.name.partition(".")[2], op.result.type
    if not isinstance(type_.element_type, ir.ComplexType):
        return f"%r0 = math.{name} {', '.join(f'%a{at}' for at in range(len(op.operands)))} : {type_}"
    parts = queries.with_element(type_, type_.element_type.element_type)
    first, whole, scaled, last = (
        ("", "%a0", "%power", f"%r0 = stablehlo.exponential %power : {type_}")
        if name == "exp2"
        else (f"%log = stablehlo.log %a0 : {type_}", "%log", "%r0", "")
    )
    factor = math.log(2) if name == "exp2" else math.log2(math.e)
    return f"""{first}
        %re = stablehlo.real {whole} : ({type_}) -> {parts}
        %im = stablehlo.imag {whole} : ({type_}) -> {parts}
        %factor = "chlo.constant_like"(%re) {{value = {factor} : {parts.element_type}}} : ({parts}) -> {parts}
        %new_re = stablehlo.multiply %re, %factor : {parts}
        %new_im = stablehlo.multiply %im, %factor : {parts}
        {scaled} = stablehlo.complex %new_re, %new_im : {type_}
        {last}"""
