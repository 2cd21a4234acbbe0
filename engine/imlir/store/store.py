"""The session's definitions, changed only in transactions that can be undone."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from imlir.shared.protocol.modules import Symbol
from imlir.store.definitions import Op, Slot

UNDO_DEPTH = 1000
K = TypeVar("K")
V = TypeVar("V")


@dataclass
class Unit:
    """What one transaction did."""

    reversals: list[Callable[[], object]] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    symbols: list[Symbol] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)


class Store:
    def __init__(self) -> None:
        self.symbols: dict[str, Symbol] = {}
        self.names: dict[str, tuple[Slot, ...]] = {}
        """Keys have no `%`. `%r:2` is one name for two slots."""
        self.aliases: dict[str, str] = {}
        self.dialects: dict[str, str] = {}
        """The text of each `irdl.dialect` among the symbols."""
        self.module: dict[str, str] = {}
        """The attributes of the outer module, its name among them."""
        self.indices: dict[int, Slot] = {}
        """The constants behind literal indices."""
        self.inputs: list[Slot] = []
        self.ops: list[Op] = []
        self.effects: deque[Op] = deque()
        """The ops with effects that have yet to run."""
        self.symbols_version = 0
        self.history: deque[Unit] = deque(maxlen=UNDO_DEPTH)
        self._open: Unit | None = None

    @property
    def in_transaction(self) -> bool:
        return self._open is not None

    @contextmanager
    def transaction(self) -> Iterator[Unit]:
        """All or nothing. An inner one becomes part of the outer one."""
        outer, unit = self._open, Unit()
        self._open = unit
        try:
            yield unit
        except BaseException:
            self._revert(unit)
            raise
        finally:
            self._open = outer
        if outer:
            outer.reversals += unit.reversals
            outer.names += unit.names
            outer.symbols += unit.symbols
            outer.ops += unit.ops
        elif unit.reversals:
            self.history.append(unit)

    def undo(self) -> Unit:
        unit = self.history.pop()
        self._revert(unit)
        return unit

    def set(self, table: MutableMapping[K, V], key: K, value: V) -> None:
        """Change one of this store's dictionaries."""
        previous = table.get(key)
        self._unit.reversals.append(lambda: table.pop(key) if previous is None else table.update({key: previous}))
        table[key] = value

    def bind(self, name: str, slots: tuple[Slot, ...]) -> None:
        self.set(self.names, name, slots)
        self._unit.names.append(name)

    def define(self, symbol: Symbol) -> None:
        self.set(self.symbols, symbol.name, symbol)
        self._unit.symbols.append(symbol)
        self.symbols_version += 1

    def add_input(self, slot: Slot) -> None:
        self.inputs.append(slot)
        slot.owner = self
        self._unit.reversals.append(lambda: setattr(self.inputs.pop(), "owner", None))

    def add_op(self, op: Op) -> None:
        self.ops.append(op)
        self._unit.ops.append(op)
        for slot in op.results:
            slot.owner = self
        if op.is_pending and not op.is_pure:
            self.effects.append(op)
        self._unit.reversals.append(self._remove_last_op)

    @property
    def _unit(self) -> Unit:
        assert self._open is not None
        return self._open

    def _remove_last_op(self) -> None:
        op = self.ops.pop()
        if self.effects and self.effects[-1] is op:
            self.effects.pop()
        for slot in op.results:
            slot.owner = None

    def _revert(self, unit: Unit) -> None:
        for reversal in reversed(unit.reversals):
            reversal()
        self.symbols_version += bool(unit.symbols)
