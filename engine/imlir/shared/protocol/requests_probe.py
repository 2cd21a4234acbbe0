"""The request of `:probe`."""
# mypy: disable-error-code="empty-body"

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from imlir.shared.protocol.channel import answered_by

if TYPE_CHECKING:
    from imlir.shared.protocol.probes import Probing
    from imlir.shared.protocol.programs import Program


@answered_by("worker.passes.instrument.probes")
def probed(program: Program, names: Sequence[str] | None, logs_all: bool) -> Probing: ...
