"""What opening a log shows, and what searching a trace finds."""

from __future__ import annotations

from collections.abc import Sequence

from imlir.shared.errors import counted
from imlir.trace.find import Count
from imlir.trace.logs.stages import LogStage
from imlir.trace.snapshots import Branch, Snapshot
from imlir.trace.views import traces
from imlir.views import view
from imlir.views.view import ADDED, FAINT, REMOVED, STRONG, View

_FIRST_ROWS = 20
_LONGEST_EXAMPLE = 100
_MOST_FOUND = 100


def opened(trace: Branch, current: Snapshot) -> View:
    lines = [traces.overview(trace, 0, current, rows=_FIRST_ROWS)]
    if isinstance(last := trace.stages[-1], LogStage):
        passes = {stage.name for stage in trace.stages} - {"input"}
        lines.insert(
            0, View.of(f"{counted(len(trace.stages), 'stage')}, from {counted(len(passes), 'pass', 'passes')}")
        )
        if (unfinished := last.unfinished) and not trace.error:
            lines.append(traces.note(unfinished))
        lines.append(View.of((FAINT, "`:find REGEX` names the passes that made or removed an op; `:step N` shows one")))
    return View.lines([*lines, view.diagnostic(trace.error.diagnostic) if trace.error else View()])


def found(trace: Branch, regex: str, counts: Sequence[Count]) -> View:
    counts = [count for count in counts if count.number or count.after]
    if not counts:
        return View.of((FAINT, f"no stage has a match for `{regex}`"))
    left_out = max(0, len(counts) - _MOST_FOUND)
    shown = [*counts[: _MOST_FOUND // 2], *counts[-_MOST_FOUND // 2 :]] if left_out else counts
    width = max(len(traces.title(trace.stages[count.number])) for count in shown)
    lines = [_row(trace.stages[count.number], count, width, len(str(counts[-1].number))) for count in shown]
    if left_out:
        lines.insert(_MOST_FOUND // 2, View.of((FAINT, f"... {left_out:,} more stages; `trace.find` gives them all")))
    return View.lines([*lines, _conclusion(trace, counts[0], counts[-1])])


def _row(stage: Snapshot, count: Count, width: int, digits: int) -> View:
    kind, sign = (ADDED, "+") if count.after > count.before else (REMOVED, "-")
    change = View.of((kind, f"{count.before} -> {count.after}")) if count.number else View.of(str(count.after))
    caveat = "  (the first dump of this op)" if count.number and count.is_new_op else ""
    head = View.of(f"{count.number:{digits}} ", (STRONG, f"{traces.title(stage):{width}}  "), change, (FAINT, caveat))
    example = count.example[:_LONGEST_EXAMPLE] + " ..." * (len(count.example) > _LONGEST_EXAMPLE)
    quote = View.of(" " * digits, (kind, f" {sign} " if count.number else "   "), view.code(example))
    return View.lines([head, quote if example else View()])


def _conclusion(trace: Branch, first: Count, last: Count) -> View:
    def named(count: Count) -> str:
        return f"`{trace.stages[count.number].name}` (stage {count.number})"

    start = f"first made by {named(first)}"
    if not first.number or first.is_new_op:
        start = f"first seen at {named(first)}" if first.number else "there from stage 0"
    end = f"{last.after} left at the end" if last.after else f"the last is removed by {named(last)}"
    return View.of(f"{start}; {end}")
