"""The pass `expand-vector-ranks`: vector ops that upstream lowers only for one dimension, or for fixed positions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.ir_types import Attribute, Module, Operation, Type, Value
from imlir.shared.syntax.types import DYNAMIC
from imlir.worker.ir.builder import Builder, Index
from imlir.worker.ir.editing import replace
from imlir.worker.ir.survey import name_test
from imlir.worker.passes.rules import rule_named

_ANYWHERE = f"array<i64: {DYNAMIC}>"


def run(module: Module) -> None:
    is_listed = name_test(rule_named("expand-vector-ranks").removes)
    for op in queries.operations(module):
        types = [value.type for value in [*op.operands, *op.results]] if is_listed(op.name) else ()
        if any(isinstance(type_, ir.VectorType) and type_.rank > 1 for type_ in types):
            _EXPANSIONS.get(op.name, _flatten_lanes)(op, Builder(op))


def _flat(type_: Type, first_axis: int = 0) -> Type:
    return ir.VectorType.get([math.prod(type_.shape[first_axis:])], type_.element_type, scalable=[type_.scalable])


def _flattened(at: Builder, value: Value) -> Value:
    return at.value("vector.shape_cast", [value], _flat(value.type))


def _flatten_lanes(op: Operation, at: Builder) -> None:
    """For an elementwise op."""
    flat = at.like(op, [_flattened(at, v) for v in op.operands], [_flat(v.type) for v in op.results])
    replace(op, [at.value("vector.shape_cast", [v], old.type) for v, old in zip(flat.results, op.results, strict=True)])


def _rows(at: Builder, type_: Type, start: Sequence[Value]) -> Iterator[tuple[Attribute, list[Index]]]:
    """Each row's position in the vector, and its indices in memory."""
    for position in np.ndindex(*type_.shape[:-1]):
        steps = [0] * (len(start) - type_.rank) + [*position, 0]
        yield ir.DenseI64ArrayAttr.get(position), [at.index(i) + step for i, step in zip(start, steps, strict=True)]


def _load(op: Operation, at: Builder) -> None:
    (buffer, *start), type_ = op.operands, op.result.type
    if _holds_vectors(buffer):
        return replace(op, [at.value("memref.load", op.operands, op.result.type)])
    whole = at.value("ub.poison", [], op.result.type)
    for position, indices in _rows(at, type_, start):
        row = at.value("vector.load", [buffer, *indices], _flat(type_, -1))
        whole = at.value("vector.insert", [row, whole], whole.type, static_position=position)
    return replace(op, [whole])


def _store(op: Operation, at: Builder) -> None:
    whole, buffer, *start = op.operands
    if _holds_vectors(buffer):
        at.op("memref.store", op.operands)
    else:
        for position, indices in _rows(at, whole.type, start):
            row = at.value("vector.extract", [whole], _flat(whole.type, -1), static_position=position)
            at.op("vector.store", [row, buffer, *indices])
    op.erase()


def _holds_vectors(buffer: Value) -> bool:
    return isinstance(buffer.type.element_type, ir.VectorType)


def _moving_lanes(op: Operation, at: Builder, type_: Type, dynamic: Sequence[Value]) -> list[Index]:
    """Where the lanes that the op moves lie in the flattened vector. Nothing, if its row is fixed."""
    static = list(op.attributes["static_position"])
    if DYNAMIC not in static[: type_.rank - 1]:
        return []
    first = at.index(0)
    for axis, index in enumerate(queries.mixed(static, dynamic)):
        first += at.index(index) * math.prod(type_.shape[axis + 1 :])
    return [first + lane for lane in range(math.prod(type_.shape[len(static) :]))]


def _extract(op: Operation, at: Builder) -> None:
    source, *dynamic = op.operands
    if places := _moving_lanes(op, at, source.type, dynamic):
        flat, element = _flattened(at, source), source.type.element_type
        lanes = [at.value("vector.extract", [flat, i], element, static_position=_ANYWHERE) for i in places]
        is_vector = isinstance(op.result.type, ir.VectorType)
        replace(op, [at.value("vector.from_elements", lanes, op.result.type)] if is_vector else lanes)


def _insert(op: Operation, at: Builder) -> None:
    part, whole, *dynamic = op.operands
    if places := _moving_lanes(op, at, whole.type, dynamic):
        flat, types = _flattened(at, whole), [whole.type.element_type] * len(places)
        lanes = at.op("vector.to_elements", [part], types).results if isinstance(part.type, ir.VectorType) else [part]
        for lane, place in zip(lanes, places, strict=True):
            flat = at.value("vector.insert", [lane, flat, place], flat.type, static_position=_ANYWHERE)
        replace(op, [at.value("vector.shape_cast", [flat], whole.type)])


_EXPANSIONS = {"vector.load": _load, "vector.store": _store, "vector.extract": _extract, "vector.insert": _insert}
