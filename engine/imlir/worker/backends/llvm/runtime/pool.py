"""The runtime of the fast path, which is compiled and started when a tuned program first needs it."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Mapping
from pathlib import Path

from imlir.worker import serve
from imlir.worker.backends.llvm.runtime import native
from imlir.worker.passes.tuned import target

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES = 256 << 20


@functools.cache
def symbols() -> Mapping[str, int]:
    # The C library would hand large blocks back at once, and to fault them in again takes longer than most kernels.
    serve.libc.mallopt(_M_MMAP_THRESHOLD, _KEPT_BYTES)
    serve.libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
    found = native.compiled(Path(__file__).with_name("pool.mlir").read_text(encoding="utf-8"), {})
    ctypes.CFUNCTYPE(None, ctypes.c_int64)(found["imlir_start_pool"])(target.host.threads - 1)
    return found
