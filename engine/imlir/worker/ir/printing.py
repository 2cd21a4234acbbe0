"""IR as users read it, with the names that they chose."""

from __future__ import annotations

import itertools
import re

from imlir.shared import bindings
from imlir.shared.ir_types import Module, Operation
from imlir.shared.syntax.constants import SHOWN_ELEMENTS
from imlir.shared.syntax.names import DOLLAR, NAME_JOINER, NUMBER_MARK
from imlir.shared.syntax.tokens import STRING
from imlir.worker.ir import context, naming

_VALUE = re.compile(rf"{STRING}|%([\w.$-]+)(?:([:#])(\d+))?")


def print_module(source: str | bytes, generic: bool = False, elide: bool = False) -> str:
    """Text is the user's own IR, and bytecode is a stage."""
    return text_of(context.load(source) if isinstance(source, str) else load_stage(source), generic, elide)


def load_stage(bytecode: bytes) -> Module:
    """With the names that it is shown with."""
    module = context.load(bytecode)
    naming.settle(module)
    return module


def text_of(module: Module, generic: bool = False, elide: bool = False) -> str:
    limit = SHOWN_ELEMENTS if elide else None
    text = bindings.printed(
        module.operation, with_names=True, print_generic_op_form=generic, large_elements_limit=limit
    )
    return with_user_names(text)


def with_user_names(text: str) -> str:
    """Undo the marks with which names travel through locations."""
    restorers = {NAME_JOINER: _with_names_apart, f"%{NUMBER_MARK}": _with_own_numbers, DOLLAR: _with_dollars}
    for mark, restore in restorers.items():
        if mark in text:
            text = "".join(map(restore, re.split(r'(?m)^(?= *"?\w+\.func\b)', text)))
    return text


def to_bytecode(source: str | bytes) -> bytes:
    return bytecode_of(context.load(source))


def bytecode_of(module: Module | Operation) -> bytes:
    return bindings.bytecode(module.operation)


def _with_dollars(function: str) -> str:
    return _VALUE.sub(lambda use: use[0].replace(DOLLAR, "$") if use[1] else use[0], function)


def _with_own_numbers(function: str) -> str:
    """Turn `%$.5` back into `%5`. The values that MLIR numbered take the numbers that are left."""
    names = list(dict.fromkeys(match[1] for match in _VALUE.finditer(function) if match[1]))
    chosen = {name: number for name in names if (number := name.removeprefix(NUMBER_MARK)) != name and number.isdigit()}
    taken = set(chosen.values())
    free = (number for number in map(str, itertools.count()) if number not in taken)
    chosen |= {n: next(free) for n in names if n not in chosen and (n.isdigit() or n.startswith(NUMBER_MARK))}
    return _VALUE.sub(lambda use: use[0].replace(use[1], chosen[use[1]], 1) if use[1] in chosen else use[0], function)


def _with_names_apart(function: str) -> str:
    """Turn `%a$$b:2` back into `%a, %b`."""
    taken = {match[1] for match in _VALUE.finditer(function)}
    chosen: dict[tuple[str, int], str] = {}
    singles: dict[str, int] = {}

    def name(joined: str, number: int, hint: int) -> str:
        if (joined, number) not in chosen:
            # The printer's suffix for a name used twice lands on the last part.
            stem = re.sub(r"_\d+$", "", joined)
            parts = (stem if stem in taken else joined).split(NAME_JOINER)
            wanted = parts[min(hint, len(parts) - 1)]
            wanted = f"_{wanted}" if wanted[:1].isdigit() or not wanted else wanted
            free = next(n for n in (wanted, *(f"{wanted}_{k}" for k in range(len(taken) + 1))) if n not in taken)
            taken.add(free)
            chosen[joined, number] = free
        return "%" + chosen[joined, number]

    def replace(match: re.Match[str]) -> str:
        joined, mark, number = match.groups()
        if not joined or NAME_JOINER not in joined:
            return match[0]
        if mark == ":":
            return ", ".join(name(joined, at, at) for at in range(int(number)))
        if mark == "#":
            return name(joined, int(number), int(number))
        # An op that names its own results has them printed one by one, each with the whole label.
        stem = re.sub(r"_\d+$", "", joined)
        if (joined, 0) not in chosen:
            singles[stem] = singles.get(stem, -1) + 1
        return name(joined, 0, singles[stem] % (stem.count(NAME_JOINER) + 1))

    return _VALUE.sub(replace, function)
