"""A trace in HTML: a fold for each stage, with its diff and with what each source line has become.

It is made of `<details>` alone, which work in an untrusted notebook and in an exported page.
"""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING

from imlir.trace.views import diffs, sources
from imlir.views import view
from imlir.views.view import FAINT, View

if TYPE_CHECKING:
    from imlir.trace.stages import Stage

LARGEST_LISTING = 3000
"""Of a stage with more ops than this, only the diff is shown."""
Step = tuple[int, View, "Stage"]
"""A stage, after its number and its heading."""


def markup(steps: Sequence[Step], budget: int, opened: Stage | None = None) -> str:
    """Opening one stage closes the last. Printing costs time, so stages are left out after `budget` ops."""
    group, folds = uuid.uuid4().hex[:8], []
    for number, heading, stage in steps:
        budget -= stage._record.ops.total() if stage._record.changed or stage._parent is None else 0
        body = contents(stage) if budget >= 0 else View.of((FAINT, f"`:step {number}` shows this stage")).html
        folds.append(view.details(heading, body, stage is opened, group))
    return "".join(folds)


def contents(stage: Stage) -> str:
    if stage._parent is None:
        return view.folded_code(stage._shown, "`:stage all` shows them").html
    changes = diffs.between(stage._parent, stage)
    if not changes.pieces:
        return View.of((FAINT, "no change")).html
    shown = view.folded(changes, "`:diff all` shows them").html
    if stage._record.ops.total() > LARGEST_LISTING:
        return shown
    became = sources.linked(stage.origins(), stage._core.sources)
    return shown + view.details(View.of((FAINT, "what each source line has become")), became)
