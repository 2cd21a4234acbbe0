"""The processor that kernels are tuned for. A kernel is right on any processor, and only slower on another."""

from __future__ import annotations

import os
import platform
from dataclasses import dataclass
from pathlib import Path

CACHE_LINE_BITS = 512


@dataclass(frozen=True)
class Target:
    vector_bits: int
    registers: int
    threads: int


AVX512, AVX2, NEON, SSE = (512, 32), (256, 16), (128, 32), (128, 16)


def _vector_unit() -> tuple[int, int]:
    if platform.machine() == "aarch64":
        return NEON
    flags = Path("/proc/cpuinfo").read_text(encoding="utf-8").split()
    return AVX512 if "avx512f" in flags else AVX2 if "avx" in flags else SSE


host = Target(*_vector_unit(), len(os.sched_getaffinity(0)))
