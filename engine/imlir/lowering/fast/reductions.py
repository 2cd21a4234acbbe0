"""The pass `fast-partial-sums`.

Upstream's vectorizer reduces each vector to a scalar inside the loop, in order, and can split reductions only on
tensors. Here the lanes stay apart until the loop has ended.
"""

from __future__ import annotations

import re
from typing import Any

from imlir.lowering.editing import replace
from imlir.lowering.fast import transforms
from imlir.lowering.fast.building import Builder, Index, kernels_of
from imlir.lowering.fast.structure import ops_of, producer
from imlir.syntax.types import is_float
from imlir.worker import workspace

_SELECTIONS = ("maximumf", "minimumf", "maxnumf", "minnumf", "maxsi", "minsi", "maxui", "minui", "andi", "ori")
_REASSOCIATE = "#arith.fastmath<reassoc>"


def may_reorder(combiner: str, element: str) -> bool:
    """Not a sum of narrow floats, which would come out quite different."""
    name = combiner.removeprefix("arith.")
    return name in (*_SELECTIONS, "addi", "xori") or (name == "addf" and element in ("f32", "f64"))


def run(module: Any) -> None:
    for kernel in kernels_of(module):
        for mask in [op.parent for op in _reductions(kernel) if op.parent.name == "vector.mask"]:
            _unmask(mask)
        for loop in dict.fromkeys(op.parent for op in _reductions(kernel)):
            if loop.name == "scf.for":
                _carry(loop)
        for op in _reductions(kernel):
            flags = {"fastmath": _REASSOCIATE} if is_float(str(op.result.type)) else {}
            total = Builder(op).value(
                "vector.reduction", op.operands, op.result.type, kind=op.attributes["kind"], **flags
            )
            replace(op, [total])
        transforms.rewrite(kernel)


def _reductions(root: Any) -> list[Any]:
    return [op for op in workspace.operations(root) if op.name == "vector.multi_reduction"]


def _combiner(reduction: Any) -> str:
    kind = re.split("[<>]", str(reduction.attributes["kind"]))[1]
    return kind if kind in _SELECTIONS else kind + ("f" if is_float(str(reduction.result.type)) else "i")


def _neutral(at: Builder, reduction: Any, so_far: Any) -> Any:
    """Lanes that change nothing. For a maximum and the like, the result so far is such a value."""
    terms = reduction.operands[0]
    if _combiner(reduction) in _SELECTIONS:
        return at.value("vector.broadcast", [so_far], terms.type)
    return at.constant(-0.0 if is_float(str(so_far.type)) else 0, terms.type)


def _unmask(mask: Any) -> None:
    reduction = ops_of(mask)[0]
    at = Builder(mask)
    terms, so_far = reduction.operands
    kept = at.value("arith.select", [mask.operands[0], terms, _neutral(at, reduction, so_far)], terms.type)
    mapping = {terms: kept}
    at.copy([reduction], mapping)
    replace(mask, [mapping[reduction.result]])


def _carry(loop: Any) -> None:
    """Each reduction reads its result so far, and writes it back. If that is always at one place, it moves out."""
    body = ops_of(loop)[:-1]
    counter = loop.regions[0].blocks[0].arguments[0]
    varying = {counter}
    for op in body:
        if any(value in varying for inner in workspace.operations(op) for value in inner.operands):
            varying.update(op.results)
    found = [op for op in body if op.name == "vector.multi_reduction"]
    writes = [op.operands[1] for op in workspace.operations(loop) if op.name == "vector.transfer_write"]
    # A loop around several pieces of a row has more than one reduction into the same place.
    if len(set(writes)) < len(writes) or any(
        op.operands[1] in varying or op.operands[0] not in varying for op in found
    ):
        return
    after = _dependents(found, body)
    before = [op for op in body if op not in after and op.results and op.results[0] not in varying]
    at = Builder(loop)
    mapping: dict[Any, Any] = {}
    at.copy(before, mapping)

    def step(count: Index, partial: list[Any]) -> list[Any]:
        mapping[counter] = (start + count * stride).value
        at.copy([op for op in body if op not in before and op not in after], mapping)
        return [
            at.value(f"arith.{_combiner(op)}", [lanes, mapping[op.operands[0]]], lanes.type)
            for op, lanes in zip(found, partial, strict=True)
        ]

    start, stop, stride = map(at.index, loop.operands)
    initial = [_neutral(at, op, mapping[op.operands[1]]) for op in found]
    totals = at.carry((stop - start).parts(stride), initial, step)
    at.copy(after, mapping | {op.operands[0]: lanes for op, lanes in zip(found, totals, strict=True)})
    loop.erase()


def _dependents(ops: list[Any], body: list[Any]) -> list[Any]:
    """The ops, and all that use their results, in the body's order."""
    found = set(ops)
    for op in body:
        if any(producer(value) in found for value in op.operands):
            found.add(op)
    return [op for op in body if op in found]
