"""The pass `copy-shared-tensors`, which keeps two gaps in upstream's bufferization from changing results.

It takes the result of a call to be writable, even when that is a constant's buffer. And it gives the result of an
`ml_program.global_load` the global's own buffer, which a later store overwrites.
"""

from __future__ import annotations

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.ir_types import Module, Operation, Value
from imlir.worker.ir.builder import Builder, segments

_SOURCES = ("arith.constant", "ml_program.global_load_const")
# These write their result, so bufferization copies a constant before it lets them have it.
_WRITERS = ("linalg.", "tensor.insert", "tensor.pad", "tensor.concat", "bufferization.alloc_tensor")


def run(module: Module) -> None:
    ops = queries.operations(module)
    called = set(map(queries.callee_of, ops)) - {None}
    for op in ops:
        if op.name == "func.return" and queries.symbol_name(op.parent) in called:
            for at, value in enumerate(op.operands):
                if _is_dense_tensor(value) and _may_be_constant(value):
                    op.operands[at] = _copy(op, value).result
        elif op.name == "ml_program.global_load" and _is_dense_tensor(op.result) and not _is_only_copied(op.result):
            copy = _copy(op, op.result)
            copy.move_after(op)
            op.result.replace_all_uses_except(copy.result, copy)


def _is_dense_tensor(value: Value) -> bool:
    return isinstance(value.type, ir.RankedTensorType) and value.type.encoding is None


def _is_only_copied(value: Value) -> bool:
    return all(user.name == "bufferization.alloc_tensor" for user in queries.users(value))


def _may_be_constant(returned: Value) -> bool:
    stack, seen = [returned], set()
    while stack:
        value = stack.pop()
        if value in seen or not queries.is_tensor(value.type) or (op := queries.producer(value)) is None:
            continue
        seen.add(value)
        if op.name in _SOURCES:
            return True
        if not op.name.startswith(_WRITERS):
            stack += [operand for inner in queries.operations(op) for operand in inner.operands]
    return False


def _copy(before: Operation, value: Value) -> Operation:
    return Builder(before).op(
        "bufferization.alloc_tensor", [value], [value.type], operandSegmentSizes=segments(0, 1, 0)
    )
