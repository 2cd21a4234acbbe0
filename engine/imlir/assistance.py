"""Help while typing: whether a cell needs more lines, and what could come next."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from imlir import settings
from imlir.building import op_docs
from imlir.commands import COMMANDS
from imlir.core import Core
from imlir.lowering import catalog
from imlir.syntax.cell import Piece, indent_width
from imlir.syntax.tokens import symbol_reference

INDENT = 2


@dataclass(frozen=True)
class Completions:
    fragment: str
    """The text before the cursor that each choice replaces."""
    choices: dict[str, str]
    """Each with a remark, such as its type."""
    are_all: bool
    """Whether Python's completions would be out of place."""


def open_indent(pieces: list[Piece]) -> int | None:
    """If the last statement is MLIR that needs more lines, how far to indent the next."""
    last = next((piece for piece in reversed(pieces) if piece.kind != "comment"), None)
    return indent_width(last.indent) + INDENT * max(last.depth, 1) if last and last.unfinished else None


def complete(core: Core, before: str, pieces: list[Piece]) -> Completions:
    """`before` is the cell up to the cursor, and `pieces` are its scan."""
    line = before.rpartition("\n")[2].lstrip()
    last = pieces[-1] if pieces and before[pieces[-1].end :] == "" else None
    in_mlir = last is not None and last.kind == "mlir"
    fragment = re.split(r"[^\w.%@:$#!-]", line)[-1]
    if re.fullmatch(r":\w*", line) and not in_mlir:
        return _matching(line, {f":{name}": row.summary for name, row in COMMANDS.items()}, True)
    if last and last.kind == "command":
        return _command_arguments(core, line, fragment)
    if fragment[:1] in ("%", "@") and (in_mlir or fragment[0] == "%"):
        in_region = dict.fromkeys(
            re.findall(r"[%@][\w.$-]+(?=[^\w.$-])", before[last.start :]) if last and in_mlir else (), ""
        )
        return _matching(fragment, in_region | _targets(core), in_mlir)
    if fragment[:1] in ("#", "!") and in_mlir:
        return _matching(fragment, core.store.aliases, True)
    at_op = re.fullmatch(r'(?:.*[={]\s*)?"?[a-z][\w.]*' if in_mlir else r"[a-z][\w.]*", line)
    return _matching(fragment, dict.fromkeys(_ops(fragment), "") if at_op else {}, in_mlir and "$" not in line)


def _matching(fragment: str, known: dict[str, str], are_all: bool) -> Completions:
    return Completions(fragment, {text: remark for text, remark in known.items() if text.startswith(fragment)}, are_all)


def _targets(core: Core) -> dict[str, str]:
    values = {f"%{name}": ", ".join(str(slot.type) for slot in slots) for name, slots in core.store.names.items()}
    return values | {symbol_reference(name): symbol.type or "" for name, symbol in core.store.symbols.items()}


def _ops(fragment: str) -> Iterator[str]:
    dialect, dot, _ = fragment.partition(".")
    yield from op_docs.names_in(dialect) if dot else (f"{name}." for name in op_docs.dialects())


def _command_arguments(core: Core, line: str, fragment: str) -> Completions:
    name, _, arguments = line[1:].partition(" ")
    kinds = COMMANDS[name].completes if name in COMMANDS else ()
    if "<path>" in kinds:
        typed = arguments.lstrip()
        folder = os.path.dirname(typed)
        found = glob.glob(glob.escape(os.path.expanduser(typed)) + "*")
        paths = (os.path.join(folder, os.path.basename(path)) + "/" * os.path.isdir(path) for path in sorted(found))
        return Completions(typed, dict.fromkeys(paths, ""), True)
    known = {kind: "" for kind in kinds if not kind.startswith("<")}
    if "<target>" in kinds:
        known |= _targets(core)
    if "<pass>" in kinds:
        known |= catalog.summaries() | dict.fromkeys(core.toolbox.passes, "")
    if "<op>" in kinds:
        known |= dict.fromkeys(_ops(fragment), "")
    if "<command>" in kinds:
        known |= {name: row.summary for name, row in COMMANDS.items()}
    if "<setting>" in kinds:
        chosen = arguments.split()[:1] if " " in arguments.lstrip() else []
        known |= dict.fromkeys(settings.choices().get(chosen[0], ()) if chosen else settings.choices(), "")
    return _matching(fragment.lstrip("-"), known, "(" not in arguments or "<pass>" in kinds)
