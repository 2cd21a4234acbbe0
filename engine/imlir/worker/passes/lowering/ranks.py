"""The pass `rank-specialize`: an elementwise op on unranked tensors becomes flatten, apply, restore the shape."""

from __future__ import annotations

import functools
import itertools
import operator
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.errors import Error
from imlir.shared.ir_types import Attribute, Block, Module, Operation, Type, Value
from imlir.worker.ir.builder import Builder, Index, segments
from imlir.worker.ir.editing import replace
from imlir.worker.passes.lowering.tensors import elementwise_generic, extract

_BROADCASTING = re.compile(
    r"chlo\.broadcast_\w+|tosa\.(add|sub|mul|intdiv|pow|maximum|minimum|equal|greater|greater_equal|select"
    r"|(bitwise|logical)_(and|or|xor)|\w+_shift)"
)
_OF_ONE_SHAPE = re.compile(
    r"arith\.(?!constant)\w+|math\.\w+|chlo\.(?!constant$|top_k|ragged_dot|scan)\w+"
    r"|tosa\.(abs|cast|ceil|clamp|clz|cos|erf|exp|floor|identity|log|negate|reciprocal|rsqrt|sigmoid|sin|table|tanh"
    r"|(bitwise|logical)_not)"
)
# The operands after these many are a shift, zero points or a table.
_ELEMENTWISE_OPERANDS = {"tosa.mul": 2, "tosa.negate": 1, "tosa.table": 1}
_ONLY_IN_CHLO = ("next_after", "polygamma", "zeta")
_HIGHEST_RANK = 6
_SHAPE = "tensor<?xindex>"


class _Flat(NamedTuple):
    """A tensor as three values."""

    elements: Value
    shape: Value
    length: Value


def run(module: Module) -> None:
    ops = queries.operations(module)
    elementwise = [op for op in ops if _is_elementwise(op.name) and any(map(_is_unranked, [*op.operands, *op.results]))]
    casts = [op for op in ops if op.name == "tensor.cast" and _is_unranked(op.result)]
    for op in casts if elementwise else ():
        _make_contiguous(op)
    specializer = _Specializer()
    for op in elementwise:
        specializer.rewrite(op)
    specializer.drop_unused_reshapes()


def _is_elementwise(name: str) -> bool:
    return bool(_BROADCASTING.fullmatch(name) or _OF_ONE_SHAPE.fullmatch(name))


def _is_unranked(value: Value) -> bool:
    return isinstance(value.type, ir.UnrankedTensorType)


def _is_scalar(value: Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType) and value.type.rank == 0


def _dynamic_type(like: Type, rank: int = 1) -> Type:
    return ir.RankedTensorType.get([ir.ShapedType.get_dynamic_size()] * rank, like.element_type)


def _require(at: Builder, holds: Value, message: str) -> None:
    at.op("cf.assert", [holds], msg=ir.StringAttr.get(message))


def _make_contiguous(cast: Operation) -> None:
    """Upstream reshapes an unranked buffer as if it had no strides. It copies a ranked one that has some."""
    (source,) = cast.operands
    if not _is_unranked(source) and source.type.rank and source.type.encoding is None:
        at = Builder(cast)
        shape = at.value("shape.shape_of", [source], _SHAPE)
        replace(cast, [at.value("tensor.reshape", [source, shape], cast.result.type)])


