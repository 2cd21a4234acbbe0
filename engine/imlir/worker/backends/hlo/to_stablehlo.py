"""Elementwise arith and math, and matmuls, as StableHLO for arguments of known shapes.

A scalar becomes a tensor of rank 0, and `index` becomes `i64`. Shapes are passed on from op to op, since upstream's
refinement knows only StableHLO, and nothing unranked.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes

from imlir.shared import queries
from imlir.shared.bindings import ir, linalg
from imlir.shared.errors import Error
from imlir.shared.syntax.types import bit_width, is_float, shaped
from imlir.shared.typespec import dtype_of
from imlir.worker.backends.hlo import numerics
from imlir.worker.backends.hlo.site import Site, hlo_element, shape_of, tensor_of
from imlir.worker.ir import editing
from imlir.worker.passes.lowering import rounding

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
_INTEGER_PREDICATES = ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"]
_FLOAT_PREDICATES = [
    "false",
    "oeq",
    "ogt",
    "oge",
    "olt",
    "ole",
    "one",
    "ord",
    "ueq",
    "ugt",
    "uge",
    "ult",
    "ule",
    "une",
    "uno",
    "true",
]
_IEEE = ("f16", "bf16", "f32", "f64")
_KEEPS_BITS = re.compile(r"arith.negf|math.absf|math.copysign")
_PRODUCTS = ("matmul", "batch_matmul", "matvec", "vecmat", "batch_matvec", "batch_vecmat", "dot", "contract")


def convert(module: Any, shapes: Sequence[tuple[int, ...]]) -> None:
    """`shapes` are those of the arguments of `@main`."""
    functions = editing.top_level(module, "func.func")
    for argument, shape in zip(functions["main"].regions[0].blocks[0].arguments, shapes, strict=True):
        argument.set_type(tensor_of(shape, argument.type))
    for op in [op for op in queries.operations(module)[1:] if not op.parent.name.startswith("linalg.")]:
        if op.name in CONVERSIONS:
            editing.replace(op, _converted(op))
        elif op.name.startswith("chlo.") and isinstance(op.results[0].type, ir.UnrankedTensorType):
            rank = max(value.type.rank for value in op.operands)
            op.results[0].set_type(tensor_of([None] * rank, op.results[0].type))
    for function in functions.values():
        block = function.regions[0].blocks[0]
        returned = block.operations[len(block.operations) - 1].operands
        type_ = ir.FunctionType.get([value.type for value in block.arguments], [value.type for value in returned])
        function.attributes["function_type"] = ir.TypeAttr.get(type_)
    try:
        module.operation.verify()
    except ir.MLIRError as error:
        said = queries.diagnostic_of(error)
        raise Error(f"the arguments' shapes do not fit: {said.message}", said.span) from None


def _converted(op: Any) -> list[Any]:
    site = Site(op)
    if mode := rounding.mode_of(op):
        raise site.refusal(f"XLA cannot run `{op.name}` with the rounding mode `{mode}`")
    made = CONVERSIONS[op.name](site, *op.operands)
    results = list(made) if isinstance(made, tuple) else [made]
    is_strict = "fastmath" in op.attributes and op.attributes["fastmath"] == ir.Attribute.parse("#arith.fastmath<none>")
    is_computed_on = any(use.owner.operation.name != "func.return" for use in op.results[0].uses)
    if is_strict and is_computed_on and site.element in _IEEE and not _KEEPS_BITS.fullmatch(op.name):
        return list(map(site.rounded, results))
    return results


def _same(name: str) -> Callable[..., Any]:
    def convert(site: Site, *operands: Any) -> Any:
        if site.element == "i1" and re.fullmatch(
            r"arith\.((add|sub)u?i(_extended)?|\w+si|sh\w+)|math\.(absi|ipowi)", site.subject.name
        ):
            return _truncated(site, site.hlo(name, *map(site.signed, operands), element="i8"))
        if site.subject.name.startswith("math.") and site.element in ("f16", "bf16") and name != "abs":
            return site.cast(site.hlo(name, *(site.cast(x, "f32") for x in operands)))
        return site.hlo(name, *operands, element=site.element)

    return convert


def _as_unsigned(name: str) -> Callable[..., Any]:
    return lambda site, *operands: site.cast(site.hlo(name, *map(site.unsigned, operands)))


def _truncated(site: Site, value: Any) -> Any:
    return site.cast(site.hlo("and", value, 1) if site.element == "i1" else value)


def _constant(site: Site) -> Any:
    attribute, type_ = site.subject.attributes["value"], tensor_of(shape_of(site.subject.result), site.element)
    literal = str(attribute).rsplit(" : ", 1)[0] if attribute.type != type_ else None
    if literal:
        attribute = f"{literal if literal.startswith('dense') else f'dense<{literal}>'} : {type_}"
    constant = site.value("stablehlo.constant", [], type_, value=attribute)
    if not is_float(site.element):
        return constant
    value = constant.owner.operation.attributes["value"]
    if not (isinstance(value, ir.DenseElementsAttr) and value.is_splat):
        return site.hidden(constant)
    scalar = tensor_of((), site.element)
    one = site.value(
        "stablehlo.constant", [], scalar, value=ir.DenseElementsAttr.get_splat(scalar, value.get_splat_value())
    )
    return site.filled(site.hidden(one), constant)


def _compare_integers(site: Site, *operands: Any) -> Any:
    predicate = _INTEGER_PREDICATES[site.subject.attributes["predicate"].value]
    return site.compare(predicate[-2:], *map(site.unsigned if predicate[0] == "u" else site.signed, operands))


def _compare_floats(site: Site, left: Any, right: Any) -> Any:
    predicate = _FLOAT_PREDICATES[site.subject.attributes["predicate"].value]
    has_nan = site.hlo("or", site.is_nan(left), site.is_nan(right))
    if predicate in ("true", "false"):
        return site.splat(int(predicate == "true"), has_nan)
    if predicate in ("uno", "ord"):
        return has_nan if predicate == "uno" else site.hlo("not", has_nan)
    holds = site.compare(predicate[1:], left, right)
    return site.hlo("or", holds, has_nan) if predicate[0] == "u" else site.hlo("and", holds, site.hlo("not", has_nan))


def _ignoring_nan(name: str) -> Callable[..., Any]:
    return lambda site, a, b: site.hlo(
        "select", site.is_nan(a), b, site.hlo("select", site.is_nan(b), a, site.hlo(name, a, b))
    )


def _rounding_division(step: int, is_signed: bool = True) -> Callable[..., Any]:
    def convert(site: Site, *operands: Any) -> Any:
        left, right = map(site.signed if is_signed else site.unsigned, operands)
        quotient, rest = site.hlo("divide", left, right), site.hlo("remainder", left, right)
        leans = site.compare("ne" if step < 0 else "eq", site.compare("lt", rest, 0), site.compare("lt", right, 0))
        is_off = site.hlo("and", site.compare("ne", rest, 0), leans)
        return site.cast(site.hlo("select", is_off, site.hlo("add", quotient, step), quotient))

    return convert


def _with_sign(site: Site, size: Any, sign: Any) -> Any:
    size = site.hlo("abs", size)
    return site.hlo("select", site.compare("lt", site.bits(sign), 0), site.hlo("negate", size), size)


def _size_limits(site: Site, x: Any) -> tuple[Any, Any]:
    """Whether it is at least the smallest normal number, and whether it is finite."""
    smallest = float(ml_dtypes.finfo(dtype_of(hlo_element(x.type))).smallest_normal)
    return site.compare("ge", site.hlo("abs", x), smallest), site.hlo("is_finite", x, element="i1")


def _flushed(site: Site, x: Any) -> Any:
    is_kept = site.hlo("or", _size_limits(site, x)[0], site.is_nan(x))
    return site.hlo("select", is_kept, x, _with_sign(site, site.splat(0, x), x))


def _trailing_zeros(site: Site, x: Any) -> Any:
    zeros = site.hlo("not", x)
    return zeros if site.element == "i1" else site.hlo("popcnt", site.hlo("and", zeros, site.hlo("subtract", x, 1)))


def _with_carry(name: str) -> Callable[..., Any]:
    def convert(site: Site, left: Any, right: Any) -> tuple[Any, Any]:
        result = _COMPOSED[name](site, left, right)
        less, more = (result, left) if name == "addi" else (left, right)
        return result, site.compare("lt", site.unsigned(less), site.unsigned(more))

    return convert


def _full_product(site: Site, left: Any, right: Any, is_signed: bool) -> tuple[Any, Any]:
    return site.hlo("multiply", left, right), _truncated(site, numerics.high_product(site, left, right, is_signed))


def _dimension(site: Site, tensor: Any, axis: Any) -> Any:
    if not isinstance(axis, ir.OpResult) or axis.owner.operation.name != "stablehlo.constant":
        raise site.refusal("XLA cannot run `tensor.dim` unless its dimension is a constant")
    return site.size(tensor, axis.owner.operation.attributes["value"][0])


def _empty(site: Site, *sizes: Any) -> Any:
    scalar = site.value("stablehlo.constant", [], "tensor<i1>", value="dense<false> : tensor<i1>")
    return site.spread(site.cast(scalar), shape_of(site.subject.result), sizes)


def _cast(site: Site, tensor: Any) -> Any:
    wanted, given = shaped(str(site.subject.result.type)), shape_of(tensor)
    assert wanted
    pairs = zip(wanted.shape or given, given, strict=False)
    if wanted.shape is not None and (
        len(wanted.shape) != len(given) or any(None not in p and p[0] != p[1] for p in pairs)
    ):
        raise site.refusal(f"a tensor of the shape {given} is not a `{wanted}`")
    return tensor


def _product(site: Site, left: Any, right: Any, start: Any) -> Any:
    """Any contraction of two operands: its indexing maps say which dimensions are batched, summed and kept."""
    lhs, rhs, out = ([str(e) for e in map_.value.results] for map_ in linalg.get_indexing_maps(site.subject))
    batch, summed = ([d for d in lhs if d in rhs and (d in out) == is_kept] for is_kept in (True, False))
    order = batch + [d for d in lhs + rhs if d not in batch + summed]
    if sorted(order) != sorted(out):
        raise site.refusal(f"XLA cannot run a `{site.subject.name}` that broadcasts an operand")
    is_unsigned = "unsigned" in str(site.subject.attributes["cast"]) if "cast" in site.subject.attributes else False
    factors = [
        site.cast(site.unsigned(v) if is_unsigned and not is_float(hlo_element(v.type)) else site.signed(v))
        for v in (left, right)
    ]
    sizes = dict(zip(lhs + rhs, shape_of(left) + shape_of(right), strict=True))
    numbers = ", ".join(
        f"{side}_{role}_dimensions = {[own.index(d) for d in dimensions]}"
        for side, own in (("lhs", lhs), ("rhs", rhs))
        for role, dimensions in (("batching", batch), ("contracting", summed))
    )
    product = site.value(
        "stablehlo.dot_general",
        factors,
        tensor_of([sizes[d] for d in order], site.element),
        dot_dimension_numbers=f"#stablehlo.dot<{numbers}>",
        precision_config="[#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]",
    )
    if order != out:
        permutation = f"array<i64: {', '.join(str(order.index(d)) for d in out)}>"
        product = site.value(
            "stablehlo.transpose", [product], tensor_of([sizes[d] for d in out], site.element), permutation=permutation
        )
    return site.hlo("add", start, product)


_COMPOSED: dict[str, Callable[..., Any]] = {
    **{
        name: _same(f"{dialect}.{new}" if dialect == "chlo" else new)
        for dialect, pairs in _SAME.items()
        for name, new in re.findall(r"(\w+)=(\w+)", pairs)
    },
    **{name: _as_unsigned(new) for name, new in _UNSIGNED.items()},
    **dict.fromkeys(("extsi", "index_cast"), lambda site, x: site.cast(site.signed(x))),
    **dict.fromkeys(("extui", "index_castui"), lambda site, x: site.cast(site.unsigned(x))),
    "fptoui": lambda site, x: site.cast(site.cast(x, f"ui{max(bit_width(site.element), 8)}")),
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
    "exp2": lambda site, x: site.cast(site.hlo("power", 2, site.cast(x, "f64" if site.element == "f64" else "f32"))),
    "log2": functools.partial(numerics.logarithm, base=2),
    "log10": functools.partial(numerics.logarithm, base=10),
    "fma": numerics.fma,
    "sinh": functools.partial(numerics.hyperbolic, name="sinh"),
    "cosh": functools.partial(numerics.hyperbolic, name="cosh"),
    # XLA multiplies by the reciprocal of a divisor that it knows to be the same for all elements.
    "divf": lambda site, a, b: site.hlo("divide", a, site.hlo("select", site.is_nan(a), a, b)),
    "sitofp": lambda site, n: numerics.from_integer(site, site.signed(n)),
    "uitofp": lambda site, n: numerics.from_integer(site, site.unsigned(n)),
    "fpowi": numerics.float_power,
    "sincos": lambda site, x: (_COMPOSED["sin"](site, x), _COMPOSED["cos"](site, x)),
    "isnormal": lambda site, x: site.hlo("and", *_size_limits(site, x)),
    "trunc": lambda site, x: _with_sign(site, site.hlo("floor", site.hlo("abs", x)), x),
    "copysign": _with_sign,
    "clampf": lambda site, x, low, high: site.hlo("clamp", low, x, high),
    "isnan": Site.is_nan,
    "ctlz": lambda site, x: site.hlo("not" if site.element == "i1" else "count_leading_zeros", x),
    "cttz": _trailing_zeros,
    "ctpop": lambda site, x: x if site.element == "i1" else site.hlo("popcnt", x),
}
CONVERSIONS: dict[str, Callable[..., Any]] = {
    # No name is in both dialects.
    **{f"{dialect}.{name}": conversion for dialect in ("arith", "math") for name, conversion in _COMPOSED.items()},
    **{f"linalg.{name}": _product for name in _PRODUCTS},
    "linalg.fill": lambda site, scalar, like: site.filled(site.cast(scalar), like),
    "tensor.empty": _empty,
    "tensor.splat": lambda site, scalar, *sizes: site.spread(scalar, shape_of(site.subject.result), sizes),
    "tensor.dim": _dimension,
    "tensor.cast": _cast,
}
