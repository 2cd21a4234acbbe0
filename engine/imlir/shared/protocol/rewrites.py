"""One pass, run again to be watched, as it crosses. Rewrites and transform ops are both called events here."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from imlir.shared.errors import Span
from imlir.shared.protocol.passes import Extensions, StageRecord
from imlir.shared.syntax.pipelines import Step

BUFFERIZE, BUFFERIZE_OP = "one-shot-bufferize", "transform.bufferization.one_shot_bufferize"


class Window(NamedTuple):
    """A part of a pass. Events are counted from 0, and `None` stands for all."""

    ops: range | None = None
    """Of a transform script, in the order in which they run."""
    rewrites: range | None = None
    """Of the pass, or of the one op in `ops`."""


@dataclass(frozen=True)
class Replay:
    step: Step
    extensions: Extensions
    given: bytes
    made: bytes
    """What the pass made of `given` when it first ran."""


class Event(NamedTuple):
    name: str
    """The pattern's, or the transform op's."""
    root: str = ""
    """The name of the op that the pattern matched."""
    span: Span | None = None


@dataclass(frozen=True)
class Plan:
    """The tries before and after which the IR is wanted. A try is of one pattern on one op, or one transform op."""

    before: frozenset[int] = frozenset()
    after: frozenset[int] = frozenset()


class Moment(NamedTuple):
    bytecode: bytes | None
    """`None` if the IR did not verify then."""
    event: Event | None = None
    """What has just happened. Without one, it is whatever the pass did since the moment before."""
    is_in_sweep: bool = False
    """The greedy driver has been in charge since the last event, so nothing but its folding has happened."""


@dataclass
class Log:
    matches: list[int] = field(default_factory=list)
    """The tries that succeeded."""
    moments: list[Moment] = field(default_factory=list)
    is_greedy: bool = False
    converted: Counter[str] = field(default_factory=Counter)
    """The patterns that matched in a dialect conversion."""
    result: bytes = b""


@dataclass(frozen=True)
class Part:
    """A stage inside a pass."""

    record: StageRecord
    span: Span | None = None
    window: Window | None = None
    """Set if it may be split further."""