class _Specializer:
    def __init__(self) -> None:
        self._flats: dict[tuple[Value, Block], _Flat] = {}
        """By a tensor, and the block from which on its flat form is at hand."""
        self._reshapes: list[Operation] = []

    def rewrite(self, op: Operation) -> None:
        operands = list(op.operands)
        # The condition of `arith.select` may be a plain `i1`.
        positions = [
            position
            for position, value in enumerate(operands[: _ELEMENTWISE_OPERANDS.get(op.name)])
            if isinstance(value.type, ir.ShapedType)
        ]
        align = self._broadcast if _BROADCASTING.fullmatch(op.name) else self._of_one_shape
        flats = align(op, [operands[position] for position in positions])
        for position, flat in zip(positions, flats, strict=True):
            operands[position] = flat.elements
        name, attributes = _without_broadcasting(op)
        at = Builder(op)
        applied = at.op(name, operands, [_dynamic_type(type_) for type_ in op.results.types], **attributes)
        pairs = zip(applied.results, op.results.types, strict=True)
        replace(op, [self._restored(at, flats[0]._replace(elements=result), type_) for result, type_ in pairs])

    def drop_unused_reshapes(self) -> None:
        """Those inside a chain of elementwise ops."""
        for op in reversed(self._reshapes):
            if not list(op.result.uses):
                op.erase()

    def _restored(self, at: Builder, flat: _Flat, type_: Type) -> Value:
        made = [at.op("tensor.reshape", [flat.elements, flat.shape], [ir.UnrankedTensorType.get(type_.element_type)])]
        if made[0].result.type != type_:
            made.append(at.op("tensor.cast", made[0].results, [type_]))
        self._reshapes += made
        self._flats[made[-1].result, made[-1].block] = flat
        return made[-1].result

    def _flat(self, user: Operation, tensor: Value) -> _Flat:
        around = user
        while around.name != "builtin.module":
            if known := self._flats.get((tensor, around.block)):
                return known
            around = around.parent
        at = Builder(user)
        shape = at.value("shape.shape_of", [tensor], _SHAPE)
        count = at.value("shape.num_elements", [shape], "index")
        length = at.value("tensor.from_elements", [count], "tensor<1xindex>")
        elements = at.value("tensor.reshape", [tensor, length], _dynamic_type(tensor.type))
        flat = self._flats[tensor, user.block] = _Flat(elements, shape, count)
        return flat

    def _of_one_shape(self, op: Operation, tensors: Sequence[Value]) -> list[_Flat]:
        flats = [self._flat(op, tensor) for tensor in tensors]
        if len(shapes := list(dict.fromkeys(flat.shape for flat in flats))) > 1:
            at = Builder(op)
            _require(
                at, at.value("shape.shape_eq", shapes, "i1"), f"the operands of `{op.name}` must have the same shape"
            )
        return flats

    def _broadcast(self, op: Operation, tensors: Sequence[Value]) -> list[_Flat]:
        larger = [tensor for tensor in tensors if not _is_scalar(tensor)] or tensors[:1]
        flats = {tensor: self._flat(op, tensor) for tensor in larger}
        if len({flat.shape for flat in flats.values()}) > 1:
            flats = dict(zip(flats, _dispatched(op, list(flats.values())), strict=True))
        at, like = Builder(op), flats[larger[0]]
        return [flats.get(t) or like._replace(elements=_splat(at, extract(at, t), like.length)) for t in tensors]


def _splat(at: Builder, scalar: Value, count: Value) -> Value:
    empty = at.value("tensor.empty", [count], f"tensor<?x{scalar.type}>")
    fill = at.op("linalg.fill", [scalar, empty], [empty.type], 1, operandSegmentSizes=segments(1, 1))
    at.fill(fill.regions[0], [scalar.type] * 2, "linalg.yield", lambda new, old: [new])
    return fill.result


def _dispatched(op: Operation, flats: Sequence[_Flat]) -> list[_Flat]:
    """Broadcast at run time. All leave flat and equally long, so the op itself is built once, after the dispatch."""
    at, shapes, tensors = Builder(op), [flat.shape for flat in flats], [flat.elements for flat in flats]
    fits = at.value("shape.is_broadcastable", shapes, "i1")
    _require(at, fits, f"the shapes of the operands of `{op.name}` do not broadcast")
    shape = at.value("shape.broadcast", shapes, _SHAPE)
    count = at.value("shape.num_elements", [shape], "index")

    def with_splats(scalars: Sequence[Value]) -> list[Value]:
        return [_splat(at, extract(at, t, 0), count) if t in scalars else t for t in tensors]

    def first_that_holds(cases: Sequence[tuple[Value, list[Value]]]) -> list[Value]:
        if not cases:
            return _by_rank(at, op.name, flats, shape)
        (holds, scalars), *rest = cases
        return at.branch(holds, lambda: with_splats(scalars), lambda: first_that_holds(rest), [t.type for t in tensors])

    is_scalar = {tensor: at.holds(at.dim(tensor, 0), "eq", 1) for tensor in tensors}
    cases = [
        (functools.reduce(lambda a, b: at.value("arith.andi", [a, b], "i1"), [is_scalar[t] for t in scalars]), scalars)
        for scalars in map(list, itertools.combinations(tensors, len(tensors) - 1))
    ]
    are_equal = at.value("shape.shape_eq", shapes, "i1")
    return [_Flat(wide, shape, count) for wide in first_that_holds([*cases, (are_equal, [])])]


