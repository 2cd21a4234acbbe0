"""The pass `wrap-serial-code`.

Buffers stay on the device, so the work on them that is in no parallel loop goes into launches of one thread. The host
keeps what a launch plan can say: sizes, views, allocations, control flow and calls of imlir's runtime.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.errors import Error
from imlir.shared.ir_types import Module, Operation, Value
from imlir.worker.ir import editing
from imlir.worker.ir.builder import Builder, Index, Operand, segments
from imlir.worker.passes.gpu import callees

INTEGER_OPS = re.compile(
    r"arith\.(?:(add|sub|mul|and|or|xor)i|(div|rem|floordiv|ceildiv|min|max)([su])i|cmpi|index_cast|trunci|extsi)"
)
_ANY_TYPE = re.compile(r"arith\.select|memref\.(load|dim|rank|extract_strided_metadata)")
_HOST_ONLY = re.compile(r"gpu\.launch.*|memref\.(alloc|realloc)|vector\.print")
_MOST_IN_A_THREAD = 4096


def run(module: Module) -> None:
    for function in callees.host_functions(module):
        _wrap_within(function)


@contextmanager
def launch(at: Builder, blocks: Operand, threads: int) -> Iterator[tuple[Operation, Index, Index]]:
    """Build inside a launch in one dimension. Gives it, and the numbers of the block and of the thread."""
    one = at.constant(1)
    sizes = [blocks, one, one, at.constant(threads), one, one]
    op = at.op("gpu.launch", sizes, [], 1, operandSegmentSizes=segments(0, *[1] * 6, *[0] * 5))
    with at.inside(block := at.new_block(op.regions[0], *["index"] * 12)):
        yield op, at.index(block.arguments[0]), at.index(block.arguments[3])
        at.op("gpu.terminator")


def _is_integer_step(op: Operation) -> bool:
    """Flags take part only in logic: their sign is not the plan's."""
    types = {value.type for value in (*op.operands, *(op.results if op.name != "arith.cmpi" else ()))}
    is_logic = op.name in ("arith.andi", "arith.ori", "arith.xori") and types == {queries.as_type("i1")}
    is_wide = all(queries.is_one_of(type_, "index", "i64", "i32") for type_ in types)
    return INTEGER_OPS.fullmatch(op.name) is not None and (is_logic or is_wide)


def needs_host(op: Operation) -> bool:
    if callee := queries.callee_of(op):
        return not len(ir.SymbolTable(editing.enclosing_module(op))[callee].regions[0].blocks)
    return _HOST_ONLY.fullmatch(op.name) is not None


def is_small_buffer(op: Operation) -> bool:
    """An allocation that one thread's own memory can stand for."""
    if op.name not in ("memref.alloc", "memref.alloca") or not op.result.type.has_static_shape:
        return False
    is_passed_on = any(user.name in ("scf.yield", "scf.condition") for user in queries.users(op.result))
    return math.prod(op.result.type.shape) <= _MOST_IN_A_THREAD and not is_passed_on


def keep_buffers_in_threads(kernel: Operation) -> None:
    """A kernel's `malloc` is slow and its heap is small, and an `alloca` in a loop would grow the stack."""
    for op in [op for op in queries.operations(kernel) if is_small_buffer(op)]:
        for user in queries.users(op.result):
            if user.name == "memref.dealloc":
                user.erase()
        editing.replace(op, [Builder(queries.ops_in(kernel)[0]).allocate("memref.alloca", op.result.type)])


def cell_for(at: Builder, value: Value) -> Value:
    """A buffer through which a kernel can hand `value` to the host."""
    if not isinstance(value.type, ir.IntegerType | ir.IndexType | ir.FloatType | ir.ComplexType | ir.VectorType):
        raise Error(f"a value of the type `{value.type}` cannot leave a kernel", queries.span_of(value.location))
    return at.allocate("memref.alloc", f"memref<{value.type}>")


def _stays_on_host(op: Operation) -> bool:
    if any(map(queries.is_memref, op.results.types)) or op.name in ("memref.dealloc", "cf.assert"):
        return True
    return any(needs_host(inner) or inner.name == "memref.dealloc" for inner in queries.operations(op))


def _can_be_planned(op: Operation) -> bool:
    if op.name == "arith.constant":
        is_signless = isinstance(op.result.type, ir.IntegerType) and op.result.type.is_signless
        return is_signless or queries.is_one_of(op.result.type, "index", "f16", "bf16", "f32", "f64")
    is_vector_choice = op.name == "arith.select" and isinstance(op.operands[0].type, ir.VectorType)
    return not is_vector_choice if _ANY_TYPE.fullmatch(op.name) else _is_integer_step(op)


def _wrap_within(parent: Operation) -> None:
    for block in reversed(queries.blocks_of(parent)):
        groups = [(stays, list(ops)) for stays, ops in itertools.groupby(queries.ops_of(block)[:-1], _stays_on_host)]
        # From the end, so that the users of a value are in their kernels before they are given loads of it.
        for stays, ops in reversed(groups):
            if not stays:
                _wrap(ops)
            for op in ops if stays else ():
                if op.name != "gpu.launch":
                    _wrap_within(op)


def _wrap(stretch: list[Operation]) -> None:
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
    with launch(Builder(stretch[0]), 1, 1) as (kernel, _, _):
        pass
    end = queries.ops_in(kernel)[-1]
    for op in stretch:
        op.move_before(end)
    for result in [result for op in stretch for result in op.results]:
        uses = [(use.owner.operation, use.operand_number) for use in result.uses]
        if outside := [(user, at) for user, at in uses if kernel not in queries.ancestors(user)]:
            cell = cell_for(Builder(kernel), result)
            Builder(end).store(result, cell)
            # Each user loads it for itself, so that one in a kernel does not make the host wait.
            for user, at in outside:
                user.operands[at] = Builder(user).load(cell)
    keep_buffers_in_threads(kernel)
