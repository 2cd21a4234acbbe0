"""Functions that StableHLO lacks, spelled with its ops so that they are exact where C's are."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from imlir.shared.syntax.types import bit_width, element_of

if TYPE_CHECKING:
    from imlir.worker.backends.hlo.site import Site

_FRACTION_BITS, _BIAS = 52, 1023


def logarithm(site: Site, x: Any, base: int) -> Any:
    """A quotient of logarithms, but whole at each power of the base."""
    wide = site.cast(x, "f64" if site.element == "f64" else "f32")
    rough = site.hlo("multiply", site.hlo("log", wide), 1 / math.log(base))
    whole = site.hlo("round_nearest_even", rough)
    return site.cast(site.hlo("select", site.compare("eq", site.hlo("power", base, whole), wide), whole, rough))


def integer_power(site: Site, base: Any, exponent: Any) -> Any:
    """Five bits of the exponent at a time, since `stablehlo.power` is computed from only the lowest six."""
    result = site.hlo("power", base, exponent)
    width = bit_width(site.element)
    if width < 8:
        return result
    product, factor = site.splat(1, base), base
    for shift in range(0, width, 5):
        digit = site.hlo("and", site.hlo("shift_right_logical", exponent, shift), 31)
        product = site.hlo("multiply", product, site.hlo("power", factor, digit))
        factor = site.hlo("power", factor, 32)
    return site.hlo("select", site.compare("lt", exponent, 0), result, product)


def hyperbolic(site: Site, x: Any, name: str) -> Any:
    """CHLO's adds log(1/2) to a large argument, and so loses digits."""
    wide = site.cast(x, "f64" if site.element == "f64" else "f32")
    size = site.hlo("abs", wide)
    root = site.rounded(site.hlo("exponential", site.hlo("multiply", size, 0.5)))
    half = site.rounded(site.hlo("multiply", root, 0.5))
    far = site.hlo("multiply", site.hlo("multiply", half, site.hlo("sign", wide)) if name == "sinh" else half, root)
    return site.cast(site.hlo("select", site.compare("gt", size, 20), far, site.hlo(f"chlo.{name}", wide)))


def from_integer(site: Site, n: Any) -> Any:
    """XLA takes an integer to bf16 by way of f32. One that is too long for an f64 is first rounded to odd."""
    if site.element != "bf16":
        return site.cast(n)
    wide = site.cast(n, "f64")
    if bit_width(element_of(str(n.type))) == 64:
        sticky = site.hlo("or", n, site.hlo("add", site.hlo("and", n, 2047), 2047))
        odd = site.cast(site.hlo("subtract", sticky, site.hlo("and", sticky, 2047)), "f64")
        wide = site.hlo("select", site.compare("lt", site.hlo("abs", wide), 2.0**53), wide, odd)
    return narrowed(site, wide)


def float_power(site: Site, base: Any, exponent: Any) -> Any:
    """The sign comes from the integer, since a large odd one is even as a float."""
    wide, exponent = site.cast(base, "f64"), site.signed(exponent)
    size = site.hlo("power", site.hlo("abs", wide), site.cast(exponent, "f64"))
    is_odd = site.compare("ne", site.hlo("and", exponent, 1), 0)
    is_negative = site.hlo("and", is_odd, site.compare("lt", site.bits(wide), 0))
    return narrowed(site, site.hlo("select", is_negative, site.hlo("negate", size), size))


def narrowed(site: Site, x: Any) -> Any:
    """To the result's type. XLA takes an f64 to fewer than 32 bits by way of f32, and so would round twice."""
    if element_of(str(x.type)) != "f64" or bit_width(site.element) >= 32:
        return site.cast(x)
    single = site.rounded(site.cast(x, "f32"))
    back = site.cast(single, "f64")
    is_above = site.compare("gt", site.hlo("abs", back), site.hlo("abs", x))
    return site.cast(_made_odd(site, single, is_above, site.compare("ne", back, x)))


def fma(site: Site, a: Any, b: Any, c: Any) -> Any:
    if site.element == "f64":
        return _fma_of_doubles(site, a, b, c)
    a, b, c = (site.cast(x, "f64") for x in (a, b, c))
    return narrowed(site, _odd_sum(site, site.hlo("multiply", a, b), c))


def _made_odd(site: Site, x: Any, is_above: Any, is_inexact: Any) -> Any:
    """Rounded to odd: toward zero, with the last bit set if any were lost. A second rounding is then the only one."""
    bits = site.bits(x)
    element = element_of(str(bits.type))
    odd = site.hlo("or", site.hlo("subtract", bits, site.cast(is_above, element)), site.cast(is_inexact, element))
    return site.hlo("bitcast_convert", odd, element=x.type)


