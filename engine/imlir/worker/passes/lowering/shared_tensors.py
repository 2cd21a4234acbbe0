"""The pass `copy-shared-tensors`, which keeps two gaps in upstream's bufferization from changing results.

It takes the result of a call to be writable, even when that is a constant's buffer. And it gives the result of an
`ml_program.global_load` the global's own buffer, which a later store overwrites.
"""

from __future__ import annotations

from typing import Any

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.worker.ir.builder import Builder

_SOURCES = ("arith.constant", "ml_program.global_load_const")
# These write their result, so bufferization copies a constant before it lets them have it.
_WRITERS = ("linalg.", "tensor.insert", "tensor.pad", "tensor.concat", "bufferization.alloc_tensor")


def run(module: Any) -> None:
    ops = queries.operations(module)
    called = {str(op.attributes["callee"]).rpartition("@")[2].strip('"') for op in ops if op.name == "func.call"}
    for op in ops:
        if op.name == "func.return" and queries.symbol_name(op.parent) in called:
            for at, value in enumerate(op.operands):
                if _is_dense_tensor(value) and _may_be_constant(value):
                    op.operands[at] = _copy(op, value)
        elif op.name == "ml_program.global_load" and _is_dense_tensor(op.result) and not _is_only_copied(op.result):
            copy = _copy(op, op.result).owner.operation
            copy.move_after(op)
            op.result.replace_all_uses_except(copy.result, copy)


def _is_dense_tensor(value: Any) -> bool:
    return isinstance(value.type, ir.RankedTensorType) and value.type.encoding is None


def _is_only_copied(value: Any) -> bool:
    return all(use.owner.operation.name == "bufferization.alloc_tensor" for use in value.uses)


def _may_be_constant(returned: Any) -> bool:
    stack, seen = [returned], set()
    while stack:
        value = stack.pop()
        if value in seen or not isinstance(value, ir.OpResult) or not str(value.type).startswith("tensor<"):
            continue
        seen.add(value)
        op = value.owner.operation
        if op.name in _SOURCES:
            return True
        if not op.name.startswith(_WRITERS):
            stack += [operand for inner in queries.operations(op) for operand in inner.operands]
    return False


def _copy(before: Any, value: Any) -> Any:
    segments = "array<i32: 0, 1, 0>"
    return Builder(before).value("bufferization.alloc_tensor", [value], value.type, operandSegmentSizes=segments)
