"""In the worker: the cache of compiled functions, and one call of one of them."""

from __future__ import annotations

import ctypes
import functools
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np

from imlir.running import abi, arrays, compiling, xla
from imlir.running.abi import Memory
from imlir.running.arrays import Array, View
from imlir.running.compiling import Executable
from imlir.running.program import Program
from imlir.running.runtime import calls
from imlir.worker import serve

_CACHED = 256
_compiled: OrderedDict[tuple[str, str], Executable | xla.Compiled] = OrderedDict()


def prepare(key: str, backend: str, program: Program | None = None) -> list[str]:
    """Compile, unless that has been done. Returns the ops that are handed to XLA."""
    if (key, backend) not in _compiled:
        program = program or serve.ask("program")
        assert program is not None
        _compiled[key, backend] = (
            compiling.compile_for_cpu(program) if backend == "cpu" else xla.compile_program(program)
        )
        if len(_compiled) > _CACHED:
            _compiled.popitem(last=False)
    _compiled.move_to_end((key, backend))
    compiled = _compiled[key, backend]
    return compiled.offloaded if isinstance(compiled, Executable) else []


def call(key: str, backend: str, name: str, arguments: Sequence[Any], shared: Sequence[bool]) -> list[Any]:
    """Arguments and results are arrays, addresses or views of the arena. A `shared` result keeps its aliasing."""
    prepare(key, backend)
    serve.announce(f"running {name}")
    compiled = _compiled[key, backend]
    if isinstance(compiled, xla.Compiled):
        inputs = [
            _in_worker(a, dtype).array if isinstance(a, View) else a
            for a, dtype in zip(arguments, compiled.dtypes, strict=True)
        ]
        return [_exported(result) for result in compiled(*inputs)]
    frame = compiled.frame
    for global_name, cells in compiled.globals.items():
        offset, is_new = serve.ask("global", global_name, cells.size)
        ctypes.c_uint64.from_address(cells.slot).value = _arena_address() + offset
        if is_new:
            ctypes.memmove(_arena_address() + offset, cells.initial, cells.size)
    with calls.Call(compiled.checks, compiled.callbacks, compiled.keeps_allocations) as running:
        values = [
            _in_worker(a, codec.dtype) if isinstance(a, View) else a
            for a, codec in zip(arguments, frame.inputs, strict=True)
        ]
        pointers, results = frame.pack_arguments(values, running.keep)
        for function in (*compiled.before, compiled.entry, *compiled.after):
            running.run(function, pointers)
        return _results(frame.unpack_results(results), frame.results, shared)


@functools.cache
def _arena_address() -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(serve.arena()))


def _in_worker(view: View, dtype: np.dtype[Any]) -> Memory:
    return Memory(View(view.base + _arena_address(), view.offset, view.shape, view.strides), dtype)


def _results(values: Sequence[Any], codecs: Sequence[abi.Codec], shared: Sequence[bool]) -> list[Any]:
    buffers = _moved_to_arena([value for value, is_shared in zip(values, shared, strict=True) if is_shared])
    results: list[Any] = []
    for value, codec, is_shared in zip(values, codecs, shared, strict=True):
        if is_shared:
            results.append(View(buffers[value.view.base], value.view.offset, value.view.shape, value.view.strides))
        elif isinstance(value, Memory):
            results.append(_exported(arrays.normalized(value.array, codec.element)))
        else:
            results.append(value)
    return results


def _exported(array: Array) -> Array | View:
    if array.nbytes <= arrays.INLINE_BYTES:
        return np.array(array, order="C")
    view = abi.contiguous(serve.ask("allocate", array.nbytes), array.shape)
    _in_worker(view, array.dtype).array[...] = array
    return view


def _moved_to_arena(buffers: Sequence[Memory]) -> dict[int, int]:
    """For the address of each allocation, its offset in the arena, to which it is copied if it is not there yet."""
    reach: dict[int, tuple[int, int]] = {}
    for buffer in buffers:
        low, high = (
            at * buffer.dtype.itemsize
            for at in arrays.extent(buffer.view.offset, buffer.view.shape, buffer.view.strides)
        )
        before = reach.get(buffer.view.base, (0, 0))
        reach[buffer.view.base] = min(low, before[0]), max(high, before[1])
    offsets = {}
    for address, (low, high) in reach.items():
        offsets[address] = address - _arena_address()
        if not 0 <= offsets[address] < len(serve.arena()):
            offsets[address] = serve.ask("allocate", high - low) - low
            ctypes.memmove(_arena_address() + offsets[address] + low, address + low, high - low)
    return offsets
