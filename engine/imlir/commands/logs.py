"""Commands that open a compiler's log as a trace, and search any trace."""

from __future__ import annotations

from imlir.commands.table import Request, command
from imlir.commands.walk import Walk
from imlir.shared.errors import Error
from imlir.trace import find, logs
from imlir.trace.logs import stages
from imlir.trace.views import logs as log_views
from imlir.views.view import View


@command("Your own compiler", ":open [FILE]", "open a log of IR dumps, or a crash reproducer, as a trace", "<path>")
def _open(request: Request) -> View:
    console = request.console
    if request.text:
        trace = logs.open_log(request.core, request.path(), say=lambda note: None)
    elif console.log:
        trace = stages.trace_of(request.core, console.log)
    else:
        raise Error("no log has been pasted or loaded", help="write `:open FILE`")
    walk = console.walk = Walk(trace)
    if not isinstance(trace.stages[0], stages.LogStage):
        walk.go_to(trace.stages[-1])
    return log_views.opened(trace, walk.stage)


@command("Walk a trace", ":find REGEX", "list the stages at which the number of matches changes")
def _find(request: Request) -> View:
    regex = request.text
    if not regex:
        raise Error("`:find` needs a regular expression", help="write `:find linalg\\.matmul`")
    if len(regex) > 2 and regex[0] == regex[-1] in "\"'":
        regex = regex[1:-1]
    trace = request.walk().trace
    return log_views.found(trace, regex, list(find.counts(trace, regex)))
