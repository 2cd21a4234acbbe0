"""The pass `erase-transform-scripts`: take out the scripts and dialect definitions, which never run."""

from __future__ import annotations

from imlir.shared import queries
from imlir.shared.ir_types import Module, Operation
from imlir.shared.protocol.passes import has_scripts


def run(module: Module) -> None:
    for op in filter(_is_script, queries.ops_in(module)):
        op.erase()


def _is_script(op: Operation) -> bool:
    members = queries.ops_in(op) if op.name == "builtin.module" else []
    return has_scripts([op.name]) or (bool(members) and all(map(_is_script, members)))
