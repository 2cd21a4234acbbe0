"""The functions that compiled code calls, which upstream ships as C libraries."""

from __future__ import annotations

import ctypes
import functools
from collections import ChainMap
from collections.abc import Mapping

from imlir.worker.backends.llvm.runtime import calls, native, printing, tasks, utilities


def symbols() -> Mapping[str, int]:
    """Each function's address, by name. The sanitizer's are among them once it has been loaded."""
    return ChainMap(native.addresses, _in_python())


@functools.cache
def _in_python() -> dict[str, int]:
    # The wheel itself needs this library. It has the helpers for 128-bit integers and for integer powers.
    ctypes.CDLL("libgcc_s.so.1", ctypes.RTLD_GLOBAL)
    in_python = {**printing.FUNCTIONS, **utilities.FUNCTIONS, **tasks.FUNCTIONS, **calls.FUNCTIONS}
    addresses = native.addresses_of(in_python)
    native.load(addresses)
    return addresses


@functools.cache
def libm() -> ctypes.CDLL:
    return ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)
