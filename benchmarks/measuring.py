"""Timing two things side by side, and printing the ratio."""

from __future__ import annotations

import shutil
import statistics
import time
from collections.abc import Callable


def seconds(action: Callable[[], object], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        action()
    return (time.perf_counter() - start) / repeats


def medians(*contenders: Callable[[], float], rounds: int) -> list[float]:
    """They take turns, so that a change in the machine's load meets all alike. The first round warms up."""
    samples = [[contender() for contender in contenders] for _ in range(rounds + 1)]
    return [statistics.median(column) for column in zip(*samples[1:], strict=True)]


def report(work: str, ours: float, peer: str, theirs: float, most: float | None = None, unit: str = "ms") -> None:
    """`most` is the target for `ours / theirs`."""
    scale, ratio = {"ms": 1e3, "MB": 1e-6}[unit], ours / theirs
    times, target = (f"1/{1 / r:.3g}" if (most or 1) < 1 else f"{r:.2f}" for r in (ratio, most or 1))
    verdict = f"target {target:<6}{'met' if ratio <= most else 'MISSED'}" if most else ""
    print(
        f"{work:<44}{ours * scale:>10.3f} {unit}   {peer:<24}{theirs * scale:>10.3f} {unit}"
        f"   ratio {times:<7} {verdict}",
        flush=True,
    )


def peer_tool(name: str) -> str:
    path = shutil.which(f"{name}-22") or shutil.which(name)
    if path is None:
        raise SystemExit(f"`{name}` is not on PATH: install Debian's mlir-22-tools")
    return path
