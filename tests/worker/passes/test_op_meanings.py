"""Each op of arith and math, and StableHLO's elementwise ones, against its specification at its edges."""

import functools
import itertools
import math
import operator
import re
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import imlir
from imlir.shared import bindings
from imlir.shared.typespec import dtype_of

BACKENDS = ["cpu", "xla"]
FLOATS = ["f16", "bf16", "f32", "f64"]
MODES = ["to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away"]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def run(session, backend, arguments, rows):
    """`arguments` are named arrays with their element types. A row is an op, with `{T}` for a tensor of T."""
    size = len(next(iter(arguments.values()))[1])
    header = ", ".join(f"%{name}: {{{element}}}" for name, (element, _) in arguments.items())
    lines = [row if row.startswith("%") else f"%r = {row}" for row in rows]
    body = "\n".join(re.sub(r"%([rt])\b", rf"%\g<1>{at}", line) for at, line in enumerate(lines))
    text = f"func.func @f({header}) {{\n{body}\nreturn {', '.join(f'%r{at}' for at in range(len(rows)))} }}"
    session.execute(re.sub(r"\{(\w+)\}", rf"tensor<{size}x\1>", text))
    return session["@f"](*(array for _, array in arguments.values()), backend=backend)


@functools.cache
def rounded(exact, element, mode="to_nearest_even"):
    """A fraction as a float of that type, by the definition in IEEE 754."""
    if not exact:
        return 0.0
    info, size = ml_dtypes.finfo(dtype_of(element)), abs(exact)
    power = size.numerator.bit_length() - size.denominator.bit_length()
    unit = Fraction(2) ** (max(power - (size < Fraction(2) ** power), info.minexp) - info.nmant)
    inward = mode == "toward_zero" or mode == ("downward" if exact > 0 else "upward")
    pick = {"to_nearest_even": round, "to_nearest_away": lambda n: math.floor(n + Fraction(1, 2))}
    size = pick.get(mode, math.floor if inward else math.ceil)(size / unit) * unit
    size = (float(info.max) if inward else math.inf) if size > float(info.max) else float(size)
    return size if exact > 0 else -size


def exactly(function, element, *columns, mode="to_nearest_even"):
    def one(*numbers):
        if all(map(math.isfinite, numbers)) and (function is not operator.truediv or numbers[1]):
            if exact := function(*map(Fraction, numbers)):
                return rounded(exact, element, mode)
            if mode == "downward" and function in (operator.add, operator.sub, fma):
                return -function(*(n if at == 1 and function is fma else -n for at, n in enumerate(numbers)))
        elif function is fma and all(map(math.isfinite, numbers[:2])):
            return numbers[2]
        return function(*map(np.float64, numbers))

    return np.array([one(*numbers) for numbers in zip(*(c.astype(float).tolist() for c in columns), strict=True)])


def fma(a, b, c):
    return a * b + c


def edges(element, backend):
    info = ml_dtypes.finfo(dtype_of(element))
    eps, least, most = float(info.eps), float(info.smallest_normal), float(info.max)
    sizes = [
        0,
        least,
        eps / 2,
        0.1,
        0.5 - eps / 4,
        0.5,
        1,
        1 + eps,
        1.5,
        2.5,
        3,
        8,
        89,
        1000,
        1 / eps + 1,
        most,
        math.inf,
    ]
    sizes += [least / 4] * (backend == "cpu" or element == "f16")  # XLA takes subnormal numbers for zero.
    return np.array([*sizes, *(-float(size) for size in sizes), math.nan]).astype(dtype_of(element))


