"""The pass `expand-tensor-ops`: the ops of the tensor dialect that upstream cannot give buffers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.ir_types import Module, Operation, Type, Value
from imlir.worker.ir.builder import Builder, Operand, segments
from imlir.worker.ir.editing import replace


def run(module: Module) -> None:
    for op in queries.operations(module):
        if op.name in _EXPANSIONS and all(value.type.has_rank for value in (*op.operands, op.result)):
            replace(op, [_EXPANSIONS[op.name](Builder(op), op)])


def extract(at: Builder, tensor: Value, *indices: Operand) -> Value:
    return at.value("tensor.extract", [tensor, *indices], tensor.type.element_type)


def elementwise_generic(at: Builder, outputs: Sequence[Value], body: Callable[[], Sequence[Value]]) -> list[Value]:
    """The tensors or buffers `outputs`, of one shape, once a `linalg.generic` has set each element by `body`."""
    types = [output.type for output in outputs]
    identity = ir.AffineMapAttr.get(ir.AffineMap.get_identity(types[0].rank))
    generic = at.op(
        "linalg.generic",
        outputs,
        [type_ for type_ in types if queries.is_tensor(type_)],
        1,
        operandSegmentSizes=segments(0, len(outputs)),
        indexing_maps=ir.ArrayAttr.get([identity] * len(outputs)),
        iterator_types=f"[{', '.join(['#linalg.iterator_type<parallel>'] * types[0].rank)}]",
    )
    at.fill(generic.regions[0], [type_.element_type for type_ in types], "linalg.yield", lambda *old: body())
    return list(generic.results) or list(outputs)


def _generated(at: Builder, type_: Type, like: Sequence[tuple[Value, int]], element: Callable[..., Value]) -> Value:
    """`like` says where each size comes from. `element` is given the indices."""
    sizes = [at.dim(*like[axis]) for axis in range(type_.rank) if type_.is_dynamic_dim(axis)]
    generate = at.op("tensor.generate", sizes, [type_], 1)
    at.fill(generate.regions[0], ["index"] * type_.rank, "tensor.yield", lambda *indices: [element(*indices)])
    return generate.result


def _bitcast(at: Builder, op: Operation) -> Value:
    source, wanted = op.operands[0], op.result.type.element_type

    def signless(type_: Type) -> Type | str:
        return f"i{queries.bit_width(type_)}" if isinstance(type_, ir.IntegerType | ir.IndexType) else type_

    def element(*indices: Value) -> Value:
        given = extract(at, source, *indices)
        bits = at.value("builtin.unrealized_conversion_cast", [given], signless(given.type))
        cast = at.value("arith.bitcast", [bits], signless(wanted))
        return at.value("builtin.unrealized_conversion_cast", [cast], wanted)

    return _generated(at, op.result.type, [(source, axis) for axis in range(source.type.rank)], element)


class _Addressing:
    """How an element of `slices` finds its place in `whole`, by the coordinates in the op's last operand."""

    def __init__(self, op: Operation, slices: Type, whole: Type, attribute: str) -> None:
        self.table, self.picked = list(op.operands)[-1], list(op.attributes[attribute])
        self.batch = self.table.type.rank - 1
        # `slices` may keep the picked axes, with the size 1, or drop them.
        keeps_all = slices.rank == self.batch + whole.rank
        self.kept = [axis for axis in range(whole.rank) if keeps_all or axis not in self.picked]

    def place(self, at: Builder, indices: Sequence[Operand]) -> list[Operand]:
        place = dict(zip(self.kept, indices[self.batch :], strict=True))
        for column, axis in enumerate(self.picked):
            raw = extract(at, self.table, *indices[: self.batch], column)
            place[axis] = raw if isinstance(raw.type, ir.IndexType) else at.value("arith.index_cast", [raw], "index")
        return [place[axis] for axis in sorted(place)]


def _gather(at: Builder, op: Operation) -> Value:
    source, way = op.operands[0], _Addressing(op, op.result.type, op.operands[0].type, "gather_dims")
    like = [*((way.table, axis) for axis in range(way.batch)), *((source, axis) for axis in way.kept)]
    return _generated(at, op.result.type, like, lambda *indices: extract(at, source, *way.place(at, indices)))


def _scatter(at: Builder, op: Operation) -> Value:
    updates, way = op.operands[0], _Addressing(op, op.operands[0].type, op.result.type, "scatter_dims")

    def updated(whole: Value, *indices: Operand) -> Value:
        if len(indices) == updates.type.rank:
            return at.value(
                "tensor.insert", [extract(at, updates, *indices), whole, *way.place(at, indices)], whole.type
            )
        bounds = (0, at.dim(updates, len(indices)), 1)
        return at.carry(bounds, [whole], lambda index, carried: [updated(carried[0], *indices, index)])[0]

    return updated(op.operands[1])


_EXPANSIONS = {"tensor.bitcast": _bitcast, "tensor.gather": _gather, "tensor.scatter": _scatter}
