"""The pass `fast-allocate`. The runtime zeroes what `memref.alloc` gives, unless it stands in a function made here."""

from __future__ import annotations

from imlir.shared.ir_types import Module, Operation
from imlir.shared.queries import body_of, callee_of, operations, producer, users
from imlir.worker.ir import editing
from imlir.worker.ir.builder import Builder
from imlir.worker.passes.tuned import RESULT, SCRATCH, overlap
from imlir.worker.passes.tuned.inlining import callees
from imlir.worker.passes.tuned.outlining import kernels_of, name_of, outlined
from imlir.worker.passes.tuned.structure import structured_in


def run(module: Module) -> None:
    kernels = {name_of(kernel): kernel for kernel in kernels_of(module)}
    called = callees(module)
    ops = operations(module)
    returned = {
        overlap.root(value)
        for op in ops
        if op.name == "func.return" and name_of(op.parent) not in called
        for value in op.operands
        if (source := producer(overlap.root(value))) and source.block == op.block
    }
    for op in [op for op in ops if op.name == "memref.alloc" and _is_overwritten(op, kernels)]:
        is_result = op.result in returned and not any(user.name == "memref.dealloc" for user in users(op.result))
        function, sizes = outlined([op], RESULT if is_result else SCRATCH, [op.result])
        editing.replace(op, Builder(op).call(name_of(function), sizes, [op.result.type]).results)


def _is_overwritten(allocation: Operation, kernels: dict[str, Operation]) -> bool:
    """Whether its first use is by a kernel whose first use of it is to set every element."""
    buffer = allocation.result
    uses = [user for user in users(buffer) if user.name != "memref.dim"]
    if not uses or any(user.block != allocation.block for user in uses):
        return False
    first = next(user for user in uses if not any(other.is_before_in_block(user) for other in uses if other != user))
    if (kernel := kernels.get(callee_of(first) or "")) is None:
        return False
    parameter = body_of(kernel).arguments[list(first.operands).index(buffer)]
    touching = (op for op in structured_in(kernel) if any(access.value == parameter for access in op.accesses))
    return any(op.overwrites(parameter) for op in [next(touching, None)] if op)
