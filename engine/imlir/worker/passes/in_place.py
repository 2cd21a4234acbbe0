"""Why One-Shot Bufferize did or did not make a value in place. Its analysis is run again, and marks what it found."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.errors import Diagnostic, Note, Span
from imlir.shared.ir_types import Module, Operation, Value
from imlir.shared.protocol.rewrites import BUFFERIZE_OP, Event, Replay
from imlir.worker.ir import context, origins, value_names
from imlir.worker.ir.printing import bytecode_of, load_stage
from imlir.worker.passes import script_ops
from imlir.worker.passes.kinds import mlir

_OPTIONS = ("test-analysis-only", "print-conflicts", "dump-alias-sets")
# The analysis says what it found in the names of unit attributes.
_MARK = re.compile(r"([CW]_\d+)\[(CONFL-WRITE|READ|NOT-WRITABLE): (?:(bbArg|result) )?(\d+)\]")
_LOOPS = ("scf.for", "scf.forall", "scf.while", "affine.for")
_YIELDING = ("scf.for", "scf.if", "scf.index_switch", "scf.execute_region")
_VIEWS = ("tensor.extract_slice", "tensor.cast", "tensor.expand_shape", "tensor.collapse_shape", "tensor.reshape")


def explain(replay: Replay, name: str) -> list[Diagnostic]:
    """An answer for each value that is printed as `name` before bufferization."""
    if re.search(r"copy-before-write(?!=(false|0))", replay.step.options):
        return [
            Diagnostic("nothing is made in place: `copy-before-write` skips the analysis, and copies at each write")
        ]
    analysis = _Analysis(_analysed(replay), context.load(replay.made))
    values = [value for value, printed in analysis.names.items() if name in _spellings(printed)]
    tensors = [value for value in values if queries.is_tensor(value.type)]
    return [*map(analysis.explain, tensors or values[:1])]


def _spellings(printed: str) -> tuple[str, ...]:
    """`%r` stands for each of `%r#0` and `%r#1`."""
    return printed, printed.partition("#")[0]


class _Analysed(Exception):
    """Ends a script, whose later ops expect buffers."""


def _analysed(replay: Replay) -> bytes:
    module, step = context.load(replay.given), replay.step
    if step.definition is None:
        mlir.run(module, replace(step, options=" ".join([step.options, *_OPTIONS]).strip()))
        return bytecode_of(module)
    library = context.load(step.definition.source)
    for op in queries.operations(library):
        for option in _OPTIONS if op.name == BUFFERIZE_OP else ():
            op.attributes[option.replace("-", "_")] = ir.BoolAttr.get(True)

    def after_each(event: Event) -> None:
        if event.name == BUFFERIZE_OP:
            raise _Analysed

    with contextlib.suppress(_Analysed):
        script_ops.run(module, step, library, after_each)
    return bytecode_of(module)


@dataclass(frozen=True)
class _Use:
    op: Operation
    number: int

    @property
    def value(self) -> Value:
        return self.op.operands[self.number]

    @property
    def is_out_of_place(self) -> bool:
        decisions = self.op.attributes.get("__inplace_operands_attr__")
        return decisions is not None and decisions[self.number].value == "false"


class _Analysis:
    def __init__(self, analysed: bytes, bufferized: Module) -> None:
        self._module = load_stage(analysed)
        self._order = {op: at for at, op in enumerate(queries.operations(self._module))}
        self.names = value_names.printed(self._module, origins.lines_of_ops(context.load(analysed)))
        self._copies = {_span(op) for op in queries.operations(bufferized) if op.name == "memref.copy"}
        self._writes: dict[str, _Use] = {}
        self._reads: dict[str, _Use] = {}
        self._read_only: list[Value] = []
        self._buffers: dict[Value, object] = {}
        """Values that share a buffer have the same key."""
        for op in self._order:
            self._read_marks(op)

    def _read_marks(self, op: Operation) -> None:
        for mark in filter(None, map(_MARK.fullmatch, op.attributes)):
            conflict, role, kind, number = mark.groups()
            if kind:
                values = op.results if kind == "result" else queries.body_of(op).arguments
                self._read_only += list(values)[int(number) :][:1]
            else:
                (self._reads if role == "READ" else self._writes)[conflict] = _Use(op, int(number))
        by_region = op.attributes.get("__bbarg_alias_set_attr__") or ()
        marked = [(op.results, op.attributes.get("__opresult_alias_set_attr__") or ())]
        marked += zip(
            (block.arguments for block in queries.blocks_of(op)), (b for r in by_region for b in r), strict=False
        )
        for values, alias_sets in marked:
            tensors = [value for value in values if queries.is_tensor(value.type)]
            for value, aliases in zip(tensors, alias_sets, strict=False):
                self._buffers[value] = _function_of(op), frozenset(alias.value for alias in aliases)

    def explain(self, value: Value) -> Diagnostic:
        name, op = self._name(value), queries.producer(value)
        if not queries.is_tensor(value.type):
            return Diagnostic(f"{name} has the type `{value.type}`, and only tensors are given buffers", _place(value))
        if op is None:
            said = Diagnostic(f"{name} is an argument of `{value.owner.owner.name}`, and comes with its buffer")
        elif forced := [use for use in self._sources(value) if use.is_out_of_place]:
            said = self._copied(value, forced[0])
        else:
            said = self._not_copied(value, op)
        copiers = {use.owner.operation for use in value.uses if _Use(use.owner, use.operand_number).is_out_of_place}
        later = [
            Note(f"{self._subject(user)} cannot reuse the buffer of {name}, and gets a new one", _span(user))
            for user in sorted(copiers, key=self._order.__getitem__)
        ]
        return replace(said, span=said.span or _place(value), notes=(*said.notes, *later))

    def _sources(self, result: Value) -> list[_Use]:
        """The uses whose buffer could become that of `result`."""
        op, number = result.owner.operation, result.result_number
        uses = [_Use(op, at) for at, operand in enumerate(op.operands) if queries.is_tensor(operand.type)]
        if op.name in _LOOPS or op.name.startswith("linalg."):
            uses = [use for use in uses if use.number == len(op.operands) - len(op.results) + number] or uses
        if op.name in _YIELDING:
            ends = [queries.ops_of(block)[-1] for block in queries.blocks_of(op)]
            uses += [_Use(end, number) for end in ends if end.name == "scf.yield"]
        return uses

    def _not_copied(self, value: Value, op: Operation) -> Diagnostic:
        name = self._name(value)
        if op.name == "arith.constant":
            return Diagnostic(f"{name} is a constant, and lies in a read-only global")
        if passed_on := " or ".join(map(self._name, self._passed_on(value))):
            return Diagnostic(f"{name} needs no buffer of its own: `{op.name}` passes on that of {passed_on}")
        if (shared := self._reused(value)) is None:
            maker = "returns" if op.name == "func.call" else "wraps" if op.name.endswith("to_tensor") else "allocates"
            return Diagnostic(f"{name} has a buffer of its own, which `{op.name}` {maker}")
        view: Value | None = shared
        while view is not None and (maker_op := queries.producer(view, *_VIEWS)):
            if (use := _Use(maker_op, 0)).is_out_of_place:
                said = self._copied(view, use)
                message = f"{name} is written into {self._name(shared)}, but {said.message}"
                return replace(said, message=message, span=_span(maker_op))
            view = use.value
        has_copy = _span(op) in self._copies and not op.regions
        moved = [Note(f"the `memref.copy` of this `{op.name}` moves data into that buffer")] * has_copy
        return Diagnostic(f"{name} was made in place, in the buffer of {self._name(shared)}", notes=tuple(moved))

    def _reused(self, value: Value) -> Value | None:
        """The operand whose buffer it has. A destination comes after the sources."""
        uses = self._sources(value) if (op := queries.producer(value)) else []
        kept = [use.value for use in uses if use.op == op and not use.is_out_of_place]
        return next((operand for operand in reversed(kept) if self._share(operand, value)), None)

    def _passed_on(self, value: Value) -> list[Value]:
        """What a branch chooses from, or what a loop yields in place of the buffer that it carries."""
        op = value.owner.operation
        given = [use.value for use in self._sources(value) if use.op != op or op.name == "arith.select"]
        if op.name != "scf.for":
            return given
        carried = queries.body_of(op).arguments[value.result_number + 1]
        root: Value | None = given[0]
        while root is not None and root != carried:
            if (inner := queries.producer(root)) and inner.name in _YIELDING and inner.name not in _LOOPS:
                return []
            root = self._reused(root)
        return given if root is None else []

    def _copied(self, value: Value, use: _Use) -> Diagnostic:
        source = self._name(use.value)
        how = f"a copy of {source}" if _span(use.op) in self._copies else f"a new buffer, and not that of {source}"
        start = f"{self._name(value)} was not made in place: `{use.op.name}` gets {how}"
        if conflict := next(self._conflicts(use), None):
            write, read = conflict
            notes = [] if write.op == use.op else [Note(f"`{write.op.name}` writes to it here", _span(write.op))]
            notes.append(Note(self._reading(write, read), _span(read.op)))
            is_later = self._order[read.op] > self._order[write.op]
            fix = "if that read can come before the write, move it there" if is_later and read.op.results else None
            reason = "the old contents are still read after the write"
            return Diagnostic(f"{start}, because {reason}", _span(use.op), tuple(notes), fix)
        if root := next((each for each in self._read_only if self._share(each, use.value)), None):
            reason, fix = self._why_read_only(root)
            note = Note(f"{self._name(root)} is defined here", _place(root))
            return Diagnostic(f"{start}, because {reason}", _span(use.op), (note,), fix)
        return Diagnostic(f"{start}; the analysis names no reason", _span(use.op))

    def _conflicts(self, use: _Use) -> Iterator[tuple[_Use, _Use]]:
        """Those of its own write; then those between the two buffers that the op would have joined."""
        pairs = [(write, self._reads[conflict]) for conflict, write in self._writes.items()]
        yield from (pair for pair in pairs if pair[0] == use)
        results = use.op.parent.results if use.op.name == "scf.yield" else use.op.results
        for write, read in pairs:
            for near, far in ((write.value, read.value), (read.value, write.value)):
                is_joined = self._share(far, use.value) and any(self._share(near, result) for result in results)
                if is_joined and not write.is_out_of_place:
                    yield write, read

    def _reading(self, write: _Use, read: _Use) -> str:
        what = self._name(read.value)
        if read.op == write.op and read.number != write.number:
            return f"the same `{read.op.name}` reads {what} while it writes"
        if read.op.name == "func.return":
            return f"`func.return` gives {what} to the caller, who reads it later"
        if self._order[read.op] <= self._order[write.op] and read.op not in queries.ancestors(write.op):
            return f"`{read.op.name}` reads {what} in the next iteration"
        return f"`{read.op.name}` reads {what} later"

    def _why_read_only(self, root: Value) -> tuple[str, str | None]:
        name, op = self._name(root), queries.producer(root)
        if op and op.name == "arith.constant":
            return f"{name} is a constant, which is read-only", None
        if op and op.name == "bufferization.to_tensor":
            return f"{name} is a read-only view of a buffer", "mark its `bufferization.to_tensor` as `writable`"
        if op or root.owner.owner.name != "func.func":
            return f"the buffer of {name} is read-only", None
        attributes = root.owner.owner.attributes.get("arg_attrs") or ()
        if attributes and "bufferization.writable" in attributes[root.arg_number]:
            return f"the argument {name} is read-only, being marked `bufferization.writable = false`", None
        return (
            f"the argument {name} is read-only",
            "the option `bufferize-function-boundaries` makes arguments writable",
        )

    def _share(self, one: Value, other: Value) -> bool:
        return one == other or self._buffers.get(one, one) == self._buffers.get(other)

    def _name(self, value: Value) -> str:
        return f"`{self.names[value]}`" if value in self.names else "its operand"

    def _subject(self, op: Operation) -> str:
        return self._name(op.results[0]) if len(op.results) == 1 else f"`{op.name}`"


def _function_of(op: Operation) -> Operation | None:
    return next((each for each in (op, *queries.ancestors(op)) if queries.symbol_name(each)), None)


def _span(op: Operation) -> Span | None:
    return queries.span_of(op.location)


def _place(value: Value) -> Span | None:
    return queries.span_of(value.location)
