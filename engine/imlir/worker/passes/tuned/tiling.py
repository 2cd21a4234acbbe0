"""The pass `fast-tile`: one parallel loop for all of a kernel's ops.

A softmax then takes a few rows through all its steps while they are in the cache, and reads memory once.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from imlir.shared.ir_types import Module, Operation
from imlir.shared.queries import body_of, ops_in
from imlir.worker.passes.tuned import transforms, vectorizing
from imlir.worker.passes.tuned.outlining import kernels_of
from imlir.worker.passes.tuned.structure import ASSUMED_SIZE, Structured, is_only, structured_in

_POINTS_PER_TILE = 8192
# The least length of a tile along the loops that become vectors, by how many such loops there are.
_LEAST_RUN = {1: 512, 2: 256}


def run(module: Module) -> None:
    for kernel in kernels_of(module):
        if (ops := structured_in(kernel)) and is_only(kernel, ops):
            _normalize(kernel)
            _tile(kernel)


def shared_depth(ops: Sequence[Structured]) -> int:
    """How many leading dimensions of the written buffers every op walks in step, with its own first parallel loops."""
    written = {output.value for op in ops for output in op.outputs}
    depths = [
        next((at for at, pair in enumerate(zip(access.order, op.parallel, strict=False)) if pair[0] != pair[1]), None)
        for op in ops
        for access in op.accesses
        if access.value in written
    ]
    return min([*(len(op.parallel) for op in ops), *(depth for depth in depths if depth is not None)])


def _normalize(kernel: Operation) -> None:
    """Put the parallel loops first. A lone op on whole, like buffers becomes one loop, so short rows do not matter."""
    ops = structured_in(kernel)
    for op in ops:
        order = op.parallel + op.reduced
        is_flat = all(list(access.order) == order and not access.has_layout for access in op.accesses)
        # Upstream refuses other ops, and `linalg.index` would count in the loops that are gone.
        is_arithmetic = all(inner.name.startswith(("arith.", "math.")) for inner in op.body)
        if order != sorted(order):
            transforms.apply(
                op.op, f"transform.structured.interchange %op iterator_interchange = {order} : (!op) -> !op"
            )
        elif len(ops) == 1 and len(order) > 1 and is_flat and is_arithmetic:
            transforms.apply(op.op, "transform.structured.flatten_elementwise %op : (!op) -> !op")


def _tile(kernel: Operation) -> None:
    """This holds if the ops are all that the kernel does, and each tile has its own part of every written buffer."""
    ops = structured_in(kernel)
    if not is_only(kernel, ops) or not _are_linked(ops) or not (sizes := _tile_sizes(ops)):
        return
    for op in ops:
        transforms.apply(op.op, f"transform.structured.tile_using_forall %op tile_sizes {sizes} : (!op) -> (!op, !op)")
    # Upstream's `fuse_sibling` refuses loops whose dynamic bounds are read off different buffers.
    *earlier, last = (op for op in ops_in(kernel) if op.name == "scf.forall")
    start = ops_in(last)[0]
    for loop in earlier:
        for old, new in zip(*(body_of(op).arguments for op in (loop, last)), strict=True):
            old.replace_all_uses_with(new)
        for inner in ops_in(loop)[:-1]:
            inner.move_before(start)
        loop.erase()
    transforms.rewrite(kernel)


def _are_linked(ops: Sequence[Structured]) -> bool:
    """Whether each op writes what a later one uses, from which it follows that their shared loops have one extent."""
    return all(
        {output.value for output in op.outputs} & {access.value for later in ops[at + 1 :] for access in later.accesses}
        for at, op in enumerate(ops[:-1])
    )


def _tile_sizes(ops: Sequence[Structured]) -> list[int]:
    depth = shared_depth(ops)
    heaviest = max(ops, key=Structured.work)
    extents = [ASSUMED_SIZE if extent is None else extent for extent in heaviest.extents]
    vector_loops = vectorizing.vector_loops(heaviest)
    sizes = [min(extents[loop], _LEAST_RUN[len(vector_loops)]) if loop in vector_loops else 1 for loop in range(depth)]
    for loop in reversed(range(depth)):
        room = max(1, _POINTS_PER_TILE // math.prod(sizes + extents[depth:]))
        # A power of two keeps the vectors of a tile whole.
        size = sizes[loop] << room.bit_length() - 1
        sizes[loop] = min(size, heaviest.extents[loop] or size)
    return sizes
