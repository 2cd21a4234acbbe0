"""What a back end makes of a program."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

Outcome = tuple[list[Any], float, float]
"""A call's results, its seconds of computing, and its seconds of copying to and from a device."""


class Compiled(ABC):
    served_by: str
    """The back end's name, and any help that it takes."""
    compile_seconds = 0.0
    tuned_from = math.inf
    """The `dynamic_size` from which it is worth compiling again."""

    @abstractmethod
    def __call__(self, arguments: Sequence[Any], shared: Sequence[bool]) -> Outcome:
        """Arguments and results are arrays, addresses or views of the arena. A `shared` result keeps its aliasing."""
