"""To be written."""

from __future__ import annotations

from imlir.trace.snapshots import Branch, Snapshot


def rewrites(stage: Snapshot) -> Branch:
    raise NotImplementedError
