"""The pass `rank-specialize`: an elementwise op on unranked tensors becomes flatten, apply, restore the shape."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.errors import Error
from imlir.worker.ir import context
from imlir.worker.ir.builder import Builder
from imlir.worker.ir.editing import replace
from imlir.worker.passes.lowering import ranks_dispatch
from imlir.worker.passes.lowering.ranks_dispatch import SHAPE, flat_type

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


class _Flat(NamedTuple):
    """A tensor as three values."""

    elements: Any
    shape: Any
    count: Any


def run(module: Any) -> None:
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


def _is_unranked(value: Any) -> bool:
    return isinstance(value.type, ir.UnrankedTensorType)


def _is_scalar(value: Any) -> bool:
    return isinstance(value.type, ir.RankedTensorType) and value.type.rank == 0


def _make_contiguous(cast: Any) -> None:
    """Upstream reshapes an unranked buffer as if it had no strides. It copies a ranked one that has some."""
    (source,) = cast.operands
    if not _is_unranked(source) and source.type.rank and source.type.encoding is None:
        at = Builder(cast)
        shape = at.value("shape.shape_of", [source], SHAPE)
        replace(cast, [at.value("tensor.reshape", [source, shape], cast.result.type)])


class _Specializer:
    def __init__(self) -> None:
        self._flats: dict[tuple[Any, Any], _Flat] = {}
        """By a tensor, and the block from which on its flat form is at hand."""
        self._reshapes: list[Any] = []

    def rewrite(self, op: Any) -> None:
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
        applied = at.op(name, operands, [flat_type(type_.element_type) for type_ in op.results.types], **attributes)
        pairs = zip(applied.results, op.results.types, strict=True)
        replace(op, [self._restored(at, flats[0]._replace(elements=result), type_) for result, type_ in pairs])

    def drop_unused_reshapes(self) -> None:
        """Those inside a chain of elementwise ops."""
        for op in reversed(self._reshapes):
            if not list(op.result.uses):
                op.erase()

    def _restored(self, at: Builder, flat: _Flat, type_: Any) -> Any:
        made = [at.op("tensor.reshape", [flat.elements, flat.shape], [f"tensor<*x{type_.element_type}>"])]
        if made[0].result.type != type_:
            made.append(at.op("tensor.cast", made[0].results, [type_]))
        self._reshapes += made
        self._flats[made[-1].result, made[-1].block] = flat
        return made[-1].result

    def _flat(self, user: Any, tensor: Any) -> _Flat:
        around = user
        while around.name != "builtin.module":
            if known := self._flats.get((tensor, around.block)):
                return known
            around = around.parent
        at = Builder(user)
        shape = at.value("shape.shape_of", [tensor], SHAPE)
        count = at.value("shape.num_elements", [shape], "index")
        length = at.value("tensor.from_elements", [count], "tensor<1xindex>")
        elements = at.value("tensor.reshape", [tensor, length], flat_type(tensor.type.element_type))
        flat = self._flats[tensor, user.block] = _Flat(elements, shape, count)
        return flat

    def _of_one_shape(self, op: Any, tensors: Sequence[Any]) -> list[_Flat]:
        flats = [self._flat(op, tensor) for tensor in tensors]
        if len(shapes := list(dict.fromkeys(flat.shape for flat in flats))) > 1:
            at = Builder(op)
            message = ir.StringAttr.get(f"the operands of `{op.name}` must have the same shape")
            at.op("cf.assert", [at.value("shape.shape_eq", shapes, "i1")], msg=message)
        return flats

    def _broadcast(self, op: Any, tensors: Sequence[Any]) -> list[_Flat]:
        larger = [tensor for tensor in tensors if not _is_scalar(tensor)] or tensors[:1]
        flats = {tensor: self._flat(op, tensor) for tensor in larger}
        if len({flat.shape for flat in flats.values()}) > 1:
            flats = dict(zip(flats, _dispatched(op, list(flats.values())), strict=True))
        return [flats.get(tensor) or _repeated(op, tensor, flats[larger[0]]) for tensor in tensors]


def _dispatched(op: Any, flats: Sequence[_Flat]) -> list[_Flat]:
    elements = [str(flat.elements.type.element_type) for flat in flats]
    inputs = {f"%flat{n}": flat.elements for n, flat in enumerate(flats)}
    inputs |= {f"%shape{n}": flat.shape for n, flat in enumerate(flats)}
    outputs = {"%shape": SHAPE, "%count": "index"} | {f"%wide#{n}": flat_type(e) for n, e in enumerate(elements)}
    shape, count, *wide = _spliced(op, ranks_dispatch.broadcast(op.name, elements), inputs, outputs)
    return [_Flat(each, shape, count) for each in wide]


def _repeated(op: Any, scalar: Any, like: _Flat) -> _Flat:
    element = str(scalar.type.element_type)
    lines = [f"%item = tensor.extract %scalar[] : {scalar.type}", *ranks_dispatch.splat("%splat", "%item", element)]
    inputs = {"%scalar": scalar, "%count": like.count}
    return like._replace(elements=_spliced(op, "\n".join(lines), inputs, {"%splat": flat_type(element)})[0])


def _spliced(anchor: Any, text: str, inputs: Mapping[str, Any], outputs: Mapping[str, str]) -> list[Any]:
    """Put the ops of `text` before `anchor`, and return the values that `outputs` names, with their types."""
    arguments = ", ".join(f"{name}: {value.type}" for name, value in inputs.items())
    types = ", ".join(outputs.values())
    donor = context.load(f"func.func @f({arguments}) -> ({types}) {{\n{text}\nreturn {', '.join(outputs)} : {types} }}")
    function = donor.body.operations[0].operation.clone(ir.InsertionPoint(anchor)).operation
    for op in queries.operations(function):
        op.location = anchor.location
    block = function.regions[0].blocks[0]
    for argument, value in zip(block.arguments, inputs.values(), strict=True):
        argument.replace_all_uses_with(value)
    *ops, end = [op.operation for op in block.operations]
    returned = list(end.operands)
    for op in ops:
        op.move_before(anchor)
    function.erase()
    return returned


def _without_broadcasting(op: Any) -> tuple[str, dict[str, Any]]:
    """The op for operands of one shape. CHLO's own lowering of a dynamic broadcast stops short of linalg."""
    attributes = {name: op.attributes[name] for name in op.attributes}
    if not op.name.startswith("chlo.broadcast_"):
        return op.name, attributes
    if len(attributes.pop("broadcast_dimensions", ())):
        raise Error(
            f"`{op.name}` cannot have `broadcast_dimensions` where a rank is unknown",
            queries.span_of(op.location),
            help="leave them out, to align the last dimensions as NumPy does",
        )
    plain = op.name.removeprefix("chlo.broadcast_")
    if plain in _ONLY_IN_CHLO:
        return f"chlo.{plain}", attributes
    return f"stablehlo.{plain}", {name: str(a).replace("#chlo", "#stablehlo") for name, a in attributes.items()}
