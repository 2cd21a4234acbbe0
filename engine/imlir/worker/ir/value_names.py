"""What each value is called in the text that users read."""

from __future__ import annotations

import re
from collections import Counter

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.ir_types import Module, Value
from imlir.shared.syntax.names import unmarked

_MOST_ASKED = 1_000_000
"""Asking the printer for one name costs as much as the function is long. This bounds ops times questions."""


def printed(module: Module, lines: list[str | None]) -> dict[Value, str]:
    """`lines` has the first line of each op. The values of ops that are not printed have no name."""
    names: dict[Value, str] = {}
    labelled: list[Value] = []
    numbers = ir.AsmState(module.operation)
    for op, line in zip(queries.operations(module), lines, strict=True):
        if line is None:
            continue
        groups = re.findall(r"(%[^\s,:]+)(?::(\d+))?", line.partition(" = ")[0])
        spelled = [f"{name}#{at}" if count else name for name, count in groups for at in range(int(count or 1))]
        names.update(zip(op.results, spelled, strict=False))
        for argument in (argument for block in queries.blocks_of(op) for argument in block.arguments):
            label = getattr(getattr(argument, "location", None), "name_str", None)
            names[argument] = f"%{unmarked(label)}" if label else argument.get_name(numbers)
            labelled += [argument] if label and label == unmarked(label) else []
    # The printer gives a suffix to a name that is taken.
    counts = Counter(names.values())
    for argument in [each for each in labelled if counts[names[each]] > 1][: _MOST_ASKED // len(lines)]:
        names[argument] = argument.get_name(use_local_scope=True, use_name_loc_as_prefix=True)
    return names
