"""A function that JAX has lowered, as StableHLO that a session can take."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

from imlir import bindings
from imlir.bindings import ir
from imlir.building import newer_stablehlo
from imlir.core import Core
from imlir.errors import Error
from imlir.lowering import editing
from imlir.worker import workspace

_UNKNOWN = "newer"
"""A dialect that nothing registers, so that its ops parse whatever their types."""


def text_of(core: Core, lowered: Any) -> str:
    """Its entry is `@main`. Its helpers take new names where theirs are in use, so that they replace nothing."""
    if not hasattr(lowered, "compiler_ir"):
        fix = "pass a file's path, or what `jax.jit(f).lower(x)` gives"
        raise Error(f"cannot load a `{type(lowered).__name__}`", help=fix)
    generic = lowered.compiler_ir("stablehlo").operation.get_asm(print_generic_op_form=True)
    return core.worker.call("reading what JAX lowered", _plain, generic, set(core.store.symbols) - {"main"})


def _plain(generic: str, taken: Collection[str]) -> str:
    """Without what says how to spread it over devices, which is in a dialect that MLIR's bindings lack."""
    module = workspace.load(newer_stablehlo.respelled(generic, _UNKNOWN))
    for op in workspace.operations(module):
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


def _in_known_ops(op: Any) -> str:
    name, type_ = op.name.partition(".")[2], op.result.type
    if not isinstance(type_.element_type, ir.ComplexType):
        return f"%r0 = math.{name} {', '.join(f'%a{at}' for at in range(len(op.operands)))} : {type_}"
    parts = editing.shaped_type(op.result).but(element=str(type_.element_type.element_type))
    first, whole, scaled, last = (
        ("", "%a0", "%power", f"%r0 = stablehlo.exponential %power : {type_}")
        if name == "exp2"
        else (f"%log = stablehlo.log %a0 : {type_}", "%log", "%r0", "")
    )
    factor = math.log(2) if name == "exp2" else math.log2(math.e)
    return f"""{first}
        %re = stablehlo.real {whole} : ({type_}) -> {parts}
        %im = stablehlo.imag {whole} : ({type_}) -> {parts}
        %factor = "chlo.constant_like"(%re) {{value = {factor} : {parts.element}}} : ({parts}) -> {parts}
        %new_re = stablehlo.multiply %re, %factor : {parts}
        %new_im = stablehlo.multiply %im, %factor : {parts}
        {scaled} = stablehlo.complex %new_re, %new_im : {type_}
        {last}"""
