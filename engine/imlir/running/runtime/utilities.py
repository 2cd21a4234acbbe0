"""The runner's clocks, random numbers and `verifyMemRef` family."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from ctypes import CFUNCTYPE, c_double, c_int64, c_uint64, c_void_p
from typing import Any

import numpy as np

from imlir.running import abi
from imlir.running.runtime.printing import ELEMENTS, unranked, unranked_at

_MISMATCHES_SHOWN = 10
_TOLERANCE = 1e-6
_generators: dict[int, np.random.MT19937] = {}


def _mismatches(actual: abi.Memory, expected: abi.Memory) -> int:
    """How many elements differ, or -1 if the descriptors do."""
    if (actual.view.offset, actual.view.shape, actual.view.strides) != (
        expected.view.offset,
        expected.view.shape,
        expected.view.strides,
    ):
        print("the two memrefs differ in their offsets, sizes or strides", file=sys.stderr)
        return -1
    got, wanted = actual.array, expected.array
    if got.dtype.name in ("float32", "float64"):
        with np.errstate(invalid="ignore"):
            is_same = np.isfinite(got) & np.isfinite(wanted) & (abs(got - wanted) <= _TOLERANCE * abs(wanted))
    else:
        is_same = got == wanted
    wrong = np.argwhere(~np.asarray(is_same))
    for index in map(tuple, wrong[:_MISMATCHES_SHOWN].tolist()):
        print(f"{got[index]} != {wanted[index]} at {list(index)}", file=sys.stderr)
    return len(wrong)


def _verifiers(suffix: str, element: str) -> Iterator[tuple[str, Any]]:
    def exploded(rank: int, actual: int, other_rank: int, expected: int) -> int:
        return _mismatches(unranked(element, rank, actual), unranked(element, other_rank, expected))

    def by_pointer(actual: int, expected: int) -> int:
        return _mismatches(unranked_at(element, actual), unranked_at(element, expected))

    yield f"verifyMemRef{suffix}", CFUNCTYPE(c_int64, c_int64, c_void_p, c_int64, c_void_p)(exploded)
    yield f"_mlir_ciface_verifyMemRef{suffix}", CFUNCTYPE(c_int64, c_void_p, c_void_p)(by_pointer)


def _seeded(seed: int) -> int:
    """The same stream as C++'s `std::mt19937(seed)`."""
    generator: Any = np.random.MT19937()
    generator.state = np.random.RandomState(seed % 2**32).get_state(legacy=False)
    _generators[id(generator)] = generator
    return id(generator)


def _below(handle: int, limit: int) -> int:
    return int(_generators[handle].random_raw()) * limit >> 32


def _forget(handle: int) -> None:
    _generators.pop(handle, None)


_nanoseconds = CFUNCTYPE(c_int64)(lambda: time.time_ns())

FUNCTIONS = {
    "rtclock": CFUNCTYPE(c_double)(lambda: time.time()),
    "nanoTime": _nanoseconds,
    "_mlir_ciface_nanoTime": _nanoseconds,
    "printFlops": CFUNCTYPE(None, c_double)(lambda flops: print(f"{flops / 1e9:f} GFLOPS", file=sys.stderr)),
    "rtsrand": CFUNCTYPE(c_uint64, c_uint64)(_seeded),
    "rtrand": CFUNCTYPE(c_uint64, c_uint64, c_uint64)(lambda handle, most: _below(handle, most + 1)),
    "rtdrand": CFUNCTYPE(None, c_uint64)(_forget),
    **{name: function for suffix, element in ELEMENTS.items() for name, function in _verifiers(suffix, element)},
}
