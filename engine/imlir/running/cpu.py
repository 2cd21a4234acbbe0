"""In the worker: the back end `cpu`, which calls what MLIR's execution engine has compiled."""

from __future__ import annotations

import ctypes
import math
import time
from collections.abc import Sequence
from typing import Any

from imlir.arrays import View
from imlir.running import compiling, crossing
from imlir.running.program import UNTUNED, Compiled, Outcome, Program
from imlir.running.runtime import calls
from imlir.worker import serve


def compile_program(program: Program) -> Compiled:
    return _Native(program)


class _Native(Compiled):
    def __init__(self, program: Program) -> None:
        code = self._executable = compiling.compile_for_cpu(program)
        self.tuned_from = math.inf if code.is_tuned else code.tuned_from
        self.served_by = "cpu, tuned" if code.is_tuned else "cpu"
        if code.offloaded:
            self.served_by += f", with XLA for {', '.join(code.offloaded)}"
        if code.tuning_failure:
            self.served_by += UNTUNED + code.tuning_failure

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
            returned = crossing.outgoing(frame.unpack_results(results), frame.results, shared, running.result_blocks)
            return returned, seconds, 0.0
