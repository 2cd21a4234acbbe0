"""The registry of passes. `passes.tsv` has a row for each that comes with imlir, as the bindings cannot list theirs."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Pass:
    summary: str = ""
    kind: str = "mlir"
    """The module of `worker/passes/kinds` that runs it."""
    source: str = ""
    """What that kind needs to know, such as the module that implements it."""


@functools.cache
def bundled() -> Mapping[str, Pass]:
    lines = Path(__file__).with_name("passes.tsv").read_text(encoding="utf-8").splitlines()
    return {name: Pass(*fields) for name, *fields in (line.split("\t") for line in lines)}


def names() -> list[str]:
    return list(bundled())
