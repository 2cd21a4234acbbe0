"""To be written."""

from __future__ import annotations

from imlir.trace.snapshots import Branch


def rerun(trace: Branch) -> Branch:
    raise NotImplementedError
