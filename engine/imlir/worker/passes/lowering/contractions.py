"""The pass `expand-vector-contract`. Upstream lowers a `vector.contract` only if it combines by adding."""

from __future__ import annotations

from collections.abc import Sequence

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.ir_types import Module, Operation, Type, Value
from imlir.worker.ir.builder import Builder
from imlir.worker.ir.editing import replace


def run(module: Module) -> None:
    for op in queries.operations(module):
        if op.name == "vector.contract" and queries.enum_word(op.attributes["kind"]) != "add":
            replace(op, [_expanded(Builder(op), op)])


def _expanded(at: Builder, op: Operation) -> Value:
    """Multiply over the whole iteration space, with the result's dimensions first, and reduce the rest."""
    left, right, accumulator = op.operands
    left_loops, right_loops, kept = (
        [ir.AffineDimExpr(expression).position for expression in mapping.value.results]
        for mapping in op.attributes["indexing_maps"]
    )
    sizes = dict(zip([*left_loops, *right_loops], [*left.type.shape, *right.type.shape], strict=True))
    order = [*kept, *(loop for loop in sizes if loop not in kept)]
    element = queries.element_type(accumulator.type)
    suffix = "i" if isinstance(element, ir.IntegerType | ir.IndexType) else "f"

    def vector(loops: Sequence[int]) -> Type:
        return ir.VectorType.get([sizes[loop] for loop in loops], element)

    def spread(operand: Value, loops: list[int]) -> Value:
        if operand.type != vector(loops):
            operand = at.value("arith.extf" if suffix == "f" else "arith.extsi", [operand], vector(loops))
        loops = [*(loop for loop in order if loop not in loops), *loops]
        permutation = ir.DenseI64ArrayAttr.get([loops.index(loop) for loop in order])
        whole = at.value("vector.broadcast", [operand], vector(loops))
        return at.value("vector.transpose", [whole], vector(order), permutation=permutation)

    product = at.value(f"arith.mul{suffix}", [spread(left, left_loops), spread(right, right_loops)], vector(order))
    reduced = ir.DenseI64ArrayAttr.get(list(range(len(kept), len(order))))
    kind = op.attributes["kind"]
    return at.value(
        "vector.multi_reduction", [product, accumulator], accumulator.type, kind=kind, reduction_dims=reduced
    )
