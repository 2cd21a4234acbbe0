"""Elementwise arith and math, and matmuls, as StableHLO for arguments of known shapes.

A scalar becomes a tensor of rank 0, and `index` becomes `i64`. Shapes are passed on from op to op, since upstream's
refinement knows only StableHLO, and nothing unranked.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

from imlir.shared import queries
from imlir.shared.bindings import ir, linalg
from imlir.shared.errors import Error
from imlir.shared.ir_types import Attribute, Module, Operation, Type, Value
from imlir.shared.typespec import range_of
from imlir.worker.backends.hlo import numerics
from imlir.worker.backends.hlo.builder import HloBuilder, has_floats, hlo_element, shape_of, tensor_of
from imlir.worker.ir import editing
from imlir.worker.ir.builder import INTEGER_PREDICATES
from imlir.worker.passes.lowering import rounding

_Conversion = Callable[..., Any]
"""From an `HloBuilder` and the op's operands to its result, or to a tuple of its results."""
_SAME = {
    "stablehlo": """addf=add addi=add subf=subtract subi=subtract mulf=multiply muli=multiply divsi=divide
        remf=remainder remsi=remainder negf=negate maximumf=maximum maxsi=maximum minimumf=minimum minsi=minimum
        andi=and ori=or xori=xor shli=shift_left shrsi=shift_right_arithmetic shrui=shift_right_logical select=select
        extf=convert convertf=convert fptosi=convert bitcast=bitcast_convert absf=abs absi=abs ceil=ceil floor=floor
        cos=cosine sin=sine tan=tan tanh=tanh exp=exponential expm1=exponential_minus_one log=log log1p=log_plus_one
        sqrt=sqrt rsqrt=rsqrt cbrt=cbrt powf=power ipowi=power atan2=atan2 round=round_nearest_afz
        roundeven=round_nearest_even isfinite=is_finite""",
    "chlo": """erf=erf erfc=erfc acos=acos acosh=acosh asin=asin asinh=asinh atan=atan atanh=atanh isinf=is_inf""",
}
_UNSIGNED = {"divui": "divide", "remui": "remainder", "maxui": "maximum", "minui": "minimum"}
_ORDERS = ("eq", "gt", "ge", "lt", "le", "ne")
_FLOAT_PREDICATES = ("false", *(f"o{o}" for o in _ORDERS), "ord", *(f"u{o}" for o in _ORDERS), "uno", "true")
_IEEE = ("f16", "bf16", "f32", "f64")
_KEEPS_BITS = re.compile(r"arith.negf|math.absf|math.copysign")
_PRODUCTS = ("matmul", "batch_matmul", "matvec", "vecmat", "batch_matvec", "batch_vecmat", "dot", "contract")


def convert(module: Module, shapes: Sequence[tuple[int, ...]]) -> None:
    """`shapes` are those of the arguments of `@main`."""
    functions = editing.top_level(module, "func.func")
    for argument, shape in zip(queries.body_of(functions["main"]).arguments, shapes, strict=True):
        argument.set_type(tensor_of(shape, argument.type))
    for op in [op for op in queries.operations(module)[1:] if not op.parent.name.startswith("linalg.")]:
        if op.name in CONVERSIONS:
            editing.replace(op, _converted(op))
        elif op.name.startswith("chlo.") and isinstance(op.results[0].type, ir.UnrankedTensorType):
            rank = max(value.type.rank for value in op.operands)
            op.results[0].set_type(tensor_of([None] * rank, op.results[0].type))
    for function in functions.values():
        arguments, returned = queries.body_of(function).arguments, queries.ops_in(function)[-1].operands
        type_ = ir.FunctionType.get(arguments.types, [value.type for value in returned])
        function.attributes["function_type"] = ir.TypeAttr.get(type_)
    try:
        module.operation.verify()
    except ir.MLIRError as error:
        said = queries.diagnostic_of(error)
        raise Error(f"the arguments' shapes do not fit: {said.message}", said.span) from None


