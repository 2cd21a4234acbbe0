"""The trace that commands are working on."""

from __future__ import annotations

from dataclasses import dataclass

from imlir.building.definitions import Slot
from imlir.errors import Error
from imlir.trace import Trace


@dataclass
class Walk:
    trace: Trace
    position: int
    target: str | Slot | None
    with_scripts: bool

    @property
    def is_current(self) -> bool:
        """Editing what a trace started from ends it."""
        try:
            return (
                self.trace._core.select(self.target, with_scripts=self.with_scripts).text == self.trace._selection.text
            )
        except Error:
            return False

    def up_to_here(self) -> Trace:
        return Trace(self.trace._core, self.trace._selection, self.trace.stages[: self.position + 1])
