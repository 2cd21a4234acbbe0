"""The pass `linalg-to-gpu-loops`.

Upstream's loops keep the op's own order, and add into memory. Here the parallel loops are always outermost, so that an
op is one launch, and a sum stays in a register.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence

from imlir.shared.bindings import ir, linalg
from imlir.shared.ir_types import Module, Native, Operation, Value
from imlir.shared.queries import body_of, dim_position, enum_word, operations, ops_in, users
from imlir.worker.ir.builder import Builder, Operand, segments
from imlir.worker.passes.gpu import callees, host_ops

_COMMUTES = re.compile(r"arith\.((add|mul)[if]|(and|or|xor)i|(max|min)\w+)")
_LEAST_SHARED_REDUCTION = 128


def run(module: Module) -> None:
    for op in operations(module):
        # Upstream would call a library for a copy with strides, and a kernel has none.
        if op.name == "memref.copy" and all(isinstance(value.type, ir.MemRefType) for value in op.operands):
            host_ops.structured(Builder(op), "linalg.copy", *op.operands)
            op.erase()
    for op in reversed(callees.host_ops(module)):
        is_on_buffers = op.name.startswith("linalg.") and len(op.regions) and not op.results
        if is_on_buffers and (maps := linalg.get_indexing_maps(op)):
            nest = _Nest(op, [attribute.value for attribute in maps])
            if nest.is_regular:
                nest.build()
                op.erase()


_Point = dict[int, Operand]
"""The counters of some of an op's loops."""


class _Nest:
    def __init__(self, op: Operation, maps: Sequence[Native]) -> None:
        self._op, self._at = op, Builder(op)
        self._accesses = list(zip(op.operands, maps, strict=True))
        *self._ops, self._yield = ops_in(op)
        split = len(maps) - len(self._yield.operands)
        self._inputs, self._outputs = self._accesses[:split], self._accesses[split:]
        self._loops = range(maps[0].n_dims)
        iterators = op.attributes.get("iterator_types") or ()
        written = [
            {dim_position(e) for e in map_.results if not isinstance(e, ir.AffineConstantExpr)}
            for _, map_ in self._outputs
        ]
        self._parallel = [loop for loop in self._loops if written and loop in written[0]]
        self._reduced = [loop for loop in self._loops if loop not in self._parallel]
        self._bounds = {
            dim_position(expression): (buffer, axis)
            for buffer, map_ in self._accesses
            for axis, expression in enumerate(map_.results)
        }
        self.is_regular = (
            all(loops == set(self._parallel) for loops in written)
            and all(loop in self._bounds for loop in self._loops)
            and not any(enum_word(kind) == "reduction" for loop, kind in enumerate(iterators) if loop in self._parallel)
        )
        """Whether each point of the parallel loops has one element of each output to itself."""

    def build(self) -> None:
        self._sizes = [self._at.dim(*self._bounds[loop]) for loop in self._loops]
        if self._parallel:
            self._parallel_loop(self._parallel, [], self._element)
        else:
            self._element({})

    def _parallel_loop(
        self, loops: Sequence[int], start: Sequence[Value], body: Callable[[_Point], object]
    ) -> Operation:
        """With values to start from, `body` ends with the `scf.reduce` that adds to them."""
        at, rank = self._at, len(loops)
        operands: list[Operand] = [*[0] * rank, *(self._sizes[loop] for loop in loops), *[1] * rank, *start]
        sizes = segments(rank, rank, rank, len(start))
        op = at.op("scf.parallel", operands, [value.type for value in start], 1, operandSegmentSizes=sizes)
        with at.inside(block := at.new_block(op.regions[0], *["index"] * rank)):
            body(dict(zip(loops, block.arguments, strict=True)))
            if not start:
                at.op("scf.reduce")
        return op

    def _element(self, point: _Point) -> None:
        places = [(buffer, self._indices(map_, point)) for buffer, map_ in self._outputs]
        start = [self._at.load(buffer, *indices) for buffer, indices in places]
        combiner = self._combiner()
        totals = self._shared(point, start, combiner) if combiner else self._serial(point, start)
        for total, (buffer, indices) in zip(totals, places, strict=True):
            self._at.store(total, buffer, *indices)

    def _serial(self, point: _Point, totals: Sequence[Value]) -> list[Value]:
        loop = next((loop for loop in self._reduced if loop not in point), None)
        if loop is None:
            values = self._computed(point, totals, self._ops)
            return [values.get(value, value) for value in self._yield.operands]
        return self._at.carry((0, self._sizes[loop], 1), totals, lambda i, sums: self._serial(point | {loop: i}, sums))

    def _combiner(self) -> Operation | None:
        """The op that adds a term, if a reduction runs along memory: one thread for each sum would not coalesce."""
        lengths = [self._sizes[loop].known for loop in self._reduced]
        is_short = None not in lengths and math.prod(n or 0 for n in lengths) < _LEAST_SHARED_REDUCTION
        along = [dim_position(map_.results[len(map_.results) - 1]) for _, map_ in self._inputs if len(map_.results)]
        arguments = list(body_of(self._op).arguments)
        if is_short or len(self._outputs) != 1 or len(arguments) != len(self._accesses):
            return None
        found = users(arguments[-1])
        is_plain = len(found) == 1 and _COMMUTES.fullmatch(found[0].name) and found[0].parent == self._op
        is_yielded = is_plain and users(found[0].result) == [self._yield]
        return found[0] if is_yielded and all(loop in self._reduced for loop in along) else None

    def _shared(self, point: _Point, start: Sequence[Value], combiner: Operation) -> list[Value]:
        at, total = self._at, list(body_of(self._op).arguments)[-1]
        term = next(value for value in combiner.operands if value != total)

        def add(rest: _Point) -> None:
            values = self._computed(point | rest, [], [op for op in self._ops if op != combiner])
            (region,) = at.op("scf.reduce", [values.get(term, term)], [], 1).regions
            at.fill(region, [term.type] * 2, "scf.reduce.return", lambda *x: [at.value(combiner.name, x, term.type)])

        return list(self._parallel_loop(self._reduced, start, add).results)

    def _computed(self, point: _Point, totals: Sequence[Value], ops: Sequence[Operation]) -> dict[Value, Value]:
        """What each value of the op's body is, at one point of all the loops."""
        elements = [
            self._at.load(value, *self._indices(map_, point)) if isinstance(value.type, ir.MemRefType) else value
            for value, map_ in self._inputs
        ]
        values = dict(zip(body_of(self._op).arguments, [*elements, *totals], strict=False))
        for op in ops:
            if op.name == "linalg.index":
                values[op.result] = self._at.index(point[op.attributes["dim"].value]).value
            else:
                self._at.clone([op], values)
        return values

    def _indices(self, map_: Native, point: _Point) -> list[Operand]:
        counters = [point.get(loop, 0) for loop in self._loops]
        return [self._at.affine_apply(expression, counters).value for expression in map_.results]
