"""A trace as a list of stages, and what a pass does to the count of ops."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

from imlir.passes.manager import Passes
from imlir.shared.errors import counted
from imlir.shared.syntax.pipelines import Step
from imlir.trace.suggest import Suggestions
from imlir.trace.views import stepper
from imlir.views import view
from imlir.views.view import ACCENT, ERROR, FAINT, STRONG, View

if TYPE_CHECKING:
    from imlir.trace.stages import Stage, Trace

_LISTED = 4
_STEPPER_OPS = 1500


def overview(
    trace: Trace,
    start: int = 1,
    current: Stage | None = None,
    names: Mapping[str, Stage] = {},
    budget: int = _STEPPER_OPS,
) -> View:
    """The stages from `start` on, each on two lines. In HTML they open, as far as `budget` ops go."""
    stages = trace.stages[start:]
    width = max((len(stage.name) for stage in stages), default=0)
    steps = []
    for number, stage in enumerate(stages, start):
        pointer = (ACCENT, ">" if stage is current else " ")
        first = View.of(pointer, headline(number, stage, width), (ACCENT, _labels(stage, names)))
        steps.append((number, View.lines([first, _purpose_line(stage)]), stage))
    listed = view.fitted(View.lines(heading for _, heading, _ in steps))
    lines = [View(listed.pieces, lambda: stepper.markup(steps, budget, current))] if steps else []
    if trace._failure and trace._failure.step:
        lines.append(
            View.of(f" {len(trace.stages):2} ", (STRONG, f"{trace._failure.step.name:{width}}  "), (ERROR, "failed"))
        )
    return View.lines(lines) if lines else View.of((FAINT, "no pass is needed"))


def branch(label: str, other: Trace, current: Trace, names: Mapping[str, Stage]) -> View:
    """On one line, the stages that `current` does not share."""
    shared = sum(stage in current.stages for stage in other.stages)
    own = ", ".join(stage.name + _labels(stage, names) for stage in other.stages[shared:])
    return View.of((ACCENT, label), (FAINT, f" from stage {shared - 1}: " if shared else " from another input: "), own)


def _labels(stage: Stage, names: Mapping[str, Stage]) -> str:
    return "".join(f" [{name}]" for name, named in names.items() if named is stage)


def heading(number: int, stage: Stage, width: int = 0) -> View:
    """The headline, over a line on what the pass is for."""
    return view.fitted(View.lines([headline(number, stage, width), _purpose_line(stage)]))


def _purpose_line(stage: Stage) -> View:
    lines = [View.of((FAINT, f"    {stage._summary}"))] if stage._summary else []
    return View.lines([*lines, *(View.of("    ", note(text)) for text in stage._record.notes)])


def note(text: str) -> View:
    return View.of((ACCENT, "note: "), text)


def headline(number: int, stage: Stage, width: int = 0) -> View:
    record = stage._record
    if stage._parent is None:
        outcome = ", ".join(f"{name} {count}" for name, count in by_dialect(record.ops).most_common())
    elif record.changed:
        outcome = effect(stage._parent._record.ops, record.ops)
    else:
        outcome = f"no change: {record.remark}" if record.remark else "no change"
    time = f"{record.seconds * 1000:7.1f} ms  " if record.step else " " * 12 * bool(width)
    return View.of(f"{number:2} ", (STRONG, f"{stage.name:{width}}"), (FAINT, time or "  "), outcome)


def purpose(step: Step | None, passes: Passes) -> str:
    return passes.extensions.find(step).summary if step else ""


def by_dialect(ops: Counter[str]) -> Counter[str]:
    dialects: Counter[str] = Counter()
    for name, count in ops.items():
        dialects[name.partition(".")[0]] += count
    return dialects


def effect(before: Counter[str], after: Counter[str]) -> str:
    """By dialect; or by op, where no dialect has more or fewer."""
    for old, new in ((by_dialect(before), by_dialect(after)), (before, after)):
        names = [name for difference in (old - new, new - old) for name, _ in difference.most_common()]
        if names:
            more = [f"and {len(names) - _LISTED} more"] if len(names) > _LISTED else []
            return ", ".join([*(f"{name} {old[name]} -> {new[name]}" for name in names[:_LISTED]), *more])
    return "the same ops, with other operands, types, attributes or order"


def suggested(stage: Stage, found: Suggestions) -> View:
    firsts = [name for name in found.effects if name not in found.twins]
    width = max(map(len, firsts), default=0)
    lines = []
    for name in firsts:
        lines.append(View.of((STRONG, f"{name:{width}}  "), effect(stage._record.ops, found.effects[name])))
        twins = ", ".join(twin for twin, first in found.twins.items() if first == name)
        said = [purpose(Step(name), stage._core.passes), f"the same here: {twins}" if twins else ""]
        remark = textwrap.fill("; ".join(filter(None, said)), 110, break_on_hyphens=False)
        lines += [View.of((FAINT, textwrap.indent(remark, "    ")))] if remark else []
    lines = lines or [View.of((FAINT, "no pass would change it"))]
    if found.crashed:
        crashed = f"{counted(len(found.crashed), 'pass', 'passes')} crashed or hung on it: "
        lines.append(View.of((ERROR, crashed), ", ".join(found.crashed)))
    return View.lines(lines)
