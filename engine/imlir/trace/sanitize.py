"""To be written."""

from __future__ import annotations

from collections.abc import Sequence

from imlir.core.core import Core
from imlir.trace.snapshots import Snapshot


class Finding: ...


def check(core: Core, target: str | Snapshot, arguments: Sequence[object]) -> list[Finding]:
    raise NotImplementedError
