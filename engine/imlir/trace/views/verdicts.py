"""What a bisection found, in words."""

from __future__ import annotations

import numpy as np

from imlir.shared.errors import counted
from imlir.trace.bisect import Verdict
from imlir.trace.snapshots import Branch
from imlir.views import contents
from imlir.views.view import ADDED, ERROR, FAINT, View

_SHOWN_ELEMENTS = 8


def gaps(verdict: Verdict) -> list[str]:
    """What the verdict does not cover."""
    notes = [f"stage {at} could not be run: {why}" for at, why in verdict.skipped.items()]
    notes += [f"stage {at} differs where the input is undefined: {why}" for at, why in verdict.excused.items()]
    if verdict.suspects:
        notes.append(f"so the fault may be in any pass from stage {verdict.suspects[0]} to stage {verdict.culprit}")
    return notes


def of(verdict: Verdict, trace: Branch, is_made_up: bool) -> View:
    if verdict.culprit is None:
        which = ", of those that could be run" if verdict.skipped else ""
        lines = [View.of((ADDED, f"no stage of `@{verdict.entry}` differs from the input{which}"))]
    else:
        name = trace.stages[verdict.culprit].name
        lines = [
            View.of((ERROR, f"stage {verdict.culprit}, `{name}`, is the first that differs")),
            View.of(verdict.reason),
        ]
    notes = gaps(verdict)
    if verdict.baseline:
        notes.append(f"stage {verdict.baseline} stood in for the input")
    if is_made_up and verdict.arguments:
        values = ", ".join(contents.one_line(np.asarray(argument), _SHOWN_ELEMENTS) for argument in verdict.arguments)
        sets = counted(verdict.tried, "set")
        notes.append("the arguments were made up" + (f": {values}" if verdict.culprit else f", in {sets}"))
    if verdict.culprit is None and trace.failed:
        notes.append(f"the next pass, `{trace.failed.name}`, failed; `:reduce` shrinks its input")
    return View.lines([*lines, *(View.of((FAINT, note)) for note in notes)])
