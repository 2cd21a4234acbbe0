"""To be written."""

from __future__ import annotations

from imlir.trace.snapshots import Branch, Snapshot


def find(trace: Branch, regex: str) -> list[Snapshot]:
    raise NotImplementedError
