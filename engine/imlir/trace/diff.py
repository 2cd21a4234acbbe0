"""What changed between two printed modules. A value that only has another name or number has not changed."""

from __future__ import annotations

import bisect
import difflib
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from imlir.shared.syntax.tokens import STRING

NAME = re.compile(rf"{STRING}|//.*|([%^][\w$.-]+|#(?:map|set|loc)\d*\b)")
_FUNCTION = re.compile(rf"\w+\.func\b[^@]*(@(?:[\w$.-]+|{STRING}))")
Stretch = tuple[int, int]
_WORD = re.compile(rf"{NAME.pattern}|[\w.]+|\S")
_LOOKAHEAD = 30
_LIKENESS = 0.55
_LONGEST_COMPARED = 400
Keys = Sequence[Hashable]
Pair = tuple[int, int]
_LARGEST_TABLE = 250_000


@dataclass(frozen=True)
class Line:
    text: str
    indent: int
    shape: str
    """The text without its indentation, its comment and its names."""
    names: tuple[str, ...]
    """Of values, blocks and numbered aliases, in order."""
    entities: tuple[int, ...]
    """For each name, a number that no other value of the listing has, though regions reuse names."""
    defined: frozenset[int]
    """The entities that this line is the first to mention."""

    @property
    def function(self) -> str | None:
        """The function whose header this is."""
        return match[1] if (match := _FUNCTION.match(self.shape)) else None


def _result_count(shape: str) -> int:
    """How many of the names stand before the `=`."""
    results = re.match(r"[%:\d, ]+= ", shape)
    return results[0].count("%") if results else 0


def _read(text: str) -> list[Line]:
    """The printer's indentation gives the scopes, so this needs no parser for any op."""
    lines = []
    visible: dict[str, int] = {}
    scopes: list[tuple[int, str]] = []
    count = 0
    for row in text.rstrip("\n").split("\n") if text.strip() else ():
        body = row.lstrip(" ")
        indent = len(row) - len(body)
        depth = indent + 2 * body.startswith("^")
        while body and scopes and scopes[-1][0] > depth:
            del visible[scopes.pop()[1]]
        shape = NAME.sub(lambda m: m[1][0] if m[1] else "" if m[0][0] == "/" else m[0], body).rstrip()
        outer_names = _result_count(shape)
        names = tuple(name for name in NAME.findall(body) if name)
        first = count
        for at, name in enumerate(names):
            if name not in visible:
                visible[name] = count
                count += 1
                if name[0] != "#":
                    scopes.append((depth + 2 * (at >= outer_names and shape.endswith("{")), name))
        entities = tuple(visible[name] for name in names)
        lines.append(Line(row, indent, shape, names, entities, frozenset(range(first, count))))
    return lines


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
    old, new = _read(old_text), _read(new_text)
    pairs = _align([(keys(old), keys(new)) for keys in (_by_computation, _by_chosen_names, _by_shape)])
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
        (*_placed(line), *(name.rstrip("0123456789_") for name in line.names[: _result_count(line.shape)]))
        for line in lines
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


def _align(tiers: Sequence[tuple[Keys, Keys]]) -> list[Pair]:
    """Match the lines of two listings, in near-linear time even where thousands of them look alike.

    The pairs rise on both sides. A later tier's keys are laxer, and serve between earlier matches.
    """
    pairs: list[Pair] = []
    gaps = [(0, range(len(tiers[0][0])), range(len(tiers[0][1])))]
    while gaps:
        tier, left, right = gaps.pop()
        if not left or not right:
            continue
        old, new = (keys[span.start : span.stop] for keys, span in zip(tiers[tier], (left, right), strict=True))
        found = _common_ends(old, new) or _unique_matches(old, new)
        if not found and tier + 1 < len(tiers):
            gaps.append((tier + 1, left, right))
            continue
        if not found:
            matcher = difflib.SequenceMatcher(None, old, new, autojunk=len(old) * len(new) > _LARGEST_TABLE)
            pairs += [(left[a + k], right[b + k]) for a, b, size in matcher.get_matching_blocks() for k in range(size)]
            continue
        pairs += [(left[a], right[b]) for a, b in found]
        for (a, b), (next_a, next_b) in zip([(-1, -1), *found], [*found, (len(old), len(new))], strict=True):
            gaps.append((tier, left[a + 1 : next_a], right[b + 1 : next_b]))
    return sorted(pairs)


def _common_ends(old: Keys, new: Keys) -> list[Pair]:
    most = min(len(old), len(new))
    head = next((at for at in range(most) if old[at] != new[at]), most)
    tail = next((at for at in range(most - head) if old[-1 - at] != new[-1 - at]), most - head)
    return [*((at, at) for at in range(head)), *((len(old) - at, len(new) - at) for at in range(tail, 0, -1))]


def _unique_matches(old: Keys, new: Keys) -> list[Pair]:
    """The longest rising run of the keys that each side has once, as in patience diff."""
    in_old, in_new = Counter(old), Counter(new)
    place = {key: at for at, key in enumerate(new)}
    ends: list[int] = []
    last: list[Pair] = []
    before: dict[Pair, Pair | None] = {}
    for pair in ((at, place[key]) for at, key in enumerate(old) if in_old[key] == in_new[key] == 1):
        length = bisect.bisect(ends, pair[1])
        before[pair] = last[length - 1] if length else None
        ends[length : length + 1], last[length : length + 1] = [pair[1]], [pair]
    run = []
    link = last[-1] if last else None
    while link:
        run.append(link)
        link = before[link]
    return run[::-1]