def _converted(op: Operation) -> list[Value]:
    at = HloBuilder(op)
    if mode := rounding.mode_of(op):
        raise at.refusal(f"XLA cannot run `{op.name}` with the rounding mode `{mode}`")
    made = CONVERSIONS[op.name](at, *op.operands)
    results = list(made) if isinstance(made, tuple) else [made]
    is_strict = "fastmath" in op.attributes and op.attributes["fastmath"] == ir.Attribute.parse("#arith.fastmath<none>")
    is_computed_on = any(user.name != "func.return" for user in queries.users(op.results[0]))
    if is_strict and is_computed_on and at.element in _IEEE and not _KEEPS_BITS.fullmatch(op.name):
        return list(map(at.rounded, results))
    return results


def _same(name: str) -> _Conversion:
    def convert(at: HloBuilder, *operands: Value) -> Value:
        if at.element == "i1" and re.fullmatch(
            r"arith\.((add|sub)u?i(_extended)?|\w+si|sh\w+)|math\.(absi|ipowi)", at.subject.name
        ):
            return _truncated(at, at.hlo(name, *map(at.signed, operands), element="i8"))
        if at.subject.name.startswith("math.") and at.element in ("f16", "bf16") and name != "abs":
            return at.cast(at.hlo(name, *(at.cast(x, "f32") for x in operands)))
        return at.hlo(name, *operands, element=at.element)

    return convert


def _as_unsigned(name: str) -> _Conversion:
    return lambda at, *operands: at.cast(at.hlo(name, *map(at.unsigned, operands)))


def _truncated(at: HloBuilder, value: Value) -> Value:
    return at.cast(at.hlo("and", value, 1) if at.element == "i1" else value)


def _retyped(attribute: Attribute, type_: Type) -> str:
    """The bindings cannot give a constant another type, such as `i64` for `index`."""
    literal = str(attribute).rsplit(" : ", 1)[0]
    return f"{literal if isinstance(attribute.type, ir.ShapedType) else f'dense<{literal}>'} : {type_}"


def _constant(at: HloBuilder) -> Value:
    given, type_ = at.subject.attributes["value"], tensor_of(shape_of(at.subject.result), at.element)
    constant = at.value("stablehlo.constant", [], type_, value=given if given.type == type_ else _retyped(given, type_))
    if not has_floats(constant):
        return constant
    value = constant.owner.operation.attributes["value"]
    if not (isinstance(value, ir.DenseElementsAttr) and value.is_splat):
        return at.hidden(constant)
    scalar = tensor_of((), at.element)
    one = at.value(
        "stablehlo.constant", [], scalar, value=ir.DenseElementsAttr.get_splat(scalar, value.get_splat_value())
    )
    return at.filled(at.hidden(one), constant)


def _compare_integers(at: HloBuilder, *operands: Value) -> Value:
    predicate = INTEGER_PREDICATES[at.subject.attributes["predicate"].value]
    return at.compare(predicate[-2:], *map(at.unsigned if predicate[0] == "u" else at.signed, operands))


def _compare_floats(at: HloBuilder, left: Value, right: Value) -> Value:
    predicate = _FLOAT_PREDICATES[at.subject.attributes["predicate"].value]
    has_nan = at.hlo("or", at.is_nan(left), at.is_nan(right))
    if predicate in ("true", "false"):
        return at.splat(int(predicate == "true"), has_nan)
    if predicate in ("uno", "ord"):
        return has_nan if predicate == "uno" else at.hlo("not", has_nan)
    holds = at.compare(predicate[1:], left, right)
    return at.hlo("or", holds, has_nan) if predicate[0] == "u" else at.hlo("and", holds, at.hlo("not", has_nan))


def _ignoring_nan(name: str) -> _Conversion:
    return lambda at, a, b: at.hlo("select", at.is_nan(a), b, at.hlo("select", at.is_nan(b), a, at.hlo(name, a, b)))


def _rounding_division(step: int, is_signed: bool = True) -> _Conversion:
    def convert(at: HloBuilder, *operands: Value) -> Value:
        left, right = map(at.signed if is_signed else at.unsigned, operands)
        quotient, rest = at.hlo("divide", left, right), at.hlo("remainder", left, right)
        leans = at.compare("ne" if step < 0 else "eq", at.compare("lt", rest, 0), at.compare("lt", right, 0))
        is_off = at.hlo("and", at.compare("ne", rest, 0), leans)
        return at.cast(at.hlo("select", is_off, at.hlo("add", quotient, step), quotient))

    return convert


