"""In the worker: which ops and types a module holds."""

from __future__ import annotations

import fnmatch
import functools
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from imlir.syntax.generic import op_names
from imlir.worker import workspace

_ELEMENTS_LOOKED_AT = 16


class Survey:
    """Read off the generic text, which is several times quicker than a walk from Python."""

    def __init__(self, module: Any) -> None:
        self.text: str = workspace.generic_text(module, large_elements_limit=_ELEMENTS_LOOKED_AT)
        self.ops = Counter(op_names(self.text)[1:])

    def matching(self, patterns: Sequence[str], where: str | None = None) -> Counter[str]:
        """The ops with such names, in whose first line the regular expression `where` is found."""
        matches = name_test(tuple(patterns))
        found = Counter({name: count for name, count in self.ops.items() if matches(name)})
        if where is None or not found:
            return found
        if not re.search(where, self.text):
            return Counter()
        lines = re.findall(rf'(?m)^ *(?:%[^"\n]* = )?"([^"\n]+)"\((?=.*(?:{where}))', self.text)
        return Counter(name for name in lines if name in found)


@functools.cache
def name_test(patterns: tuple[str, ...]) -> Any:
    """For names with `*`. A pattern that starts with `-` is an exception to the others."""
    wanted, excepted = (
        "|".join(fnmatch.translate(p.lstrip("-")) for p in patterns if p.startswith("-") == negated) or "(?!)"
        for negated in (False, True)
    )
    return re.compile(f"(?!{excepted})(?:{wanted})").match
