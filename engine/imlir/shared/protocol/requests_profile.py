"""The requests of `:profile`."""
# mypy: disable-error-code="empty-body"

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from imlir.shared.protocol.channel import answered_by

if TYPE_CHECKING:
    from imlir.shared.protocol.profiles import Layout, Reading
    from imlir.shared.protocol.programs import Program


@answered_by("worker.passes.instrument.timers")
def read_timers(token: str) -> dict[int, Reading]: ...


@answered_by("worker.passes.instrument.timers")
def timed_parts(token: str, counted: Program, shapes: Sequence[tuple[int, ...]]) -> Layout: ...
