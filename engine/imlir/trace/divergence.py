"""The first value in which the stage that `bisect` blames departs from the last good one."""

from __future__ import annotations

import contextlib
import io
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from imlir.client.deadline import deadline
from imlir.shared.arrays import Array
from imlir.shared.errors import Error
from imlir.shared.protocol.probes import Site
from imlir.trace import outcomes
from imlir.trace.bisect import Verdict
from imlir.trace.outcomes import Tolerance
from imlir.trace.recordings import Call, Recording, Series
from imlir.trace.snapshots import Branch, Snapshot

_CONTROL = ("scf.", "affine.for", "affine.parallel", "cf.", "linalg.", "llvm.br", "llvm.cond_br")
_MOST_RUNS = 1 << 14
_SLACK = 2.0
"""A stage that never ends has long made its first runs after so many seconds more than the input takes."""


@dataclass(frozen=True)
class Divergence:
    site: Site
    line: str
    run: int
    """From 1."""
    runs: int
    before: Array
    after: Array
    index: tuple[int, ...] | None
    """Of the first element that differs. `None` if the shapes do."""
    is_cut: bool
    """Some runs were not kept, so another value may have differed earlier."""


def first_divergence(trace: Branch, verdict: Verdict, tolerance: Tolerance) -> Divergence | None:
    """Only the values that both stages have are compared. `None` if those agree, or a stage cannot be probed."""
    if verdict.culprit is None or verdict.makes_poison:
        return None
    good, bad = trace.stages[verdict.last_good], trace.stages[verdict.culprit]

    def record(stage: Snapshot, stamped: dict[str, int] | None = None) -> Recording:
        with (
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
            deadline(stage.core.worker, _SLACK + verdict.seconds, f"running `@{verdict.entry}`"),
        ):
            recording = Call.of(stage.core, stage, verdict.arguments).record(
                None, most_runs=_MOST_RUNS, stamped=stamped
            )
        if isinstance(recording.failure, KeyboardInterrupt):
            raise recording.failure
        return recording

    # The verdict stands without this.
    with contextlib.suppress(Error):
        before, after = record(good), record(bad)
        pairs = list(_pairs(list(before.series.values()), list(after.series.values())))
        # A pass that changes loops changes how often values run, and then runs of one number are not the same.
        if _control(good) != _control(bad):
            pairs = [(old, new) for old, new in pairs if old.runs == new.runs]
        is_cut = bool(before.failure) or any(series.kept < series.runs for pair in pairs for series in pair)
        lines, found = after.text.split("\n"), {}
        for old, new in pairs:
            if (at := _first_run(old, new, tolerance)) is not None:
                was, now = np.asarray(old.held[at]), np.asarray(new.held[at])
                wrong = np.argwhere(outcomes.differing(was, now, tolerance)) if was.shape == now.shape else None
                index = None if wrong is None else tuple(wrong[0].tolist())
                line = lines[new.site.line].strip()
                found[new.site.key] = Divergence(new.site, line, at + 1, new.runs, was, now, index, is_cut)
        if len(found) > 1:
            times = record(bad, {key: each.run for key, each in found.items()}).series
            return found[min(found, key=lambda key: times[key].stamp or np.inf)]
        return next(iter(found.values()), None)
    return None


def _control(stage: Snapshot) -> Counter[str]:
    return Counter({name: count for name, count in stage.record.ops.items() if name.startswith(_CONTROL)})


def _pairs(before: Sequence[Series], after: Sequence[Series]) -> Iterator[tuple[Series, Series]]:
    """Two values are the same if they have one type, and share a mark that no other value of that type has."""
    marked: dict[tuple[int, Hashable], tuple[list[Series], list[Series]]] = defaultdict(lambda: ([], []))
    for side, values in enumerate((before, after)):
        for series in values:
            kind = series.type.parts and series.type.parts.kind, series.type.element
            for doubt, mark in series.site.marks:
                marked[doubt, (series.site.function, mark, kind)][side].append(series)
    taken: set[Series] = set()
    for _, (old, new) in sorted(marked.items(), key=lambda item: item[0][0]):
        if len(old) == len(new) == 1 and taken.isdisjoint(old + new):
            taken.update(old + new)
            yield old[0], new[0]


def _first_run(old: Series, new: Series, tolerance: Tolerance) -> int | None:
    """From 0. A value that takes the same contents in another order does not differ."""
    count = min(old.kept, new.kept)
    before, after = ([np.asarray(series.held[at]) for at in range(count)] for series in (old, new))
    old_bytes, new_bytes = ([array.tobytes() for array in arrays] for arrays in (before, after))
    if sorted(old_bytes) == sorted(new_bytes):
        return None
    if not new.is_array and before[0].shape == after[0].shape:
        wrong = np.argwhere(outcomes.differing(np.array(before), np.array(after), tolerance))
        return int(wrong[0, 0]) if wrong.size else None
    for at, (was, now) in enumerate(zip(before, after, strict=True)):
        if was.shape != now.shape or (old_bytes[at] != new_bytes[at] and outcomes.differing(was, now, tolerance).any()):
            return at
    return None
