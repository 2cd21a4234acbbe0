"""The pass `fast-outline-tasks`.

A kernel calls its task once, for the whole range. That is right as it stands; the runtime shares such a call out.
"""

from __future__ import annotations

import math
from typing import Any

from imlir.shared.bindings import ir
from imlir.worker.passes.tuned import TASK, transforms
from imlir.worker.passes.tuned.building import KernelBuilder, kernels_of, name_of, new_function
from imlir.worker.passes.tuned.structure import ops_of, touches_no_element


def run(module: Any) -> None:
    for kernel in kernels_of(module):
        # Each task repeats what comes before its loop, which must then touch no element.
        first = next(op for op in ops_of(kernel) if not touches_no_element(op))
        if first.name == "scf.forall":
            _outline(kernel, first)


def _outline(kernel: Any, loop: Any) -> None:
    parameters = list(kernel.regions[0].blocks[0].arguments)
    task = new_function(loop, TASK, [ir.IndexType.get()] * 2 + [value.type for value in parameters])
    start, stop, *own = task.regions[0].blocks[0].arguments
    mapping = dict(zip(parameters, own, strict=True))
    body = ops_of(loop)[:-1]
    scratch = [op for op in body if op.name == "memref.alloca"]
    at = KernelBuilder(loop)
    with at.inside(task.regions[0].blocks[0]):
        at.copy(scratch + ops_of(kernel)[: ops_of(kernel).index(loop)], mapping)
        with at.loop(start, stop) as step:
            counters = loop.regions[0].blocks[0].arguments
            for counter, count in reversed(list(zip(counters, _counts(loop), strict=True))):
                size = at.index(count if isinstance(count, int) else mapping[count])
                mapping[counter], step = (step % size).value, step // size
            at.copy([op for op in body if op not in scratch], mapping)
        at.op("func.return")
    steps = math.prod(map(at.index, _counts(loop)), start=at.index(1))
    at.call(name_of(task), [at.constant(0), steps.value, *parameters])
    loop.erase()
    transforms.rewrite(kernel)


def _counts(loop: Any) -> list[Any]:
    """Its loops start at 0, and step by 1."""
    dynamic = iter(loop.operands)
    return [count if count >= 0 else next(dynamic) for count in loop.attributes["staticUpperBound"]]
