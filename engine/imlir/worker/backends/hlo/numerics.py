"""Functions that StableHLO lacks, spelled with its ops so that they are exact where C's are."""

from __future__ import annotations

import math

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.ir_types import Value
from imlir.worker.backends.hlo.builder import HloBuilder, hlo_element

_FRACTION_BITS, _BIAS = 52, 1023


def logarithm(at: HloBuilder, x: Value, base: int) -> Value:
    """A quotient of logarithms, but whole at each power of the base."""
    wide = at.cast(x, "f64" if at.element == "f64" else "f32")
    rough = at.hlo("multiply", at.hlo("log", wide), 1 / math.log(base))
    whole = at.hlo("round_nearest_even", rough)
    return at.cast(at.hlo("select", at.compare("eq", at.hlo("power", base, whole), wide), whole, rough))


def integer_power(at: HloBuilder, base: Value, exponent: Value) -> Value:
    """Five bits of the exponent at a time, since `stablehlo.power` is computed from only the lowest six."""
    result = at.hlo("power", base, exponent)
    if at.width < 8:
        return result
    product, factor = at.splat(1, base), base
    for shift in range(0, at.width, 5):
        digit = at.hlo("and", at.hlo("shift_right_logical", exponent, shift), 31)
        product = at.hlo("multiply", product, at.hlo("power", factor, digit))
        factor = at.hlo("power", factor, 32)
    return at.hlo("select", at.compare("lt", exponent, 0), result, product)


def hyperbolic(at: HloBuilder, x: Value, name: str) -> Value:
    """CHLO's adds log(1/2) to a large argument, and so loses digits."""
    wide = at.cast(x, "f64" if at.element == "f64" else "f32")
    size = at.hlo("abs", wide)
    root = at.rounded(at.hlo("exponential", at.hlo("multiply", size, 0.5)))
    half = at.rounded(at.hlo("multiply", root, 0.5))
    far = at.hlo("multiply", at.hlo("multiply", half, at.hlo("sign", wide)) if name == "sinh" else half, root)
    return at.cast(at.hlo("select", at.compare("gt", size, 20), far, at.hlo(f"chlo.{name}", wide)))


def from_integer(at: HloBuilder, n: Value) -> Value:
    """XLA takes an integer to bf16 by way of f32. One that is too long for an f64 is first rounded to odd."""
    if at.element != "bf16":
        return at.cast(n)
    wide = at.cast(n, "f64")
    if queries.bit_width(n.type) == 64:
        sticky = at.hlo("or", n, at.hlo("add", at.hlo("and", n, 2047), 2047))
        odd = at.cast(at.hlo("subtract", sticky, at.hlo("and", sticky, 2047)), "f64")
        wide = at.hlo("select", at.compare("lt", at.hlo("abs", wide), 2.0**53), wide, odd)
    return narrowed(at, wide)


def float_power(at: HloBuilder, base: Value, exponent: Value) -> Value:
    """The sign comes from the integer, since a large odd one is even as a float."""
    wide, exponent = at.cast(base, "f64"), at.signed(exponent)
    size = at.hlo("power", at.hlo("abs", wide), at.cast(exponent, "f64"))
    is_odd = at.compare("ne", at.hlo("and", exponent, 1), 0)
    is_negative = at.hlo("and", is_odd, at.compare("lt", at.bits(wide), 0))
    return narrowed(at, at.hlo("select", is_negative, at.hlo("negate", size), size))


def narrowed(at: HloBuilder, x: Value) -> Value:
    """To the result's type. XLA takes an f64 to fewer than 32 bits by way of f32, and so would round twice."""
    if not isinstance(x.type.element_type, ir.F64Type) or at.width >= 32:
        return at.cast(x)
    single = at.rounded(at.cast(x, "f32"))
    back = at.cast(single, "f64")
    is_above = at.compare("gt", at.hlo("abs", back), at.hlo("abs", x))
    return at.cast(_made_odd(at, single, is_above, at.compare("ne", back, x)))


def fma(at: HloBuilder, a: Value, b: Value, c: Value) -> Value:
    if at.element == "f64":
        return _fma_of_doubles(at, a, b, c)
    a, b, c = (at.cast(x, "f64") for x in (a, b, c))
    return narrowed(at, _odd_sum(at, at.hlo("multiply", a, b), c))


def _made_odd(at: HloBuilder, x: Value, is_above: Value, is_inexact: Value) -> Value:
    """Rounded to odd: toward zero, with the last bit set if any were lost. A second rounding is then the only one."""
    bits = at.bits(x)
    element = hlo_element(bits.type)
    odd = at.hlo("or", at.hlo("subtract", bits, at.cast(is_above, element)), at.cast(is_inexact, element))
    return at.hlo("bitcast_convert", odd, element=x.type)


