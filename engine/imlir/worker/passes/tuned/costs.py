"""How much work linalg ops do, in points of their loops."""

from __future__ import annotations

import math

from imlir.shared.bindings import ir, linalg
from imlir.shared.ir_types import Module, Operation
from imlir.shared.queries import ancestors, dim_position, operations, trip_count
from imlir.worker.passes.tuned.structure import ASSUMED_SIZE

WORTHWHILE = 1 << 18
"""The work of one op from which tuning repays its compile time: that of a matmul of 64 x 64 x 64."""


def least_worthwhile_size(module: Module) -> float:
    """How large the dynamic sizes must be for some op to be worth tuning: 0 if one is as it stands."""
    costs = [_cost(op) for op in operations(module) if op.name.startswith("linalg.")]
    if any(known >= WORTHWHILE for known, _ in costs):
        return 0
    return min(((WORTHWHILE / known) ** (1 / count) for known, count in costs if known and count), default=math.inf)


def work(op: Operation) -> int:
    known, count = _cost(op)
    return known * ASSUMED_SIZE**count


def _cost(op: Operation) -> tuple[int, int]:
    """The product of the static extents, with those of the loops around the op, and the number of dynamic ones."""
    extents: dict[int, int | None] = {}
    maps = linalg.get_indexing_maps(op)
    for at, value in enumerate(op.operands):
        if isinstance(value.type, ir.MemRefType | ir.RankedTensorType):
            loops = map(dim_position, maps[at].value.results) if maps else range(value.type.rank)
            for loop, size in zip(loops, value.type.shape, strict=True):
                if loop is not None and (size >= 0 or loop not in extents):
                    extents[loop] = size if size >= 0 else None
    total = math.prod(extent for extent in extents.values() if extent is not None)
    total *= math.prod(trip_count(loop.operands[:3]) or 1 for loop in ancestors(op) if loop.name == "scf.for")
    return total, list(extents.values()).count(None)
