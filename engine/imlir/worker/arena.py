"""Memory that the session owns and the worker maps, so that buffers outlive a crash.

It is one anonymous file. That has no name to leak, does not count against the size of `/dev/shm`, and takes memory
only where it is written.
"""

from __future__ import annotations

import bisect
import mmap
import os
import weakref

from imlir import memory_files
from imlir.errors import Error

SIZE = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
STATUS_BYTES = 256
"""The start of the arena holds a line on what the worker is doing, which outlives its crash."""
_ALIGNMENT = 64
# Pages below this offset are kept when freed: touching fresh shared pages costs more than copying into them.
_KEPT_BYTES = 256 << 20


class Block:
    """Bytes of the arena, which are freed with the last reference to this object."""

    def __init__(self, arena: Arena, offset: int, size: int) -> None:
        self.memory = arena.memory
        self.offset = offset
        self.size = size


class Arena:
    def __init__(self) -> None:
        self.descriptor = memory_files.create()
        weakref.finalize(self, os.close, self.descriptor)
        os.ftruncate(self.descriptor, SIZE)
        self.memory = mmap.mmap(self.descriptor, SIZE)
        self._free = [(STATUS_BYTES, SIZE)]
        self._released: list[tuple[int, int]] = []

    def status(self) -> str:
        return self.memory[:STATUS_BYTES].partition(b"\0")[0].decode(errors="replace")

    def take_status(self) -> str:
        status = self.status()
        self.memory[0] = 0
        return status

    def allocate(self, size: int) -> Block:
        while self._released:
            self._reclaim(*self._released.pop())
        rounded = max(_ALIGNMENT, -(-size // _ALIGNMENT) * _ALIGNMENT)
        for index, (start, end) in enumerate(self._free):
            if end - start >= rounded:
                self._free[index : index + 1] = [(start + rounded, end)] if end - start > rounded else []
                block = Block(self, start, size)
                # The collector may run at any point, so it only queues the range.
                weakref.finalize(block, self._released.append, (start, start + rounded)).atexit = False
                return block
        raise Error(f"out of memory: there is no room for an array of {size:,} bytes")

    def _reclaim(self, start: int, end: int) -> None:
        first_page = -(-max(start, _KEPT_BYTES) // mmap.PAGESIZE) * mmap.PAGESIZE
        if (length := end // mmap.PAGESIZE * mmap.PAGESIZE - first_page) > 0:
            self.memory.madvise(mmap.MADV_REMOVE, first_page, length)
        index = bisect.bisect(self._free, (start, end))
        if index < len(self._free) and self._free[index][0] == end:
            end = self._free.pop(index)[1]
        if index and self._free[index - 1][1] == start:
            index -= 1
            start = self._free.pop(index)[0]
        self._free.insert(index, (start, end))