def _two_sum(site: Site, x: Any, y: Any) -> tuple[Any, Any]:
    """The rounded sum, and what the rounding lost."""
    total = site.rounded(site.hlo("add", x, y))
    y_kept = site.hlo("subtract", total, x)
    x_kept = site.hlo("subtract", total, y_kept)
    return total, site.hlo("add", site.hlo("subtract", x, x_kept), site.hlo("subtract", y, y_kept))


def _odd_sum(site: Site, x: Any, y: Any) -> Any:
    total, lost = _two_sum(site, x, y)
    lean = site.hlo("multiply", lost, site.hlo("sign", total))
    is_above = site.compare("lt", lean, 0)
    return _made_odd(site, total, is_above, site.hlo("or", is_above, site.compare("gt", lean, 0)))


def _fma_of_doubles(site: Site, a: Any, b: Any, c: Any) -> Any:
    """Boldo and Melquiond's emulation, on operands that are scaled so that no step overflows or underflows."""

    def exponent(x: Any) -> Any:
        field = site.hlo("shift_right_logical", site.bits(site.hlo("abs", x)), _FRACTION_BITS)
        return site.hlo("subtract", field, _BIAS)

    def with_exponent(x: Any, power: Any) -> Any:
        shift = site.hlo("shift_left", site.hlo("subtract", power, exponent(x)), _FRACTION_BITS)
        return site.hlo("bitcast_convert", site.hlo("add", site.bits(x), shift), element="f64")

    def halves(x: Any) -> tuple[Any, Any]:
        upper = site.hlo("and", site.hlo("add", site.bits(x), 1 << 26), -(1 << 27))
        high = site.hlo("bitcast_convert", upper, element="f64")
        return high, site.hlo("subtract", x, high)

    def clamped(power: Any, least: int, most: int) -> Any:
        return site.hlo("minimum", site.hlo("maximum", power, least), most)

    scale = site.hlo("add", exponent(a), exponent(b))
    gap = site.hlo("subtract", exponent(c), scale)
    x, y = (with_exponent(factor, site.splat(0, scale)) for factor in (a, b))
    z = site.hlo("select", site.compare("eq", c, 0), c, with_exponent(c, clamped(gap, -200, 200)))
    product = site.rounded(site.hlo("multiply", x, y))
    rest = site.hlo("negate", product)
    for left, right in [(left, right) for left in halves(x) for right in halves(y)]:
        rest = site.hlo("add", rest, site.hlo("multiply", left, right))
    total, lost = _two_sum(site, z, product)
    result = site.hlo("add", total, _odd_sum(site, lost, rest))
    for _ in range(3):
        step = clamped(scale, -1000, 1000)
        result = site.rounded(site.hlo("multiply", result, with_exponent(site.splat(1, a), step)))
        scale = site.hlo("subtract", scale, step)

    def is_ordinary(x: Any) -> Any:
        return site.hlo("and", site.hlo("is_finite", x, element="i1"), site.compare("ne", x, 0))

    swamps = site.hlo("and", site.compare("gt", gap, 200), site.compare("ne", c, 0))
    is_c = site.hlo("or", swamps, site.hlo("not", site.hlo("is_finite", c, element="i1")))
    plain = site.hlo("add", site.hlo("multiply", a, b), c)
    return site.hlo(
        "select", site.hlo("and", is_ordinary(a), is_ordinary(b)), site.hlo("select", is_c, c, result), plain
    )


def high_product(site: Site, left: Any, right: Any, is_signed: bool) -> Any:
    """The upper half of the full product."""
    width = bit_width(site.element)
    if width < 64:
        a, b = (site.cast(site.signed(x) if is_signed else site.unsigned(x), "i64") for x in (left, right))
        return site.hlo("shift_right_arithmetic", site.hlo("multiply", a, b), width)

    def split(x: Any) -> tuple[Any, Any]:
        return site.hlo("shift_right_logical", x, 32), site.hlo("and", x, 0xFFFFFFFF)

    (a_high, a_low), (b_high, b_low) = split(left), split(right)
    carry, middle = split(
        site.hlo("add", site.hlo("multiply", a_high, b_low), split(site.hlo("multiply", a_low, b_low))[0])
    )
    second_carry, _ = split(site.hlo("add", site.hlo("multiply", a_low, b_high), middle))
    high = site.hlo("add", site.hlo("add", site.hlo("multiply", a_high, b_high), carry), second_carry)
    for x, other in [(left, right), (right, left)] if is_signed else ():
        high = site.hlo("subtract", high, site.hlo("and", site.hlo("shift_right_arithmetic", x, 63), other))
    return high
