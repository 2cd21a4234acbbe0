"""What the session tells the worker about a function that is to run."""

from __future__ import annotations

from dataclasses import dataclass

from imlir.errors import Span
from imlir.lowering.rules import Rule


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
