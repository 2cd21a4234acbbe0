"""The IR at each dump of a log: the last whole module, with the ops that have been dumped since put in their places."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from imlir.importers.dumps.index import Dump, Log
from imlir.shared.syntax import dumps
from imlir.shared.syntax.dumps import Body, Key


class Change(NamedTuple):
    """The op of a dump as the log last showed it, and as it is now. Both are as `Replay.shown` gives them."""

    old: str | None
    """`None` if the log has not shown it before."""
    new: str
    is_alone: bool = False
    """The log does not say what module it is in, or where."""
    is_guess: bool = False
    """Several ops have its name, and `old` is the one most like it."""
    is_cut: bool = False

    @property
    def has_changed(self) -> bool:
        return self.old is not self.new


class _Op:
    """The text of an op, cut where it holds ops that the log dumps by themselves."""

    def __init__(self, key: Key, text: str, indent: int, keys: frozenset[Key]) -> None:
        self.key, self.indent = key, indent
        self.set(text, keys)

    def set(self, text: str, keys: frozenset[Key]) -> None:
        self.parts: list[str | _Op] = []
        position = 0
        for key, start, end, indent in dumps.nested_ops(text, keys) if keys else ():
            self.parts += [text[position:start], _Op(key, text[start:end], indent, keys)]
            position = end
        self.parts.append(text[position:])

    @property
    def text(self) -> str:
        return "".join(part if isinstance(part, str) else part.text for part in self.parts)

    def inner(self) -> Iterator[_Op]:
        for part in self.parts:
            if isinstance(part, _Op):
                yield part
                yield from part.inner()


class Replay:
    """It holds the state at one dump. The next costs only its own text; an earlier one, all since a whole module."""

    def __init__(self, log: Log) -> None:
        self.log = log
        self._keys = frozenset(dump.key for dump in log.dumps if not dump.is_root and dump.key.op)
        self._change: Change | None = None
        self._body = functools.lru_cache(1)(lambda number: log.body(log.dumps[number]))
        self._clear(-1)

    def change(self, number: int) -> Change:
        if number != self._position or self._change is None:
            self._go_to(number - 1)
            self._change = self._compared(number)
        return self._change

    def text(self, number: int) -> str:
        """As the log has it, and in its module where that is certain."""
        dump = self.log.dumps[number]
        return self.log.body(dump).text if dump.is_root or self.change(number).is_alone else self._module()

    def shown(self, number: int) -> str:
        """Without locations. A nested op is dumped without aliases, so a log that has one is shown without any."""
        change = self.change(number)
        return change.new if self.log.dumps[number].is_root or change.is_alone else self._whole_shown()

    def state(self, number: int) -> str:
        """With the other ops that the log has shown, where it has shown no module."""
        if not self.change(number).is_cut and self._root is None:
            return "".join(self.log.body(dump).text for dump in self._loose.values())
        return self.text(number)

    def last_state(self) -> tuple[str, bool]:
        """And whether it holds a guess."""
        self._go_to(len(self.log.dumps) - 1)
        if self._root is None:
            return "".join(self.log.body(dump).text for dump in self._loose.values()), False
        return self._module(), self._has_guess

    def _clear(self, position: int) -> None:
        self._position = position
        self._root: _Op | None = None
        self._frame = Body("", "", "", "", False)
        """The aliases and resources around the root."""
        self._aliases: dict[str, str] = {}
        self._values: dict[str, str] = {}
        self._placed: defaultdict[Key, list[_Op]] = defaultdict(list)
        self._loose: dict[Key, Dump] = {}
        """The last dump of each op that has no place in the root."""
        self._has_guess = False

    def _go_to(self, number: int) -> None:
        self._change = None
        all_dumps = self.log.dumps
        floor = self._position if self._position <= number else -1
        # A module that is cut off replaces nothing, so the replay cannot start there.
        roots = (at for at in range(number, floor, -1) if all_dumps[at].is_root)
        start = next((at for at in roots if not self._body(at).is_cut), None)
        if start is not None or self._position > number:
            self._clear((start or 0) - 1)
        while self._position < number:
            self._apply(self._position + 1)

    def _compared(self, number: int) -> Change:
        dump, body = self.log.dumps[number], self._body(number)
        if body.is_cut:
            self._position = number
            return Change(None, dumps.without_locations(body.text), is_alone=True, is_cut=True)
        if self._is_root(number, body):
            loose = [dumps.without_locations(self.log.body(each).op) for each in self._loose.values()]
            old = "\n".join([self._whole_shown(), *loose]) if self._root else _module_of(loose)
            self._apply(number)
            return _change(old or None, self._whole_shown())
        new = dumps.without_locations(body.op)
        place, is_certain = self._place(dump.key, new)
        earlier = self._loose.get(dump.key)
        before = (
            self._alone(place) if place else dumps.without_locations(self.log.body(earlier).op) if earlier else None
        )
        self._apply(number)
        is_alone = not (place and is_certain) or self._has_guess
        return _change(before, new)._replace(is_alone=is_alone, is_guess=bool(place) and not is_certain)

    def _apply(self, number: int) -> None:
        dump, body = self.log.dumps[number], self._body(number)
        # Ctrl-C may leave the state half changed. No dump has this position, so the replay would start again.
        self._position = len(self.log.dumps)
        if body.is_cut:
            pass
        elif self._is_root(number, body):
            self._clear(self._position)
            self._frame, self._aliases = body._replace(op="", rest=""), dumps.aliases_of(body)
            self._values = dumps.spelled_out(self._aliases) if self._keys else {}
            self._root = _Op(dumps.key_of(body.op.partition("\n")[0]) or dump.key, body.op, 0, self._keys)
            self._index(self._root)
        elif self._placed.get(dump.key):
            self._replace(dump.key, body.op)
        else:
            self._loose[dump.key] = dump
        self._position = number

    def _replace(self, key: Key, text: str) -> None:
        new = dumps.without_locations(text)
        place, is_certain = self._place(key, new)
        if place and not dumps.are_alike(self._alone(place), new):
            self._has_guess |= not is_certain
            for op in place.inner():
                self._placed[op.key].remove(op)
            # By itself a module is `module`, which only another module's body can parse.
            if place.text.lstrip().startswith(dumps.MODULE) and text.startswith("module"):
                text = f"builtin.{text}"
            place.set(dumps.indented(text, place.indent), self._keys)
            self._index(place)

    def _index(self, outer: _Op) -> None:
        for op in outer.inner():
            self._placed[op.key].append(op)

    def _place(self, key: Key, new: str) -> tuple[_Op | None, bool]:
        """The op in the root that a dump shows, and whether that is certain."""
        ops = self._placed.get(key, [])
        if len(ops) < 2:
            return (ops[0] if ops else None), True
        texts = {op: self._alone(op) for op in ops}
        same = [op for op in ops if dumps.are_alike(texts[op], new)]
        # An op without a name is known by the symbols that it holds, or else by those that it uses.
        members, used = _members(new), _mentions(new)
        kin = [
            op for op in ops if (_members(texts[op]) & members if members else used and _mentions(texts[op]) == used)
        ]
        if not key.symbol and (same or len(kin) == 1):
            return (same or kin)[0], True
        return (same[0] if same else max(ops, key=lambda op: _likeness(texts[op], new))), False

    def _is_root(self, number: int, body: Body) -> bool:
        """Only a module is in doubt, as modules nest."""
        dump = self.log.dumps[number]
        if dump.is_root is None:
            is_last = number == len(self.log.dumps) - 1
            dump.is_root = body.is_outermost or (
                (is_last or not self.log.marks_roots) and self._is_like_root(dump, body)
            )
        return dump.is_root

    def _is_like_root(self, dump: Dump, body: Body) -> bool:
        if self._root is None:
            return True
        if inner := self._placed.get(dump.key):
            new = dumps.without_locations(body.op)
            return _likeness(self._whole_shown(), new) >= max(_likeness(self._alone(op), new) for op in inner)
        return not (dump.key.symbol and self._root.key.symbol) or dump.key == self._root.key

    def _alone(self, op: _Op) -> str:
        text = dumps.indented(op.text, -op.indent).removeprefix("builtin.")
        return dumps.inlined(dumps.without_locations(text), self._values)

    def _whole_shown(self) -> str:
        assert self._root
        aliases = "".join(f"{name} = {value}\n" for name, value in self._aliases.items() if name not in self._values)
        return dumps.without_locations(aliases) + self._alone(self._root)

    def _module(self) -> str:
        """Without the aliases whose last use has gone."""
        assert self._root
        op = self._root.text
        unused = self._aliases.keys() - dumps.used_aliases(op, self._aliases)
        aliases, trailer = (
            "\n".join(line for line in part.split("\n") if line.partition(" = ")[0] not in unused)
            for part in (self._frame.aliases, self._frame.trailer)
        )
        return f"{aliases}{op}{trailer}\n"


def _change(old: str | None, new: str) -> Change:
    return Change(new if old and dumps.are_alike(old, new) else old, new)


def _module_of(ops: Sequence[str]) -> str:
    return "\n".join(["module {", *(dumps.indented(op, 2) for op in ops), "}"]) if ops else ""


def _members(text: str) -> set[str]:
    keys = map(dumps.key_of, re.findall(r"\n  (\S.*)", text))
    return {key.symbol for key in keys if key and key.symbol}


def _mentions(text: str) -> set[str]:
    return set(re.findall(r"@[\w$.-]+", text))


def _likeness(old: str, new: str) -> tuple[int, float]:
    first, second = (set(re.findall(r"\S.*", text)) for text in (old, new))
    return len(_members(old) & _members(new)), len(first & second) / len(first | second)
