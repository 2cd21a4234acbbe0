"""To be written."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from imlir.core.core import Core
from imlir.trace.snapshots import Snapshot


class Probes: ...


def probe(core: Core, target: str | Snapshot, arguments: Sequence[object], values: Iterable[str] | None) -> Probes:
    raise NotImplementedError
