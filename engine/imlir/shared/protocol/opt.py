"""One run of the bindings in the role of `mlir-opt`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from imlir.shared.syntax.pipelines import Step


@dataclass(frozen=True)
class OptFlags:
    steps: tuple[Step, ...] = ()
    unregistered: bool = False
    generic: bool = False
    debuginfo: bool = False
    local_scope: bool = False
    bytecode: bool = False


class Said(NamedTuple):
    """A diagnostic in MLIR's own words."""

    severity: str
    line: int
    """0 if it has no place."""
    column: int
    message: str


class OptOutcome(NamedTuple):
    output: bytes | None
    """`None` if the parser or a pass failed."""
    said: list[Said]
    printed: bytes = b""
    """What the passes wrote to standard error."""
