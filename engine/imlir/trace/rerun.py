"""Run the passes of a trace again, as after the tool has been rebuilt, and find where the result first differs."""

from __future__ import annotations

import itertools
from dataclasses import replace

from imlir.passes.manager import Recording
from imlir.shared.errors import Error
from imlir.shared.protocol.passes import StageRecord
from imlir.trace.snapshots import Branch, Snapshot

_DIFFERS = "this is the first stage that differs from the run before"


def rerun(trace: Branch) -> Branch:
    """An edit cannot be made again, so it is kept as it was, and the passes after it start from it."""
    # Stages of another class are those of a log, or lie inside a pass.
    first = max(at for at, stage in enumerate(trace.stages) if at == 0 or type(stage) is not Snapshot)
    start, records = trace.stages[first], [stage.record for stage in trace.stages[first + 1 :]]
    if not (trace.failed or any(record.step for record in records)):
        fix = "stages of a log or of `:step into` cannot be repeated: go to one, and run `:pass`" if first else None
        raise Error("this trace has no pass to run again", help=fix)
    if trace.failed:
        records.append(replace(start.record, step=trace.failed, why=""))
    start.core.passes.tool_was_rebuilt()
    try:
        again = start.grow(lambda recording: _repeat(start, recording, records))
    except Error as error:
        if error.trace:
            _mark(trace, error.trace)
        raise
    _mark(trace, again)
    return again


def _repeat(start: Snapshot, recording: Recording, records: list[StageRecord]) -> None:
    passes = start.core.passes
    for is_asked_for, group in itertools.groupby(records, lambda each: each.step and (each.is_of_tool or not each.why)):
        if is_asked_for:
            passes.apply(recording, [record.step for record in group if record.step])
            continue
        # The planner's passes are those of the bindings.
        for record in group:
            if record.step:
                passes.apply_with(None, recording, [record.step])
                recording.records[-1] = replace(recording.records[-1], why=record.why)
            else:
                recording.finish(replace(record, notes=tuple(note for note in record.notes if note != _DIFFERS)))


def first_difference(old: Branch, new: Branch) -> int | None:
    """Among the stages that both have. Locations alone make no difference."""
    pairs = enumerate(zip(old.stages, new.stages, strict=False))
    return next((at for at, (a, b) in pairs if a is not b and not a.is_same_as(b) and a.text != b.text), None)


def _mark(old: Branch, new: Branch) -> None:
    if (at := first_difference(old, new)) is not None:
        stage = new.stages[at]
        stage.record = replace(stage.record, notes=(*stage.record.notes, _DIFFERS))
