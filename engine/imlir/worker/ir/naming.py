"""Leave each of the user's names on the value that replaces theirs, and give other new values plain names.

A name travels in a location, and a pass puts an op's location on all that it makes of the op. So the ops and block
arguments that share a named location are a family, of which the heirs are those that the rest of the program uses.
"""

from __future__ import annotations

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from imlir.shared import bindings, queries
from imlir.shared.bindings import ir
from imlir.shared.ir_types import Module, Operation, Type, Value
from imlir.shared.syntax.names import NAME_JOINER
from imlir.worker.ir import locations
from imlir.worker.ir.locations import Label

_COUNTERS = ("i", "j", "k", "l", "p", "q", "u", "v", "w")
_LOOPS = ("scf.for", "affine.for")
_PARALLEL_LOOPS = ("scf.parallel", "scf.forall", "affine.parallel")
_CASTS = ("builtin.unrealized_conversion_cast", "bufferization.to_tensor", "bufferization.to_buffer")
_PACKING = ("llvm.insertvalue", "llvm.mlir.poison")
_CONSTANTS = (".constant", ".poison", ".undef", ".zero")
_READS = (".load", ".transfer_read", ".extract")
_WRITES = (".store", ".transfer_write")


@dataclass
class _Family:
    ops: list[Operation]
    arguments: list[Value]


def settle(module: Module) -> None:
    """Only names change. Each location keeps its positions. Older bindings cannot change an argument's."""
    if bindings.prints_names() and hasattr(ir.BlockArgument, "set_location"):
        _Naming(module).apply()


def _holder(argument: Value) -> Operation:
    return argument.owner.owner.operation


def _is_entry(argument: Value) -> bool:
    return argument.owner == argument.owner.region.blocks[0]


def _is_parameter(argument: Value) -> bool:
    return _holder(argument).name.endswith(".func") and _is_entry(argument)


def _is_buffer(type_: Type) -> bool:
    return queries.is_memref(type_) or str(type_).startswith(("!llvm.ptr", "!llvm.struct<(ptr"))


def _counters(op: Operation) -> list[Value]:
    if op.name not in (*_LOOPS, *_PARALLEL_LOOPS):
        return []
    arguments = list(queries.body_of(op).arguments)
    return arguments[:1] if op.name in _LOOPS else [a for a in arguments if isinstance(a.type, ir.IndexType)]


def _counts_in_branches(argument: Value) -> bool:
    """It is the counter of a loop that `convert-scf-to-cf` has lowered: its block starts by comparing it."""
    first = argument.owner.operations[0].operation
    return first.name in ("arith.cmpi", "llvm.icmp") and first.operands[0] == argument and not _is_entry(argument)


def _descriptor_fields(parameters: list[Value]) -> list[str]:
    """The names of the parameters that one memref has become, if that is what they are."""
    rank, is_odd = divmod(len(parameters) - 3, 2)
    if rank < 0 or is_odd or not _is_buffer(parameters[0].type) or queries.is_memref(parameters[0].type):
        return []
    return ["allocated", "aligned", "offset", *(f"{part}{axis}" for part in ("size", "stride") for axis in range(rank))]


