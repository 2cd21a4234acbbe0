"""The values that a probed call watches, and how compiled code lays out its records of them.

The records are one block of the arena, so they outlive a call that fails. It starts with a clock; then each watched
value has a header, and after all the headers a log. Offsets are in bytes from the start of the block.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

RECORDS = "imlir.records"
"""The global through which compiled code reaches the block."""
WORD = 8
SMALL = 64
"""A summary of so many elements or fewer has the elements too."""
MOST_RANK, PADDING = 8, -1
"""An unranked array is recorded with so many sizes, of which those that it lacks are `PADDING`."""


class Field(IntEnum):
    """The words of a header. Two slots follow them, for the first and the latest summary."""

    RUNS = 0
    NANS = 1
    """Over all the runs that were looked at."""
    SKIPPED = 2
    """The runs that were counted, but not looked at."""
    WORK = 3
    """The elements that were looked at."""
    KEPT = 4
    """The runs that the log holds, which are the first ones. An array there follows its sizes."""
    MOST_KEPT = 5
    LOG_START = 6
    LOG_END = 7
    LOG_LIMIT = 8
    STAMPED_RUN = 9
    """Set before the call: at this run, from 1, `STAMP` takes the time from the clock."""
    STAMP = 10


class Figure(IntEnum):
    """The words of an array's summary, which its sizes and elements follow. A scalar's or a vector's is just itself."""

    RUN = 0
    """From 1. It is 0 while the summary is being written."""
    NANS = 1
    FINITE = 2
    LOW = 3
    HIGH = 4
    """An `f64`, or for integers an `i64`. NaNs do not count, and a complex number counts as its magnitude."""
    SUM = 5
    """Of the finite elements, as an `f64`."""


@dataclass(frozen=True)
class Site:
    """A value, where the program's text defines it."""

    key: str
    """`x`, or if an earlier value has that name too, `@g:x` in another function and `x/2` in the same."""
    name: str
    function: str
    line: int
    """In `Probing.text`, from 0."""
    op: str
    """The name of the op that makes it. An argument has none."""
    type: str
    marks: Sequence[tuple[int, Hashable]]
    """What may tell it again in another stage, each after a rank: the lower, the surer."""
    header: int | None = None
    """`None` if it is not watched."""
    slot_size: int = 0
    omission: str = ""
    """Why it cannot be watched."""


class Probing(NamedTuple):
    bytecode: bytes
    text: str
    """The program as it was, printed."""
    sites: Sequence[Site]
    size: int
    """Of the clock and the headers."""
