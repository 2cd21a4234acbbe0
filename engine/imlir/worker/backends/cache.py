"""The cache of compiled functions, and one call of one of them."""

from __future__ import annotations

import importlib
import time
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from imlir.shared.protocol import requests
from imlir.shared.protocol.programs import Program
from imlir.worker import serve
from imlir.worker.backends.interface import Compiled

_CACHED = 256
_compiled: OrderedDict[tuple[str, str], Compiled] = OrderedDict()


def warm_up() -> None:
    """Load what the first call on the CPU would have to."""
    importlib.import_module("imlir.worker.backends.cpu")
    importlib.import_module("imlir.worker.backends.llvm.runtime").symbols()


def prepare(key: str, backend: str, program: Program | None = None) -> float:
    """Compile, and return `Compiled.tuned_from`.

    A back end is the module of this package that has its name, and a function `compile_program`.
    """
    program = program or serve.ask(requests.program())
    start = time.perf_counter()
    compiled = importlib.import_module(f"imlir.worker.backends.{backend}").compile_program(program)
    compiled.compile_seconds = time.perf_counter() - start
    _compiled[key, backend] = compiled
    if len(_compiled) > _CACHED:
        _compiled.popitem(last=False)
    return compiled.tuned_from


def call(
    key: str, backend: str, name: str, arguments: Sequence[Any], shared: Sequence[bool]
) -> tuple[list[Any], tuple[str, float, float, float]]:
    """The results, and the fields of a `CallRecord`."""
    if (key, backend) not in _compiled:
        prepare(key, backend)
    _compiled.move_to_end((key, backend))
    compiled = _compiled[key, backend]
    serve.announce(f"running {name}")
    results, kernel_seconds, transfer_seconds = compiled(arguments, shared)
    return results, (compiled.served_by, compiled.compile_seconds, kernel_seconds, transfer_seconds)
