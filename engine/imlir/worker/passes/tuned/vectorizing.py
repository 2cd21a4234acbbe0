"""The pass `fast-vectorize`: upstream's tiling, peeling and vectorizer, told which loops to take and how wide."""

from __future__ import annotations

import re
from typing import Any

from imlir.shared.syntax.types import bit_width
from imlir.worker.passes.tuned import reductions, target, transforms, unit_loops
from imlir.worker.passes.tuned.building import kernels_of
from imlir.worker.passes.tuned.structure import Structured, producer, structured_in, users

# A vector of `i1`, or of anything narrower than a byte, is packed in memory, and a buffer of them is not.
_ELEMENTS = ("f16", "bf16", "f32", "f64", "i8", "i16", "i32", "i64", "index")
_ON_VECTORS = re.compile(
    r"arith\.(?!scaling|.*_extended).*|linalg\.index|affine\.apply|"
    r"math\.(abs[fi]|ceil|copysign|cos|exp2?|floor|fma|log(2|10)?|powf|round(even)?|r?sqrt|sin|tanh|trunc)"
)
_REGISTERS_PER_STEP = 4
_SQUARE_SIDE = 8
_TO_LOADS = (
    "vector.lower_masked_transfers",
    "vector.transfer_permutation_patterns",
    "memref.fold_memref_alias_ops",
)


def run(module: Any) -> None:
    for kernel in kernels_of(module):
        if not structured_in(kernel):
            continue
        _simplify(kernel)
        for op in structured_in(kernel):
            if loops := vector_loops(op):
                _tile(op, loops)
        _simplify(kernel)
        for op in structured_in(kernel):
            _vectorize(op)
        transforms.rewrite(kernel, *_TO_LOADS)


def _simplify(kernel: Any) -> None:
    transforms.rewrite(kernel)
    for op in structured_in(kernel):
        unit_loops.drop(op)


def vector_loops(op: Structured) -> list[int]:
    """The loop along which elements lie side by side. A transposition has two, and some ops have none."""
    if not op.extents or not _has_vector_body(op):
        return []
    widest = max(reversed(op.accesses), key=lambda access: len(access.loops))
    choices = [[loop] for loop in sorted(widest.subscripts[-1], key=op.reduced.__contains__)]
    if not op.reduced:
        last = op.parallel[-1]
        choices += [[a.order[-1], last] for a in op.inputs if a.order and a.order[-1] not in (None, last)]
    return next((loops for loops in choices if _suit(op, loops)), [])


def _suit(op: Structured, loops: list[int]) -> bool:
    for access in op.accesses:
        steps = [(at, factor) for at, s in enumerate(access.subscripts) for loop, factor in s.items() if loop in loops]
        is_once_each = len(steps) == len(access.loops.intersection(loops)) == len(dict(steps))
        is_dense = (len(access.subscripts) - 1, 1) in steps and access.strides[-1] == 1
        if steps and not (is_once_each and is_dense and all(factor == 1 for _, factor in steps)):
            return False
    return loops[-1] not in op.reduced or _has_combiners(op)


def _has_vector_body(op: Structured) -> bool:
    types = {str(value.type) for inner in op.body for value in (*inner.operands, *inner.results)} - {"i1"}
    return types.union(access.type.element for access in op.accesses).issubset(_ELEMENTS) and all(
        _ON_VECTORS.fullmatch(inner.name) or (inner.name == "math.erf" and str(inner.result.type) == "f32")
        for inner in op.body
    )


def _has_combiners(op: Structured) -> bool:
    """Each output is combined with a term by one op, in whose order there is freedom.

    The term must come from an input: upstream's vectorizer would count any other once for a whole vector.
    """
    from_inputs = {access.argument for access in op.inputs}
    for inner in op.body:
        if not from_inputs.isdisjoint(inner.operands):
            from_inputs.update(inner.results)
    for output, value in zip(op.outputs, op.yielded, strict=True):
        combiner = producer(value)
        if combiner is None or not output.is_read or users(output.argument) != [combiner] or len(users(value)) != 1:
            return False
        if value not in from_inputs or not reductions.may_reorder(combiner, output.type.element):
            return False
    return True


def _width(op: Structured, loops: list[int]) -> int:
    """Several registers a step hide the latency of each. A transposition takes a square that fits in them."""
    bits = max(32, *(bit_width(access.type.element) for access in op.accesses))
    return target.host.vector_bits * _REGISTERS_PER_STEP // bits if len(loops) == 1 else _SQUARE_SIDE


def _tile(op: Structured, loops: list[int]) -> None:
    """The vector loops go innermost. What is left over at their ends is peeled off."""
    width, every = _width(op, loops), range(len(op.extents))
    order = [loop for loop in every if loop not in loops] + loops
    sizes = [min(width, op.extents[loop] or width) if loop in loops else 1 for loop in every]
    script = [
        f"%tile, %loops:{len(order)} = transform.structured.tile_using_for %op tile_sizes {sizes} interchange = {order}"
        f" : (!op) -> (!op{', !for' * len(order)})"
    ]
    for at, loop in reversed(list(enumerate(order))):
        if loop in loops and ((extent := op.extents[loop]) is None or extent % sizes[loop]):
            script.append(f"transform.loop.peel %loops#{at} : (!for) -> (!op, !op)")
    transforms.apply(op.op, "\n".join(script))


def _vectorize(op: Structured) -> None:
    loops = vector_loops(op)
    if not loops or len(loops) < len(op.extents):
        return
    width = _width(op, loops)
    if all(extent is not None and extent <= width for extent in op.extents):
        transforms.apply(op.op, "transform.structured.vectorize %op : !op")
    elif op.extents == (None,) and op.op.parent.name == "scf.for":
        # The end of a row, under a mask.
        transforms.apply(op.op, f"transform.structured.vectorize %op vector_sizes [{width}] : !op")
