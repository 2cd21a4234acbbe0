"""The pass `wrap-serial-code`.

Buffers stay on the device, so the work on them that is in no parallel loop goes into launches of one thread. The host
keeps what a launch plan can say: sizes, views, allocations, control flow and calls of imlir's runtime.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.errors import Error
from imlir.worker.ir import editing
from imlir.worker.passes.gpu import callees
from imlir.worker.passes.gpu.building import GpuBuilder, ancestors, blocks_of, body_of, ops_of

INTEGER_OPS = re.compile(
    r"arith\.(?:(add|sub|mul|and|or|xor)i|(div|rem|floordiv|ceildiv|min|max)([su])i|cmpi|index_cast|trunci|extsi)"
)
_INTEGER_TYPES = {"index", "i64", "i32"}
_ANY_TYPE = re.compile(r"arith\.select|memref\.(load|dim|rank|extract_strided_metadata)")
_HOST_ONLY = re.compile(r"gpu\.launch.*|memref\.(alloc|realloc)|vector\.print")
_MOST_IN_A_THREAD = 4096


def run(module: Any) -> None:
    for function in callees.host_functions(module):
        _wrap_within(function)


def is_integer_step(op: Any) -> bool:
    """Flags take part only in logic: their sign is not the plan's."""
    types = {str(value.type) for value in (*op.operands, *(op.results if op.name != "arith.cmpi" else ()))}
    is_logic = op.name in ("arith.andi", "arith.ori", "arith.xori") and types == {"i1"}
    return INTEGER_OPS.fullmatch(op.name) is not None and (types <= _INTEGER_TYPES or is_logic)


def needs_host(op: Any) -> bool:
    if callee := callees.callee_of(op):
        return not len(ir.SymbolTable(editing.enclosing_module(op))[callee].regions[0].blocks)
    return _HOST_ONLY.fullmatch(op.name) is not None


def is_small_buffer(op: Any) -> bool:
    """An allocation that one thread's own memory can stand for."""
    if op.name not in ("memref.alloc", "memref.alloca") or not op.result.type.has_static_shape:
        return False
    is_passed_on = any(use.owner.operation.name in ("scf.yield", "scf.condition") for use in op.result.uses)
    return math.prod(op.result.type.shape) <= _MOST_IN_A_THREAD and not is_passed_on


def keep_buffers_in_threads(launch: Any) -> None:
    """A kernel's `malloc` is slow and its heap is small, and an `alloca` in a loop would grow the stack."""
    for op in [op for op in queries.operations(launch) if is_small_buffer(op)]:
        for user in [use.owner.operation for use in op.result.uses]:
            if user.name == "memref.dealloc":
                user.erase()
        editing.replace(op, [GpuBuilder(ops_of(body_of(launch))[0]).allocate("memref.alloca", op.result.type)])


def cell_for(at: GpuBuilder, value: Any) -> Any:
    """A buffer through which a kernel can hand `value` to the host."""
    if not isinstance(value.type, ir.IntegerType | ir.IndexType | ir.FloatType | ir.ComplexType | ir.VectorType):
        raise Error(f"a value of the type `{value.type}` cannot leave a kernel", queries.span_of(value.location))
    return at.allocate("memref.alloc", f"memref<{value.type}>")


def _holds_a_buffer(values: Sequence[Any]) -> bool:
    return any(isinstance(value.type, ir.MemRefType | ir.UnrankedMemRefType) for value in values)


def _stays_on_host(op: Any) -> bool:
    if _holds_a_buffer(op.results) or op.name in ("memref.dealloc", "cf.assert"):
        return True
    return any(needs_host(inner) or inner.name == "memref.dealloc" for inner in queries.operations(op))


def _can_be_planned(op: Any) -> bool:
    if op.name == "arith.constant":
        return re.fullmatch(r"index|i\d+|b?f(16|32|64)", str(op.result.type)) is not None
    return is_integer_step(op) or (_ANY_TYPE.fullmatch(op.name) is not None and not _is_vector_choice(op))


def _is_vector_choice(op: Any) -> bool:
    return op.name == "arith.select" and isinstance(op.operands[0].type, ir.VectorType)


def _wrap_within(parent: Any) -> None:
    for block in reversed(blocks_of(parent)):
        groups = [(stays, list(ops)) for stays, ops in itertools.groupby(ops_of(block)[:-1], _stays_on_host)]
        # From the end, so that the users of a value are in their kernels before they are given loads of it.
        for stays, ops in reversed(groups):
            if not stays:
                _wrap(ops)
            for op in ops if stays else ():
                if op.name != "gpu.launch":
                    _wrap_within(op)


def _wrap(stretch: list[Any]) -> None:
    """The ends of a stretch that the plan can do itself are left to it, except loads that would make it wait."""
    while stretch and _can_be_planned(stretch[-1]):
        stretch.pop()
    while stretch and _can_be_planned(stretch[0]) and stretch[0].name != "memref.load":
        stretch.pop(0)
    if not stretch:
        return
    for constant in [op for op in stretch if op.name == "arith.constant" and _can_be_planned(op)]:
        stretch.remove(constant)
        constant.move_before(stretch[0])
    launch = GpuBuilder(stretch[0]).launch(1, 1, lambda *_: None)
    end = ops_of(body_of(launch))[-1]
    for op in stretch:
        op.move_before(end)
    for result in [result for op in stretch for result in op.results]:
        uses = [(use.owner.operation, use.operand_number) for use in result.uses]
        if outside := [(user, at) for user, at in uses if launch not in ancestors(user)]:
            cell = cell_for(GpuBuilder(launch), result)
            GpuBuilder(end).store(result, cell)
            # Each user loads it for itself, so that one in a kernel does not make the host wait.
            for user, at in outside:
                user.operands[at] = GpuBuilder(user).load(cell)
    keep_buffers_in_threads(launch)
