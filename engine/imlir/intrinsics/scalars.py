"""The scalar body of a named op: arithmetic on numbers of any kind, written out as arith, math and complex ops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from imlir.intrinsics import conversions
from imlir.intrinsics.conversions import BOOL, COMPLEX, FLOAT, INTEGER, is_unsigned, kind, real_part, signless
from imlir.shared.errors import Error
from imlir.shared.syntax.constants import spell_number
from imlir.shared.syntax.types import bit_width
from imlir.shared.typespec import dtype_of, float_info

# For signed integers, unsigned ones, floats and complex numbers. Integers that have no op become floats.
_OPS: dict[str, tuple[str | None, str | None, str | None, str | None]] = {
    "+": ("arith.addi", "arith.addi", "arith.addf", "complex.add"),
    "-": ("arith.subi", "arith.subi", "arith.subf", "complex.sub"),
    "*": ("arith.muli", "arith.muli", "arith.mulf", "complex.mul"),
    "/": (None, None, "arith.divf", "complex.div"),
    "//": ("arith.floordivsi", "arith.divui", None, None),
    "pow": ("math.ipowi", "math.ipowi", "math.powf", "complex.pow"),
    "max": ("arith.maxsi", "arith.maxui", "arith.maximumf", None),
    "min": ("arith.minsi", "arith.minui", "arith.minimumf", None),
    "negate": (None, None, "arith.negf", "complex.neg"),
    "abs": ("math.absi", None, "math.absf", "complex.abs"),
    "real": (None, None, None, "complex.re"),
    "imag": (None, None, None, "complex.im"),
    "conj": (None, None, None, "complex.conj"),
    "round": (None, None, "math.roundeven", None),
    **{
        name: (None, None, f"math.{name}", f"complex.{name}")
        for name in ("exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "sin", "cos", "tan", "tanh")
    },
    **{
        name: (None, None, f"math.{name}", None)
        for name in "exp2 log2 log10 cbrt asin acos atan atan2 sinh cosh asinh acosh atanh erf floor ceil trunc".split()  # noqa: SIM905
    },
    "<": ("arith.cmpi slt,", "arith.cmpi ult,", "arith.cmpf olt,", None),
    "<=": ("arith.cmpi sle,", "arith.cmpi ule,", "arith.cmpf ole,", None),
    ">": ("arith.cmpi sgt,", "arith.cmpi ugt,", "arith.cmpf ogt,", None),
    ">=": ("arith.cmpi sge,", "arith.cmpi uge,", "arith.cmpf oge,", None),
    "==": ("arith.cmpi eq,", "arith.cmpi eq,", "arith.cmpf oeq,", "complex.eq"),
    "!=": ("arith.cmpi ne,", "arith.cmpi ne,", "arith.cmpf une,", "complex.neq"),
}
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_LITERAL_TYPES = {bool: "i1", int: "i64", float: "f64", complex: "complex<f64>"}

FUNCTIONS = {name: 2 if name in ("pow", "max", "min", "atan2") else 1 for name in _OPS if name.isalnum()}
"""Those that a comprehension may call, with their numbers of arguments."""
del FUNCTIONS["negate"]


@dataclass(frozen=True)
class Term:
    """A value in the body, which is signless whatever `type` says; or a number that has yet to become one."""

    type: str
    name: str = ""
    number: complex = 0
    is_weak: bool = False
    """Literals, and what is made only of them, take the width of what they meet."""


def literal(number: complex) -> Term:
    return Term(_LITERAL_TYPES[type(number)], number=number, is_weak=True)


def identity(reduction: str, element: str) -> float:
    """What a reduction starts from."""
    if reduction in ("+", "*"):
        return int(reduction == "*")
    if kind(element) <= INTEGER:
        values = _values_of(element)
        return values[0] if reduction == "max" else values[-1]
    dtype = dtype_of(element)
    largest = math.inf if dtype is None or math.isinf(dtype.type(math.inf)) else float(float_info(dtype).max)
    return -largest if reduction == "max" else largest


class Body:
    def __init__(self) -> None:
        self.lines: list[str] = []

    def argument(self, name: str, element: str) -> Term:
        kind(element)
        if signless(element) == element:
            return Term(element, name)
        return self._add(f"{conversions.SIGN_CAST} {name} : {element} to {signless(element)}", element)

    def loop_index(self, loop: int, start: int) -> Term:
        counter = replace(self.converted(self._add(f"linalg.index {loop} : index", "index"), "i64"), is_weak=True)
        return self.apply("+", [counter, literal(start)]) if start else counter

    def finish(self, term: Term, element: str) -> None:
        term = self.converted(term, element)
        if signless(element) != element:
            term = self._add(f"{conversions.SIGN_CAST} {term.name} : {signless(element)} to {element}", element)
        self.lines.append(f"linalg.yield {term.name} : {element}")

    def apply(self, function: str, terms: Sequence[Term]) -> Term:
        """An operator, a function, or `if` with a condition and two choices."""
        if function == "if":
            type_ = _common_type(terms[1:])
            names = [self.converted(*pair).name for pair in zip(terms, ["i1", type_, type_], strict=True)]
            result = self._add(f"arith.select {', '.join(names)} : {signless(type_)}", type_)
            return replace(result, is_weak=all(term.is_weak for term in terms[1:]))
        type_ = _common_type(terms)
        if kind(type_) == BOOL and function not in ("max", "min", *_COMPARISONS):
            return self.apply(function, [replace(self.converted(term, "i64"), is_weak=True) for term in terms])
        result = self._composed(function, terms, type_) or self._single(function, terms, type_)
        return replace(result, is_weak=all(term.is_weak for term in terms))

    def _composed(self, function: str, terms: Sequence[Term], type_: str) -> Term | None:
        """What takes several ops, or none."""
        is_real, first = kind(type_) != COMPLEX, terms[0]
        if function == "%" and is_real:
            return self.apply("-", [first, self.apply("*", [self.apply("//", terms), terms[1]])])
        if function == "//" and kind(type_) == FLOAT:
            return self.apply("floor", [self.apply("/", terms)])
        if function == "negate" and kind(type_) == INTEGER:
            return self.apply("-", [literal(0), first])
        if function == "imag" and is_real:
            return self.converted(literal(0), type_)
        if (function in ("real", "conj") and is_real) or (function == "abs" and is_unsigned(type_)):
            return first
        return first if function in ("floor", "ceil", "round", "trunc") and kind(type_) == INTEGER else None

    def _single(self, function: str, terms: Sequence[Term], type_: str) -> Term:
        if kind(type_) <= INTEGER and _OPS[function][0] is None:
            type_ = "f64"
        column = kind(type_) if kind(type_) > INTEGER else is_unsigned(type_)
        if function not in _OPS or (op := _OPS[function][column]) is None:
            raise Error(f"`{function}` is not defined for `{type_}`")
        names = ", ".join(self.converted(term, type_).name for term in terms)
        result = real_part(type_) if function in ("abs", "real", "imag") else type_
        return self._add(f"{op} {names} : {signless(type_)}", "i1" if function in _COMPARISONS else result)

    def converted(self, term: Term, target: str) -> Term:
        if kind(term.type) == COMPLEX != kind(target):
            raise Error(f"a `{term.type}` does not fit in `{target}`", help="take its `real`, `imag` or `abs`")
        if not term.name and kind(term.type) <= kind(target):
            return self._constant(term.number, target)
        if not term.name:
            term = self._constant(term.number, term.type)
        if target == "i1" != term.type:
            return self.apply("!=", [term, literal(0)])
        if kind(target) == COMPLEX and term.type != target:
            parts = [self.converted(self.apply(part, [term]), real_part(target)).name for part in ("real", "imag")]
            return self._add(f"complex.create {', '.join(parts)} : {target}", target)
        for op, element in conversions.steps(term.type, target):
            if op != conversions.SIGN_CAST:
                term = self._add(f"{op} {term.name} : {signless(term.type)} to {element}", element)
        return Term(target, term.name)

    def _constant(self, number: complex, element: str) -> Term:
        if kind(element) == COMPLEX:
            part = real_part(element)
            parts = ", ".join(f"{spell_number(each, part)} : {part}" for each in (number.real, number.imag))
            return self._add(f"complex.constant [{parts}] : {element}", element)
        if kind(element) <= INTEGER and int(number.real) not in _values_of(element):
            raise Error(f"`{number}` does not fit in `{element}`")
        return self._add(f"arith.constant {spell_number(number, element)} : {signless(element)}", element)

    def _add(self, op: str, type_: str) -> Term:
        name = f"%{len(self.lines)}"
        self.lines.append(f"{name} = {op}")
        return Term(type_, name)


def _common_type(terms: Sequence[Term]) -> str:
    one, other = terms[0], terms[-1]
    weak, strong = (one, other) if one.is_weak else (other, one)
    if weak.is_weak and not strong.is_weak and kind(weak.type) <= kind(strong.type):
        return strong.type
    if weak.is_weak and not strong.is_weak and kind(strong.type) == FLOAT:
        return f"complex<{conversions.common(strong.type, 'f32')}>"
    return conversions.common(one.type, other.type)


def _values_of(integer: str) -> range:
    count = 2 ** bit_width(integer)
    return range(count) if is_unsigned(integer) else range(-count // 2, count // 2)
