"""The pass `fast-partial-sums`.

Upstream's vectorizer reduces each vector to a scalar inside the loop, in order, and can split reductions only on
tensors. Here the lanes stay apart until the loop has ended.
"""

from __future__ import annotations

from collections.abc import Sequence

from imlir.shared.bindings import ir
from imlir.shared.ir_types import Module, Operation, Type, Value
from imlir.shared.queries import body_of, enum_word, is_one_of, operations, ops_in, producer, users
from imlir.worker.ir.builder import Builder, Index
from imlir.worker.ir.editing import replace
from imlir.worker.passes.tuned import overlap, transforms
from imlir.worker.passes.tuned.outlining import kernels_of
from imlir.worker.passes.tuned.structure import VIEWS, touches_no_element

_SELECTIONS = ("maximumf", "minimumf", "maxnumf", "minnumf", "maxsi", "minsi", "maxui", "minui", "andi", "ori")
_REASSOCIATE = "#arith.fastmath<reassoc>"
_UPDATE = [f"vector.{name}" for name in ("transfer_read", "extract", "multi_reduction", "broadcast", "transfer_write")]


def may_reorder(combiner: Operation, element: Type) -> bool:
    """Not a sum of narrow floats, which would come out quite different."""
    name = combiner.name.removeprefix("arith.")
    if name == "addf":
        return is_one_of(element, "f32", "f64") and "roundingmode" not in combiner.attributes
    # LLVM aborts on some reductions of `bf16` vectors, where the processor has instructions for that type.
    return name in (*_SELECTIONS, "addi", "xori") and not isinstance(element, ir.BF16Type)


def run(module: Module) -> None:
    for kernel in kernels_of(module):
        for mask in [op.parent for op in _reductions(kernel) if op.parent.name == "vector.mask"]:
            _unmask(mask)
        for loop in dict.fromkeys(op.parent for op in _reductions(kernel)):
            if loop.name == "scf.for":
                _carry(loop)
        for op in _reductions(kernel):
            flags = {"fastmath": _REASSOCIATE} if isinstance(op.result.type, ir.FloatType) else {}
            total = Builder(op).value(
                "vector.reduction", op.operands, op.result.type, kind=op.attributes["kind"], **flags
            )
            replace(op, [total])
        for op in operations(kernel):
            _as_scalar_access(op)
        transforms.rewrite(kernel)


def _as_scalar_access(op: Operation) -> None:
    """Upstream cannot lower the transfer of a vector of rank 0 if the buffer's last stride is not 1."""
    if op.name == "vector.transfer_read" and op.result.type.rank == 0:
        at = Builder(op)
        element = at.load(*list(op.operands)[:-1])
        replace(op, [at.value("vector.broadcast", [element], op.result.type)])
    elif op.name == "vector.transfer_write" and op.operands[0].type.rank == 0:
        at, (vector, *place) = Builder(op), op.operands
        element = at.value("vector.extract", [vector], vector.type.element_type, static_position="array<i64>")
        at.store(element, *place)
        op.erase()


def _reductions(root: Operation) -> list[Operation]:
    return [op for op in operations(root) if op.name == "vector.multi_reduction"]


def _combiner(reduction: Operation) -> str:
    """The arith op of its kind."""
    kind = enum_word(reduction.attributes["kind"])
    return kind if kind in _SELECTIONS else kind + ("f" if isinstance(reduction.result.type, ir.FloatType) else "i")


def _neutral(at: Builder, reduction: Operation, so_far: Value) -> Value:
    """Lanes that change nothing. For a maximum and the like, the result so far is such a value."""
    terms = reduction.operands[0]
    if _combiner(reduction) in _SELECTIONS:
        return at.value("vector.broadcast", [so_far], terms.type)
    return at.constant(-0.0 if isinstance(so_far.type, ir.FloatType) else 0, terms.type)


def _unmask(mask: Operation) -> None:
    reduction = ops_in(mask)[0]
    at = Builder(mask)
    terms, so_far = reduction.operands
    kept = at.value("arith.select", [mask.operands[0], terms, _neutral(at, reduction, so_far)], terms.type)
    mapping = {terms: kept}
    at.clone([reduction], mapping)
    replace(mask, [mapping[reduction.result]])


def _carry(loop: Operation) -> None:
    """Move the reductions after the loop, which then only combines their terms lane by lane.

    This holds if each reduction is an `_update` of one element, and the loop writes nothing else.
    """
    body = ops_in(loop)[:-1]
    counter = body_of(loop).arguments[0]
    varying = {counter}
    for op in body:
        if any(value in varying for inner in operations(op) for value in inner.operands):
            varying.update(op.results)
    found = [op for op in body if op.name == "vector.multi_reduction"]
    updates = [_update(op, loop, varying) for op in found]
    after = [op for update in updates for op in update[2:]]
    if loop.results or not all(updates) or not all(op in after or _only_reads(op) for op in body):
        return
    before = [op for op in body if op not in after and op.results[0] not in varying]
    at = Builder(loop)
    mapping: dict[Value, Value] = {}
    at.clone(before, mapping)

    def step(count: Index, partial: Sequence[Value]) -> list[Value]:
        mapping[counter] = (start + count * stride).value
        at.clone([op for op in body if op not in before and op not in after], mapping)
        return [
            at.value(f"arith.{_combiner(op)}", [lanes, mapping[op.operands[0]]], lanes.type)
            for op, lanes in zip(found, partial, strict=True)
        ]

    start, stop, stride = map(at.index, loop.operands)
    initial = [_neutral(at, op, mapping[op.operands[1]]) for op in found]
    totals = at.carry((0, (stop - start).ceildiv(stride), 1), initial, step)
    for reduction, update, lanes in zip(found, updates, totals, strict=True):
        at.clone(update[2:], mapping | {reduction.operands[0]: lanes})
    loop.erase()


def _update(reduction: Operation, loop: Operation, varying: set[Value]) -> list[Operation]:
    """The ops that read an element, reduce a term into it and write it back; or none, if it is no such update.

    The element is the same in each iteration, and nothing else in the loop reaches its buffer or its new value.
    """
    terms, so_far = reduction.operands
    extraction = producer(so_far, "vector.extract")
    if terms not in varying or so_far in varying or extraction is None:
        return []
    if (read := producer(extraction.operands[0])) is None:
        return []
    chain = [read, extraction, reduction]
    while chain[-1].results and len(following := users(chain[-1].result)) == 1:
        chain += following
    if [op.name for op in chain] != _UPDATE or any(op.parent != loop for op in chain):
        return []
    write, buffer = chain[-1], overlap.root(read.operands[0])
    touching = [op for op in operations(loop) if buffer in map(overlap.root, op.operands)]
    is_one_place = list(read.operands)[:-1] == list(write.operands)[1:]
    return chain if is_one_place and [op for op in touching if op.name not in VIEWS] == [read, write] else []


def _only_reads(op: Operation) -> bool:
    return all(
        touches_no_element(inner) or inner.name in ("vector.transfer_read", "vector.mask", "vector.yield")
        for inner in operations(op)
    )