def faults(backend, element, columns, op, actual, expected, ulps=0):
    """Where they differ. Where `expected` is masked, the specification allows anything."""
    is_free, expected = np.ma.getmaskarray(expected), np.ma.getdata(expected)
    if expected.dtype.kind != "f":
        is_right = np.array(actual.tolist(), object) == expected
    else:
        info = ml_dtypes.finfo(actual.dtype)
        actual, least = actual.astype(float), float(info.smallest_normal)
        bits, places = np.unique(expected.astype(float).view(np.int64), return_inverse=True)
        expected = np.array([rounded(Fraction(n), element) if n and np.isfinite(n) else n for n in bits.view(float)])[
            places
        ]
        is_right = (actual == expected) & (np.signbit(actual) == np.signbit(expected))
        is_right |= np.isnan(actual) & np.isnan(expected)
        if ulps:
            bound = ulps * float(info.eps) * np.maximum(abs(expected), least)
            is_right |= np.isfinite(expected) & (expected != 0) & (abs(actual - expected) <= bound)
        if backend == "xla" and element != "f16":
            is_right |= (expected != 0) & (abs(expected) <= least) & (actual == 0)
    wrong = np.flatnonzero(~(is_right | is_free))
    return [f"{op} of {[c[at].item() for c in columns]} is {actual[at]}, not {expected[at]}" for at in wrong[:3]]


def check(session, backend, element, arguments, table):
    """A row of the table is an op, its values, and the units in the last place that it may be off."""
    session.execute(":set fast off")
    results = run(session, backend, arguments, [row[0] for row in table])
    columns = [array for _, array in arguments.values()]
    found = []
    for (op, *expected), actual in zip(table, results, strict=True):
        result = next((name for name in FLOATS if dtype_of(name) == actual.dtype), element)
        found += faults(backend, result, columns, op, actual, *expected)
    assert not found, "\n".join(found)


def unless(is_undefined, values):
    return np.ma.masked_array(values, is_undefined)


def half_away(x):
    return np.where(abs(x - np.trunc(x)) == 0.5, np.trunc(x) + np.sign(x), np.rint(x))


