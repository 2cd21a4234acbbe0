"""In the worker: the back end `cpu`, which calls what MLIR's execution engine has compiled."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Sequence
from typing import Any

from imlir.running import compiling, crossing
from imlir.running.arrays import View
from imlir.running.compiling import Executable
from imlir.running.program import Compiled, Outcome, Program
from imlir.running.runtime import calls
from imlir.worker import serve


def compile_program(program: Program) -> Compiled:
    return _Native(compiling.compile_for_cpu(program))


class _Native(Compiled):
    def __init__(self, executable: Executable) -> None:
        self._executable = executable
        self.served_by = f"cpu, with XLA for {', '.join(executable.offloaded)}" if executable.offloaded else "cpu"

    def __call__(self, arguments: Sequence[Any], shared: Sequence[bool]) -> Outcome:
        code, frame = self._executable, self._executable.frame
        for name, cells in code.globals.items():
            offset, is_new = serve.ask("global", name, cells.size)
            ctypes.c_uint64.from_address(cells.slot).value = crossing.arena_address() + offset
            if is_new:
                ctypes.memmove(crossing.arena_address() + offset, cells.initial, cells.size)
        with calls.Call(code.checks, code.callbacks, code.keeps_allocations) as running:
            values = [
                crossing.in_worker(value, codec.dtype) if isinstance(value, View) else value
                for value, codec in zip(arguments, frame.inputs, strict=True)
            ]
            pointers, results = frame.pack_arguments(values, running.keep)
            start = time.perf_counter()
            for function in (*code.before, code.entry, *code.after):
                running.run(function, pointers)
            seconds = time.perf_counter() - start
            return crossing.outgoing(frame.unpack_results(results), frame.results, shared), seconds, 0.0
