"""The command for the loop of rebuilding a tool."""

from __future__ import annotations

from imlir.commands.step import GROUP
from imlir.commands.table import Request, command
from imlir.commands.walk import Walk
from imlir.shared.errors import Error
from imlir.trace import rerun, stages
from imlir.trace.snapshots import Branch, Stopped
from imlir.trace.views import diffs, traces
from imlir.views import view
from imlir.views.view import ADDED, FAINT, REMOVED, STRONG, View


@command(GROUP, ":rerun", "run the trace again, as after rebuilding your tool, and name the first stage that differs")
def _rerun(request: Request) -> View:
    request.match("")
    walk = request.walk()
    try:
        return _compared(walk, stages.branch_of(stages.traced(lambda: rerun.rerun(walk.trace))))
    except Stopped as stopped:
        request.console.show(_compared(walk, stopped.branch))
        raise
    except Error as error:
        if error.trace:
            request.console.show(_compared(walk, stages.branch_of(error.trace)))
        raise


def _compared(walk: Walk, new: Branch) -> View:
    """The walk goes to the first stage that differs."""
    old, position = walk.trace, walk.position
    at, both = rerun.first_difference(old, new), min(len(old.stages), len(new.stages))
    shared = sum(stage in old.stages for stage in new.stages)
    if at is None and len(old.stages) == len(new.stages):
        # It takes the place of the old run, whose stages keep their names.
        walk.names |= {name: new.stages[old.stages.index(s)] for name, s in walk.names.items() if s in old.stages}
        walk.branches[walk.branches.index(old)] = walk.trace = new
        walk.go_to(new.stages[position])
        return View.lines([traces.overview(new, shared), View.of((STRONG, "no stage differs from the run before"))])
    walk.adopt(new)
    listing = traces.overview(new, shared)
    if at is None:
        name = max(old.stages, new.stages, key=len)[both].name
        outcome = "no longer fails" if len(new.stages) > both else "now fails"
        return View.lines(
            [listing, View.of((STRONG, f"stage {both}, `{name}`, {outcome}"), "; those before it are the same")]
        )
    before, after = old.stages[at], new.stages[at]
    walk.go_to(after)
    earlier = walk.spelled(before)
    changes = diffs.between(before, after)
    return View.lines(
        [
            listing,
            View.of((STRONG, f"stage {at}, `{after.name}`, is the first that differs from the run before")),
            View.of((REMOVED, f"--- {earlier} before\n"), (ADDED, f"+++ {at} now")),
            view.folded(changes, f"`:diff {earlier} all` shows them")
            if changes.pieces
            else View.of((FAINT, "it differs only in the names of values, or inside a large constant")),
        ]
    )
