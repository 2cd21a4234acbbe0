"""To be written."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from imlir.core.core import Core
from imlir.trace.snapshots import Branch, Snapshot
from imlir.views.view import View


class LitResult: ...


def run(core: Core, path: Path) -> LitResult:
    raise NotImplementedError
