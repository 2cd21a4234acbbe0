"""The pass `fast-partial-sums`.

Upstream's vectorizer reduces each vector to a scalar inside the loop, in order, and can split reductions only on
tensors. Here the lanes stay apart until the loop has ended.
"""

from __future__ import annotations

from typing import Any

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.worker.ir.editing import replace
from imlir.worker.passes.tuned import overlap, transforms
from imlir.worker.passes.tuned.building import Index, KernelBuilder, kernels_of
from imlir.worker.passes.tuned.structure import VIEWS, ops_of, producer, touches_no_element, users

_SELECTIONS = ("maximumf", "minimumf", "maxnumf", "minnumf", "maxsi", "minsi", "maxui", "minui", "andi", "ori")
_KINDS = (*_SELECTIONS[:-2], "and", "or", "xor", "add")
_REASSOCIATE = "#arith.fastmath<reassoc>"
_UPDATE = [f"vector.{name}" for name in ("transfer_read", "extract", "multi_reduction", "broadcast", "transfer_write")]


def may_reorder(combiner: Any, element: str) -> bool:
    """Not a sum of narrow floats, which would come out quite different."""
    name = combiner.name.removeprefix("arith.")
    if name == "addf":
        return element in ("f32", "f64") and "roundingmode" not in combiner.attributes
    # LLVM aborts on some reductions of `bf16` vectors, where the processor has instructions for that type.
    return name in (*_SELECTIONS, "addi", "xori") and element != "bf16"


def run(module: Any) -> None:
    for kernel in kernels_of(module):
        for mask in [op.parent for op in _reductions(kernel) if op.parent.name == "vector.mask"]:
            _unmask(mask)
        for loop in dict.fromkeys(op.parent for op in _reductions(kernel)):
            if loop.name == "scf.for":
                _carry(loop)
        for op in _reductions(kernel):
            flags = {"fastmath": _REASSOCIATE} if isinstance(op.result.type, ir.FloatType) else {}
            total = KernelBuilder(op).value(
                "vector.reduction", op.operands, op.result.type, kind=op.attributes["kind"], **flags
            )
            replace(op, [total])
        for op in queries.operations(kernel):
            _as_scalar_access(op)
        transforms.rewrite(kernel)


def _as_scalar_access(op: Any) -> None:
    """Upstream cannot lower the transfer of a vector of rank 0 if the buffer's last stride is not 1."""
    if op.name == "vector.transfer_read" and op.result.type.rank == 0:
        at = KernelBuilder(op)
        element = at.value("memref.load", list(op.operands)[:-1], op.result.type.element_type)
        replace(op, [at.value("vector.broadcast", [element], op.result.type)])
    elif op.name == "vector.transfer_write" and op.operands[0].type.rank == 0:
        at, (vector, *place) = KernelBuilder(op), op.operands
        element = at.value("vector.extract", [vector], vector.type.element_type, static_position="array<i64>")
        at.op("memref.store", [element, *place])
        op.erase()


def _reductions(root: Any) -> list[Any]:
    return [op for op in queries.operations(root) if op.name == "vector.multi_reduction"]


def _combiner(reduction: Any) -> str:
    """The arith op of its kind."""
    kinds = {ir.Attribute.parse(f"#vector.kind<{kind}>"): kind for kind in _KINDS}
    kind = kinds[reduction.attributes["kind"]]
    return kind if kind in _SELECTIONS else kind + ("f" if isinstance(reduction.result.type, ir.FloatType) else "i")


def _neutral(at: KernelBuilder, reduction: Any, so_far: Any) -> Any:
    """Lanes that change nothing. For a maximum and the like, the result so far is such a value."""
    terms = reduction.operands[0]
    if _combiner(reduction) in _SELECTIONS:
        return at.value("vector.broadcast", [so_far], terms.type)
    return at.constant(-0.0 if isinstance(so_far.type, ir.FloatType) else 0, terms.type)


def _unmask(mask: Any) -> None:
    reduction = ops_of(mask)[0]
    at = KernelBuilder(mask)
    terms, so_far = reduction.operands
    kept = at.value("arith.select", [mask.operands[0], terms, _neutral(at, reduction, so_far)], terms.type)
    mapping = {terms: kept}
    at.copy([reduction], mapping)
    replace(mask, [mapping[reduction.result]])


def _carry(loop: Any) -> None:
    """Move the reductions after the loop, which then only combines their terms lane by lane.

    This holds if each reduction is an `_update` of one element, and the loop writes nothing else.
    """
    body = ops_of(loop)[:-1]
    counter = loop.regions[0].blocks[0].arguments[0]
    varying = {counter}
    for op in body:
        if any(value in varying for inner in queries.operations(op) for value in inner.operands):
            varying.update(op.results)
    found = [op for op in body if op.name == "vector.multi_reduction"]
    updates = [_update(op, loop, varying) for op in found]
    after = [op for update in updates for op in update[2:]]
    if loop.results or not all(updates) or not all(op in after or _only_reads(op) for op in body):
        return
    before = [op for op in body if op not in after and op.results[0] not in varying]
    at = KernelBuilder(loop)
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
    for reduction, update, lanes in zip(found, updates, totals, strict=True):
        at.copy(update[2:], mapping | {reduction.operands[0]: lanes})
    loop.erase()


def _update(reduction: Any, loop: Any, varying: set[Any]) -> list[Any]:
    """The ops that read an element, reduce a term into it and write it back; or none, if it is no such update.

    The element is the same in each iteration, and nothing else in the loop reaches its buffer or its new value.
    """
    terms, so_far = reduction.operands
    extraction = producer(so_far)
    if terms not in varying or so_far in varying or extraction is None or extraction.name != "vector.extract":
        return []
    chain = [producer(extraction.operands[0]), extraction, reduction]
    while chain[-1].results and len(following := users(chain[-1].result)) == 1:
        chain += following
    if [op and op.name for op in chain] != _UPDATE or any(op.parent != loop for op in chain):
        return []
    read, write = chain[0], chain[-1]
    buffer = overlap.root(read.operands[0])
    touching = [op for op in queries.operations(loop) if buffer in map(overlap.root, op.operands)]
    is_one_place = list(read.operands)[:-1] == list(write.operands)[1:]
    return chain if is_one_place and [op for op in touching if op.name not in VIEWS] == [read, write] else []


def _only_reads(op: Any) -> bool:
    return all(
        touches_no_element(inner) or inner.name in ("vector.transfer_read", "vector.mask", "vector.yield")
        for inner in queries.operations(op)
    )
