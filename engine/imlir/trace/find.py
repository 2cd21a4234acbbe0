"""Which passes made something, and which removed it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from imlir.shared.errors import Error
from imlir.trace.logs.stages import LogStage, TextStage
from imlir.trace.snapshots import Branch, Snapshot


class Count(NamedTuple):
    number: int
    """Of the stage."""
    before: int
    after: int
    example: str
    """A line that matches, and that has come or gone."""
    is_new_op: bool = False
    """The log shows this op for the first time, so the matches may be older than the pass."""


def find(trace: Branch, regex: str) -> list[Snapshot]:
    return [trace.stages[count.number] for count in counts(trace, regex) if count.number]


def counts(trace: Branch, regex: str) -> Iterator[Count]:
    """For stage 0, and for each at which the number of matches changes."""
    try:
        pattern = re.compile(regex, re.MULTILINE)
    except (re.error, OverflowError, RecursionError) as error:
        advice = "put a `\\` before each of `( ) [ ] { } * + ? .` that stands for itself"
        raise Error(f"`{regex}` is not a regular expression: {error}", help=advice) from None
    total, whole = 0, ""
    for number, stage in enumerate(trace.stages):
        if isinstance(stage, LogStage):
            # Only the op that was dumped is compared, as its module may be unknown.
            change = stage.change
            if change.is_cut and number:
                continue
            old, new = change.old, change.new
        else:
            if isinstance(stage.parent, TextStage):
                whole = stage.parent.reprinted.text
            old, new = whole, stage.text if not number or stage.record.changed else whole
            whole = new
        gain = 0 if old is new else _count(pattern, new) - (_count(pattern, old) if old else 0)
        if gain or not number:
            more, fewer = (new, old or "") if gain > 0 else (old or "", new)
            yield Count(number, total, total + gain, _example(pattern, more, fewer), old is None)
            total += gain


def _count(pattern: re.Pattern[str], text: str) -> int:
    return sum(1 for _ in pattern.finditer(text))


def _example(pattern: re.Pattern[str], more: str, fewer: str) -> str:
    known = {line.strip() for line in fewer.split("\n")}
    lines = [line.strip() for line in more.split("\n") if pattern.search(line)]
    return next((line for line in lines if line not in known), lines[0] if lines else "")
