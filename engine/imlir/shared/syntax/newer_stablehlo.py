"""Ops from JAX that are newer than the bindings' StableHLO. The math dialect has each, with the same syntax."""

from __future__ import annotations

import re

from imlir.shared.syntax.tokens import STRING

OPS = ("exp2", "fma", "log2")
_NAME = rf"stablehlo\.({'|'.join(OPS)})"
_USE = re.compile(rf'"{_NAME}"(?=\s*\()|{STRING}|//.*|(?<![\w.$@%#!^-]){_NAME}(?=\s+%)')


def respelled(text: str, dialect: str = "math") -> str:
    """With those ops in `dialect`. Spaces after each name keep all else in its column."""

    def renamed(use: re.Match[str]) -> str:
        return use[0].replace("stablehlo", dialect).ljust(len(use[0])) if use[1] or use[2] else use[0]

    return _USE.sub(renamed, text) if re.search(_NAME, text) else text
