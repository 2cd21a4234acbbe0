"""Find the op that makes a NaN or an infinity from finite operands.

One op of the user's may have become many, which can make an infinity and then discard it. So those count as one: what
leaves them is compared with what enters them.
"""

from __future__ import annotations

import functools
import re

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.ir_types import Operation, Type, Value
from imlir.worker.passes import checks
from imlir.worker.passes.instrument.sanitizer import values
from imlir.worker.passes.instrument.sanitizer.emitter import Emitter, shape_of
from imlir.worker.passes.instrument.sanitizer.sites import Sites

_OPAQUE = re.compile(r".*(constant|bitcast|conversion_cast)")
"""What these give is taken as given."""
_EXACT = re.compile(
    r".*\.(select|neg|negf|fneg|absf|fabs|extf|fpext|copysign|floor|ceil|round|roundeven|trunc|create|re|im|conj"
    r"|(max|min)(imum|num)f?)"
)
_ORDERED, _EQUAL = "7 : i64", "1 : i64"


def _is_float(type_: Type) -> bool:
    element = queries.element_type(type_)
    return queries.is_float(element.element_type if isinstance(element, ir.ComplexType) else element)


def can_overflow(op: Operation) -> bool:
    """It computes a float, which may not be finite though its operands are."""
    computes = values.is_lanewise(op) or values.combines_lanes(op)
    return (
        computes
        and any(map(_is_float, op.results.types))
        and not (_OPAQUE.fullmatch(op.name) or _EXACT.fullmatch(op.name))
    )


def _is_inner(op: Operation) -> bool:
    return values.is_lanewise(op) and not _OPAQUE.fullmatch(op.name)


def sources(sites: Sites, op: Operation) -> list[Value] | None:
    """What enters the user's op of which `op` gives the result. `None` if it does not, or nothing can overflow."""
    if not any(map(_is_float, op.results.types)):
        return None
    if values.combines_lanes(op):
        return list(op.operands)
    if not _is_inner(op):
        return None
    users = [user for result in op.results for user in queries.users(result)]
    if users and all(_is_inner(user) and sites.are_one(user, op) for user in users):
        return None
    entering: dict[Value, None] = {}
    seen, waiting, overflows = set(), list(op.operands)[::-1], can_overflow(op)
    while waiting:
        if (value := waiting.pop()) not in seen:
            seen.add(value)
            maker = queries.producer(value)
            if maker and _is_inner(maker) and sites.are_one(maker, op) and _is_within_op(sites, maker):
                overflows |= can_overflow(maker)
                waiting += list(maker.operands)[::-1]
            else:
                entering[value] = None
    return list(entering) if overflows else None


def _is_within_op(sites: Sites, op: Operation) -> bool:
    """After unrolling, one op of the user's also feeds itself. What others see of it has been checked."""
    users = [user for result in op.results for user in queries.users(result)]
    return all(_is_inner(user) and sites.are_one(user, op) for user in users)


def check(after: Emitter, entering: list[Value]) -> None:
    op = after.subject
    if after.state.sites.of(op).name.startswith("chlo.") and "broadcast" not in after.state.sites.of(op).name:
        after.unchecked("NaNs and infinities that {op} makes, as its expansion makes some and then discards them")
        return
    for result in op.results:
        if _is_float(result.type):
            is_finite = checks.everywhere(after, _test(after, result, _EQUAL))
            after.when(after.negated(is_finite), functools.partial(_blame, after, result, entering))


def _blame(at: Emitter, result: Value, entering: list[Value]) -> None:
    def all_entering(predicate: str) -> Value:
        flags = [_test(at, value, predicate) for value in entering if _is_float(value.type)]
        # What is computed from poison or unset memory is a finding of that kind, if it is used.
        flags += [at.holds(shadow, "eq", 0) for value in entering if (shadow := at.shadow(value)) is not None]
        is_lanewise = values.is_lanewise(at.subject)
        fitted = [
            flag if is_lanewise and shape_of(flag.type) == shape_of(result.type) else checks.everywhere(at, flag)
            for flag in flags
        ]
        spread = [at.spread(flag, result.type) for flag in fitted or [at.constant(1, "i1")]]
        return functools.reduce(functools.partial(at.binary, "andi"), spread)

    def report(kind: str, words: str, first: Value, second: Value) -> None:
        fault = at.binary("andi", first, second)
        shown = [value for value in entering if _is_float(value.type)] or entering
        at.when(at.reduced(fault, "or"), lambda: at.report(at.record(kind, words, shown, fault)))

    is_number, were_finite = _test(at, result, _ORDERED), all_entering(_EQUAL)
    is_nan, is_infinite = at.negated(is_number), at.binary("xori", is_number, _test(at, result, _EQUAL))
    report("nan", "makes a NaN", is_nan, were_finite)
    report("inf", "makes an infinity", is_infinite, were_finite)
    had_infinity = at.binary("xori", all_entering(_ORDERED), were_finite)
    report("remark", "is not given finite operands, and makes a NaN", is_nan, had_infinity)


def _test(at: Emitter, value: Value, predicate: str) -> Value:
    """With `_ORDERED`, whether it is no NaN. With `_EQUAL`, whether it is finite, as then `x - x` equals itself."""
    if isinstance(value.type, ir.ComplexType):
        parts = [at.value(f"complex.{part}", [value], value.type.element_type) for part in ("re", "im")]
        return at.binary("andi", *(_test(at, part, predicate) for part in parts))
    if queries.bit_width(value.type) < 32:
        value = at.value("arith.extf", [value], queries.with_element(value.type, "f32"))
    if predicate == _EQUAL:
        value = at.binary("subf", value, value)
    return at.value("arith.cmpf", [value, value], queries.with_element(value.type, "i1"), predicate=predicate)
