"""What a checked call has found, as it crosses."""

from __future__ import annotations

from typing import NamedTuple

from imlir.shared.errors import Diagnostic


class Fault(NamedTuple):
    kind: str
    op: str
    diagnostic: Diagnostic


class Report(NamedTuple):
    faults: list[Fault]
    remarks: list[str]
    """Mostly what could not be checked."""
    has_stopped: bool
    """The call was ended at the last fault, as it could not safely go on."""
