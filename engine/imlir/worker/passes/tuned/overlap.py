"""Tuning reorders reads and writes, which is right only where a written buffer shares no memory with another."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from imlir.shared.ir_types import Value
from imlir.shared.queries import bit_width, producer
from imlir.worker.ir.builder import Builder, Index
from imlir.worker.passes.tuned.structure import VIEWS, Access, Layout, Structured, is_parameter

_ALLOCATIONS = ("memref.alloc", "memref.alloca")


def root(buffer: Value) -> Value:
    """What it is a view of."""
    while op := producer(buffer, *VIEWS):
        buffer = op.operands[0]
    return buffer


def is_allocated_here(buffer: Value) -> bool:
    return producer(root(buffer), *_ALLOCATIONS) is not None


def is_reorderable(op: Structured) -> bool:
    """If it reads a buffer that it writes, then only the element that it is about to write."""
    return all(
        other in op.inputs and other.subscripts == output.subscripts and not op.reduced
        for output, other in itertools.product(op.outputs, op.accesses)
        if other is not output and other.value == output.value
    ) and all(stride is None or stride > 0 for access in op.accesses for stride in access.strides)


def doubtful_pairs(ops: Sequence[Structured]) -> list[tuple[Access, Access]]:
    """A written buffer and another, which may overlap for all that the IR tells."""
    written = {access.value: access for op in ops for access in op.outputs}
    every = {access.value: access for op in ops for access in op.accesses}
    return [
        (first, second)
        for first, second in itertools.product(written.values(), every.values())
        if first.value != second.value and not _are_apart(root(first.value), root(second.value))
    ]


def _are_apart(first: Value, second: Value) -> bool:
    def is_known(buffer: Value) -> bool:
        op = producer(buffer)
        return op.name in (*_ALLOCATIONS, "memref.get_global") if op else is_parameter(buffer)

    return first != second and is_known(first) and is_known(second) and any(map(is_allocated_here, (first, second)))


def condition(at: Builder, ops: Sequence[Structured]) -> Value | None:
    """What must hold at run time for the ops to be reordered, or `None` if that is certain."""
    strided = {a.value: a for op in ops for a in op.accesses if a.has_layout and None in a.strides}
    strides = [stride for access in strided.values() for stride in access.layout(at).strides]
    facts = [at.holds(0, "slt", stride) for stride in strides if stride.known is None]
    for output in {access.value: access for op in ops for access in op.outputs if access.has_layout}.values():
        facts += _is_one_to_one(at, output.layout(at))
    for pair in doubtful_pairs(ops):
        (start, end), (other_start, other_end) = (_addresses(at, access) for access in pair)
        facts += _either(at, (end, other_start), (other_end, start))
    return functools.reduce(lambda *both: at.value("arith.andi", both, "i1"), facts) if facts else None


def _is_one_to_one(at: Builder, layout: Layout) -> list[Value]:
    """No two indices lead to one element if, of any two dimensions, one steps over all that the other reaches."""
    axes = [(size, stride) for size, stride in zip(layout.sizes, layout.strides, strict=True) if size.known != 1]
    return [
        fact
        for (size, stride), (other_size, other_stride) in itertools.combinations(axes, 2)
        for fact in _either(at, (size * stride, other_stride), (other_size * other_stride, stride))
    ]


def _either(at: Builder, *pairs: tuple[Index, Index]) -> list[Value]:
    """That the first of some pair is at most its second: a flag, or nothing if that is certain."""
    if any(low.known is not None and high.known is not None and low.known <= high.known for low, high in pairs):
        return []
    return [at.value("arith.ori", [at.holds(low, "sle", high) for low, high in pairs], "i1")]


def _addresses(at: Builder, access: Access) -> tuple[Index, Index]:
    layout = access.layout(at)
    size = 1 << (-(-bit_width(access.element) // 8) - 1).bit_length()
    base = at.index(at.value("memref.extract_aligned_pointer_as_index", [layout.base], "index"))
    start = base + layout.offset * size
    return start, start + layout.span * size
