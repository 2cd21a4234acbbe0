"""What a type rule is told about an op, and the table of rules."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from imlir.shared.errors import Error
from imlir.shared.syntax.types import DYNAMIC, Shape, Shaped, numbers_in, shaped


@dataclass(frozen=True)
class OpQuery:
    """An op whose result types are wanted. Types and attributes are text, as MLIR prints them."""

    name: str
    operand_types: tuple[str, ...]
    attributes: Mapping[str, str]
    yields: tuple[tuple[str, ...], ...] = ()
    """For each region, the operand types of its terminator."""
    constants: tuple[str | None, ...] = ()
    """For each operand that a small constant defines, the generic text of that op."""
    symbol_type: Callable[[str], str | None] = lambda reference: None
    """The type of a function or a global, by its `@name`."""

    def shaped(self, position: int) -> Shaped:
        text = self.operand_types[position]
        if (type_ := shaped(text)) is None:
            raise self.refusal(f"operand #{position} must be a tensor, memref or vector, not `{text}`")
        return type_

    def attribute(self, name: str) -> str:
        if name not in self.attributes:
            raise Error(f"`{self.name}` requires the attribute `{name}`")
        return self.attributes[name]

    def integer(self, name: str, default: int | None = None) -> int:
        return default if default is not None and name not in self.attributes else self.integers(name)[0]

    def integers(self, name: str, default: Sequence[int] | None = None) -> list[int]:
        """The numbers in an integer, an array or a dense attribute. A splat is as long as `default`."""
        if default is not None and name not in self.attributes:
            return list(default)
        text = self.attribute(name)
        found = numbers_in(text)
        return found * len(default) if default and re.match(r"dense<-?\d", text) else found

    def sizes(self, name: str) -> Shape:
        return tuple(None if size == DYNAMIC else size for size in self.integers(name))

    def groups(self, name: str) -> list[list[int]]:
        return [numbers_in(group) for group in re.findall(r"\[([^\[\]]*)\]", self.attribute(name)[1:-1])]

    def segment(self, index: int) -> tuple[str, ...]:
        """The types of one group of `operandSegmentSizes`."""
        sizes = self.integers("operandSegmentSizes")
        start = sum(sizes[:index])
        return self.operand_types[start : start + sizes[index]]

    def refusal(self, reason: str) -> Error:
        return Error(f"`{self.name}`: {reason}")


Types = Sequence[object] | None
"""An op's result types, or `None` where they do not follow."""
Rule = Callable[[OpQuery], Types]

RULES: dict[str, Rule] = {}
"""Keyed by a regular expression for the op's name. The first match serves."""


def rule(pattern: str) -> Callable[[Rule], Rule]:
    return lambda function: RULES.setdefault(pattern, function)
