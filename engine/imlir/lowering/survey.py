"""In the worker: which ops and types a module holds."""

from __future__ import annotations

import fnmatch
import functools
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from imlir.syntax.generic import op_names
from imlir.syntax.tokens import STRING
from imlir.worker import workspace

_ELEMENTS_LOOKED_AT = 16
_LINE = re.compile(r'^( *)(?:(?:%[^"\n]* = )?"([^"\n]+)"\(|\}\))(.*)', re.MULTILINE)


class Survey:
    """Read off the generic text, which is several times quicker than a walk from Python."""

    def __init__(self, module: Any) -> None:
        self.text: str = workspace.generic_text(module, large_elements_limit=_ELEMENTS_LOOKED_AT)
        self.ops = Counter(op_names(self.text)[1:])
        self._holders: dict[str, Counter[str]] = {}

    def matching(self, patterns: Sequence[str], where: str | None = None) -> Counter[str]:
        """The ops with such names, in whose types or attributes the regular expression `where` is found."""
        matches = name_test(tuple(patterns))
        found = Counter({name: count for name, count in self.ops.items() if matches(name)})
        if where is None or not found:
            return found
        if where not in self._holders:
            self._holders[where] = self._ops_holding(where)
        return Counter({name: count for name, count in self._holders[where].items() if name in found})

    def _ops_holding(self, pattern: str) -> Counter[str]:
        """An op with regions has its types on the line that closes them, which is indented as its first is."""
        holders: Counter[str] = Counter()
        search = re.compile(pattern).search
        opened: dict[int, str] = {}
        for indent, name, rest in _LINE.findall(self.text) if search(self.text) else ():
            opened[len(indent)] = name = name or opened[len(indent)]
            if search(rest) and search(re.sub(STRING, "", rest)):
                holders[name] += 1
        return holders


@functools.cache
def name_test(patterns: tuple[str, ...]) -> Any:
    """For names with `*`. A pattern that starts with `-` is an exception to the others."""
    wanted, excepted = (
        "|".join(fnmatch.translate(p.lstrip("-")) for p in patterns if p.startswith("-") == negated) or "(?!)"
        for negated in (False, True)
    )
    return re.compile(f"(?!{excepted})(?:{wanted})").match
