"""The pass `map-loops-to-gpu`: each outermost `scf.parallel` becomes a launch.

A loop's iterations are numbered so that neighbours touch neighbouring memory. Then one of three things is done:
- a loop that reduces is shared among the threads of one block;
- a loop that holds parallel loops gives each iteration a block, whose threads share those;
- any other gives each thread an iteration, or a few.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

from imlir.shared import queries
from imlir.worker.ir import editing
from imlir.worker.passes.gpu import callees, collectives, serial
from imlir.worker.passes.gpu.building import (
    GpuBuilder,
    Index,
    ancestors,
    blocks_of,
    body_of,
    known,
    operand_groups,
    ops_of,
)
from imlir_runner.plans import MOST_THREADS

_THREADS = 256
# With one load in flight for each thread, a GPU's memory stands partly idle.
_UNROLLED = 4
_LEAST_UNROLLED = 1 << 16
_STORES = ("memref.store", "vector.store", "vector.transfer_write")
# What all the threads of a block may do at once, each for itself.
_REPEATABLE = re.compile(
    r"(arith|math|index|complex|affine|ub)\..*|scf\.(for|if|yield)"
    r"|memref\.(load|dim|get_global|subview|\w*cast|\w+_shape|extract_strided_metadata)"
)


def run(module: Any) -> None:
    loops = [op for op in callees.host_ops(module) if op.name == "scf.parallel" and _fits_in_a_kernel(op)]
    for loop in [loop for loop in loops if not any(outer in loops for outer in ancestors(loop))]:
        if len(loop.results):
            _as_one_block(loop)
        elif _has_work_to_share(loop):
            _block_for_each(loop)
        else:
            _thread_for_each(loop)
    for launch in [op for op in queries.operations(module) if op.name == "gpu.launch"]:
        serial.keep_buffers_in_threads(launch)


def _fits_in_a_kernel(loop: Any) -> bool:
    return not any(serial.needs_host(op) and not serial.is_small_buffer(op) for op in queries.operations(loop))


class _Space:
    """The iterations of a loop, numbered from 0."""

    def __init__(self, at: GpuBuilder, loop: Any) -> None:
        self._starts, ends, self._steps = ([known(value) for value in group] for group in operand_groups(loop)[:3])
        self._counts = [
            at.ceil_divided(at.math("maxsi", at.math("subi", end, start), 0), step)
            for start, end, step in zip(self._starts, ends, self._steps, strict=True)
        ]
        nearness = [_nearness(index) for index in body_of(loop).arguments]
        self._fastest_first = sorted(range(len(nearness)), key=nearness.__getitem__)[::-1]
        self.count: Index = at.math("muli", *self._counts)

    def point(self, at: GpuBuilder, number: Any) -> list[Any]:
        point: list[Any] = [None] * len(self._counts)
        for axis in self._fastest_first:
            position = number
            if axis != self._fastest_first[-1]:
                position, number = (at.math(name, number, self._counts[axis]) for name in ("remui", "divui"))
            point[axis] = at.math("addi", at.math("muli", position, self._steps[axis]), self._starts[axis])
        return point


def _nearness(index: Any) -> float:
    """How much of the loop's traffic moves along memory as `index` goes up. A scattered store costs the most."""
    score = 0.0
    for use in index.uses:
        op = use.owner.operation
        if op.name in ("memref.load", "memref.store") and use.operand_number > (op.name == "memref.store"):
            score += (2 if op.name == "memref.store" else 1) / (len(op.operands) - use.operand_number) ** 2
        elif op.name in ("arith.addi", "arith.subi"):
            score += _nearness(op.result)
    return score


def _thread_for_each(loop: Any) -> None:
    at, body = GpuBuilder(loop), body_of(loop)
    space = _Space(at, loop)
    is_straight = not any(len(op.regions) for op in ops_of(body))
    is_long = not isinstance(space.count, int) or space.count >= _LEAST_UNROLLED
    rounds = _UNROLLED if is_straight and is_long else 1

    def one(at: GpuBuilder, number: Any) -> None:
        at.branch(at.holds("ult", number, space.count), lambda at: at.inline(body, space.point(at, number)))

    def all_at_once(at: GpuBuilder, first: Any) -> None:
        """Iterations do not depend on each other, so all their loads may come before any of their stores."""
        points = [space.point(at, at.math("addi", first, turn * _THREADS)) for turn in range(rounds)]
        iterations = [dict(zip(body.arguments, point, strict=True)) for point in points]
        for op in ops_of(body)[:-1]:
            for values in iterations:
                at.copy(op, values)

    def kernel(at: GpuBuilder, block: Any, thread: Any) -> None:
        first = at.math("addi", at.math("muli", block, rounds * _THREADS), thread)
        if rounds == 1:
            return one(at, first)
        end = at.math("addi", first, (rounds - 1) * _THREADS + 1)
        at.branch(
            at.holds("sle", end, space.count),
            lambda at: all_at_once(at, first),
            lambda at: at.loop(first, end, _THREADS, one),
        )
        return None

    at.launch(at.ceil_divided(space.count, rounds * _THREADS), _THREADS, kernel)
    loop.erase()


