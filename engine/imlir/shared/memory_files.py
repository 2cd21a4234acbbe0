"""Files that have no name and live in memory."""

from __future__ import annotations

import ctypes
import os

_CLOSE_ON_EXEC = 1
# conda's builds of Python lack `os.memfd_create`.
_libc = ctypes.CDLL(None, use_errno=True)


def create() -> int:
    """The descriptor of a new one."""
    descriptor = _libc.memfd_create(b"imlir", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
