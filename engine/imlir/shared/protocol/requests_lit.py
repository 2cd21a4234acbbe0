"""The requests of lit tests."""
# mypy: disable-error-code="empty-body"

from __future__ import annotations

from typing import TYPE_CHECKING

from imlir.shared.protocol.channel import answered_by

if TYPE_CHECKING:
    from imlir.shared.protocol.opt import OptFlags, OptOutcome
    from imlir.shared.protocol.passes import Extensions


@answered_by("worker.passes.opt")
def run_opt(source: str | bytes, flags: OptFlags, extensions: Extensions) -> OptOutcome: ...


@answered_by("worker.backends.c.source")
def emit_c(bytecode: bytes, extensions: Extensions) -> str: ...
