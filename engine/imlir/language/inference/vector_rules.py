"""Type rules for the vector dialect."""

from __future__ import annotations

from imlir.language.inference.query import OpQuery, Types, rule, tensors
from imlir.language.inference.shape_rules import product
from imlir.shared.syntax.types import shaped


@rule(r"vector\.(maskedload|expandload|gather)")
def _pass_through(op: OpQuery) -> Types:
    return op.operand_types[-1:]


@rule(r"vector\.contract")
def _accumulator(op: OpQuery) -> Types:
    return [op.operand_types[2]]


@rule(r"vector\.(multi_reduction|insert|insert_strided_slice)")
def _second_operand(op: OpQuery) -> Types:
    return [op.operand_types[1]]


@rule(r"vector\.scatter")
def _scatter(op: OpQuery) -> Types:
    return tensors(op.operand_types[:1])


@rule(r"vector\.reduction")
def _reduction(op: OpQuery) -> Types:
    return [op.shaped(0).element]


@rule(r"vector\.scan")
def _scan(op: OpQuery) -> Types:
    return op.operand_types


@rule(r"vector\.to_elements")
def _elements(op: OpQuery) -> Types:
    return [op.shaped(0).element] * (product(op.shaped(0).sizes) or 0)


@rule(r"llvm\.shufflevector")
def _shuffle(op: OpQuery) -> Types:
    return [op.shaped(0).but(shape=(len(op.integers("mask")),))]


@rule(r"vector\.outerproduct")
def _outer_product(op: OpQuery) -> Types:
    left, right = op.shaped(0), shaped(op.operand_types[1])
    if right is None:
        return [left]
    return [left.but(shape=left.sizes + right.sizes, scalable=left.scalable | {1 + axis for axis in right.scalable})]


@rule(r"vector\.transpose")
def _transpose(op: OpQuery) -> Types:
    source, order = op.shaped(0), op.integers("permutation")
    scalable = frozenset(at for at, axis in enumerate(order) if axis in source.scalable)
    return [source.but(shape=tuple(source.sizes[axis] for axis in order), scalable=scalable)]


@rule(r"vector\.extract_strided_slice")
def _slice(op: OpQuery) -> Types:
    source, sizes = op.shaped(0), op.sizes("sizes")
    return [source.but(shape=sizes + source.sizes[len(sizes) :])]


@rule(r"vector\.(de)?interleave")
def _interleave(op: OpQuery) -> Types:
    source = op.shaped(0)
    *outer, last = source.sizes or (1,)
    if op.name == "vector.interleave":
        return [source.but(shape=(*outer, (last or 0) * 2))]
    return [source.but(shape=(*outer, (last or 0) // 2))] * 2
