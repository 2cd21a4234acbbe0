"""The source of a session, which `:save FILE.imlir` writes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from imlir.errors import Error, Span
from imlir.syntax.cell import scan

FORMAT = 1
_HEADER = re.compile(r"# imlir script, format (\d+)")


def check_format(script: str, source: str) -> None:
    """A script needs no header; one that has it may be too new."""
    if (header := _HEADER.match(script)) and int(header[1]) > FORMAT:
        message = f"this script has format {header[1]}, and this imlir reads formats up to {FORMAT}"
        raise Error(message, Span(source, 1), help="upgrade imlir")


class Transcript:
    def __init__(self) -> None:
        self.cells: list[str] = []
        self._running: list[str] = []

    @property
    def is_running(self) -> bool:
        return bool(self._running)

    def begin(self, cell: str) -> None:
        self._running.append(cell)

    def end(self, failed_at: int | None = None) -> None:
        """Of a cell that failed at a line, the statements above that line are kept. Inner cells are not."""
        cell = self._running.pop()
        if not self._running:
            self.cells.append(cell if failed_at is None else _above(cell, failed_at))

    @contextmanager
    def entry(self, line: str) -> Iterator[None]:
        """For a call that stands for one command."""
        self.begin(line)
        try:
            yield
        except BaseException:
            self.end(1)
            raise
        self.end()

    def script(self, up_to_line: int = 1) -> str:
        """`up_to_line` is where the running cell has got to."""
        cells = [*self.cells, *(_above(cell, up_to_line) for cell in self._running[:1])]
        kept = [text for cell in cells if (text := _replayable(cell))]
        # The separator keeps the units of neighbouring cells apart.
        return f"# imlir script, format {FORMAT}\n" + "\n// -----\n".join(kept) + "\n"


def _above(cell: str, line: int) -> str:
    """Whole top-level statements only."""
    offset = sum(len(text) + 1 for text in cell.split("\n")[: line - 1])
    pieces = [piece for piece in scan(cell) if not piece.indent and piece.start <= offset]
    starts = [p.start for p in pieces if not re.compile(r"(else|elif|except|finally)\b").match(cell, p.start)]
    return cell[: starts[-1]] if starts else ""


def _replayable(cell: str) -> str:
    for piece in reversed(scan(cell)):
        if not piece.indent and re.compile(r":save\b|exit\b|quit\b").match(cell, piece.start):
            cell = cell[: piece.start] + cell[piece.end + 1 :]
    return cell.strip("\n")
