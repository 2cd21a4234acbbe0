"""A broken pass, or the program that it made, may never end."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from collections.abc import Iterator

from imlir.client.process import Worker
from imlir.shared.errors import Crash
from imlir.shared.protocol import requests

_SLACK = 5.0
_SLOWDOWN = 20
_TICK = 0.05


class Overdue(Crash):
    """The worker was ended because it took too long."""


def patience(usual_seconds: float, slack: float | None = None) -> float:
    return (slack or _SLACK) + _SLOWDOWN * usual_seconds


@contextlib.contextmanager
def deadline(worker: Worker, seconds: float | None, doing: str = "") -> Iterator[None]:
    """With `doing`, only the time counts for which the worker has announced just that."""
    if seconds is None:
        yield
        return
    expired, done = threading.Event(), threading.Event()
    # A worker that has just been replaced takes a while to start.
    worker.call("starting", requests.verify(""))
    pid = worker.pid

    def watch(left: float) -> None:
        while left > 0:
            if done.wait(_TICK):
                return
            left -= _TICK * (not doing or worker.arena.status() == doing)
        expired.set()
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    timer = threading.Thread(target=watch, args=[seconds])
    timer.start()
    try:
        yield
    except Crash:
        if expired.is_set():
            raise Overdue(f"it was still running after {seconds:.0f} s") from None
        raise
    finally:
        done.set()
        timer.join()
        if expired.is_set():
            worker.stop()
