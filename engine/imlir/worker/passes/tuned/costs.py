"""How much work linalg ops do, in points of their loops."""

from __future__ import annotations

import math
from typing import Any

from imlir.shared import queries
from imlir.shared.bindings import ir, linalg
from imlir.worker.passes.tuned.structure import ASSUMED_SIZE, producer

WORTHWHILE = 1 << 18
"""The work of one op from which tuning repays its compile time: that of a matmul of 64 x 64 x 64."""


def least_worthwhile_size(module: Any) -> float:
    """How large the dynamic sizes must be for some op to be worth tuning: 0 if one is as it stands."""
    costs = [_cost(op) for op in queries.operations(module) if op.name.startswith("linalg.")]
    if any(known >= WORTHWHILE for known, _ in costs):
        return 0
    return min(((WORTHWHILE / known) ** (1 / count) for known, count in costs if known and count), default=math.inf)


def work(op: Any) -> int:
    known, count = _cost(op)
    return known * ASSUMED_SIZE**count


def _cost(op: Any) -> tuple[int, int]:
    """The product of the static extents, with those of the loops around the op, and the number of dynamic ones."""
    extents: dict[str, int | None] = {}
    maps = linalg.get_indexing_maps(op)
    for at, value in enumerate(op.operands):
        if isinstance(value.type, ir.MemRefType | ir.RankedTensorType):
            subscripts = map(str, maps[at].value.results) if maps else (f"d{n}" for n in range(value.type.rank))
            for subscript, size in zip(subscripts, value.type.shape, strict=True):
                if subscript[1:].isdigit() and (size >= 0 or subscript not in extents):
                    extents[subscript] = size if size >= 0 else None
    total = math.prod(extent for extent in extents.values() if extent is not None)
    while (op := op.parent) is not None:
        total *= _trips(op)
    return total, list(extents.values()).count(None)


def _trips(op: Any) -> int:
    bounds: list[Any] = [producer(value) for value in op.operands[:3]] if op.name == "scf.for" else [None]
    if not all(bound is not None and bound.name == "arith.constant" for bound in bounds):
        return 1
    start, stop, step = (bound.attributes["value"].value for bound in bounds)
    return max(1, (stop - start) // max(1, step))
