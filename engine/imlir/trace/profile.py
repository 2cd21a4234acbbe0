"""To be written."""

from __future__ import annotations

from collections.abc import Sequence

from imlir.core.core import Core
from imlir.trace.snapshots import Snapshot


class Row: ...


def profile(core: Core, target: str | Snapshot, arguments: Sequence[object]) -> Sequence[Row]:
    raise NotImplementedError
