"""Type rules for slices, views, reshapes and concatenation of tensors, memrefs and vectors."""

from __future__ import annotations

import math
from collections.abc import Iterable

from imlir.language.inference.query import RULES, OpQuery, Types, rule
from imlir.shared.syntax.types import Shape, Shaped, numbers_in, row_major, shaped, times

RULES |= {
    r"bufferization\.to_tensor": lambda op: [op.shaped(0).but(kind="tensor", extras=())],
    r"sparse_tensor\.values": lambda op: [Shaped("memref", (None,), op.shaped(0).element)],
    r"vector\.to_elements": lambda op: [op.shaped(0).element] * (_product(op.shaped(0).sizes) or 0),
    r"llvm\.shufflevector": lambda op: [op.shaped(0).but(shape=(len(op.integers("mask")),))],
}


def _total(sizes: Iterable[int | None]) -> int | None:
    sizes = list(sizes)
    return None if None in sizes else sum(filter(None, sizes))


def _product(sizes: Iterable[int | None]) -> int | None:
    sizes = list(sizes)
    return None if None in sizes else math.prod(size or 0 for size in sizes)


def _per_dimension(op: OpQuery, name: str) -> Shape:
    sizes, rank = op.sizes(name), len(op.shaped(0).sizes)
    if len(sizes) != rank:
        kind = name.removeprefix("static_")
        raise op.refusal(f"`{op.operand_types[0]}` needs {rank} {kind} values, not {len(sizes)}")
    return sizes


@rule(r"tensor\.extract_slice")
def _slice(op: OpQuery) -> Types:
    source = op.shaped(0)
    return None if source.is_sparse else [source.but(shape=_per_dimension(op, "static_sizes"))]


@rule(r"memref\.subview")
def _subview(op: OpQuery) -> Types:
    source = op.shaped(0)
    if (layout := source.strided()) is None:
        return None
    strides, offset = layout
    offset = _total([offset, *map(_times_or_zero, _per_dimension(op, "static_offsets"), strides)])
    steps = map(_times_or_zero, _per_dimension(op, "static_strides"), strides)
    return [source.but(shape=_per_dimension(op, "static_sizes")).with_strides(steps, offset)]


def _times_or_zero(left: int | None, right: int | None) -> int | None:
    return 0 if 0 in (left, right) else times(left, right)


@rule(r"memref\.reinterpret_cast")
def _reinterpret(op: OpQuery) -> Types:
    result = op.shaped(0).but(shape=op.sizes("static_sizes"))
    return [result.with_strides(op.sizes("static_strides"), op.sizes("static_offsets")[0])]


@rule(r"memref\.transpose")
def _transposed_view(op: OpQuery) -> Types:
    source = op.shaped(0)
    order = numbers_in(op.attribute("permutation").partition("->")[2])
    if (layout := source.strided()) is None:
        return None
    result = source.but(shape=tuple(source.sizes[axis] for axis in order))
    return [result.with_strides([layout[0][axis] for axis in order], layout[1])]


@rule(r"(tensor|memref)\.collapse_shape")
def _collapse(op: OpQuery) -> Types:
    source, groups = op.shaped(0), op.groups("reassociation")
    result = source.but(shape=tuple(_product(source.sizes[axis] for axis in group) for group in groups))
    if source.layout is None:
        return _unless_encoded(result)
    if (layout := source.strided()) is None:
        return None
    strides = []
    for group in groups:
        # The innermost dimension that is not 1 gives the stride. A dynamic one might be 1.
        axes = [axis for axis in group if source.sizes[axis] != 1] or group[:1]
        is_known = source.sizes[axes[-1]] is not None or axes[-1] == group[0]
        strides.append(layout[0][axes[-1]] if is_known else None)
    return [result.with_strides(strides, layout[1])]


@rule(r"(tensor|memref)\.expand_shape")
def _expand(op: OpQuery) -> Types:
    source, shape = op.shaped(0), op.sizes("static_output_shape")
    result = source.but(shape=shape)
    if source.layout is None:
        return _unless_encoded(result)
    if (layout := source.strided()) is None:
        return None
    strides = [
        times(outer, inner)
        for outer, group in zip(layout[0], op.groups("reassociation"), strict=True)
        for inner in row_major(tuple(shape[axis] for axis in group))
    ]
    return [result.with_strides(strides or [1] * len(shape), layout[1])]


def _unless_encoded(type_: Shaped) -> Types:
    """An encoding describes one rank, and does not say what it would be at another."""
    return None if type_.kind == "tensor" and type_.extras else [type_]


@rule(r"tensor\.concat")
def _concat(op: OpQuery) -> Types:
    axis = op.integer("dim")
    columns = list(zip(*(op.shaped(at).sizes for at in range(len(op.operand_types))), strict=True))
    shape = [next((size for size in column if size is not None), None) for column in columns]
    shape[axis] = _total(columns[axis])
    return [op.shaped(0).but(shape=tuple(shape))]


@rule(r"tensor\.pad")
def _pad(op: OpQuery) -> Types:
    columns = zip(op.shaped(0).sizes, _per_dimension(op, "static_low"), _per_dimension(op, "static_high"), strict=True)
    return [op.shaped(0).but(shape=tuple(map(_total, columns)))]


@rule(r"tensor\.gather")
def _gather(op: OpQuery) -> Types:
    source, axes = op.shaped(0), op.integers("gather_dims")
    slice_ = [1 if axis in axes else size for axis, size in enumerate(source.sizes)]
    return [source.but(shape=(*op.shaped(1).sizes[:-1], *slice_))]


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
def _vector_slice(op: OpQuery) -> Types:
    source, sizes = op.shaped(0), op.sizes("sizes")
    return [source.but(shape=sizes + source.sizes[len(sizes) :])]


@rule(r"vector\.(de)?interleave")
def _interleave(op: OpQuery) -> Types:
    source = op.shaped(0)
    *outer, last = source.sizes or (1,)
    if op.name == "vector.interleave":
        return [source.but(shape=(*outer, (last or 0) * 2))]
    return [source.but(shape=(*outer, (last or 0) // 2))] * 2
