"""Commands that look inside a pass."""

from __future__ import annotations

from imlir.commands.table import VALUE, Request, command
from imlir.shared.errors import counted
from imlir.trace import rewrites, why
from imlir.trace.views import traces
from imlir.views import view
from imlir.views.view import FAINT, STRONG, View

_WAY_BACK = "out"


def step_into(request: Request) -> View:
    """The inner trace is one more branch of the walk, and the stage of the pass is given the name `out`."""
    walk = request.walk()
    stage = walk.stage
    inner = rewrites.rewrites(stage)
    if not inner.stages[1:]:
        return View.of((FAINT, f"`{stage.name}` made no rewrite"))
    walk.adopt(inner)
    walk.go_to(inner.stages[0])
    back = walk.spelled(stage)
    if not isinstance(stage, rewrites.Inner):
        walk.names[back := _WAY_BACK] = stage
    title = View.of("inside ", (STRONG, stage.name), f", in {counted(len(inner.stages) - 1, 'stage')}")
    hint = f"`:step` goes to the next, `:bisect` finds the one at fault, and `:step {back}` goes back"
    return View.lines([title, view.folded(traces.overview(inner), "`:trace` lists them"), View.of((FAINT, hint))])


@command("Walk a trace", ":why %x", "say whether bufferization made %x in place, and why not", "<target>")
def _why(request: Request) -> View:
    value = request.match(f"({VALUE})")[1]
    walk = request.walk()
    # Before bufferization, the question is about what is to come.
    later = (stage for stage in walk.trace.stages[walk.position :] if why.bufferizer(stage))
    return why.why(next(later, walk.stage), value)
