"""A dataflow graph as it crosses."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from imlir.shared.protocol.modules import Node


class Box(NamedTuple):
    """Around the nodes of a function, an op with regions, one of several regions, or one of several blocks."""

    number: int
    label: str
    folds: bool
    """Functions and ops do."""


@dataclass(frozen=True)
class BoxedNode(Node):
    """Its `kind` may also be `constant`, for a number, or `block`, for a block that branches lead to."""

    boxes: tuple[Box, ...] = ()
    """The outermost first."""
    later_inputs: tuple[int, ...] = ()
    """Positions of later nodes, such as the branch that closes a loop."""

    @property
    def sources(self) -> tuple[int, ...]:
        return *self.inputs, *self.later_inputs

    @property
    def is_op(self) -> bool:
        return self.kind not in ("argument", "block") and not self.title.startswith("end of ")