def _two_sum(at: HloBuilder, x: Value, y: Value) -> tuple[Value, Value]:
    """The rounded sum, and what the rounding lost."""
    total = at.rounded(at.hlo("add", x, y))
    y_kept = at.hlo("subtract", total, x)
    x_kept = at.hlo("subtract", total, y_kept)
    return total, at.hlo("add", at.hlo("subtract", x, x_kept), at.hlo("subtract", y, y_kept))


def _odd_sum(at: HloBuilder, x: Value, y: Value) -> Value:
    total, lost = _two_sum(at, x, y)
    lean = at.hlo("multiply", lost, at.hlo("sign", total))
    is_above = at.compare("lt", lean, 0)
    return _made_odd(at, total, is_above, at.hlo("or", is_above, at.compare("gt", lean, 0)))


def _fma_of_doubles(at: HloBuilder, a: Value, b: Value, c: Value) -> Value:
    """Boldo and Melquiond's emulation, on operands that are scaled so that no step overflows or underflows."""

    def exponent(x: Value) -> Value:
        field = at.hlo("shift_right_logical", at.bits(at.hlo("abs", x)), _FRACTION_BITS)
        return at.hlo("subtract", field, _BIAS)

    def with_exponent(x: Value, power: Value) -> Value:
        shift = at.hlo("shift_left", at.hlo("subtract", power, exponent(x)), _FRACTION_BITS)
        return at.hlo("bitcast_convert", at.hlo("add", at.bits(x), shift), element="f64")

    def halves(x: Value) -> tuple[Value, Value]:
        upper = at.hlo("and", at.hlo("add", at.bits(x), 1 << 26), -(1 << 27))
        high = at.hlo("bitcast_convert", upper, element="f64")
        return high, at.hlo("subtract", x, high)

    def clamped(power: Value, least: int, most: int) -> Value:
        return at.hlo("minimum", at.hlo("maximum", power, least), most)

    scale = at.hlo("add", exponent(a), exponent(b))
    gap = at.hlo("subtract", exponent(c), scale)
    x, y = (with_exponent(factor, at.splat(0, scale)) for factor in (a, b))
    z = at.hlo("select", at.compare("eq", c, 0), c, with_exponent(c, clamped(gap, -200, 200)))
    product = at.rounded(at.hlo("multiply", x, y))
    rest = at.hlo("negate", product)
    for left, right in [(left, right) for left in halves(x) for right in halves(y)]:
        rest = at.hlo("add", rest, at.hlo("multiply", left, right))
    total, lost = _two_sum(at, z, product)
    result = at.hlo("add", total, _odd_sum(at, lost, rest))
    for _ in range(3):
        step = clamped(scale, -1000, 1000)
        result = at.rounded(at.hlo("multiply", result, with_exponent(at.splat(1, a), step)))
        scale = at.hlo("subtract", scale, step)

    def is_ordinary(x: Value) -> Value:
        return at.hlo("and", at.hlo("is_finite", x, element="i1"), at.compare("ne", x, 0))

    swamps = at.hlo("and", at.compare("gt", gap, 200), at.compare("ne", c, 0))
    is_c = at.hlo("or", swamps, at.hlo("not", at.hlo("is_finite", c, element="i1")))
    plain = at.hlo("add", at.hlo("multiply", a, b), c)
    return at.hlo("select", at.hlo("and", is_ordinary(a), is_ordinary(b)), at.hlo("select", is_c, c, result), plain)


def high_product(at: HloBuilder, left: Value, right: Value, is_signed: bool) -> Value:
    """The upper half of the full product."""
    if at.width < 64:
        a, b = (at.cast(at.signed(x) if is_signed else at.unsigned(x), "i64") for x in (left, right))
        return at.hlo("shift_right_arithmetic", at.hlo("multiply", a, b), at.width)

    def split(x: Value) -> tuple[Value, Value]:
        return at.hlo("shift_right_logical", x, 32), at.hlo("and", x, 0xFFFFFFFF)

    (a_high, a_low), (b_high, b_low) = split(left), split(right)
    carry, middle = split(at.hlo("add", at.hlo("multiply", a_high, b_low), split(at.hlo("multiply", a_low, b_low))[0]))
    second_carry, _ = split(at.hlo("add", at.hlo("multiply", a_low, b_high), middle))
    high = at.hlo("add", at.hlo("add", at.hlo("multiply", a_high, b_high), carry), second_carry)
    for x, other in [(left, right), (right, left)] if is_signed else ():
        high = at.hlo("subtract", high, at.hlo("and", at.hlo("shift_right_arithmetic", x, 63), other))
    return high
