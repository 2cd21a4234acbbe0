"""The pass `linalg-buffers-to-tensors`. Upstream decomposes a softmax, a pack or an unpack only on tensors."""

from __future__ import annotations

from typing import Any

from imlir.shared import queries
from imlir.worker.ir.builder import Builder
from imlir.worker.ir.editing import shaped_type
from imlir.worker.passes.rules import rule_named


def run(module: Any) -> None:
    names = rule_named("linalg-buffers-to-tensors").removes
    for op in queries.operations(module):
        if op.name in names and not op.results:
            at, (source, destination, *others) = Builder(op), op.operands
            tensors = [_snapshot(at, source), _snapshot(at, destination)]
            result = at.like(op, [*tensors, *others], [tensors[1].type]).result
            at.op("bufferization.materialize_in_destination", [result, destination], writable="unit")
            op.erase()


def _snapshot(at: Builder, buffer: Any) -> Any:
    """A copy, since only one tensor may be made from a buffer."""
    type_ = shaped_type(buffer).but(extras=())
    dynamic = [at.constant(axis) for axis, size in enumerate(type_.sizes) if size is None]
    sizes = [at.value("memref.dim", [buffer, axis], "index") for axis in dynamic]
    copy = at.value("memref.alloc", sizes, str(type_), operandSegmentSizes=f"array<i32: {len(sizes)}, 0>")
    at.op("memref.copy", [buffer, copy])
    return at.value("bufferization.to_tensor", [copy], str(type_.but(kind="tensor")), restrict="unit", writable="unit")
