"""`:time`: back ends, or stages, side by side."""

from __future__ import annotations

from collections.abc import Mapping

from imlir.commands.step import current_walk
from imlir.commands.table import SYMBOL, Request, command
from imlir.execution.timing import Timing
from imlir.shared.errors import Error
from imlir.store.settings import BACKENDS
from imlir.trace.stages import Stage
from imlir.views import view
from imlir.views.view import FAINT, STRONG, View


@command(
    "Run",
    ":time [@f](ARGS) [STAGE...] [on BACKEND...]",
    "time a function, or stages of the trace, side by side",
    f"<target> on {' '.join(BACKENDS)}",
)
def _time(request: Request) -> View:
    pattern = rf"({SYMBOL})?\s*(?:\((.*)\))?((?:\s*(?!on\b)\b[\w.-]++)*+)(?:\s*\bon((?:[\s,]+\w+)+))?"
    name, arguments, stages, backends = request.match(pattern).groups()
    if name and stages:
        raise Error(
            "`:time` takes a function or stages, not both", help=f"write `:lower {name}`, then `:time (ARGS) 0 last`"
        )
    targets: Mapping[str, str | Stage] = {name: name} if name else _stages(request, stages.split())
    values = request.evaluate(f"[{arguments or ''}\n]")
    return _table(
        [
            (label, request.session.time(target, *values, backend=backend))
            for label, target in targets.items()
            for backend in (backends.replace(",", " ").split() if backends else [None])
        ]
    )


def _stages(request: Request, references: list[str]) -> dict[str, Stage]:
    """By default, the input and the current stage."""
    walk = current_walk(request)
    stages = [*map(walk.find, references)] or [walk.trace.stages[0], walk.stage]
    return {f"{walk.spelled(stage)} {stage.name}": stage for stage in stages}


def _table(timings: list[tuple[str, Timing]]) -> View:
    rows: list[dict[str, View | str]] = [
        {
            "": View.of((STRONG, label)),
            "on": timing.served_by.partition(", as")[0],
            "compile": _duration(timing.compiling),
            "kernel": View.of((STRONG, _duration(timing.kernel))),
            "spread": f"{_duration(min(timing.samples))} to {_duration(max(timing.samples))}",
            "runs": str(len(timing.samples)),
            "transfers": _duration(timing.transfers) if timing.transfers else "",
            "whole call": _duration(timing.call),
            "GFLOP/s": f"{timing.gflops:.3g}" if timing.gflops else "",
            "speed-up": f"{timings[0][1].kernel / timing.kernel:.2f}x" if len(timings) > 1 else "",
        }
        for label, timing in timings
    ]
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    head = [View.of((FAINT, column)) for column in columns]
    return view.table([head, *([row[column] for column in columns] for row in rows)])


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"