EXACT = {"absf": abs, "ceil": np.ceil, "floor": np.floor, "trunc": np.trunc, "roundeven": np.rint, "round": half_away}
EXACT |= {"sqrt": np.sqrt, "isnan": np.isnan, "isinf": np.isinf, "isfinite": np.isfinite}
APPROXIMATE = {
    **{f.__name__: f for f in (np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh, np.cbrt)},
    **{f.__name__: f for f in (np.exp, np.exp2, np.expm1, np.log, np.log2, np.log10, np.log1p)},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
IN_STABLEHLO = {
    "absf": "abs", "ceil": "ceil", "floor": "floor", "roundeven": "round_nearest_even", "round": "round_nearest_afz",
    "sqrt": "sqrt", "sin": "sine", "cos": "cosine", "tan": "tan", "tanh": "tanh", "exp": "exponential", "log": "log",
    "expm1": "exponential_minus_one", "log1p": "log_plus_one", "cbrt": "cbrt", "rsqrt": "rsqrt",
}  # fmt: skip
ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}
LONG_NAMES = {"add": "add", "sub": "subtract", "mul": "multiply", "div": "divide"}
ORDERS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("element", FLOATS)
def test_ops_on_floats(session, backend, element):
    a, b = (np.array(column) for column in zip(*itertools.product(edges(element, backend), repeat=2), strict=True))
    x, y, ulps = a.astype(float), b.astype(float), 1 if element.endswith("16") else 8
    info, has_nan, zeros = ml_dtypes.finfo(a.dtype), np.isnan(x) | np.isnan(y), (x == 0) & (y == 0)
    greater, lesser = np.where(zeros, x + y, np.maximum(x, y)), np.where(zeros, -(-x - y), np.minimum(x, y))
    unary = [(name, f(x), 0) for name, f in EXACT.items()] + [(name, f(x), ulps) for name, f in APPROXIMATE.items()]
    arithmetic = {name: exactly(function, element, a, b) for name, function in ARITHMETIC.items()}
    table = [
        *((f"math.{name} %a", *rest) for name, *rest in unary),
        *((f"stablehlo.{IN_STABLEHLO[name]} %a", *rest) for name, *rest in unary if name in IN_STABLEHLO),
        *((f"arith.{name}f %a, %b", values) for name, values in arithmetic.items()),
        *((f"stablehlo.{LONG_NAMES[name]} %a, %b", values) for name, values in arithmetic.items()),
        *((f"{op} %a, %b", np.fmod(x, y)) for op in ("arith.remf", "stablehlo.remainder")),
        *((f"{op} %a, %b", greater) for op in ("arith.maximumf", "stablehlo.maximum")),
        *((f"{op} %a, %b", lesser) for op in ("arith.minimumf", "stablehlo.minimum")),
        *((f"{op} %a, %b", np.power(x, y), ulps) for op in ("math.powf", "stablehlo.power")),
        *((f"{op} %a, %b", np.arctan2(x, y), ulps) for op in ("math.atan2", "stablehlo.atan2")),
        *((f"{op} %a", -x) for op in ("arith.negf", "stablehlo.negate")),
        *((f"arith.cmpf o{name}, %a, %b", f(x, y) & ~has_nan) for name, f in ORDERS.items()),
        *((f"arith.cmpf u{name}, %a, %b", f(x, y) | has_nan) for name, f in ORDERS.items()),
        *(
            (f"stablehlo.compare {name.upper()}, %a, %b : ({{{element}}}, {{{element}}}) -> {{i1}}", f(x, y))
            for name, f in ORDERS.items()
        ),
        ("arith.cmpf ord, %a, %b", ~has_nan),
        ("arith.cmpf uno, %a, %b", has_nan),
        ("arith.maxnumf %a, %b", unless(zeros, np.fmax(x, y))),
        ("arith.minnumf %a, %b", unless(zeros, np.fmin(x, y))),
        ("arith.flush_denormals %a", np.where(abs(x) < float(info.smallest_normal), x * 0, x)),
        ("math.isnormal %a", np.isfinite(x) & (abs(x) >= float(info.smallest_normal))),
        ("math.copysign %a, %b", np.copysign(x, y)),
        (f"math.clampf %a to [%b, %b] : {{{element}}}", unless(zeros | has_nan, y)),
        ("%t, %r = math.sincos %a", np.cos(x), ulps),
        ("stablehlo.sign %a", np.where(x == 0, x, np.sign(x))),
        ("stablehlo.logistic %a", unless(x == -89, 1 / (1 + np.exp(-x))), 2 * ulps),
        ("arith.fptosi %a :: {i32}", unless(~(abs(x) < 2**31), x.astype(np.int32))),
        ("arith.fptoui %a :: {i8}", unless(~((x > -1) & (x < 256)), x.astype(np.int32).astype(np.int8))),
        *([("arith.extf %a :: {f64}", x)] if element != "f64" else []),
        *([("arith.convertf %a : {f16} to {bf16}", x)] if element == "f16" else []),
    ]
    check(session, backend, element, {"a": (element, a), "b": (element, b)}, table)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("element", FLOATS)
def test_each_op_rounds_once_and_by_itself(session, backend, element):
    random, dtype = np.random.default_rng(0), dtype_of(element)
    corners = random.choice(edges(element, backend), (3, 600))
    a, b, c = (random.standard_normal((3, 900)) * 2.0 ** random.integers(-6, 7, (3, 900))).astype(dtype)
    c[:300] = -(a * b)[:300]
    # Products that lie halfway between two floats, where a tiny third operand decides.
    digits = ml_dtypes.finfo(dtype).nmant
    a[300:400], b[300:400] = 1.5, 1 + random.integers(1, 50, 100) * 2.0**-digits
    c[300:400] = random.choice([-1, 1], 100) * float(ml_dtypes.finfo(dtype).smallest_normal)
    a, b, c = np.concatenate([corners, [a, b, c]], axis=1)
    product, total = exactly(operator.mul, element, a, b), exactly(operator.add, element, a, b)
    is_flushed = (abs(product) < float(ml_dtypes.finfo(dtype).smallest_normal)) & (backend == "xla")
    constant = "%t = arith.constant dense<{}> : {{" + element + "}}\n%r = arith.{} %a, %t"
    table = [
        ("math.fma %a, %b, %c", exactly(fma, element, a, b, c)),
        (
            "%t = arith.mulf %a, %b\n%r = arith.addf %t, %c",
            unless(is_flushed, exactly(operator.add, element, product, c)),
        ),
        ("%t = arith.addf %a, %b\n%r = arith.subf %t, %b", exactly(operator.sub, element, total, b)),
        (constant.format("3.0", "divf"), exactly(operator.truediv, element, a, np.full(len(a), 3))),
        (constant.format("0.0", "addf"), a.astype(float) + 0),
        ("%t = math.exp %a\n%r = math.log %t", unless(~(a.astype(float) >= 1000), np.full(len(a), np.inf))),
    ]
    for narrow in ("f16", "bf16") if element in ("f32", "f64") else ():
        op = f"%t = arith.truncf %b :: {{{narrow}}}\n%r = arith.extf %t :: {{{element}}}"
        values = exactly(operator.pos, narrow, b)
        table.append((op, unless((abs(values) < 1e-37) & (backend == "xla"), values)))
    check(session, backend, element, {"a": (element, a), "b": (element, b), "c": (element, c)}, table)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("element", FLOATS)
