"""Checks for the course's exercises. This file belongs to the notebooks, and is no part of imlir's API."""

from __future__ import annotations

import copy
import fnmatch
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

import imlir

Case = tuple[Any, ...]
"""The arguments of one call."""

_OP_NAME = re.compile(r'^\s*(?:%[^=\n]*= )?"?(\w+\.[\w.]+)', re.MULTILINE)


class Check:
    """`with check:` prints a verdict on its body. A failed `assert` there is the verdict, and stops no other cell."""

    def __init__(self, session: imlir.Session) -> None:
        self._session = session

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if error is None:
            print("✓ Correct.")
        elif isinstance(error, AssertionError | NameError | imlir.Error):
            print(f"✗ Not yet: {str(error).removeprefix('error: ')}")
            return True
        return False

    def type(self, name: str, wanted: str) -> None:
        """The type of `%value` or `@function`, as MLIR prints it."""
        found = str(self._session[name].type)
        assert found == wanted, f"`{name}` has the type `{found}`, and should have `{wanted}`."

    def function(self, name: str, like: Callable[..., Any], cases: Iterable[Case], backend: str | None = None) -> None:
        """`@function` returns what `like` returns, and leaves its arguments as `like` does."""
        for case in cases:
            ours, theirs = copy.deepcopy(case), copy.deepcopy(case)
            found, wanted = self._session[name](*ours, backend=backend), like(*theirs)
            call = f"`{name}({', '.join(map(_spelled, case))})`"
            if wanted is not None:
                _compare(f"the result of {call}", found, wanted)
            for number, (left, right) in enumerate(zip(ours, theirs, strict=True), 1):
                _compare(f"after {call}, argument {number}", left, right)

    def formula(self, inputs: Sequence[str], result: str, like: Callable[..., Any], cases: Iterable[Case]) -> None:
        """The top-level ops that lead from `inputs` to `result` compute `like`, for other inputs too."""
        function = self._session.func("@_formula", inputs, [result])
        try:
            for case in cases:
                given = " and ".join(f"`{name}` is {_spelled(item)}" for name, item in zip(inputs, case, strict=True))
                _compare(f"when {given}, `{result}`", function(*case), like(*case))
        finally:
            self._session.undo()

    def ops(self, code: str | imlir.Stage, has: str = "", lacks: str = "") -> None:
        """`has` and `lacks` are op names with spaces between, in which `*` is a wildcard."""
        subject = f"`{code}`" if isinstance(code, str) else "the result"
        names = self.op_names(code)
        for pattern in has.split():
            assert fnmatch.filter(names, pattern), f"{subject} should use `{pattern}`."
        left = sorted({name for pattern in lacks.split() for name in fnmatch.filter(names, pattern)})
        assert not left, f"{subject} still has {', '.join(f'`{name}`' for name in left)}."

    def op_names(self, code: str | imlir.Stage) -> list[str]:
        """In order, as they are printed: inside a function, `func.call` and `func.return` lack their prefix."""
        text = self._session.text(code) if isinstance(code, str) else code.text
        return _OP_NAME.findall(re.sub(r"\b(?<![.%@])(?=call @|return\b)", "func.", text))


def _compare(subject: str, found: Any, wanted: Any) -> None:
    assert found is not None, f"{subject} is missing: nothing is returned."
    found, wanted = np.asarray(found), np.asarray(wanted)
    assert found.shape == wanted.shape, f"{subject} has the shape {found.shape}, and should have {wanted.shape}."
    agrees = np.isclose(found, wanted, rtol=1e-4, atol=1e-5) if found.dtype.kind == "f" else found == wanted
    if not agrees.all():
        at = tuple(np.argwhere(~agrees)[0].tolist())
        place = f" at {list(at)}" if at else ""
        raise AssertionError(f"{subject} is {_spelled(found[at])}{place}, and should be {_spelled(wanted[at])}.")


def _spelled(data: Any) -> str:
    array = np.asarray(data)
    if array.size > 12:
        return f"<{'x'.join(map(str, array.shape))} array>"
    return " ".join(np.array2string(array, separator=", ", formatter={"float_kind": "{:g}".format}).split())
