"""A log of IR dumps, or a crash reproducer, as a trace."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from imlir.core.core import Core
from imlir.importers.dumps.index import Log
from imlir.passes import python
from imlir.shared.errors import Error
from imlir.trace.logs import reproducers, stages
from imlir.trace.snapshots import Branch

_HOW_TO_WRITE = "the compiler writes them to stderr: add `--mlir-print-ir-after-all 2> FILE`"


def open_log(core: Core, path: Path, say: Callable[[str], None] = python.warn) -> Branch:
    """`say` is told why a reproducer's trace ends early."""
    with core.worker.progress.during(f"reading `{path.name}`"):
        log = Log.at(path)
    if log.dumps:
        return stages.trace_of(core, log)
    if path.is_dir():
        raise Error(f"the folder `{path}` holds no IR dump", help="`--mlir-print-ir-tree-dir=FOLDER` writes them")
    if not reproducers.is_one(log):
        advice = f"`:load {path}` defines its IR" if path.suffix in (".mlir", ".mlirbc") else _HOW_TO_WRITE
        raise Error(f"`{path}` holds no IR dump, and is no crash reproducer", help=advice)
    trace = reproducers.trace_of(core, log)
    if trace.error:
        say(f"the trace of `{path}` ends at stage {len(trace.stages) - 1}: {trace.error.diagnostic.message}")
    return trace
