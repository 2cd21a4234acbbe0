"""A broken pass, or the program that it made, may never end."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from collections.abc import Iterator

from imlir.errors import Crash
from imlir.worker.process import Worker

_SLACK = 5.0
_SLOWDOWN = 20


class Overdue(Crash):
    """The worker was ended because it took too long."""


def patience(usual_seconds: float) -> float:
    return _SLACK + _SLOWDOWN * usual_seconds


@contextlib.contextmanager
def deadline(worker: Worker, seconds: float | None) -> Iterator[None]:
    if seconds is None:
        yield
        return
    expired = threading.Event()
    # A worker that has just been replaced takes a while to start.
    pid = worker.call("starting", os.getpid)

    def expire() -> None:
        expired.set()
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    timer = threading.Timer(seconds, expire)
    timer.start()
    try:
        yield
    except Crash:
        if expired.is_set():
            raise Overdue(f"it was still running after {seconds:.0f} s") from None
        raise
    finally:
        timer.cancel()
        timer.join()
        if expired.is_set():
            worker.stop()
