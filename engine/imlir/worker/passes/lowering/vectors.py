"""The pass `expand-vector-ranks`: vector ops that upstream lowers only for one dimension, or for fixed positions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.syntax.types import DYNAMIC, Shaped, row_major, shaped
from imlir.worker.ir.builder import Builder
from imlir.worker.ir.editing import replace, shaped_type
from imlir.worker.ir.survey import name_test
from imlir.worker.passes.rules import rule_named

_ANYWHERE = f"array<i64: {DYNAMIC}>"


def run(module: Any) -> None:
    is_listed = name_test(rule_named("expand-vector-ranks").removes)
    for op in queries.operations(module):
        types = (shaped(str(value.type)) for value in [*op.operands, *op.results]) if is_listed(op.name) else ()
        if any(type_ and type_.kind == "vector" and len(type_.sizes) > 1 for type_ in types):
            _EXPANSIONS.get(op.name, _flatten_lanes)(op, Builder(op))


def _flat(type_: Shaped) -> str:
    return str(type_.but(shape=(math.prod(filter(None, type_.sizes)),)))


def _flattened(at: Builder, value: Any) -> Any:
    return at.value("vector.shape_cast", [value], _flat(shaped_type(value)))


def _flatten_lanes(op: Any, at: Builder) -> None:
    """For an elementwise op."""
    flat = at.like(op, [_flattened(at, v) for v in op.operands], [_flat(shaped_type(v)) for v in op.results])
    replace(op, [at.value("vector.shape_cast", [v], old.type) for v, old in zip(flat.results, op.results, strict=True)])


def _rows(at: Builder, type_: Shaped, start: Sequence[Any]) -> list[tuple[Any, list[Any]]]:
    """Each row's position in the vector, and its indices in memory."""
    rows = []
    for position in np.ndindex(*filter(None, type_.sizes[:-1])):
        steps = [0] * (len(start) - len(type_.sizes)) + [*position, 0]
        indices = [at.value("arith.addi", [i, at.constant(s)], "index") for i, s in zip(start, steps, strict=True)]
        rows.append((ir.DenseI64ArrayAttr.get(position), indices))
    return rows


def _load(op: Any, at: Builder) -> None:
    (buffer, *start), type_ = op.operands, shaped_type(op.result)
    if _holds_vectors(buffer):
        return replace(op, [at.value("memref.load", op.operands, op.result.type)])
    whole = at.value("ub.poison", [], op.result.type)
    for position, indices in _rows(at, type_, start):
        row = at.value("vector.load", [buffer, *indices], str(type_.but(shape=type_.sizes[-1:])))
        whole = at.value("vector.insert", [row, whole], whole.type, static_position=position)
    return replace(op, [whole])


def _store(op: Any, at: Builder) -> None:
    whole, buffer, *start = op.operands
    type_ = shaped_type(whole)
    if _holds_vectors(buffer):
        at.op("memref.store", op.operands)
    else:
        for position, indices in _rows(at, type_, start):
            row = at.value("vector.extract", [whole], str(type_.but(shape=type_.sizes[-1:])), static_position=position)
            at.op("vector.store", [row, buffer, *indices])
    op.erase()


def _holds_vectors(buffer: Any) -> bool:
    return shaped_type(buffer).element.startswith("vector<")


def _moving_lanes(op: Any, at: Builder, type_: Shaped, dynamic: Sequence[Any]) -> list[Any]:
    """Where the lanes that the op moves lie in the flattened vector. Nothing, if its row is fixed."""
    static, remaining = list(op.attributes["static_position"]), iter(dynamic)
    if DYNAMIC not in static[: len(type_.sizes) - 1]:
        return []
    first = at.constant(0)
    for fixed, stride in zip(static, row_major(type_.sizes), strict=False):
        index = next(remaining) if fixed == DYNAMIC else at.constant(fixed)
        first = at.value(
            "arith.addi", [first, at.value("arith.muli", [index, at.constant(stride or 1)], "index")], "index"
        )
    count = math.prod(filter(None, type_.sizes[len(static) :]))
    return [at.value("arith.addi", [first, at.constant(lane)], "index") for lane in range(count)]


def _extract(op: Any, at: Builder) -> None:
    source, *dynamic = op.operands
    type_ = shaped_type(source)
    if places := _moving_lanes(op, at, type_, dynamic):
        flat = _flattened(at, source)
        lanes = [at.value("vector.extract", [flat, i], type_.element, static_position=_ANYWHERE) for i in places]
        is_vector = shaped(str(op.result.type))
        replace(op, [at.value("vector.from_elements", lanes, op.result.type)] if is_vector else lanes)


def _insert(op: Any, at: Builder) -> None:
    part, whole, *dynamic = op.operands
    type_ = shaped_type(whole)
    if places := _moving_lanes(op, at, type_, dynamic):
        flat, types = _flattened(at, whole), [type_.element] * len(places)
        lanes = at.op("vector.to_elements", [part], types).results if shaped(str(part.type)) else [part]
        for lane, place in zip(lanes, places, strict=True):
            flat = at.value("vector.insert", [lane, flat, place], flat.type, static_position=_ANYWHERE)
        replace(op, [at.value("vector.shape_cast", [flat], whole.type)])


_EXPANSIONS = {"vector.load": _load, "vector.store": _store, "vector.extract": _extract, "vector.insert": _insert}
