"""The pass `linalg-to-gpu-loops`.

Upstream's loops keep the op's own order, and add into memory. Here the parallel loops are always outermost, so that an
op is one launch, and a sum stays in a register.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

from imlir.shared import queries
from imlir.shared.bindings import ir, linalg
from imlir.worker.passes.gpu import callees, host_ops
from imlir.worker.passes.gpu.building import GpuBuilder, Index, body_of, ops_of, segments

_COMMUTES = re.compile(r"arith\.((add|mul)[if]|(and|or|xor)i|(max|min)\w+)")
_LEAST_SHARED_REDUCTION = 128


def run(module: Any) -> None:
    for op in queries.operations(module):
        # Upstream would call a library for a copy with strides, and a kernel has none.
        if op.name == "memref.copy" and all(isinstance(value.type, ir.MemRefType) for value in op.operands):
            host_ops.structured(GpuBuilder(op), "linalg.copy", *op.operands)
            op.erase()
    for op in reversed(callees.host_ops(module)):
        is_on_buffers = op.name.startswith("linalg.") and len(op.regions) and not op.results
        if is_on_buffers and (maps := linalg.get_indexing_maps(op)):
            nest = _Nest(op, [attribute.value for attribute in maps])
            if nest.is_regular:
                nest.build()
                op.erase()


def _loop_of(expression: Any) -> int | None:
    match = re.fullmatch(r"d(\d+)", str(expression))
    return int(match[1]) if match else None


class _Nest:
    def __init__(self, op: Any, maps: Sequence[Any]) -> None:
        self._op = op
        self._accesses = list(zip(op.operands, maps, strict=True))
        *self._ops, self._yield = ops_of(body_of(op))
        split = len(maps) - len(self._yield.operands)
        self._inputs, self._outputs = self._accesses[:split], self._accesses[split:]
        self._loops = range(maps[0].n_dims)
        iterators = op.attributes.get("iterator_types", ())
        written = [{_loop_of(e) for e in map_.results if "d" in str(e)} for _, map_ in self._outputs]
        self._parallel = [loop for loop in self._loops if written and loop in written[0]]
        self._reduced = [loop for loop in self._loops if loop not in self._parallel]
        self._bounds = {
            _loop_of(expression): (buffer, axis)
            for buffer, map_ in self._accesses
            for axis, expression in enumerate(map_.results)
        }
        self.is_regular = (
            all(loops == set(self._parallel) for loops in written)
            and all(loop in self._bounds for loop in self._loops)
            and not any("reduction" in str(kind) for loop, kind in enumerate(iterators) if loop in self._parallel)
        )
        """Whether each point of the parallel loops has one element of each output to itself."""

    def build(self) -> None:
        at = GpuBuilder(self._op)
        self._sizes = [at.size(*self._bounds[loop]) for loop in self._loops]
        if self._parallel:
            self._parallel_loop(at, self._parallel, [], self._element)
        else:
            self._element(at, {})

    def _parallel_loop(self, at: GpuBuilder, loops: Sequence[int], start: Sequence[Any], body: Any) -> Any:
        rank = len(loops)
        bounds = [0] * rank + [self._sizes[loop] for loop in loops] + [1] * rank
        sizes = segments(rank, rank, rank, len(start))
        types = [value.type for value in start]
        op = at.op("scf.parallel", [*map(at.index, bounds), *start], types, 1, operandSegmentSizes=sizes)
        at.fill(
            op.regions[0],
            ["index"] * rank,
            "scf.reduce",
            lambda inside, *indices: body(inside, dict(zip(loops, indices, strict=True))),
        )
        return op

    def _element(self, at: GpuBuilder, point: dict[int, Any]) -> None:
        places = [(buffer, self._indices(at, map_, point)) for buffer, map_ in self._outputs]
        start = [at.load(buffer, *indices) for buffer, indices in places]
        combiner = self._combiner()
        totals = self._shared(at, point, start, combiner) if combiner else self._serial(at, point, start)
        for total, (buffer, indices) in zip(totals, places, strict=True):
            at.store(total, buffer, *indices)

    def _serial(self, at: GpuBuilder, point: dict[int, Any], totals: Sequence[Any]) -> list[Any]:
        loop = next((loop for loop in self._reduced if loop not in point), None)
        if loop is None:
            values = self._computed(at, point, totals, self._ops)
            return [values.get(value, value) for value in self._yield.operands]
        return at.loop(
            0, self._sizes[loop], 1, lambda inside, i, *sums: self._serial(inside, point | {loop: i}, sums), totals
        )

    def _combiner(self) -> Any:
        """The op that adds a term, if a reduction runs along memory: one thread for each sum would not coalesce."""
        lengths = [self._sizes[loop] for loop in self._reduced]
        is_short = all(isinstance(n, int) for n in lengths) and math.prod(lengths) < _LEAST_SHARED_REDUCTION
        along = [_loop_of(map_.results[len(map_.results) - 1]) for _, map_ in self._inputs if len(map_.results)]
        arguments = list(body_of(self._op).arguments)
        if is_short or len(self._outputs) != 1 or len(arguments) != len(self._accesses):
            return None
        users = [use.owner.operation for use in arguments[-1].uses]
        is_plain = len(users) == 1 and _COMMUTES.fullmatch(users[0].name) and users[0].parent == self._op
        is_yielded = is_plain and [use.owner.operation for use in users[0].result.uses] == [self._yield]
        return users[0] if is_yielded and all(loop in self._reduced for loop in along) else None

    def _shared(self, at: GpuBuilder, point: dict[int, Any], start: Sequence[Any], combiner: Any) -> list[Any]:
        total = list(body_of(self._op).arguments)[-1]
        term = next(value for value in combiner.operands if value != total)
        others = [op for op in self._ops if op != combiner]
        loop = self._parallel_loop(
            at,
            self._reduced,
            start,
            lambda inside, rest: [self._computed(inside, point | rest, [], others).get(term, term)],
        )
        draft = ops_of(body_of(loop))[-1]
        reduction = GpuBuilder(draft).op("scf.reduce", draft.operands, [], 1)
        draft.erase()
        at.fill(
            reduction.regions[0],
            [term.type] * 2,
            "scf.reduce.return",
            lambda inside, *pair: [inside.value(combiner.name, pair, term.type)],
        )
        return list(loop.results)

    def _computed(
        self, at: GpuBuilder, point: dict[int, Any], totals: Sequence[Any], ops: Sequence[Any]
    ) -> dict[Any, Any]:
        """What each value of the op's body is, at one point of all the loops."""
        elements = [
            at.load(value, *self._indices(at, map_, point)) if isinstance(value.type, ir.MemRefType) else value
            for value, map_ in self._inputs
        ]
        values = dict(zip(body_of(self._op).arguments, [*elements, *totals], strict=False))
        for op in ops:
            if op.name == "linalg.index":
                values[op.result] = point[op.attributes["dim"].value]
            else:
                at.copy(op, values)
        return values

    def _indices(self, at: GpuBuilder, map_: Any, point: dict[int, Any]) -> list[Index]:
        def index(expression: Any) -> Any:
            if (loop := _loop_of(expression)) is not None:
                return point[loop]
            single = ir.AffineMapAttr.get(ir.AffineMap.get(len(self._loops), 0, [expression]))
            operands = [at.index(point.get(loop, 0)) for loop in self._loops]
            return at.value("affine.apply", operands, "index", map=single)

        return [index(expression) for expression in map_.results]