def _as_one_block(loop: Any) -> None:
    at = GpuBuilder(loop)
    cells = [serial.cell_for(at, result) for result in loop.results]

    def kernel(at: GpuBuilder, block: Any, thread: Any) -> None:
        totals = _shared(at, loop, thread, MOST_THREADS)
        at.branch(at.holds("eq", thread, 0), lambda at: _store_all(at, totals, cells))

    at.launch(1, MOST_THREADS, kernel)
    editing.replace(loop, [at.load(cell) for cell in cells])


def _store_all(at: GpuBuilder, values: Sequence[Any], cells: Sequence[Any]) -> None:
    for value, cell in zip(values, cells, strict=True):
        at.store(value, cell)


def _outside_inner_loops(op: Any) -> list[Any]:
    """The ops in `op`, down to the parallel loops in it."""
    children = [child for block in blocks_of(op) for child in ops_of(block) if child.name != "scf.reduce"]
    return [each for c in children for each in [c, *([] if c.name == "scf.parallel" else _outside_inner_loops(c))]]


def _has_work_to_share(loop: Any) -> bool:
    names = {op.name for op in _outside_inner_loops(loop)}
    return "scf.parallel" in names and all(map(_REPEATABLE.fullmatch, names - {"scf.parallel", *_STORES}))


def _block_for_each(loop: Any) -> None:
    at = GpuBuilder(loop)
    space = _Space(at, loop)
    longest = max(_known_length(op) for op in _outside_inner_loops(loop) if op.name == "scf.parallel")
    threads = min(_THREADS, max(1, -(-longest // collectives.WARP)) * collectives.WARP)
    launch = at.launch(space.count, threads, lambda at, block, _: at.inline(body_of(loop), space.point(at, block)))
    loop.erase()
    thread = body_of(launch).arguments[3]
    for op in _outside_inner_loops(launch):
        if op.name == "scf.parallel" or op.name in _STORES:
            at = GpuBuilder(op)
            at.barrier()
            if op.name == "scf.parallel":
                results = _shared(at, op, thread, threads)
            else:
                results = at.branch(at.holds("eq", thread, 0), lambda at, store=op: at.copy(store, {}))
            at.barrier()
            editing.replace(op, results)


def _known_length(loop: Any) -> int:
    """Its number of iterations, or enough for a whole block where that is not known."""
    bounds = [[known(value) for value in triple] for triple in zip(*operand_groups(loop)[:3], strict=True)]
    return math.prod(len(range(*each)) if all(isinstance(n, int) for n in each) else _THREADS for each in bounds)


def _shared(at: GpuBuilder, loop: Any, thread: Any, threads: int) -> list[Any]:
    """The loop, done by the threads of a block in turn. Each of them gets its results."""
    space, body = _Space(at, loop), body_of(loop)
    initial = operand_groups(loop)[3]
    combines = [lambda at, *pair, block=block: at.inline(block, pair)[0] for block in blocks_of(ops_of(body)[-1])]

    def turn(at: GpuBuilder, number: Any, *sums: Any) -> list[Any]:
        """No neutral value is known, so a thread's first term starts its sum."""
        terms = at.inline(body, space.point(at, number))
        return [
            at.select(at.holds("eq", number, thread), term, combine(at, sum_, term))
            for combine, sum_, term in zip(combines, sums, terms, strict=True)
        ]

    sums = at.loop(thread, space.count, threads, turn, initial)
    active = at.math("minsi", space.count, threads)
    return [
        at.select(
            at.holds("eq", active, 0),
            start,
            combine(at, start, collectives.over_block(at, loop, sum_, active, combine)),
        )
        for combine, start, sum_ in zip(combines, initial, sums, strict=True)
    ]
