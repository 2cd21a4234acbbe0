"""In the worker: elementwise arith and math, and matmuls, as StableHLO for arguments of known shapes.

A scalar becomes a tensor of rank 0, and `index` becomes `i64`. Shapes are passed on from op to op, since upstream's
refinement knows only StableHLO, and nothing unranked.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from imlir.bindings import ir, linalg
from imlir.errors import Error
from imlir.lowering import editing
from imlir.lowering.editing import Inserter
from imlir.syntax.types import Shaped, bit_width, element_of, is_float, shaped
from imlir.worker import workspace

_SAME = {
    "stablehlo": """addf=add addi=add subf=subtract subi=subtract mulf=multiply muli=multiply divf=divide divsi=divide
        remf=remainder remsi=remainder negf=negate maximumf=maximum maxsi=maximum minimumf=minimum minsi=minimum
        andi=and ori=or xori=xor shli=shift_left shrsi=shift_right_arithmetic shrui=shift_right_logical select=select
        extf=convert truncf=convert fptosi=convert bitcast=bitcast_convert absf=abs absi=abs ceil=ceil floor=floor
        cos=cosine sin=sine tan=tan tanh=tanh exp=exponential expm1=exponential_minus_one log=log log1p=log_plus_one
        sqrt=sqrt rsqrt=rsqrt cbrt=cbrt powf=power ipowi=power atan2=atan2 round=round_nearest_afz
        roundeven=round_nearest_even ctlz=count_leading_zeros ctpop=popcnt isfinite=is_finite""",
    "chlo": """erf=erf erfc=erfc acos=acos acosh=acosh asin=asin asinh=asinh atan=atan atanh=atanh sinh=sinh cosh=cosh
        isinf=is_inf""",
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
_PRODUCTS = ("matmul", "batch_matmul", "matvec", "vecmat", "batch_matvec", "batch_vecmat", "dot", "contract")


def convert(module: Any, shapes: Sequence[tuple[int, ...]]) -> None:
    """`shapes` are those of the arguments of `@main`."""
    functions = editing.top_level(module, "func.func")
    for argument, shape in zip(functions["main"].regions[0].blocks[0].arguments, shapes, strict=True):
        argument.set_type(_tensor(shape, argument.type))
    for op in [op for op in workspace.operations(module)[1:] if not op.parent.name.startswith("linalg.")]:
        if op.name in CONVERSIONS:
            editing.replace(op, [CONVERSIONS[op.name](_Site(op), *op.operands)])
        elif op.name.startswith("chlo.") and isinstance(op.results[0].type, ir.UnrankedTensorType):
            rank = max(value.type.rank for value in op.operands)
            op.results[0].set_type(_tensor([None] * rank, op.results[0].type))
    for function in functions.values():
        block = function.regions[0].blocks[0]
        returned = block.operations[len(block.operations) - 1].operands
        type_ = ir.FunctionType.get([value.type for value in block.arguments], [value.type for value in returned])
        function.attributes["function_type"] = ir.TypeAttr.get(type_)
    try:
        module.operation.verify()
    except ir.MLIRError as error:
        said = workspace.diagnostic_of(error)
        raise Error(f"the arguments' shapes do not fit: {said.message}", said.span) from None


def _element(type_: Any) -> str:
    return element_of(str(type_)).replace("index", "i64")


def _shape(value: Any) -> tuple[int | None, ...]:
    parts = shaped(str(value.type))
    return parts.sizes if parts else ()


def _tensor(shape: Sequence[int | None], element: Any) -> Any:
    return ir.Type.parse(str(Shaped("tensor", tuple(shape), _element(element))))


class _Site(Inserter):
    def __init__(self, op: Any) -> None:
        super().__init__(op)
        self.subject = op
        self.element = _element(op.result.type)

    def refusal(self, message: str) -> Error:
        return Error(message, workspace.span_of(self.subject.location))

    def hlo(self, name: str, *operands: Any, element: Any = None, **attributes: Any) -> Any:
        """An elementwise op. A number among its operands takes the type of the first tensor."""
        like = next(value for value in operands if not isinstance(value, int | float))
        values = [self.splat(value, like) if isinstance(value, int | float) else value for value in operands]
        shapes = [_shape(value) for value in values if name != "select" or _shape(value)] or [()]
        if len({shape for shape in shapes if None not in shape}) > 1 or len(set(map(len, shapes))) > 1:
            raise self.refusal(f"sizes disagree: the operands have the shapes {' and '.join(map(str, shapes))}")
        type_ = _tensor(min(shapes, key=lambda shape: shape.count(None)), element or values[-1].type)
        return self.value(name if "." in name else f"stablehlo.{name}", values, type_, **attributes)

    def splat(self, number: float, like: Any) -> Any:
        element = _element(like.type)
        literal = f"{float(number):.17e}" if is_float(element) else number
        return self.filled(
            self.value("stablehlo.constant", [], f"tensor<{element}>", value=f"dense<{literal}> : tensor<{element}>"),
            like,
        )

    def filled(self, scalar: Any, like: Any) -> Any:
        shape = _shape(like)
        return self.spread(scalar, shape, [self.size(like, axis) for axis, size in enumerate(shape) if size is None])

    def size(self, tensor: Any, axis: int) -> Any:
        return self.cast(
            self.value("stablehlo.get_dimension_size", [tensor], "tensor<i32>", dimension=f"{axis} : i64"), "i64"
        )

    def spread(self, scalar: Any, shape: Sequence[int | None], dynamic: Sequence[Any]) -> Any:
        type_, axes = _tensor(shape, scalar.type), {"broadcast_dimensions": "array<i64>"}
        if not dynamic:
            return self.value("stablehlo.broadcast_in_dim", [scalar], type_, **axes)
        remaining, one = iter(dynamic), "tensor<1xi64>"
        sizes = [
            self.value("stablehlo.reshape", [next(remaining)], one)
            if size is None
            else self.value("stablehlo.constant", [], one, value=f"dense<{size}> : {one}")
            for size in shape
        ]
        whole = self.value("stablehlo.concatenate", sizes, f"tensor<{len(sizes)}xi64>", dimension="0 : i64")
        return self.value("stablehlo.dynamic_broadcast_in_dim", [scalar, whole], type_, **axes)

    def cast(self, value: Any, element: str | None = None) -> Any:
        return self.hlo("convert", value, element=element or self.element)

    def unsigned(self, value: Any) -> Any:
        return value if _element(value.type) == "i1" else self.cast(value, f"ui{bit_width(_element(value.type))}")

    def signed(self, value: Any) -> Any:
        """To StableHLO `true` is 1, and to a signed op of arith it is -1."""
        return self.hlo("negate", self.cast(value, "i8")) if _element(value.type) == "i1" else value

    def compare(self, direction: str, left: Any, right: Any) -> Any:
        return self.hlo(
            "compare",
            left,
            right,
            element="i1",
            comparison_direction=f"#stablehlo<comparison_direction {direction.upper()}>",
        )

    def is_nan(self, value: Any) -> Any:
        return self.compare("ne", value, value)


def _same(name: str) -> Callable[..., Any]:
    def convert(site: _Site, *operands: Any) -> Any:
        if site.element == "i1" and re.fullmatch(r"arith\.(addi|subi|\w+si)", site.subject.name):
            return _truncated(site, site.hlo(name, *map(site.signed, operands), element="i8"))
        return site.hlo(name, *operands, element=site.element)

    return convert


def _as_unsigned(name: str) -> Callable[..., Any]:
    return lambda site, *operands: site.cast(site.hlo(name, *map(site.unsigned, operands)))


def _truncated(site: _Site, value: Any) -> Any:
    return site.cast(site.hlo("and", value, 1) if site.element == "i1" else value)


def _constant(site: _Site) -> Any:
    attribute, type_ = site.subject.attributes["value"], _tensor(_shape(site.subject.result), site.element)
    literal = str(attribute).rsplit(" : ", 1)[0] if attribute.type != type_ else None
    if literal:
        attribute = f"{literal if literal.startswith('dense') else f'dense<{literal}>'} : {type_}"
    return site.value("stablehlo.constant", [], type_, value=attribute)


def _compare_integers(site: _Site, *operands: Any) -> Any:
    predicate = _INTEGER_PREDICATES[site.subject.attributes["predicate"].value]
    return site.compare(predicate[-2:], *map(site.unsigned if predicate[0] == "u" else site.signed, operands))


def _compare_floats(site: _Site, left: Any, right: Any) -> Any:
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
    def convert(site: _Site, *operands: Any) -> Any:
        left, right = map(site.signed if is_signed else site.unsigned, operands)
        quotient, rest = site.hlo("divide", left, right), site.hlo("remainder", left, right)
        leans = site.compare("ne" if step < 0 else "eq", site.compare("lt", rest, 0), site.compare("lt", right, 0))
        is_off = site.hlo("and", site.compare("ne", rest, 0), leans)
        return site.cast(site.hlo("select", is_off, site.hlo("add", quotient, step), quotient))

    return convert


def _with_sign(site: _Site, size: Any, sign: Any) -> Any:
    bits = site.hlo("bitcast_convert", sign, element=f"i{bit_width(site.element)}")
    return site.hlo(
        "select", site.compare("lt", bits, 0), site.hlo("negate", site.hlo("abs", size)), site.hlo("abs", size)
    )


def _dimension(site: _Site, tensor: Any, axis: Any) -> Any:
    if not isinstance(axis, ir.OpResult) or axis.owner.operation.name != "stablehlo.constant":
        raise site.refusal("XLA cannot run `tensor.dim` unless its dimension is a constant")
    return site.size(tensor, axis.owner.operation.attributes["value"][0])


def _empty(site: _Site, *sizes: Any) -> Any:
    scalar = site.value("stablehlo.constant", [], "tensor<i1>", value="dense<false> : tensor<i1>")
    return site.spread(site.cast(scalar), _shape(site.subject.result), sizes)


def _cast(site: _Site, tensor: Any) -> Any:
    wanted, given = shaped(str(site.subject.result.type)), _shape(tensor)
    assert wanted
    pairs = zip(wanted.shape or given, given, strict=False)
    if wanted.shape is not None and (
        len(wanted.shape) != len(given) or any(None not in p and p[0] != p[1] for p in pairs)
    ):
        raise site.refusal(f"a tensor of the shape {given} is not a `{wanted}`")
    return tensor


def _product(site: _Site, left: Any, right: Any, start: Any) -> Any:
    """Any contraction of two operands: its indexing maps say which dimensions are batched, summed and kept."""
    lhs, rhs, out = ([str(e) for e in map_.value.results] for map_ in linalg.get_indexing_maps(site.subject))
    batch, summed = ([d for d in lhs if d in rhs and (d in out) == is_kept] for is_kept in (True, False))
    order = batch + [d for d in lhs + rhs if d not in batch + summed]
    if sorted(order) != sorted(out):
        raise site.refusal(f"XLA cannot run a `{site.subject.name}` that broadcasts an operand")
    is_unsigned = "unsigned" in str(site.subject.attributes["cast"]) if "cast" in site.subject.attributes else False
    factors = [
        site.cast(site.unsigned(v) if is_unsigned and not is_float(_element(v.type)) else site.signed(v))
        for v in (left, right)
    ]
    sizes = dict(zip(lhs + rhs, _shape(left) + _shape(right), strict=True))
    numbers = ", ".join(
        f"{side}_{role}_dimensions = {[own.index(d) for d in dimensions]}"
        for side, own in (("lhs", lhs), ("rhs", rhs))
        for role, dimensions in (("batching", batch), ("contracting", summed))
    )
    product = site.value(
        "stablehlo.dot_general",
        factors,
        _tensor([sizes[d] for d in order], site.element),
        dot_dimension_numbers=f"#stablehlo.dot<{numbers}>",
        precision_config="[#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]",
    )
    if order != out:
        permutation = f"array<i64: {', '.join(str(order.index(d)) for d in out)}>"
        product = site.value(
            "stablehlo.transpose", [product], _tensor([sizes[d] for d in out], site.element), permutation=permutation
        )
    return site.hlo("add", start, product)


_COMPOSED: dict[str, Callable[..., Any]] = {
    **{
        name: _same(f"{dialect}.{new}" if dialect == "chlo" else new)
        for dialect, pairs in _SAME.items()
        for name, new in re.findall(r"(\w+)=(\w+)", pairs)
    },
    **{name: _as_unsigned(new) for name, new in _UNSIGNED.items()},
    **dict.fromkeys(("extsi", "sitofp", "index_cast"), lambda site, x: site.cast(site.signed(x))),
    **dict.fromkeys(("extui", "uitofp", "index_castui"), lambda site, x: site.cast(site.unsigned(x))),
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
    "exp2": lambda site, x: site.hlo("power", 2, x),
    "log2": lambda site, x: site.hlo("divide", site.hlo("log", x), math.log(2)),
    "log10": lambda site, x: site.hlo("divide", site.hlo("log", x), math.log(10)),
    "fma": lambda site, a, b, c: site.hlo("add", site.hlo("multiply", a, b), c),
    "fpowi": lambda site, x, n: site.hlo("power", x, site.cast(n)),
    "trunc": lambda site, x: _with_sign(site, site.hlo("floor", site.hlo("abs", x)), x),
    "copysign": _with_sign,
    "clampf": lambda site, x, low, high: site.hlo("clamp", low, x, high),
    "isnan": _Site.is_nan,
    "cttz": lambda site, x: site.hlo("popcnt", site.hlo("and", site.hlo("not", x), site.hlo("subtract", x, 1))),
}
CONVERSIONS: dict[str, Callable[..., Any]] = {
    # No name is in both dialects.
    **{f"{dialect}.{name}": conversion for dialect in ("arith", "math") for name, conversion in _COMPOSED.items()},
    **{f"linalg.{name}": _product for name in _PRODUCTS},
    "linalg.fill": lambda site, scalar, like: site.filled(site.cast(scalar), like),
    "tensor.empty": _empty,
    "tensor.splat": lambda site, scalar, *sizes: site.spread(scalar, _shape(site.subject.result), sizes),
    "tensor.dim": _dimension,
    "tensor.cast": _cast,
}
