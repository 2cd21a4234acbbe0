"""Printed IR as lines, with each name resolved to what it stands for."""

from __future__ import annotations

import re
from dataclasses import dataclass

from imlir.shared.syntax.tokens import STRING

NAME = re.compile(rf"{STRING}|//.*|([%^][\w$.-]+|#(?:map|set|loc)\d*\b)")
_FUNCTION = re.compile(rf"\w+\.func\b[^@]*(@(?:[\w$.-]+|{STRING}))")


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

    @property
    def result_count(self) -> int:
        """How many of the names stand before the `=`."""
        results = re.match(r"[%:\d, ]+= ", self.shape)
        return results[0].count("%") if results else 0


def read(text: str) -> list[Line]:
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
        results = re.match(r"[%:\d, ]+= ", shape)
        outer_names = results[0].count("%") if results else 0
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
