"""To be written."""

from __future__ import annotations

import os

from imlir.trace.snapshots import Branch


def export(trace: Branch, path: str | os.PathLike[str]) -> None:
    raise NotImplementedError
