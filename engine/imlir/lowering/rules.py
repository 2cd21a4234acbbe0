"""The planner's rules, which `rules.toml` lists."""

from __future__ import annotations

import tomllib
from dataclasses import dataclass
from pathlib import Path

from imlir.errors import Error, did_you_mean

LEVELS = ("linalg", "memref", "loops", "cf", "llvm", "nvvm")
"""Each follows from the one before, except `nvvm`, which leaves the others after `memref`."""


@dataclass(frozen=True)
class Rule:
    pipeline: str
    """A pass, with its options."""
    removes: tuple[str, ...]
    """Op names, which may hold `*`. One that starts with `-` is an exception."""
    level: str
    """The first of `LEVELS` at which those ops must be gone."""
    why: str
    after: tuple[str, ...] = ()
    """Passes that must come first, where they have work."""
    where: str | None = None
    """A regular expression that the op's types or attributes must hold, in the generic form."""
    may_leave: bool = False
    """It rightly leaves some of those ops, such as a print of one scalar, to later passes."""

    @property
    def name(self) -> str:
        return self.pipeline.partition("{")[0]


def check_level(level: str) -> None:
    if level not in LEVELS:
        raise Error(
            f"unknown level `{level}`", help=did_you_mean(level, LEVELS) or f"the levels are {', '.join(LEVELS)}"
        )


_TABLE = tomllib.loads(Path(__file__).with_name("rules.toml").read_text(encoding="utf-8"))
PATTERNS: dict[str, str] = _TABLE["patterns"]
RULES = tuple(
    Rule(
        row["pass"],
        tuple(row["removes"]),
        level,
        row["why"],
        tuple(row.get("after", ())),
        PATTERNS.get(row.get("where"), row.get("where")),
        row.get("may_leave", False),
    )
    for level in LEVELS
    for row in _TABLE.get(level, ())
)
ROUTES = {
    name: tuple(
        Rule(row["pass"], tuple(row["needs"]), "nvvm", row["why"], (), PATTERNS.get(row.get("where"))) for row in rows
    )
    for name, rows in tomllib.loads((Path(__file__).parent / "gpu" / "routes.toml").read_text(encoding="utf-8")).items()
}


def rule_named(name: str) -> Rule:
    return next(rule for rule in RULES if rule.name == name)
