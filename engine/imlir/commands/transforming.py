"""Commands that start a trace, or go on with one."""

from __future__ import annotations

from collections.abc import Callable

from imlir.commands.looking import without_outer_module
from imlir.commands.table import TARGET, Request, command
from imlir.commands.walk import Walk
from imlir.errors import Error
from imlir.lowering.rules import LEVELS
from imlir.trace import Trace
from imlir.views import traces, view
from imlir.views.view import View


@command("Transform", ":canonicalize [TARGET]", "fold and simplify a copy", "<target>")
def _canonicalize(request: Request) -> View:
    return _apply(request, request.match(TARGET)[1], "canonicalize")


@command(
    "Transform",
    ":pass [TARGET] PIPELINE",
    "run passes on a copy: names, mlir-opt flags or a textual pipeline",
    "<target> <pass>",
)
def _pass(request: Request) -> View:
    target, pipeline = request.match(rf"{TARGET}(?![@%])(\S.*?)").groups()
    return _apply(request, target, pipeline)


@command(
    "Transform",
    f":lower [TARGET] [to {'|'.join(LEVELS)}]",
    "lower a copy, with the passes that it needs",
    f"<target> to {' '.join(LEVELS)}",
)
def _lower(request: Request) -> View:
    target, level = request.match(rf"{TARGET}(?:to\s+(\w+))?").groups()
    return extend(request, target, lambda trace: trace._lowered(level or "llvm"), with_scripts=False)


def _apply(request: Request, target: str | None, pipeline: str) -> View:
    listing = extend(request, target, lambda trace: trace._applied(pipeline))
    assert request.console.walk is not None
    result = request.console.walk.trace.stages[-1]._printed(elide=True)
    return View.lines([listing, view.code(without_outer_module(result))])


def extend(request: Request, target: str | None, grow: Callable[[Trace], Trace], with_scripts: bool = True) -> View:
    """With a target it starts a trace; without one it goes on from the current stage, if there is one."""
    console, core = request.console, request.session._core
    walk = console.walk
    if target or walk is None or not walk.is_current:
        chosen = request.target(target)
        walk = Walk(Trace(core, core.select(chosen, with_scripts=with_scripts)), 0, chosen, with_scripts)
    start = walk.position + 1
    try:
        trace = grow(walk.up_to_here())
    except Error as error:
        if error.trace and len(error.trace.stages) > start:
            console.show(traces.overview(error.trace, start))
            console.walk = Walk(error.trace, len(error.trace.stages) - 1, walk.target, walk.with_scripts)
        raise
    console.walk = Walk(trace, len(trace.stages) - 1, walk.target, walk.with_scripts)
    return traces.overview(trace, start)
