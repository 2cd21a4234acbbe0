"""The user's own text, kept so that a later error can quote it."""

from __future__ import annotations

import linecache
from dataclasses import dataclass, field

from imlir.shared.errors import Span


@dataclass
class Sources:
    _passages: dict[str, dict[int, str]] = field(default_factory=dict)
    """For each cell or file, runs of lines by the number of their first."""

    def add(self, source: str, first_line: int, text: str) -> None:
        passages = self._passages.setdefault(source, {})
        # The newest comes last, and wins: a file may be read again after an edit.
        passages.pop(first_line, None)
        passages[first_line] = text

    def line(self, source: str, number: int) -> str | None:
        for first, text in reversed(self._passages.get(source, {}).items()):
            if 0 <= number - first <= text.count("\n"):
                return text.split("\n", number - first + 1)[number - first]
        # Python that called `session.op`. IR may name any file as a location, so only ones already read are looked at.
        return linecache.getline(source, number).rstrip("\n") or None if source in linecache.cache else None

    def quoted(self, span: Span) -> Span:
        return span if span.text is not None else span._replace(text=self.line(span.source, span.line))
