"""The requests of `:check`."""
# mypy: disable-error-code="empty-body"

from __future__ import annotations

from typing import TYPE_CHECKING

from imlir.shared.protocol.channel import answered_by

if TYPE_CHECKING:
    from imlir.shared.errors import Diagnostic
    from imlir.shared.protocol.findings import Report
    from imlir.shared.protocol.programs import Program


@answered_by("worker.passes.instrument.sanitizer.run")
def sanitized(program: Program, origin: bytes | None) -> bytes: ...


@answered_by("worker.passes.instrument.sanitizer.run")
def sanitizer_report() -> Report: ...


@answered_by("worker.passes.instrument.accumulators")
def unset_accumulators(text: str) -> list[Diagnostic]: ...
