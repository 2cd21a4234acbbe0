"""The passes by name. The bindings cannot list them, so `passes.tsv` does, and a test holds it to the bindings."""

from __future__ import annotations

import functools
from pathlib import Path


@functools.cache
def summaries() -> dict[str, str]:
    lines = Path(__file__).with_name("passes.tsv").read_text(encoding="utf-8").splitlines()
    return {name: summary for name, _, summary in (line.partition("\t") for line in lines)}


def names() -> list[str]:
    return list(summaries())