def _with_sign(at: HloBuilder, size: Value, sign: Value) -> Value:
    size = at.hlo("abs", size)
    return at.hlo("select", at.compare("lt", at.bits(sign), 0), at.hlo("negate", size), size)


def _size_limits(at: HloBuilder, x: Value) -> tuple[Value, Value]:
    """Whether it is at least the smallest normal number, and whether it is finite."""
    smallest = float(range_of(hlo_element(x.type)).smallest_normal)
    return at.compare("ge", at.hlo("abs", x), smallest), at.hlo("is_finite", x, element="i1")


def _flushed(at: HloBuilder, x: Value) -> Value:
    is_kept = at.hlo("or", _size_limits(at, x)[0], at.is_nan(x))
    return at.hlo("select", is_kept, x, _with_sign(at, at.splat(0, x), x))


def _trailing_zeros(at: HloBuilder, x: Value) -> Value:
    zeros = at.hlo("not", x)
    return zeros if at.element == "i1" else at.hlo("popcnt", at.hlo("and", zeros, at.hlo("subtract", x, 1)))


def _with_carry(name: str) -> _Conversion:
    def convert(at: HloBuilder, left: Value, right: Value) -> tuple[Value, Value]:
        result = _COMPOSED[name](at, left, right)
        less, more = (result, left) if name == "addi" else (left, right)
        return result, at.compare("lt", at.unsigned(less), at.unsigned(more))

    return convert


def _full_product(at: HloBuilder, left: Value, right: Value, is_signed: bool) -> tuple[Value, Value]:
    return at.hlo("multiply", left, right), _truncated(at, numerics.high_product(at, left, right, is_signed))


def _dimension(at: HloBuilder, tensor: Value, axis: Value) -> Value:
    if (constant := queries.producer(axis, "stablehlo.constant")) is None:
        raise at.refusal("XLA cannot run `tensor.dim` unless its dimension is a constant")
    return at.size(tensor, constant.attributes["value"][0])


def _empty(at: HloBuilder, *sizes: Value) -> Value:
    scalar = at.value("stablehlo.constant", [], "tensor<i1>", value="dense<false> : tensor<i1>")
    return at.spread(at.cast(scalar), shape_of(at.subject.result), sizes)


def _cast(at: HloBuilder, tensor: Value) -> Value:
    wanted, given = at.subject.result.type, shape_of(tensor)
    sizes = shape_of(at.subject.result) if wanted.has_rank else given
    if len(sizes) != len(given) or any(None not in (a, b) and a != b for a, b in zip(sizes, given, strict=True)):
        raise at.refusal(f"a tensor of the shape {given} is not a `{wanted}`")
    return tensor


def _product(at: HloBuilder, left: Value, right: Value, start: Value) -> Value:
    """Value contraction of two operands: its indexing maps say which dimensions are batched, summed and kept."""
    maps = linalg.get_indexing_maps(at.subject)
    lhs, rhs, out = ([ir.AffineDimExpr(e).position for e in map_.value.results] for map_ in maps)
    batch, summed = ([d for d in lhs if d in rhs and (d in out) == is_kept] for is_kept in (True, False))
    order = batch + [d for d in lhs + rhs if d not in batch + summed]
    if sorted(order) != sorted(out):
        raise at.refusal(f"XLA cannot run a `{at.subject.name}` that broadcasts an operand")
    is_unsigned = (
        "cast" in at.subject.attributes and queries.enum_word(at.subject.attributes["cast"]) == "cast_unsigned"
    )
    factors = [at.cast(at.unsigned(v) if is_unsigned and not has_floats(v) else at.signed(v)) for v in (left, right)]
    sizes = dict(zip(lhs + rhs, shape_of(left) + shape_of(right), strict=True))
    numbers = ", ".join(
        f"{side}_{role}_dimensions = {[own.index(d) for d in dimensions]}"
        for side, own in (("lhs", lhs), ("rhs", rhs))
        for role, dimensions in (("batching", batch), ("contracting", summed))
    )
    product = at.value(
        "stablehlo.dot_general",
        factors,
        tensor_of([sizes[d] for d in order], at.element),
        dot_dimension_numbers=f"#stablehlo.dot<{numbers}>",
        precision_config="[#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]",
    )
    if order != out:
        permutation = ir.DenseI64ArrayAttr.get([order.index(d) for d in out])
        product = at.value(
            "stablehlo.transpose", [product], tensor_of([sizes[d] for d in out], at.element), permutation=permutation
        )
    return at.hlo("add", start, product)


