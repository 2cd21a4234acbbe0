"""The pass `erase-transform-scripts`."""

from __future__ import annotations

from typing import Any

from imlir.shared.protocol.passes import has_scripts


def run(module: Any) -> None:
    """The pass `erase-transform-scripts`: take out the scripts and dialect definitions, which never run."""
    for op in [op.operation for op in module.body.operations]:
        if _is_script(op):
            op.erase()


def _is_script(op: Any) -> bool:
    members = list(op.regions[0].blocks[0].operations) if op.name == "builtin.module" else []
    return has_scripts([op.name]) or (bool(members) and all(_is_script(m.operation) for m in members))