def test_powers_and_their_logarithms(session, backend, element):
    info, dtype = ml_dtypes.finfo(dtype_of(element)), dtype_of(element)
    n = np.arange(info.minexp, info.maxexp)
    tens = np.resize(np.arange(int(info.nmant / math.log2(5)) + 1), len(n))
    bases, exponents = (
        np.resize([-1, 2, -2, -0.0, 1.0078125], len(n)),
        np.resize([2**24 + 1, 2049, -20, 0, -1, 3, 600], len(n)),
    )
    columns = {"n": n, "two": 2.0**n, "ten": 10.0**tens, "base": bases}
    arguments = {name: (element, column.astype(dtype)) for name, column in columns.items()}
    table = [
        ("math.exp2 %n", 2.0**n),
        ("math.log2 %two", n.astype(float)),
        ("math.log10 %ten", tens.astype(float)),
        (f"math.fpowi %base, %k : {{{element}}}, {{i32}}", bases**exponents, 600 if element == "f64" else 1),
    ]
    check(session, backend, element, {**arguments, "k": ("i32", exponents.astype(np.int32))}, table)


@pytest.mark.parametrize("backend", BACKENDS)
def test_narrowing_rounds_once(session, backend):
    ties = np.array([1 + 2.0**-8, 1 + 2.0**-11, 1 + 2.0**-24, 1 + 3 * 2.0**-8, 1 + 3 * 2.0**-11, 65520])
    x = np.concatenate([ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf), [1e300, np.inf, np.nan, 1e-300]])
    n = np.resize([2**60 + 2**36 + 1, 2**30 + 2**22 + 1, -(2**40) - 2**32 - 1, 2**63 - 1, -1, 2049], len(x))
    table = [(f"arith.truncf %x :: {{{narrow}}}", x) for narrow in FLOATS[:3]]
    for element in FLOATS:
        for op, modulus in (("sitofp", None), ("uitofp", 2**64)):
            values = [rounded(Fraction(k % modulus if modulus else k), element) for k in n.tolist()]
            table.append((f"arith.{op} %n :: {{{element}}}", np.array(values)))
    check(session, backend, "f64", {"x": ("f64", x), "n": ("i64", n)}, table)


def toward_zero(a, b):
    return int(Fraction(a, b))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("width", [1, 8, 64])