_COMPOSED: dict[str, _Conversion] = {
    **{
        name: _same(f"{dialect}.{new}" if dialect == "chlo" else new)
        for dialect, pairs in _SAME.items()
        for name, new in re.findall(r"(\w+)=(\w+)", pairs)
    },
    **{name: _as_unsigned(new) for name, new in _UNSIGNED.items()},
    **dict.fromkeys(("extsi", "index_cast"), lambda at, x: at.cast(at.signed(x))),
    **dict.fromkeys(("extui", "index_castui"), lambda at, x: at.cast(at.unsigned(x))),
    "fptoui": lambda at, x: at.cast(at.cast(x, f"ui{max(at.width, 8)}")),
    "trunci": _truncated,
    "constant": _constant,
    "cmpi": _compare_integers,
    "cmpf": _compare_floats,
    "maxnumf": _ignoring_nan("maximum"),
    "minnumf": _ignoring_nan("minimum"),
    "floordivsi": _rounding_division(-1),
    "ceildivsi": _rounding_division(1),
    "ceildivui": _rounding_division(1, is_signed=False),
    "truncf": numerics.narrowed,
    "flush_denormals": _flushed,
    "addui_extended": _with_carry("addi"),
    "subui_extended": _with_carry("subi"),
    "mulsi_extended": functools.partial(_full_product, is_signed=True),
    "mului_extended": functools.partial(_full_product, is_signed=False),
    "exp2": lambda at, x: at.cast(at.hlo("power", 2, at.cast(x, "f64" if at.element == "f64" else "f32"))),
    "log2": functools.partial(numerics.logarithm, base=2),
    "log10": functools.partial(numerics.logarithm, base=10),
    "fma": numerics.fma,
    "sinh": functools.partial(numerics.hyperbolic, name="sinh"),
    "cosh": functools.partial(numerics.hyperbolic, name="cosh"),
    # XLA multiplies by the reciprocal of a divisor that it knows to be the same for all elements.
    "divf": lambda at, a, b: at.hlo("divide", a, at.hlo("select", at.is_nan(a), a, b)),
    "sitofp": lambda at, n: numerics.from_integer(at, at.signed(n)),
    "uitofp": lambda at, n: numerics.from_integer(at, at.unsigned(n)),
    "fpowi": numerics.float_power,
    "sincos": lambda at, x: (_COMPOSED["sin"](at, x), _COMPOSED["cos"](at, x)),
    "isnormal": lambda at, x: at.hlo("and", *_size_limits(at, x)),
    "trunc": lambda at, x: _with_sign(at, at.hlo("floor", at.hlo("abs", x)), x),
    "copysign": _with_sign,
    "clampf": lambda at, x, low, high: at.hlo("clamp", low, x, high),
    "isnan": HloBuilder.is_nan,
    "ctlz": lambda at, x: at.hlo("not" if at.element == "i1" else "count_leading_zeros", x),
    "cttz": _trailing_zeros,
    "ctpop": lambda at, x: x if at.element == "i1" else at.hlo("popcnt", x),
}
CONVERSIONS: dict[str, _Conversion] = {
    # No name is in both dialects.
    **{f"{dialect}.{name}": conversion for dialect in ("arith", "math") for name, conversion in _COMPOSED.items()},
    **{f"linalg.{name}": _product for name in _PRODUCTS},
    "linalg.fill": lambda at, scalar, like: at.filled(at.cast(scalar), like),
    "tensor.empty": _empty,
    "tensor.splat": lambda at, scalar, *sizes: at.spread(scalar, shape_of(at.subject.result), sizes),
    "tensor.dim": _dimension,
    "tensor.cast": _cast,
}