def _by_rank(at: Builder, op_name: str, flats: Sequence[_Flat], shape: Value) -> list[Value]:
    """Axes are counted from the last, as broadcasting aligns them, so that all ranks share the sizes and strides."""
    rank, ranks = at.dim(shape, 0), range(1, _HIGHEST_RANK)
    message = f"`{op_name}` broadcasts unranked tensors up to rank {_HIGHEST_RANK}, not higher"
    _require(at, at.holds(rank, "ule", _HIGHEST_RANK), message)
    padding = f"tensor<{_HIGHEST_RANK}xindex>"
    ones = at.value("shape.const_shape", [], padding, shape=f"dense<1> : {padding}")

    def sizes_of(shape: Value) -> list[Index]:
        padded = at.value("shape.broadcast", [shape, ones], _SHAPE)
        return [at.index(extract(at, padded, axis)) for axis in reversed(range(_HIGHEST_RANK))]

    def strides_of(sizes: Sequence[Index]) -> list[Value]:
        """A dimension of size 1 gets the stride 0, which repeats it."""
        steps = itertools.accumulate(sizes[:-1], operator.mul, initial=at.index(1))
        return [at.select(at.holds(size, "eq", 1), 0, step) for size, step in zip(sizes, steps, strict=True)]

    sizes, strides = sizes_of(shape), {flat.elements: strides_of(sizes_of(flat.shape)) for flat in flats}
    cases = ir.DenseI64ArrayAttr.get(list(ranks))
    switch = at.op("scf.index_switch", [rank], [tensor.type for tensor in strides], _HIGHEST_RANK, cases=cases)
    for served, region in zip([_HIGHEST_RANK, *ranks], switch.regions, strict=True):
        at.fill(region, [], "scf.yield", functools.partial(_gathered, at, strides, sizes[:served]))
    return list(switch.results)


def _gathered(at: Builder, strides: dict[Value, list[Value]], sizes: Sequence[Index]) -> list[Value]:
    """Each flat tensor, read with its strides into one of these sizes, and flattened again."""
    rank = len(sizes)

    def items() -> list[Value]:
        indices = [at.index(at.value("linalg.index", [], "index", dim=f"{d} : i64")) for d in reversed(range(rank))]
        return [extract(at, t, sum(map(operator.mul, indices, own), at.index(0))) for t, own in strides.items()]

    empties = [at.value("tensor.empty", sizes[::-1], _dynamic_type(tensor.type, rank)) for tensor in strides]
    full, groups = elementwise_generic(at, empties, items), f"[{list(range(rank))}]"
    if rank == 1:
        return full
    return [at.value("tensor.collapse_shape", [t], _dynamic_type(t.type), reassociation=groups) for t in full]


def _without_broadcasting(op: Operation) -> tuple[str, Mapping[str, Attribute | str]]:
    """The op for operands of one shape. CHLO's own lowering of a dynamic broadcast stops short of linalg."""
    attributes = dict(op.attributes.items())
    if not op.name.startswith("chlo.broadcast_"):
        return op.name, attributes
    if list(attributes.pop("broadcast_dimensions", ())):
        raise Error(
            f"`{op.name}` cannot have `broadcast_dimensions` where a rank is unknown",
            queries.span_of(op.location),
            help="leave them out, to align the last dimensions as NumPy does",
        )
    plain = op.name.removeprefix("chlo.broadcast_")
    if plain in _ONLY_IN_CHLO:
        return f"chlo.{plain}", attributes
    # The bindings have no API for CHLO's attributes, which StableHLO spells alike.
    return f"stablehlo.{plain}", {name: str(a).replace("#chlo", "#stablehlo") for name, a in attributes.items()}
