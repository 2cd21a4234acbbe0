"""Tell a front end what long work is doing."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

PATIENCE = 1.0
"""Seconds of silent work, after which it is shown."""
TICK = 0.2


class Progress:
    def __init__(self) -> None:
        self.show: Callable[[str | None], None] | None = None
        """Set by a front end: puts up a line of status in place of the last, or takes it down."""
        self._doing: list[str] = []
        self._started = self._due = 0.0
        self._is_up = False

    @contextmanager
    def during(self, doing: str) -> Iterator[None]:
        """Work inside other work counts from the start of the outermost."""
        if not self._doing:
            self._started = time.monotonic()
            self._due = self._started + PATIENCE
        self._doing.append(doing)
        try:
            yield
        finally:
            self._doing.pop()
            if not self._doing:
                self.hide()

    def tick(self, announced: Callable[[], str]) -> None:
        """Call this at least every `TICK` while waiting. `announced` may know more exactly what is being done."""
        if self.show and (now := time.monotonic()) >= self._due:
            self._due, self._is_up = now + TICK, True
            self.show(f"{announced() or self._doing[-1]} ... {now - self._started:.0f} s")

    def hide(self) -> None:
        """Make way for output, which shows well enough that the work goes on."""
        self._due = time.monotonic() + PATIENCE
        if self._is_up and self.show:
            self._is_up = False
            self.show(None)
