"""The origins of a dump's lines, from the locations that `--mlir-print-debuginfo` wrote in it."""

from __future__ import annotations

import re

from imlir.shared.protocol.modules import Origin, Place
from imlir.shared.syntax import dumps
from imlir.shared.syntax.tokens import STRING, unquoted

_MENTION = re.compile(rf"({STRING}):(\d{{1,9}})\b|{STRING}|(#[\w$.-]+)")
_ALIAS = re.compile(r"(?m)^(#[\w$.-]+) = (loc\(.*)\n?")


def origins(text: str) -> list[Origin]:
    aliases: dict[str, tuple[Place, ...]] = {}

    def places(located: str) -> tuple[Place, ...]:
        found: list[Place] = []
        for file, row, alias in _MENTION.findall(located):
            found += [(unquoted(file), int(row))] if file else aliases.get(alias, ())
        return tuple(dict.fromkeys(place for place in found if place[1]))

    for name, value in _ALIAS.findall(text):
        aliases[name] = places(value)
    lines: list[Origin] = []
    openers: dict[int, int] = {}
    for line in _ALIAS.sub("", text).rstrip("\n").split("\n"):
        plain, indent = dumps.without_locations(line), len(line) - len(line.lstrip())
        if not plain.lstrip().startswith(("}", "^")):
            openers[indent] = len(lines)
        lines.append(Origin(plain, ()))
        # The location of an op with regions follows its last brace.
        if plain != line and line.endswith(")"):
            at = openers.get(indent, -1)
            lines[at] = Origin(lines[at].text, places(line.rpartition(" loc(")[2]))
    return lines
