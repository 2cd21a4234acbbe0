"""Element types: the one that two of them meet in, and the arith ops that lead from one to another."""

from __future__ import annotations

import re

from imlir.shared.errors import Error
from imlir.shared.syntax.types import bit_width, is_float, is_integer

SIGN_CAST = "builtin.unrealized_conversion_cast"
"""arith takes only signless integers, and has no op of its own that drops a sign."""
BOOL, INTEGER, FLOAT, COMPLEX = range(4)


def kind(element: str) -> int:
    """Each kind can hold the numbers of those before it."""
    if is_integer(element):
        return BOOL if element == "i1" else INTEGER
    if is_float(real_part(element)):
        return FLOAT if is_float(element) else COMPLEX
    raise Error(f"`{element}` is not a type of number")


def real_part(element: str) -> str:
    return element.removeprefix("complex<").removesuffix(">") if element.startswith("complex<") else element


def signless(element: str) -> str:
    return re.sub(r"^[su]i", "i", element)


def is_unsigned(element: str) -> bool:
    return element.startswith("ui") or element == "i1"


def common(one: str, other: str) -> str:
    """The higher kind, and within a kind the narrowest type that holds both."""
    low, high = sorted([one, other], key=kind)
    if kind(high) == COMPLEX:
        return f"complex<{common(real_part(low), real_part(high))}>"
    if one == other or kind(low) != kind(high):
        return high
    narrow, wide = sorted([one, other], key=lambda element: (bit_width(element), is_unsigned(element)))
    if kind(wide) == FLOAT:
        return wide if bit_width(narrow) < bit_width(wide) else "f32" if bit_width(wide) < 32 else "f64"
    if is_unsigned(wide) and not is_unsigned(narrow):
        return f"i{max(min(2 * bit_width(wide), 64), bit_width(wide))}"
    return "i64" if wide == "index" else wide


def steps(source: str, target: str, unsigned: bool = False) -> list[tuple[str, str]]:
    """Each op with its result's element type. With `unsigned`, signless integers count as unsigned."""
    if source == target:
        return []
    if COMPLEX in (kind(source), kind(target)):
        raise Error(f"no arith op converts `{source}` to `{target}`", help="use `complex.create` or `complex.re`")
    unsigned = unsigned or is_unsigned(source if is_integer(source) else target)
    before = [(SIGN_CAST, signless(source))] if signless(source) != source else []
    after = [(SIGN_CAST, target)] if signless(target) != target else []
    return [*before, *_signless_steps(signless(source), signless(target), unsigned), *after]


def _signless_steps(source: str, target: str, unsigned: bool) -> list[tuple[str, str]]:
    sign = "u" if unsigned else "s"
    if source == target:
        return []
    if is_float(source) and is_float(target) and bit_width(source) == bit_width(target):
        between = common(source, target)
        return [("arith.extf", between), ("arith.truncf", target)]
    if "index" in (source, target):
        if is_float(source) or is_float(target):
            return [*_signless_steps(source, "i64", unsigned), *_signless_steps("i64", target, unsigned)]
        return [("arith.index_castui" if unsigned else "arith.index_cast", target)]
    if is_float(source) != is_float(target):
        return [(f"arith.fpto{sign}i" if is_float(source) else f"arith.{sign}itofp", target)]
    if bit_width(source) < bit_width(target):
        return [("arith.extf" if is_float(source) else f"arith.ext{sign}i", target)]
    return [("arith.truncf" if is_float(source) else "arith.trunci", target)]
