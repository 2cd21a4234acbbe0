"""The parts of a program that `:profile` times, and their times, as they cross."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from imlir.shared.errors import Span

MOST_TIMED_VISITS = 1 << 18
"""A part that one call enters more often is counted, but no longer timed."""


@dataclass(frozen=True)
class Timers:
    """Asks for a program to be compiled with a timer on each of its parts."""

    token: str
    """Names the timers in later requests."""
    input: bytes | None = None
    """For a stage, the input of its trace, whose ops the time is charged to."""
    untimed: frozenset[int] = frozenset()
    """Parts that are entered too often. Their time goes to the part around them."""


class SourceOp(NamedTuple):
    """One of the user's ops, with the body of a linalg op or a reduction as part of it."""

    name: str
    span: Span | None
    is_control: bool
    """It only runs other ops, as a loop, a call or a function does."""
    flops: int | None = 0
    """In one call, or `None` if they cannot be counted."""


class Part(NamedTuple):
    """A function, a loop or a call of the lowered program. Ops go by their position among the `SourceOp`s."""

    number: int
    head: int | None
    """The op that it was made from."""
    ops: frozenset[int]
    """Those that run while its timer does."""


class Layout(NamedTuple):
    ops: list[SourceOp]
    parts: list[Part]
    """The entry function is the first."""


class Reading(NamedTuple):
    """Of one timer, after one call."""

    visits: int
    seconds: float
    """Without the parts inside it that have timers of their own."""
    overhead: float
    """How much of that went into reading the clock."""