def test_ops_on_integers(session, backend, width):
    element, count = f"i{width}", 1 << width
    least = -count // 2

    def wrapped(n):
        return (n - least) % count + least

    numbers = sorted({wrapped(n) for n in (least, least + 1, -7, -2, -1, 0, 1, 2, 3, width - 1, width, 65, least - 1)})
    pairs = list(itertools.product(numbers, repeat=2))
    # A division by zero is an error on `cpu`, and one that overflows is undefined.
    divisors = [b if b and (a, b) != (least, -1) else wrapped(1) for a, b in pairs]
    rows = [(a, b, d, a or wrapped(1)) for (a, b), d in zip(pairs, divisors, strict=True)]

    def row(op, function, unsigned=False, result=wrapped):
        used = ["abdn".index(name) for name in re.findall(r"%([abdn])\b", op)]
        values = [function(*(row[at] % count if unsigned else row[at] for at in used)) for row in rows]
        shown = [result(n or 0) % 2 if width == 1 and result is wrapped else result(n or 0) for n in values]
        return op, unless([n is None for n in values], np.array(shown, object))

    def power(a, b):
        return pow(a, b, count) if b >= 0 else a ** (b % 2) * (abs(a) == 1)

    def shift(function, beyond=lambda a: None):
        return lambda a, b: function(a, b) if 0 <= b < width else beyond(a)

    bitwise = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
    table = [
        *(row(f"arith.{name}i %a, %b", f) for name, f in {**ARITHMETIC, **bitwise}.items() if name != "div"),
        *(row(f"arith.{f.__name__}{s}i %a, %b", f, s == "u") for f in (min, max) for s in "su"),
        *(row(f"arith.cmpi {name}, %a, %b", ORDERS[name], result=bool) for name in ("eq", "ne")),
        *(row(f"arith.cmpi {s}{n}, %a, %b", ORDERS[n], s == "u", bool) for n in list(ORDERS)[2:] for s in "su"),
        row("arith.divui %a, %d", operator.floordiv, True),
        row("arith.remui %a, %d", operator.mod, True),
        row("arith.ceildivui %a, %d", lambda a, b: -(-a // b), True),
        row("arith.shli %a, %b", shift(operator.lshift)),
        row("arith.shrsi %a, %b", shift(operator.rshift)),
        row("arith.shrui %a, %b", shift(operator.rshift), True),
        row("%r, %t = arith.addui_extended %a, %b", operator.add),
        row("%t, %r = arith.addui_extended %a, %b", lambda a, b: a + b >= count, True, bool),
        row(f"%t, %r = arith.subui_extended %a, %b : {{{element}}}, {{i1}}", operator.lt, True, bool),
        row("%t, %r = arith.mulsi_extended %a, %b", lambda a, b: a * b >> width),
        row("%t, %r = arith.mului_extended %a, %b", lambda a, b: a * b >> width, True),
        row("arith.index_cast %a :: {index}", int, result=int),
        row("arith.index_castui %a :: {index}", lambda a: a - (a >> 63 << 64), True, int),
        row("arith.sitofp %a :: {f64}", float, result=float),
        row("arith.uitofp %a :: {f64}", float, True, float),
        row("math.absi %a", abs),
        row("math.ctlz %a", lambda a: width - a.bit_length(), True),
        row("math.cttz %a", lambda a: (a & -a).bit_length() - 1 if a else width, True),
        row("math.ctpop %a", int.bit_count, True),
    ]
    if width < 64:
        table += [row(f"arith.ext{s}i %a :: {{i64}}", int, s == "u", int) for s in "su"]
    if width > 1:
        table += [
            row("arith.trunci %a :: {i1}", lambda a: a % 2, result=bool),
            row("arith.floordivsi %a, %d", operator.floordiv),
            row("arith.ceildivsi %a, %d", lambda a, b: -(-a // b)),
            row("math.ipowi %n, %b", power),
            row("math.ipowi %d, %b", power),
            *(row(f"{op} %a, %d", toward_zero) for op in ("arith.divsi", "stablehlo.divide")),
            *(
                row(f"{op} %a, %d", lambda a, b: a - b * toward_zero(a, b))
                for op in ("arith.remsi", "stablehlo.remainder")
            ),
            *(row(f"stablehlo.{name} %a, %b", f) for name, f in {**bitwise, "maximum": max, "minimum": min}.items()),
            *(row(f"stablehlo.{LONG_NAMES[name]} %a, %b", ARITHMETIC[name]) for name in ("add", "sub", "mul")),
            row("stablehlo.power %a, %b", lambda a, b: power(a, b) if a or b >= 0 else None),
            row("stablehlo.shift_left %a, %b", shift(operator.lshift, lambda a: 0)),
            row("stablehlo.shift_right_logical %a, %b", shift(operator.rshift, lambda a: 0), True),
            row("stablehlo.shift_right_arithmetic %a, %b", shift(operator.rshift, lambda a: -(a < 0))),
            row("stablehlo.abs %a", abs),
            row("stablehlo.negate %a", operator.neg),
            row("stablehlo.not %a", operator.invert),
            row("stablehlo.sign %a", lambda a: (a > 0) - (a < 0)),
            row("stablehlo.popcnt %a", int.bit_count, True),
            row("stablehlo.count_leading_zeros %a", lambda a: width - a.bit_length(), True),
        ]
    columns = np.array(rows).T.astype(dtype_of(element))
    check(session, backend, element, {name: (element, c) for name, c in zip("abdn", columns, strict=True)}, table)


@pytest.mark.parametrize("element", FLOATS)
def test_rounding_modes(session, element):
    random, dtype = np.random.default_rng(1), dtype_of(element)
    corners, usual = random.choice(edges(element, "cpu"), (3, 500)), random.standard_normal((3, 100)).astype(dtype)
    a, b, c = np.concatenate([corners, usual, [usual[0], -usual[0], usual[1]]], axis=1)
    table, own = [], f"{{{element}}}"
    for mode in MODES:
        for name, function in ARITHMETIC.items():
            table.append((f"arith.{name}f %a, %b {mode} : {own}", exactly(function, element, a, b, mode=mode)))
        table.append((f"math.fma %a, %b, %c {mode} : {own}", exactly(fma, element, a, b, c, mode=mode)))
        for other in {"f16": ["bf16"], "bf16": ["f16"], "f32": FLOATS[:2], "f64": FLOATS[:3]}[element]:
            op = f"arith.{'convert' if element.endswith('16') else 'trunc'}f %a {mode} : {own} to {{{other}}}"
            table.append((op, exactly(operator.pos, other, a, mode=mode)))
    check(session, "cpu", element, {"a": (element, a), "b": (element, b), "c": (element, c)}, table)


def test_rounding_modes_on_vectors_and_at_the_top_level(session):
    session.execute("""%x = arith.constant dense<[[0.1, -0.1]]> : vector<1x2xf64>
%r = arith.truncf %x downward : vector<1x2xf64> to vector<1x2xf32>
r = np.asarray(%r)""")
    assert session.namespace["r"].tolist() == [[np.nextafter(np.float32(0.1), np.float32(0)), np.float32(-0.1)]]


def test_a_long_reduction_keeps_its_rounding_mode(session):
    session.execute("""func.func @f(%x: tensor<?xf32>, %start: tensor<f32>) {
      %r = linalg.reduce ins(%x : tensor<?xf32>) outs(%start : tensor<f32>) dimensions = [0] (%a: f32, %b: f32) {
        %c = arith.addf %a, %b upward : f32
        linalg.yield %c : f32
      }
      return %r
    }""")
    assert session["@f"](np.full(2**20, 1e-20, np.float32), 1) == 1 + 2**20 * 2**-23


def test_floats_of_128_bits_pass_through_the_expansions(session):
    session.execute("""func.func @f(%x: vector<2xf32>, %n: i64, %h: f16) {
      %wide = arith.extf %x : vector<2xf32> to vector<2xf128>
      %start = arith.sitofp %n : i64 to f128
      %all = vector.contract {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>, affine_map<(i) -> ()>],
          iterator_types = ["reduction"], kind = #vector.kind<mul>} %wide, %wide, %start
          : vector<2xf128>, vector<2xf128> into f128
      %r = arith.truncf %all : f128 to f64
      %sum = math.fma %h, %h, %h : f16
      return %r, %sum
    }""")
    assert [float(result) for result in session["@f"](np.float32([2, 3]), 5, 3)] == [180, 12]


def test_ops_on_small_floats(session):
    session.execute("""func.func @f(%x: f32, %scale: f8E8M0FNU, %y: f8E4M3FN) {
      %small = arith.scaling_truncf %x, %scale : f32, f8E8M0FNU to f4E2M1FN
      %back = arith.scaling_extf %small, %scale : f4E2M1FN, f8E8M0FNU to f32
      %sum = math.fma %y, %y, %y : f8E4M3FN
      return %small, %back, %sum
    }""")
    assert [float(result) for result in session["@f"](5.5, 2, 3)] == [3, 6, 12]


@pytest.mark.parametrize(
    ("op", "backend", "message"),
    [
        (
            "arith.truncf %x downward : f64 to f32",
            "xla",
            "XLA cannot run `arith.truncf` with the rounding mode `downward`",
        ),
        ("arith.truncf %x upward : f64 to f8E4M3FN", "cpu", "cannot round `arith.truncf` to `f8E4M3FN` with `upward`"),
        (
            "llvm.intr.experimental.constrained.fptrunc %x downward ignore : f64 to f32",
            "cpu",
            "cannot run `llvm.intr.experimental.constrained.fptrunc` with `downward`",
        ),
    ],
)
def test_a_rounding_mode_that_cannot_be_honoured_is_refused(session, op, backend, message):
    session.execute(f"func.func @f(%x: f64) {{\n%r = {op}\nreturn %r }}")
    with pytest.raises(imlir.Error, match=rf"(?s){message}.*:2 \|"):
        session["@f"](0.1, backend=backend)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("element", "size"), [("f16", 5000), ("bf16", 5000), ("f8E4M3FN", 100), ("f32", 500_000)])
def test_long_sums_lose_nothing(session, backend, element, size):
    scalar, whole = f"tensor<{element}>", f"tensor<{size}x{element}>"

    def body(op):
        return f"""({{ ^bb0(%a: {scalar}, %b: {scalar}):
          %c = stablehlo.{op} %a, %b : {scalar}
          stablehlo.return %c : {scalar} }})"""

    session.execute(f"""func.func @f(%x: {whole}, %zero: {scalar}) {{
      %sum = "stablehlo.reduce"(%x, %zero) {body("add")} {{dimensions = array<i64: 0>}}
          : ({whole}, {scalar}) -> {scalar}
      %most = "stablehlo.reduce"(%x, %zero) {body("maximum")} {{dimensions = array<i64: 0>}}
          : ({whole}, {scalar}) -> {scalar}
      %window = "stablehlo.reduce_window"(%x, %zero) {body("add")} {{window_dimensions = array<i64: {size}>}}
          : ({whole}, {scalar}) -> tensor<1x{element}>
      %dot = stablehlo.dot_general %x, %x, contracting_dims = [0] x [0] : ({whole}, {whole}) -> {scalar}
      return %sum, %window, %most, %dot
    }}""")
    x = np.full(size, 0.3).astype(dtype_of(element))
    results = [
        float(result.astype(float).item()) for result in session["@f"](x, x[:1].reshape(()) * 0, backend=backend)
    ]
    term = Fraction(float(x[0]))
    assert results[:3] == pytest.approx([rounded(n, element) for n in (term * size, term * size, term)], rel=2e-6)
    assert results[3] == pytest.approx(rounded(term * term * size, element), rel=1e-2)


def test_every_op_is_in_a_table():
    """But for two that compute nothing."""
    with open(__file__) as file:
        named = set(re.findall(r"(?:arith|math)\.(\w+)", file.read())) | {*EXACT, *APPROXIMATE}
    named |= {f"{name}{kind}" for name in (*ARITHMETIC, "and", "or", "xor") for kind in "fi"}
    named |= {f"{name}{sign}i" for name in ("min", "max", "ext") for sign in "su"}
    sources = "".join((bindings.dialect_folder() / f"_{name}_ops_gen.py").read_text() for name in ("arith", "math"))
    ops = set(re.findall(r'OPERATION_NAME = "\w+\.(\w+)"', sources))
    assert ops - named == {"bitcast", "select"}


def test_a_wide_float_is_not_classified_by_the_range_of_f64(session):
    session.execute("func.func @f(%x: f64) {\n%w = arith.extf %x :: f80\n%n = math.isnormal %w\nreturn %n\n}")
    with pytest.raises(imlir.Error, match=r"math\.isnormal"):
        session["@f"](1e-310)
