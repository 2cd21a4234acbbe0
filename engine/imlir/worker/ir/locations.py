"""What a location says, and a location for each op that a pass has left without one."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.errors import Span
from imlir.shared.ir_types import Location, Module, Operation
from imlir.shared.syntax.tokens import STRING, unquoted

# Each version of the bindings takes a location apart in its own way, and all print it alike.
_PART = re.compile(rf"({STRING})(?::(\d+):(\d+)|(>))?")
_NAMED = re.compile(rf"loc\(({STRING})\(({STRING}:\d+:\d+)\)\)")


class Label(NamedTuple):
    name: str
    place: str
    """Where the user gave it."""


class Reading(NamedTuple):
    name: str | None
    """The one that MLIR's printer would give to a value at this location."""
    spans: tuple[Span, ...]
    """The innermost first."""


def read(location: Location) -> Reading:
    return _read(str(location))


@functools.lru_cache(maxsize=1 << 14)
def _read(printed: str) -> Reading:
    parts = _PART.findall(printed)
    name = next((unquoted(text) for text, line, _, ends_metadata in parts if not line and not ends_metadata), None)
    spans = [Span(unquoted(text), int(line), int(column)) for text, line, column, _ in parts if line and int(line)]
    return Reading(name, tuple(dict.fromkeys(spans)))


def label(location: Location) -> Label | None:
    """The same for each location that would give a value the same one of the user's names."""
    printed = str(location)
    if plain := _NAMED.fullmatch(printed):
        return Label(unquoted(plain[1]), plain[2])
    name = _read(printed).name
    places = (part[0] for part in _PART.finditer(printed) if part[2])
    return Label(name, next(places, "")) if name else None


def at(spans: Iterable[Span]) -> Location:
    """A location with no name."""
    places = [ir.Location.file(span.source, span.line, span.column) for span in spans]
    return ir.Location.fused(places) if places else ir.Location.unknown()


def lenders(root: Module | Operation) -> dict[Operation, Operation]:
    """For each op with no position, the op that it was most likely made for.

    MLIR gives none to the body of a named linalg op, nor to a constant that it has hoisted.
    """
    ops = queries.operations(root)
    lost = [op for op in ops if not read(op.location).spans and op.name != "builtin.module"]
    order = {op: number for number, op in enumerate(ops)}
    found: dict[Operation, Operation] = {}
    waiting = set(lost)

    def settle(op: Operation, candidates: Iterable[Operation]) -> None:
        known = (other for other in candidates if other not in waiting and other.name != "builtin.module")
        if op in waiting and (lender := next(known, None)) is not None:
            found[op] = found.get(lender, lender)
            waiting.remove(op)

    def users(op: Operation) -> list[Operation]:
        inside = [user for value in op.results for user in queries.users(value) if user in order]
        return sorted(inside, key=order.__getitem__)

    for op in lost:
        settle(op, [op.parent] if op.parent and op.parent.name.startswith("linalg.") else [])
    for op in reversed(lost):
        settle(op, users(op))
    for op in lost:
        settle(op, _near(op))
    # What is left stands in a module, as a declaration does, and was made for the first op that names it.
    symbols = {name: op for op in lost if op in waiting and (name := queries.symbol_name(op))}
    for op in ops if symbols else ():
        for name in _references(op):
            for inner in queries.operations(symbols[name]) if name in symbols else ():
                settle(inner, [op])
    return found


def fill(root: Module | Operation) -> None:
    """Give each op an origin."""
    for op, lender in lenders(root).items():
        place, name = at(read(lender.location).spans), read(op.location).name
        op.location = ir.Location.name(name, place) if name else place


def _near(op: Operation) -> Iterator[Operation]:
    yield from filter(None, map(queries.producer, op.operands))
    yield from queries.ancestors(op)
    yield from queries.operations(op)[1:]


def _references(op: Operation) -> list[str]:
    attributes = [op.attributes[key] for key in ("callee", "global_name", "name") if key in op.attributes]
    return [attribute.value for attribute in attributes if isinstance(attribute, ir.FlatSymbolRefAttr)]
