"""Count a module's ops without printing it or walking it from Python."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from imlir.shared import memory_files
from imlir.shared.bindings import passmanager
from imlir.shared.ir_types import Module

_STDERR = 2


def count_ops(module: Module) -> Counter[str]:
    """The outer module is not counted."""
    manager = passmanager.PassManager.parse("builtin.module(print-op-stats{json})")
    manager.enable_verifier(False)
    with diverted_stderr() as report:
        manager.run(module.operation)
        text = os.pread(report, os.fstat(report).st_size, 0).decode(errors="replace")
    counts = Counter({name: int(count) for name, count in re.findall(r'"(.+)" : (\d+)', text)})
    return counts - Counter(["builtin.module"])


@contextmanager
def diverted_stderr() -> Iterator[int]:
    """Gives the descriptor of the file that takes what native code writes there."""
    saved, file = os.dup(_STDERR), memory_files.create()
    os.dup2(file, _STDERR)
    try:
        yield file
    finally:
        os.dup2(saved, _STDERR)
        os.close(saved)
        os.close(file)
