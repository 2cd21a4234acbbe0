"""The pass `fast-outline-tasks`.

A kernel calls its task once, for the whole range. That is right as it stands; the runtime shares such a call out.
"""

from __future__ import annotations

import math

from imlir.shared.bindings import ir
from imlir.shared.ir_types import Module, Operation
from imlir.shared.queries import body_of, mixed, ops_in
from imlir.worker.ir.builder import Builder
from imlir.worker.passes.tuned import TASK, transforms
from imlir.worker.passes.tuned.outlining import kernels_of, name_of, new_function
from imlir.worker.passes.tuned.structure import touches_no_element


def run(module: Module) -> None:
    for kernel in kernels_of(module):
        # Each task repeats what comes before its loop, which must then touch no element.
        first = next(op for op in ops_in(kernel) if not touches_no_element(op))
        if first.name == "scf.forall":
            _outline(kernel, first)


def _outline(kernel: Operation, loop: Operation) -> None:
    parameters = list(body_of(kernel).arguments)
    task = new_function(loop, TASK, [ir.IndexType.get()] * 2 + [value.type for value in parameters])
    start, stop, *own = body_of(task).arguments
    mapping = dict(zip(parameters, own, strict=True))
    body = ops_in(loop)[:-1]
    scratch = [op for op in body if op.name == "memref.alloca"]
    # Its loops start at 0, and step by 1.
    at, counts = Builder(loop), mixed(loop.attributes["staticUpperBound"], loop.operands)
    with at.inside(body_of(task)):
        at.clone(scratch + ops_in(kernel)[: ops_in(kernel).index(loop)], mapping)
        with at.loop(start, stop) as step:
            counters = body_of(loop).arguments
            for counter, count in reversed(list(zip(counters, counts, strict=True))):
                size = at.index(count if isinstance(count, int) else mapping[count])
                mapping[counter], step = (step % size).value, step // size
            at.clone([op for op in body if op not in scratch], mapping)
        at.op("func.return")
    steps = math.prod(map(at.index, counts), start=at.index(1))
    at.call(name_of(task), [0, steps, *parameters])
    loop.erase()
    transforms.rewrite(kernel)
