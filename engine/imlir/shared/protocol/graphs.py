"""A dataflow graph as it crosses."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple


class Box(NamedTuple):
    """Around the nodes of a function, an op with regions, one of several regions, or one of several blocks."""

    number: int
    label: str
    folds: bool
    """Functions and ops do."""


@dataclass(frozen=True)
class Node:
    """Of a dataflow graph."""

    title: str
    """The op's name, or a value's if it is an argument."""
    detail: str
    text: str
    """Its line of IR, indented."""
    inputs: tuple[int, ...]
    """Positions of earlier nodes."""
    kind: str = "op"
    """Or `argument`, `constant`, `block` if branches lead to it, or `region` for the ends of an op with regions."""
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
