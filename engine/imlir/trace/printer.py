"""Print stages with the user's own tool. Starting it costs more than printing, so one process prints several."""

from __future__ import annotations

import re
from collections.abc import Sequence

from imlir.client.tool import Tool
from imlir.core import printing
from imlir.core.core import Core
from imlir.shared.protocol.modules import Origin, Place
from imlir.shared.syntax.generic import without_outer_module
from imlir.shared.syntax.tokens import STRING, unquoted

_BYTES_PER_RUN = 1 << 20
_POSITION = re.compile(rf"({STRING}):(\d+):\d+|{STRING}")
_TRAILER = re.compile(rf"(?:{STRING}|[^\"])* loc\(((?:{STRING}|[^\"])*)\)")


class Printer:
    """For the stages of one run. It holds what the tool has printed of them."""

    def __init__(self, core: Core, tool: Tool, sources: Sequence[bytes]) -> None:
        self._core, self._tool = core, tool
        self._sources = list(dict.fromkeys(sources))
        self._printed: dict[tuple[bytes, bool, bool], str | None] = {}

    def text(self, source: bytes, elide: bool, located: bool = False) -> str | None:
        """`None` if the tool cannot read it."""
        elide = elide and any(b"dense" in each or b"sparse<" in each for each in self._sources)
        if (source, elide, located) not in self._printed:
            at = self._sources.index(source)
            batch, size = [source], len(source)
            for other in sorted(self._sources, key=lambda other: abs(self._sources.index(other) - at))[1:]:
                if (other, elide, located) not in self._printed and (size := size + len(other)) < _BYTES_PER_RUN:
                    batch.append(other)
            texts = printing.by_tool(self._core.worker, self._tool, batch, elide=elide, located=located)
            self._printed |= {(each, elide, located): text for each, text in zip(batch, texts, strict=True)}
        return self._printed[source, elide, located]

    def origins(self, source: bytes) -> list[Origin] | None:
        """It is printed again, with locations, and the lines correspond."""
        shown, located = self.text(source, True), self.text(source, True, located=True)
        if shown is None or located is None:
            return None
        lines = shown.rstrip("\n").split("\n")
        aliases = next((at for at, line in enumerate(lines) if not line.startswith(("#", "!"))), 0)
        by_line = [*[()] * aliases, *places_by_line(located)]
        bare = without_outer_module(shown)
        if bare != shown:
            del by_line[aliases]
        lines = bare.rstrip("\n").split("\n")
        return [Origin(*pair) for pair in zip(lines, by_line + [()] * len(lines), strict=False)]


def places_by_line(located: str) -> list[tuple[Place, ...]]:
    """For text with locations and without aliases. The location of an op with regions follows its last brace."""
    by_line: list[tuple[Place, ...]] = []
    openers: dict[int, int] = {}
    for number, line in enumerate(located.rstrip("\n").split("\n")):
        by_line.append(())
        indent = len(line) - len(line.lstrip())
        if not line.lstrip().startswith(("}", "^", "]", ")")):
            openers.setdefault(indent, number)
        if line.endswith(")") and (trailer := _TRAILER.fullmatch(line)):
            places = [(unquoted(file), int(row)) for file, row in _POSITION.findall(trailer[1]) if file and int(row)]
            by_line[openers.pop(indent, number)] = tuple(dict.fromkeys(places))
    return by_line
