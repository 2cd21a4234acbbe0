"""In the worker: the back end `cpu`, which calls what MLIR's execution engine has compiled."""

from __future__ import annotations

import ctypes
import math
import time
from collections.abc import Sequence
from typing import Any

from imlir.arrays import INLINE_BYTES, View
from imlir.running import abi, compiling, crossing
from imlir.running.program import Compiled, Outcome, Program
from imlir.running.runtime import calls
from imlir.worker import serve


def compile_program(program: Program) -> Compiled:
    return _Native(program)


class _Native(Compiled):
    def __init__(self, program: Program) -> None:
        self._program = program
        self._compile(dynamic_size=0)

    def _compile(self, dynamic_size: int) -> None:
        start = time.perf_counter()
        code = self._executable = compiling.compile_for_cpu(self._program, dynamic_size)
        self.compile_seconds = time.perf_counter() - start
        self._awaits_sizes = not code.is_tuned and code.tuned_from < math.inf
        self.served_by = "cpu, tuned" if code.is_tuned else "cpu"
        if code.offloaded:
            self.served_by += f", with XLA for {', '.join(code.offloaded)}"

    def __call__(self, arguments: Sequence[Any], shared: Sequence[bool]) -> Outcome:
        if self._awaits_sizes:
            size = max(map(_largest_size, arguments, self._program.inputs), default=0)
            if size >= self._executable.tuned_from:
                self._compile(size)
                serve.announce(f"running `@{self._program.entry}`")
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


def _largest_size(argument: Any, type_: str) -> int:
    """An array that is small enough to travel in the message does not count."""
    if isinstance(argument, View):
        return max(argument.shape, default=0) if math.prod(argument.shape) * abi.WORD > INLINE_BYTES else 0
    return int(argument) if type_ == "index" else 0
