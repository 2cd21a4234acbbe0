"""Time the parts of a call, with as many timers as it can bear."""

from __future__ import annotations

import itertools
import statistics
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from imlir.execution import timing
from imlir.execution.runner import Callee, Runner
from imlir.shared.errors import Error
from imlir.shared.protocol import requests
from imlir.shared.protocol.profiles import MOST_TIMED_VISITS, Layout, Reading, Timers

_VISIT_SECONDS = 60e-9
"""About what it costs to read the clock twice."""
_MOST_OVERHEAD = 0.1
_SECONDS = 0.6
_LEAST_ROUNDS = 3
_MOST_ROUNDS = 300


@dataclass(frozen=True)
class PartTimes:
    layout: Layout
    visits: Mapping[int, int]
    seconds: Mapping[int, float]
    """By the numbers of the parts, without what the timers cost."""
    untimed_seconds: float
    """The median time of the call without timers."""
    served_by: str


def measure(runner: Runner, callee: Callee, arguments: Sequence[object], start: Callee | None) -> PartTimes:
    """`start` is the input of the trace, if `callee` is one of its stages."""
    if (backend := runner.settings.backend) != "cpu":
        raise Error(f"calls on `{backend}` cannot be profiled", help="write `:set backend cpu` first")
    plain = timing.rehearsal(runner, callee, arguments, None)
    if not (first := plain()).served_by.startswith("cpu"):
        message = f"only calls on `cpu` can be profiled, and this one ran on {first.served_by}"
        raise Error(message, callee.span, help="`:time` times the whole call")
    expected = first.kernel_seconds if first.kernel_seconds > 0.1 else min(plain().kernel_seconds for _ in range(3))
    timers = Timers(uuid.uuid4().hex, start.source if start and isinstance(start.source, bytes) else None)
    timed = timing.rehearsal(runner, replace(callee, timers=timers), arguments, None)

    def sample() -> tuple[float, dict[int, Reading]]:
        return timed().kernel_seconds, runner.worker.call("profiling", requests.read_timers(timers.token))

    if untimed := _too_frequent(sample()[1], expected):
        timers = replace(timers, token=uuid.uuid4().hex, untimed=untimed)
        timed = timing.rehearsal(runner, replace(callee, timers=timers), arguments, None)
    # The two take turns, so that a change in the machine's load meets both.
    rounds = [(sample(), plain().kernel_seconds) for _ in range(_LEAST_ROUNDS if expected < 1 else 1)]
    end = time.perf_counter() + _SECONDS - 2 * expected * len(rounds)
    while len(rounds) < _MOST_ROUNDS and time.perf_counter() < end:
        rounds.append((sample(), plain().kernel_seconds))
    samples, plains = [taken for taken, _ in rounds], [seconds for _, seconds in rounds]
    question = timers.token, runner.program(start or callee), timing.shapes_of(arguments)
    layout = runner.worker.call("counting operations", requests.timed_parts(*question), runner.passes.services)
    visits = {number: reading.visits for number, reading in samples[-1][1].items()}
    seconds = _typical(samples, entry=layout.parts[0].number)
    return PartTimes(layout, visits, seconds, statistics.median(plains), first.served_by)


def _too_frequent(readings: Mapping[int, Reading], seconds: float) -> frozenset[int]:
    """The parts that are entered most, until the timers of the others take only a small share of `seconds`."""
    affordable, most = _MOST_OVERHEAD * seconds / _VISIT_SECONDS, 1
    for visits, alike in itertools.groupby(sorted(reading.visits for reading in readings.values())):
        affordable -= sum(alike)
        if affordable >= 0 and visits <= MOST_TIMED_VISITS:
            most = max(visits, 1)
    return frozenset(number for number, reading in readings.items() if reading.visits > most)


def _typical(samples: list[tuple[float, dict[int, Reading]]], entry: int) -> dict[int, float]:
    """The mean of the runs nearest the median, as the medians of the parts would not add up."""
    samples, cut = sorted(samples, key=lambda sample: sample[0]), len(samples) * 2 // 5
    middle = samples[cut : len(samples) - cut]
    seconds = dict.fromkeys(middle[0][1], 0.0)
    for total, readings in middle:
        # Getting into and out of compiled code is charged to the function.
        seconds[entry] += total - sum(reading.seconds for reading in readings.values())
        for number, reading in readings.items():
            seconds[number] += reading.seconds - reading.overhead
    return {number: max(spent, 0) / len(middle) for number, spent in seconds.items()}
