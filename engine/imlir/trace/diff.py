"""What changed between two printed modules. A value that only has another name or number has not changed."""

from __future__ import annotations

import difflib
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from imlir.trace import listing
from imlir.trace.alignment import align
from imlir.trace.listing import Line

Stretch = tuple[int, int]
_WORD = re.compile(rf"{listing.NAME.pattern}|[\w.]+|\S")
_LOOKAHEAD = 30
_LIKENESS = 0.55
_LONGEST_COMPARED = 400


@dataclass(frozen=True)
class Side:
    number: int
    """Of the line, from 1."""
    text: str
    marks: tuple[Stretch, ...] = ()
    """The characters that differ from those of the line beside it."""


@dataclass(frozen=True)
class Row:
    old: Side | None
    new: Side | None
    is_same: bool = False


def compare(old_text: str, new_text: str) -> list[Row]:
    old, new = listing.read(old_text), listing.read(new_text)
    pairs = align([(keys(old), keys(new)) for keys in (_by_computation, _by_chosen_names, _by_shape)])
    renaming = _Renaming()
    headers = {line.function: line for line in old if line.function}
    for line in new:
        if (twin := headers.get(line.function or "")) and len(twin.names) == len(line.names):
            renaming.learn_definitions(twin, line)
    for a, b in pairs:
        renaming.learn_definitions(old[a], new[b])
    same = [(a, b) for a, b in pairs if renaming.accepts(old[a], new[b])]
    rows: list[Row] = []
    for (a, b), (next_a, next_b) in zip([(-1, -1), *same], [*same, (len(old), len(new))], strict=True):
        if a >= 0:
            rows.append(Row(Side(a + 1, old[a].text), Side(b + 1, new[b].text), is_same=True))
        rows += _changed(old, range(a + 1, next_a), new, range(b + 1, next_b), renaming)
    return rows


def _by_shape(lines: Sequence[Line]) -> list[Hashable]:
    return [line.shape for line in lines]


def _by_chosen_names(lines: Sequence[Line]) -> list[Hashable]:
    return [
        (*_placed(line), *(name.rstrip("0123456789_") for name in line.names[: line.result_count])) for line in lines
    ]


def _placed(line: Line) -> tuple[str, int]:
    """An op may move into a region and stay the same, but only its depth tells one `}` from another."""
    return line.shape, line.indent * line.shape.startswith("}")


def _by_computation(lines: Sequence[Line]) -> list[Hashable]:
    """Equal for lines that do the same to values that were computed in the same way."""
    numbers: dict[int, int] = {}
    keys: list[Hashable] = []
    for line in lines:
        keys.append(key := hash((*_placed(line), *(numbers.get(entity) for entity in line.entities))))
        numbers |= {entity: hash((key, at)) for at, entity in enumerate(sorted(line.defined))}
    return keys


class _Renaming:
    """Which value of the new listing each one of the old has become, one to one."""

    def __init__(self) -> None:
        self.forward: dict[int, int] = {}
        self._taken: set[int] = set()

    def learn_definitions(self, old: Line, new: Line) -> None:
        for before, after in zip(old.entities, new.entities, strict=True):
            if before in old.defined and after in new.defined:
                self._link(before, after)

    def accepts(self, old: Line, new: Line) -> bool:
        """Where an op was replaced, its first use tells which value took its place."""
        return all([self._link(*pair) for pair in zip(old.entities, new.entities, strict=True)])  # noqa: C419

    def _link(self, before: int, after: int) -> bool:
        if before not in self.forward and after not in self._taken:
            self.forward[before] = after
            self._taken.add(after)
        return self.forward.get(before) == after


_Words = tuple[list[Hashable], list[Stretch]]


def _changed(old: list[Line], removed: range, new: list[Line], added: range, renaming: _Renaming) -> Iterator[Row]:
    """Each removed line goes beside the nearby added line that is most like it."""
    words = {b: _words(new[b], None) for b in added} if removed else {}
    vocabulary = {b: set(keys) for b, (keys, _) in words.items()}
    for a in removed:
        own = _words(old[a], renaming.forward)
        used = set(own[0])
        scores = [2 * len(used & vocabulary[b]) / (len(used) + len(vocabulary[b]) or 1) for b in added[:_LOOKAHEAD]]
        if max(scores, default=0) < _LIKENESS:
            yield Row(Side(a + 1, old[a].text), None)
            continue
        at = scores.index(max(scores))
        yield from (Row(None, Side(b + 1, new[b].text)) for b in added[:at])
        b, added = added[at], added[at + 1 :]
        old_marks, new_marks = _marks(own, words[b])
        yield Row(Side(a + 1, old[a].text, old_marks), Side(b + 1, new[b].text, new_marks))
    yield from (Row(None, Side(b + 1, new[b].text)) for b in added)


def _words(line: Line, renamed: dict[int, int] | None) -> _Words:
    entities = iter(line.entities)
    keys: list[Hashable] = []
    stretches = []
    for word in _WORD.finditer(line.text):
        entity = next(entities) if word[1] else None
        keys.append(word[0] if entity is None else entity if renamed is None else renamed.get(entity, -1))
        stretches.append(word.span())
    return keys, stretches


def _marks(old: _Words, new: _Words) -> tuple[tuple[Stretch, ...], tuple[Stretch, ...]]:
    if max(len(old[0]), len(new[0])) > _LONGEST_COMPARED:
        return (), ()
    edits = [
        op for op in difflib.SequenceMatcher(None, old[0], new[0], autojunk=False).get_opcodes() if op[0] != "equal"
    ]
    return (
        tuple((old[1][start][0], old[1][end - 1][1]) for _, start, end, _, _ in edits if start < end),
        tuple((new[1][start][0], new[1][end - 1][1]) for _, _, _, start, end in edits if start < end),
    )
