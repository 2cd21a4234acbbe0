"""The command that runs a FileCheck test, or opens one of its splits."""

from __future__ import annotations

from imlir.commands.table import Request, command
from imlir.commands.walk import Walk
from imlir.trace import lit
from imlir.trace.views import traces
from imlir.views import view
from imlir.views.view import FAINT, View


@command(
    "Transform",
    ":lit FILE [LINE [run LINE]]",
    "run a FileCheck test, or open the split that holds LINE as a trace",
    "<path> run",
)
def _lit(request: Request) -> View:
    file, line, run_line = request.match(r"(.+?)(?:(?:\s+|:)(\d{1,9})(?:\s+run\s+(\d{1,9}))?)?").groups()
    path = request.path(file)
    if line is None:
        return lit.shown(lit.run(request.core, path))
    show = request.console.show
    trace = lit.opened(
        request.core, path, int(line), int(run_line) if run_line else None, lambda note: show(View.of((FAINT, note)))
    )
    walk = request.console.walk = Walk(trace, len(trace.stages) - 1, unseen=1 if trace.stages[1:] else None)
    failure = view.diagnostic(trace.error.diagnostic) if trace.error else View()
    return View.lines([traces.overview(trace, 0, walk.stage), failure])