class _Naming:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._labels = {op: locations.label(op.location) for op in queries.operations(module)}
        self._holders = [op for op in self._labels if len(op.regions)]
        ops: dict[Label, list[Operation]] = defaultdict(list)
        arguments: dict[Label, list[Value]] = defaultdict(list)
        for op, label in self._labels.items():
            if label:
                ops[label].append(op)
        for argument in (a for op in self._holders for block in queries.blocks_of(op) for a in block.arguments):
            if label := locations.label(argument.location):
                arguments[label].append(argument)
        shared = [label for label, members in ops.items() if len(members) > 1]
        self._families = {label: _Family(ops[label], arguments[label]) for label in [*shared, *arguments]}
        taken = {label.name for label in ops}
        self._free = [name for name in _COUNTERS if name not in taken]

    @functools.cached_property
    def _lenders(self) -> dict[Operation, Operation]:
        return locations.lenders(self._module)

    def apply(self) -> None:
        # Each question is asked before any location changes.
        new_counters = list(self._new_counters())
        heirs = {label: set(self._heirs(label, family)) for label, family in self._families.items()}
        for label, family in self._families.items():
            for op in family.ops:
                if op.results and heirs[label].isdisjoint(op.results):
                    op.location = locations.at(locations.read(op.location).spans)
            for argument in family.arguments:
                if argument not in heirs[label]:
                    _rename(argument, None)
            for _, group in itertools.groupby(filter(_is_parameter, family.arguments), _holder):
                parameters = list(group)
                for parameter, part in zip(parameters, _descriptor_fields(parameters), strict=False):
                    _rename(parameter, f"{label.name}_{part}")
        for counter, depth in new_counters:
            _rename(counter, self._free[depth] if depth < len(self._free) else None)

    def _new_counters(self) -> Iterator[tuple[Value, int]]:
        """Each with its depth. One that the user wrote has a location of its own."""
        lowered: Counter[str] = Counter()
        for op in self._holders:
            for position, counter in enumerate(_counters(op)):
                if counter.location in (op.location, ir.Location.unknown()):
                    yield counter, sum(len(_counters(outer)) for outer in queries.ancestors(op)) + position
            for argument in (argument for block in queries.blocks_of(op)[1:] for argument in block.arguments):
                if _counts_in_branches(argument) and argument.location == argument.owner.operations[0].location:
                    yield argument, lowered[str(argument.location)]
                    lowered[str(argument.location)] += 1

    def _heirs(self, label: Label, family: _Family) -> Iterable[Value]:
        # A cast between converted and unconverted ops has the location of the value that it casts.
        ops = [op for op in family.ops if op.name not in _CASTS] or family.ops * (not family.arguments)
        # The arguments of a new `linalg.generic` have the locations of its operands.
        arguments = [argument for argument in family.arguments if not _holder(argument).name.startswith("linalg.")]
        results = [value for op in ops for value in op.results]
        if parameters := [argument for argument in arguments if _is_parameter(argument)]:
            # A memref that arrives in pieces is put together again.
            descriptors = [value for value in results if queries.producer(value, "llvm.insertvalue")]
            return [*parameters, *(value for value in descriptors if self._escapes(value, label))]
        if family.arguments and all(op.name in _PACKING for op in ops):
            return arguments or family.arguments
        if not arguments and len({op.name for op in ops}) == 1:
            # The user's op, what it was converted to, or the copies that unrolling and inlining make.
            return results
        found = [value for value in self._outermost(label, ops) if self._escapes(value, label) or not any(value.uses)]
        found = [value for value in found if any(value.uses)] or found
        if found and NAME_JOINER not in label.name:
            return [value for value in found if value.owner.name == found[-1].owner.name]
        merged = [a for a in arguments if not _is_entry(a) and not _counts_in_branches(a) and self._escapes(a, label)]
        return found or merged or _elements(results)

    def _outermost(self, label: Label, ops: list[Operation]) -> Iterator[Value]:
        """The results that are no constants, and no steps of the family's own loops."""
        branches = [number for number, op in enumerate(ops) if len(op.successors)]
        writes = [number for number, op in enumerate(ops) if op.name.endswith(_WRITES) and not op.results]
        last_step = max([*branches, *writes], default=-1)
        for number, op in enumerate(ops):
            if op.name.endswith(_CONSTANTS) or any(self._labels[outer] == label for outer in queries.ancestors(op)):
                continue
            is_before_loops = not branches or number < branches[0]
            yield from (v for v in op.results if number > last_step or (is_before_loops and _is_buffer(v.type)))

    def _escapes(self, value: Value, label: Label) -> bool:
        return any(
            any(self._escapes(cast, label) for cast in user.results)
            if user.name in _CASTS
            else (self._labels[user] or self._labels[self._lenders.get(user, user)]) != label
            for user in queries.users(value)
        )


def _elements(results: list[Value]) -> list[Value]:
    """Where an op works in place, no value stands for its tensor, and the name goes to the element that it stores."""

    def is_stored(value: Value) -> bool:
        sinks = [user for user in queries.users(value) if user.name.endswith((*_WRITES, "linalg.yield"))]
        return any(sink.operands[0] == value for sink in sinks)

    stored = [value for value in results if not value.owner.name.endswith((*_CONSTANTS, *_READS)) and is_stored(value)]
    return stored if len(stored) == 1 else []


def _rename(argument: Value, name: str | None) -> None:
    place = locations.at(locations.read(argument.location).spans)
    argument.set_location(ir.Location.name(name, place) if name else place)
