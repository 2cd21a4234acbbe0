"""The back ends' interface: a function that is to run, and what a back end makes of it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from imlir.errors import Error, Span
from imlir.lowering.rules import Rule

Outcome = tuple[list[Any], float, float]
"""A call's results, its seconds of computing, and its seconds of copying to and from a device."""


@dataclass(frozen=True)
class Program:
    source: str | bytes
    entry: str
    inputs: tuple[str, ...]
    results: tuple[str, ...]
    """The types as the user wrote them, which decide how values are passed however far `source` is lowered."""
    span: Span | None
    globals: frozenset[str]
    """Those whose contents the session keeps between calls."""
    externals: tuple[tuple[str, str], ...]
    """The name and type of each function that the session implements in Python."""
    libraries: tuple[str, ...]
    checks: bool
    fast: bool
    rules: tuple[Rule, ...]
    """The user's own."""
    python_passes: frozenset[str]
    dynamic_size: int = 0
    """The largest size among a call's arguments, by which the work of dynamic shapes is judged."""


UNTUNED = ", on the plain path, as tuning failed: "


class Compiled(ABC):
    served_by: str
    """The back end's name, and any help that it takes."""
    compile_seconds = 0.0
    tuned_from = math.inf
    """The `dynamic_size` from which it is worth compiling again."""

    @abstractmethod
    def __call__(self, arguments: Sequence[Any], shared: Sequence[bool]) -> Outcome:
        """Arguments and results are arrays, addresses or views of the arena. A `shared` result keeps its aliasing."""


class DeviceFault(Error):
    """A GPU serves the process that made it fail no more, so the worker must be replaced."""
