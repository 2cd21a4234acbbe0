"""When top-level ops run: those with effects at once and in order, pure ones when they are read."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from imlir.execution import calls, sparse
from imlir.execution.runner import Callee, Data, Runner
from imlir.shared import abi
from imlir.shared.arrays import Array, Buffer, Pointer, value_type
from imlir.shared.errors import Error, pointing_at
from imlir.shared.protocol.programs import ON_HEAP
from imlir.shared.syntax import effects
from imlir.shared.syntax.names import SESSION_FUNCTION
from imlir.shared.syntax.tokens import STRING
from imlir.shared.syntax.types import function_type
from imlir.store import linking
from imlir.store.definitions import Op, Slot
from imlir.store.store import Store

_ALLOCA_PROPERTIES = re.compile(rf'^(?:{STRING}|[^"])*?\}}> (\{{)?')
_CANNOT_BE_KEPT = "cannot be kept from one unit to the next"


class Evaluator:
    def __init__(self, store: Store, runner: Runner) -> None:
        self._store = store
        self._runner = runner
        self._unknown_memory: dict[Slot, Op] = {}
        """Allocations that an op would have written to, had it been able to run."""

    def run_effects(self) -> None:
        """If one fails, it and those after it stay without values."""
        queue = self._store.effects
        try:
            while queue:
                self._run(self._next_batch(), [])
        except BaseException as error:
            while queue:
                self._abandon(queue.popleft(), f"an op above it {_outcome(error)}", has_failed=True)
            raise

    def interrupt(self, ops: Sequence[Op], unrun: int) -> None:
        """Leave `ops`, which have just been built, as Ctrl-C would have, with the last `unrun` effects not run."""
        for _ in range(min(unrun, len(self._store.effects))):
            self._abandon(self._store.effects.pop(), "the unit that defines it was interrupted", has_failed=True)
        _mark_interrupted([op for op in ops if op.is_pure])

    def compute(self, slots: Iterable[Slot]) -> None:
        """Give a value to each of `slots` that can be shown, in one compilation."""
        self._compute([slot for slot in slots if not self.interruption(slot)])

    def interruption(self, slot: Slot) -> Op | None:
        """The op that would have to start again to give `slot` a value, after Ctrl-C has stopped it."""
        return next((op for op in self._slice([slot])[0] if op.was_interrupted), None)

    def _compute(self, slots: Iterable[Slot]) -> None:
        self.run_effects()
        wanted = [slot for slot in slots if slot.data is None and _can_leave(slot) and not self.absence(slot)]
        if wanted:
            self._run([], wanted)

    def data(self, slot: Slot) -> Any:
        if slot.block is not None:
            raise Error(f"{slot} belongs to a region that is being built, and has no contents yet", slot.span)
        self._compute([slot])
        if reason := self.absence(slot):
            raise Error(f"{slot} has no value: {reason}", slot.span)
        if slot.data is None:
            raise Error(f"{slot} has the type `{slot.type}`, which cannot be read from Python", slot.span)
        return slot.data

    def absence(self, slot: Slot) -> str | None:
        """Why it has no value, if it has none."""
        return next(filter(None, map(self._own_absence, self._slice([slot])[1])), None)

    def _own_absence(self, slot: Slot) -> str | None:
        if isinstance(slot.data, Pointer) and slot.data.generation != self._runner.worker.generation:
            return f"the pointer {slot} was lost when the worker ended"
        for writer in (self._unknown_memory.get(allocation) for allocation in slot.memory):
            if writer and writer in self._store.ops:
                return f"a `{writer.name}` that could not run would have written to its memory"
        return slot.absence

    def _next_batch(self) -> list[Op]:
        """It ends at a new buffer, which must reach the arena before anything takes its address or frees it."""
        queue = self._store.effects
        batch: list[Op] = []
        while queue:
            op = queue.popleft()
            if reason := next(filter(None, map(self.absence, op.operands)), None):
                if batch:
                    queue.appendleft(op)
                    break
                self._abandon(op, reason)
                if reason.endswith(_CANNOT_BE_KEPT):
                    raise Error(f"`{op.name}` cannot run: {reason}", op.span, help="put these ops in a function")
                self._unknown_memory |= {a: op for s in op.operands for a in s.memory if effects.may_write(op.name)}
            elif op.name == "memref.dealloc":
                op.is_pending = False
            else:
                batch.append(op)
                if effects.may_write(op.name) and any(map(_is_lasting_buffer, op.results)):
                    break
        return batch

    def _slice(self, slots: Iterable[Slot]) -> tuple[list[Op], list[Slot]]:
        """The pure ops that must run to give `slots`, and the values that those start from."""
        ops: dict[Op, None] = {}
        at_hand: dict[Slot, None] = {}
        stack = list(slots)
        while stack:
            slot = stack.pop()
            op = slot.op
            # A constant is built again, since some ops take nothing else; so is a sparse tensor, which leaves dense.
            is_rebuilt = slot.data is None or slot.constant or sparse.is_sparse(str(slot.type))
            if op is None or not op.is_pure or not is_rebuilt:
                at_hand[slot] = None
            elif op not in ops:
                ops[op] = None
                stack += op.operands
        return list(ops), list(at_hand)

    def _run(self, batch: Sequence[Op], wanted: Sequence[Slot]) -> None:
        if not batch and not wanted:
            return
        made = [slot for op in batch for slot in op.results]
        pure, at_hand = self._slice([*wanted, *(slot for op in batch for slot in op.operands)])
        ops = sorted([*pure, *batch], key=lambda op: op.id)
        inputs = sorted(set(at_hand) - set(made), key=lambda slot: slot.id)
        results = [*wanted, *filter(_can_leave, made)]
        try:
            with pointing_at(ops[-1].span):
                values = self._call(inputs, ops, results)
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):
                _mark_interrupted(pure)
            for op in batch:
                self._abandon(op, f"the unit that defines it {_outcome(error)}", has_failed=True)
            raise
        for slot, value in zip(results, values, strict=True):
            slot.data = value
        for op in pure:
            op.was_interrupted = False
        for op in batch:
            op.is_pending = False
        for slot in made:
            slot.absence = None if _can_leave(slot) else f"a `{slot.type}` {_CANNOT_BE_KEPT}"

    def _call(
        self, inputs: Sequence[Slot], ops: Sequence[Op], results: Sequence[Slot]
    ) -> list[Array | Buffer | Pointer]:
        text = linking.function(SESSION_FUNCTION, inputs, [_with_lasting_memory(op) for op in ops], results)
        roots = linking.references_of(ops)
        type_ = function_type((str(slot.type) for slot in inputs), (str(slot.type) for slot in results))
        callee = Callee.of(
            SESSION_FUNCTION, type_, None, linking.closure(self._store.symbols, roots), text, f"`{ops[-1].name}`"
        )
        arguments: list[Data] = []
        shapes: list[tuple[int, ...] | None] = []
        for slot, taken in zip(inputs, callee.inputs, strict=True):
            shape, parts = sparse.coordinates(slot.data, taken, str(slot)) if taken.is_sparse else (None, [slot.data])
            arguments += parts
            shapes.append(shape)
        return self._runner.run(calls.with_sparse_adapter(callee, shapes), arguments, "cpu", keep_buffers=True)

    def _abandon(self, op: Op, reason: str, has_failed: bool = False) -> None:
        op.is_pending, op.has_failed = False, has_failed
        for slot in op.results:
            slot.absence = reason


def _mark_interrupted(pure: Sequence[Op]) -> None:
    """Which of them was running is not known. Those with a region are the ones that can loop."""
    with_regions = [op for op in pure if any("\n" in str(piece) for piece in op.pieces)]
    for op in with_regions or [op for op in pure if op.operands]:
        op.was_interrupted = True


def _can_leave(slot: Slot) -> bool:
    return abi.codec_of(str(slot.type)) is not None or sparse.is_sparse(str(slot.type))


def _is_lasting_buffer(slot: Slot) -> bool:
    return value_type(str(slot.type)).is_memref and _can_leave(slot)


def _outcome(error: BaseException) -> str:
    return f"failed: {error.diagnostic.message}" if isinstance(error, Error) else "was interrupted"


def _with_lasting_memory(op: Op) -> Op:
    """An allocation at top level lives until `:reset`, not until the code that made it returns."""
    head = str(op.pieces[0]) if op.pieces else ""
    if op.name == "memref.alloca":
        return replace(op, pieces=(head.replace("alloca", "alloc", 1), *op.pieces[1:]))
    if op.name == "llvm.alloca":
        tail = _ALLOCA_PROPERTIES.sub(
            lambda found: found[0] + (f"{ON_HEAP}, " if found[1] else f"{{{ON_HEAP}}} "), str(op.pieces[-1])
        )
        return replace(op, pieces=(*op.pieces[:-1], tail))
    return op
