"""What `:set` can change."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

from imlir.shared import backends
from imlir.shared.errors import Error, did_you_mean

BACKENDS = tuple(backends.BACKENDS)
_SWITCH = {"on": True, "off": False}


def _setting(default: object, summary: str, choices: tuple[str, ...] = tuple(_SWITCH)) -> Any:
    return field(default=default, metadata={"summary": summary, "choices": choices})


@dataclass
class Settings:
    backend: str = _setting("cpu", "where calls run", BACKENDS)
    checks: bool = _setting(True, "check bounds, shapes and divisors while running")
    fast: bool = _setting(True, "tune large linalg work, which may reorder sums")
    unregistered: bool = _setting(False, "accept ops of unknown dialects")
    opt: str = _setting("bundled", "the `opt` tool that parses, prints and runs passes", ("bundled",))

    def change(self, name: str, value: object) -> None:
        known = choices()
        if name not in known:
            raise Error(f"unknown setting `{name}`", help=did_you_mean(name, known) or "`:set` lists the settings")
        word = spelled(value)
        if word not in known[name] and name != "opt":
            raise Error(f"`{name}` cannot be `{word}`", help=f"write one of {', '.join(f'`{c}`' for c in known[name])}")
        setattr(self, name, _SWITCH.get(word, word))

    def rows(self) -> list[tuple[str, str, str]]:
        return [(entry.name, spelled(getattr(self, entry.name)), entry.metadata["summary"]) for entry in fields(self)]


def choices() -> dict[str, tuple[str, ...]]:
    return {entry.name: entry.metadata["choices"] for entry in fields(Settings)}


def spelled(value: object) -> str:
    return ("on" if value else "off") if isinstance(value, bool) else str(value)
