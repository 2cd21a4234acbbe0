"""What a list of stages says of each. For the stage of a log, it comes from the text, so that nothing is parsed."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from imlir.trace.logs.stages import LogStage, TextStage
from imlir.trace.snapshots import Snapshot


class Outline(NamedTuple):
    ops_before: Counter[str] | None
    """`None` if there is nothing to compare with."""
    ops: Counter[str]
    remark: str = ""
    seconds: float | None = None


def outline(stage: Snapshot) -> Outline:
    if isinstance(stage, TextStage):
        before, after = stage.counts
        return Outline(None if stage.change.old is None else before, after)
    record, parent = stage.record, stage.parent
    return Outline(
        parent.record.ops if parent else None, record.ops, record.remark, record.seconds if record.step else None
    )


def has_changed(stage: Snapshot) -> bool:
    return stage.changed if isinstance(stage, TextStage) else stage.record.changed


def notes(stage: Snapshot) -> tuple[str, ...]:
    return stage.notes if isinstance(stage, TextStage) else stage.record.notes


def is_folded(stage: Snapshot) -> bool:
    """Most passes of a real compiler change nothing, so lists and steps pass over those of a log."""
    if not isinstance(stage, LogStage) or stage.parent is None:
        return False
    return not (stage.changed or stage.dump.header.has_failed)
