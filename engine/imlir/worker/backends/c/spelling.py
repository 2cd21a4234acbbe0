"""Types and constants in C."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.errors import Error
from imlir.shared.ir_types import Attribute, Type
from imlir.shared.syntax.tokens import unquoted

_NAMED = {"index": "size_t", "i1": "bool", "f16": "_Float16", "bf16": "__bf16", "f32": "float", "f64": "double"}
_NAMED |= {f"!emitc.{name}": name for name in ("size_t", "ssize_t", "ptrdiff_t")}
_NAMED |= {f"{s}i{bits}": f"{s.strip('s')}int{bits}_t" for s in ("", "s", "u") for bits in (8, 16, 32, 64)}
# The bindings have no API for EmitC's types and attributes.
_WRAPPER = re.compile(r"[!#]emitc\.(\w+)<(.*)>", re.DOTALL)


def declaration(type_: Type | str, name: str = "") -> str:
    """Without a name, the type as a cast spells it."""
    text = str(type_)
    kind, inside = match.groups() if (match := _WRAPPER.fullmatch(text)) else ("", "")
    if kind == "lvalue":
        return declaration(inside, name)
    if kind == "ptr":
        return declaration(inside, f"(*{name})") if is_array(inside) else f"{declaration(inside)}* {name}".rstrip()
    if kind == "array" and (shape := re.match(r"(?:\d+x)+", inside)):
        return declaration(inside[shape.end() :], name + "".join(f"[{size}]" for size in shape[0].split("x")[:-1]))
    if kind != "opaque" and text not in _NAMED:
        raise Error(f"C has no type for `{text}`")
    return f"{_NAMED.get(text) or unquoted(inside)} {name}".rstrip()


def is_array(type_: Type | str) -> bool:
    return str(type_).startswith("!emitc.array<")


def constant(attribute: Attribute) -> str:
    if (match := _WRAPPER.fullmatch(str(attribute))) and match[1] == "opaque":
        return unquoted(match[2])
    if isinstance(attribute, ir.TypeAttr):
        return declaration(attribute.value)
    if isinstance(attribute, ir.FlatSymbolRefAttr):
        return attribute.value
    if isinstance(attribute, ir.BoolAttr | ir.IntegerAttr | ir.FloatAttr):
        return _number(attribute.value, attribute.type)
    if isinstance(attribute, ir.DenseIntElementsAttr | ir.DenseFPElementsAttr):
        element = attribute.type.element_type
        if not queries.is_one_of(element, "f16", "bf16"):
            return _braced([_number(attribute[at], element) for at in range(len(attribute))], attribute.type.shape)
    raise Error(f"cannot write the attribute `{str(attribute)[:80]}` in C")


def _braced(items: list[str], shape: Sequence[int]) -> str:
    if len(shape) > 1:
        step = len(items) // shape[0]
        items = [_braced(items[at : at + step], shape[1:]) for at in range(0, len(items), step)]
    return f"{{{', '.join(items)}}}"


def _number(value: float, type_: Type) -> str:
    if queries.is_float(type_):
        if not math.isfinite(value):
            return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
        if queries.is_one_of(type_, "f64"):
            return repr(value)
        # Nine digits are enough to give a float back.
        return repr(float(f"{value:.9g}")) + "f"
    if queries.is_one_of(type_, "i1"):
        return "true" if value else "false"
    if isinstance(type_, ir.IntegerType) and type_.is_unsigned:
        return f"{int(value) % (1 << type_.width)}u"
    return "INT64_MIN" if value == -(1 << 63) else str(value)
