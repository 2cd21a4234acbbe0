"""A trace as a list of stages."""

from __future__ import annotations

from collections import Counter

from imlir.trace import Trace
from imlir.views.view import FAINT, STRONG, View, table


def overview(trace: Trace, start: int = 1) -> View:
    """The stages from `start` on."""
    rows: list[list[View | str]] = []
    for number, stage in list(enumerate(trace.stages))[start:]:
        record = stage._record
        effect = _effect(trace.stages[number - 1]._record.ops, record.ops) if record.changed else "no change"
        rows.append(
            [f"{number:2}", View.of((STRONG, stage.name)), effect, View.of((FAINT, record.remark or stage._summary))]
        )
    return table(rows) if rows else View.of((FAINT, "no pass is needed"))


def by_dialect(ops: Counter[str]) -> Counter[str]:
    dialects: Counter[str] = Counter()
    for name, count in ops.items():
        dialects[name.partition(".")[0]] += count
    return dialects


def _effect(before: Counter[str], after: Counter[str]) -> str:
    old, new = by_dialect(before), by_dialect(after)
    del old["builtin"], new["builtin"]
    fewer, more = (", ".join(name for name, _ in difference.most_common(3)) for difference in (old - new, new - old))
    return (
        f"{fewer} -> {more}" if fewer and more else f"fewer {fewer}" if fewer else f"more {more}" if more else "changed"
    )
