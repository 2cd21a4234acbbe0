"""How a command of a RUN line ended."""

from __future__ import annotations

from dataclasses import dataclass

from imlir.views.view import View


@dataclass(frozen=True)
class Failure:
    report: View
    line: int | None = None
    """The line of the test that is at fault, if the message names one."""
    is_of_check: bool = False
    """Otherwise it is the tool that failed."""


@dataclass(frozen=True)
class Exit:
    status: int
    """Negative for a signal."""
    out: bytes = b""
    err: bytes = b""
    failure: Failure | None = None
    """Set where there is more to say than `err` does."""
