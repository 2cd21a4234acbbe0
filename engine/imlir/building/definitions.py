"""What a session holds. IR is kept as the generic text that MLIR printed, so no handle can dangle."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from imlir.errors import Span
from imlir.syntax.tokens import Token, quoted

SESSION_FUNCTION = "__session__"
NAMES_ATTRIBUTE = "imlir.names"
"""On `@__session__`: the names that its text cannot show, each with its positions among the results."""
LABEL_JOINER = ", %"
"""Between the names in an op's label."""
NAME_JOINER = "$$"
"""A location holds one name, so the names of `%a, %b = ...` travel as `a$$b`."""
DOLLAR = "$-"
"""How a `$` of the user's own travels, so that it is taken for none of these marks."""
NUMBER_MARK = "$."
"""MLIR would print the name `0` as `%_0`, so the session value `%0` travels as `$.0`."""
UNIQUE_PREFIX = re.compile(r"(?<=%)\$\d+\$")
NEW_RESULT = "%$0$"
"""The prefix of the results of an op that is being parsed. No slot has that number."""

_serials = itertools.count(1)


def serial() -> int:
    return next(_serials)


@dataclass(eq=False, slots=True)
class Slot:
    """An SSA value: a result, a declared input or, while a region is being built, one of its values."""

    name: str | None
    """Without `%`."""
    type: str | None
    """`None` only inside a region, after a statement that MLIR will go on to refuse."""
    span: Span | None
    spelling: str = ""
    """How text that is handed to MLIR refers to it."""
    op: Op | None = None
    block: Any = None
    """The region that it belongs to, or `None` at top level."""
    constant: str | None = None
    """The generic text of its op, if that is a small constant."""
    is_inferred: bool = False
    owner: object = None
    """The store that holds it, until it is undone."""
    data: Any = None
    absence: str | None = None
    """Why it has no value, and never will."""
    memory: frozenset[Slot] = frozenset()
    """The allocations that it may point into."""
    id: int = field(default_factory=serial)

    def __post_init__(self) -> None:
        self.spelling = self.spelling or f"%${self.id}${(self.name or '').partition('#')[0]}"

    def token(self, span: Span, space: str = " ") -> Token:
        return Token("value", self.spelling, space, span, self)

    def __str__(self) -> str:
        return f"`%{self.name}`" if self.name else f"the result of `{self.op.name}`" if self.op else "a value"


@dataclass(eq=False, slots=True)
class Op:
    """A top-level op."""

    name: str
    pieces: tuple[str | int, ...]
    """Its text from the name on, without its location. A number stands for that one of `operands`."""
    operands: tuple[Slot, ...]
    """The values that its regions capture too."""
    span: Span | None
    label: str | None = None
    references: frozenset[str] = frozenset()
    is_pure: bool = True
    results: tuple[Slot, ...] = ()
    snapshot: Any = None
    """For `%a = $array`, the array. Its text is made only when the IR is asked for."""
    is_pending: bool = True
    was_interrupted: bool = False
    """It is pure, and Ctrl-C stopped it. It does not run again merely to be shown."""
    has_failed: bool = False
    """Its effects, or those of an op above it in its unit, ended in an error or were interrupted."""
    id: int = field(default_factory=serial)


@dataclass(frozen=True, eq=False)
class Symbol:
    """A function, a global, a nested module or any other op that stands beside `@__session__`."""

    name: str
    op_name: str
    text: str
    references: frozenset[str]
    type: str | None
    """A function's or a global's."""
    span: Span | None
    has_body: bool
    members: Mapping[str, Symbol]
    """The symbols inside a module."""


def location(span: Span | None, label: str | None = None) -> str:
    place = f"{quoted(span.source)}:{span.line}:{span.column}" if span else "unknown"
    return f"loc({quoted(marked(label))}({place}))" if label else f"loc({place})"


def marked(label: str) -> str:
    """A label as the name of a location."""
    names = label.replace("$", DOLLAR).split(LABEL_JOINER)
    return NAME_JOINER.join(NUMBER_MARK * name.isdigit() + name for name in names)


def unmarked(name: str) -> str:
    return LABEL_JOINER.join(part.removeprefix(NUMBER_MARK).replace(DOLLAR, "$") for part in name.split(NAME_JOINER))


def filled(pieces: Sequence[str | int], operand: Callable[[int], str]) -> str:
    return "".join(piece if isinstance(piece, str) else operand(piece) for piece in pieces)
