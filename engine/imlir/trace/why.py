"""To be written."""

from __future__ import annotations

from imlir.trace.snapshots import Snapshot
from imlir.views.view import View


def why(stage: Snapshot, value: str) -> View:
    raise NotImplementedError
