"""Print stages with the user's own tool. Starting it costs more than printing, so one process prints several."""

from __future__ import annotations

from collections.abc import Sequence

from imlir.client.tool import Tool
from imlir.core import printing
from imlir.core.core import Core
from imlir.shared.errors import Error
from imlir.shared.protocol.modules import Origin, Place
from imlir.shared.syntax.generic import without_outer_module

_BYTES_PER_RUN = 1 << 20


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
            try:
                texts = printing.by_tool(self._core.worker, self._tool, batch, elide=elide, located=located)
            except Error:
                # The tool is gone, as while it is being rebuilt.
                return None
            self._printed |= {(each, elide, located): text for each, text in zip(batch, texts, strict=True)}
        return self._printed[source, elide, located]

    def origins(self, source: bytes) -> list[Origin] | None:
        """It is printed again, with locations, and the lines correspond."""
        from imlir.trace.logs import locations  # Its package builds on this module.

        shown, located = self.text(source, True), self.text(source, True, located=True)
        if shown is None or located is None:
            return None
        lines = shown.rstrip("\n").split("\n")
        aliases = next((at for at, line in enumerate(lines) if not line.startswith(("#", "!"))), 0)
        by_line: list[tuple[Place, ...]] = [*[()] * aliases, *(origin.places for origin in locations.origins(located))]
        bare = without_outer_module(shown)
        if bare != shown:
            del by_line[aliases]
        lines = bare.rstrip("\n").split("\n")
        return [Origin(*pair) for pair in zip(lines, by_line + [()] * len(lines), strict=False)]
