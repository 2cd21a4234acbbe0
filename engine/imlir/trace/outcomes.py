"""All that one call of a stage can be seen to do, and how two such calls differ."""

from __future__ import annotations

import contextlib
import io
import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from imlir.client.deadline import deadline
from imlir.core.core import Core
from imlir.execution.runner import Callee
from imlir.language.insertion import Handle
from imlir.shared import arrays
from imlir.shared.arrays import Array
from imlir.shared.errors import Error
from imlir.shared.syntax.types import shaped, signature
from imlir.shared.typespec import dtype_of, float_info

_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|\bnan\b|\binf\b))")
_PLACEMENT = re.compile(r"0x[0-9a-f]{8,}|(?<= offset = )-?\d+(?= sizes = )|(?<= strides = )\[[-\d, ]*\](?= data =)")
"""Where a printed memref lies is bufferization's to choose."""
_PRINTED_RTOL = 1e-4
"""Printing keeps six digits."""


@dataclass(frozen=True)
class Tolerance:
    """`None` follows the dtype."""

    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if value is not None and not (isinstance(value, int | float | np.number) and value >= 0):
                raise Error(f"`{name}` must be a number that is not negative")


@dataclass(frozen=True)
class Outcome:
    values: dict[str, Array]
    """Results, memref arguments and globals, each by what a message calls it."""
    printed: str


def observe(core: Core, callee: Callee, arguments: Sequence[object], seconds: float | None = None) -> Outcome:
    """The call gets copies, so `arguments` stay as they are. It has `seconds` to run, once it is compiled."""
    inputs, results = signature(callee.type)
    # The same array twice stays one buffer.
    copies = {id(a): np.array(a) if isinstance(a, np.ndarray | Handle) else a for a in arguments}
    fresh = [copies[id(argument)] for argument in arguments]
    for at, text in enumerate(inputs[: len(fresh)]):
        if text.startswith("memref<"):
            fresh[at] = arrays.converted(fresh[at], text, f"argument {at + 1} of {callee.description}", exactly=True)
    with (
        contextlib.redirect_stdout(io.StringIO()) as printed,
        contextlib.redirect_stderr(io.StringIO()),
        deadline(core.worker, seconds, f"running {callee.description}"),
    ):
        returned = core.call(replace(callee, is_plain=True), fresh, "cpu")
    values = {
        f"result {at + 1}": np.asarray(result)
        for at, (result, text) in enumerate(zip(returned, results, strict=True))
        if not text.startswith("!llvm.ptr")
    }
    values |= {f"argument {at + 1}": np.asarray(fresh[at]) for at, t in enumerate(inputs) if t.startswith("memref<")}
    return Outcome(values | _globals(core, callee), _PLACEMENT.sub("...", printed.getvalue()))


def _globals(core: Core, callee: Callee) -> dict[str, Array]:
    found = {}
    for name, symbol in callee.symbols.items():
        block, parts = core.runner.globals.pop(symbol, None), shaped(symbol.type or "")
        is_initialized = "initial_value = " in symbol.text
        if block and parts and is_initialized and (dtype := dtype_of(parts.element)):
            flat = np.frombuffer(block.memory[block.offset : block.offset + block.size], dtype)
            found[f"`@{name}`"] = arrays.normalized(flat, parts.element).reshape([size or 0 for size in parts.sizes])
    return found


def difference(expected: Outcome, got: Outcome, tolerance: Tolerance, also_right: Sequence[Outcome] = ()) -> str | None:
    """In words, with the worst element. `got` may be as far from `expected` as one of `also_right` is."""
    for name, array in expected.values.items():
        others = [other.values[name] for other in also_right if name in other.values]
        if name in got.values and (found := _array_difference(name, array, got.values[name], tolerance, others)):
            return found
    texts = (outcome.printed.split("\n") for outcome in (expected, got, *also_right))
    for number, (old, new, *lines) in enumerate(itertools.zip_longest(*texts, fillvalue=""), 1):
        if old != new and not _reads_alike(old, new, tolerance, lines):
            said, wanted = (f"`{line[:80]}`" if line else "nothing" for line in (new, old))
            return f"line {number} of the printed output is {said}, where the input prints {wanted}"
    return None


def differing(expected: Array, got: Array, tolerance: Tolerance) -> Array:
    """Whether each element is out of tolerance. The shapes are the same."""
    with np.errstate(all="ignore"):
        return _excess(expected, got, tolerance, ()) > 0


def _array_difference(
    name: str, expected: Array, got: Array, tolerance: Tolerance, others: Sequence[Array]
) -> str | None:
    if any(other.shape != expected.shape for other in others):
        return None
    if expected.shape != got.shape:
        return f"{name} has the shape {got.shape}, where the input gives {expected.shape}"
    with np.errstate(all="ignore"):
        excess = _excess(expected, got, tolerance, others)
    if not (wrong := np.count_nonzero(excess > 0)):
        return None
    worst = np.unravel_index(np.argmax(excess), excess.shape)
    place = f" at [{', '.join(str(at) for at in worst)}]" if worst else ""
    extent = f"; {wrong} of {expected.size} elements differ" if worst else ""
    return f"{name}{place} is {got[worst]!s}, where the input gives {expected[worst]!s}{extent}"


def _excess(expected: Array, got: Array, tolerance: Tolerance, others: Sequence[Array]) -> Array:
    """By how much each element is out of tolerance."""
    if expected.dtype.kind in "biuO" or "int" in expected.dtype.name:
        is_right = np.any([expected == got, *(expected != other for other in others)], axis=0)
        return np.where(is_right, 0, np.maximum(np.abs(expected.astype(float) - got.astype(float)), 1))
    old, new, *nearby = (a.astype(complex if expected.dtype.kind == "c" else float) for a in (expected, got, *others))
    spread = np.max([np.zeros(old.shape), *(_distance(old, other) for other in nearby)], axis=0)
    is_typical = np.isfinite(old) & (old != 0) & np.isfinite(spread)
    # A third of the digits may go to fused or approximate arithmetic.
    rtol = float(float_info(expected.dtype).eps) ** (2 / 3) if tolerance.rtol is None else tolerance.rtol
    # An element near 0 after cancellation carries the error of the typical ones.
    atol = _median((rtol * np.abs(old) + spread)[is_typical]) if tolerance.atol is None else tolerance.atol
    allowed = atol + rtol * np.where(np.isfinite(old), np.abs(old), 0) + spread
    return np.where(np.isinf(spread), 0, _distance(old, new) - allowed)


def _median(numbers: Array) -> float:
    """The lower one, so that one huge element of two does not hide the other."""
    return float(np.quantile(numbers, 0.5, method="lower")) if numbers.size else 0.0


def _distance(old: Array, new: Array) -> Array:
    is_same = (old == new) | (np.isnan(old) & np.isnan(new))
    return np.where(is_same, 0, np.nan_to_num(np.abs(new - old), nan=np.inf, posinf=np.inf))


def _reads_alike(old: str, new: str, tolerance: Tolerance, others: Sequence[str]) -> bool:
    """Lines are padded to the width of their numbers, so spaces do not count."""
    before, after, *nearby = (_NUMBER.split(line) for line in (old, new, *others))
    words = ["".join("#".join(parts[::2]).split()) for parts in (before, after, *nearby)]
    if any(other != words[0] for other in words[2:]):
        return True
    rtol = _PRINTED_RTOL if tolerance.rtol is None else tolerance.rtol
    return words[0] == words[1] and all(
        _is_near(a, b, rtol, tolerance.atol or 0, rest)
        for a, b, *rest in zip(*(parts[1::2] for parts in (before, after, *nearby)), strict=False)
    )


def _is_near(old: str, new: str, rtol: float, atol: float, others: Sequence[str]) -> bool:
    """A float that is whole prints as an integer does."""
    if all(text.lstrip("-+").isdigit() for text in (old, new, *others)):
        return old == new or {old, new} == {"0", "-0"} or any(other != old for other in others)
    with np.errstate(all="ignore"):
        gap, *spreads = _distance(np.array(float(old)), np.array([float(text) for text in (new, *others)]))
    return bool(gap <= atol + max(spreads, default=0) + rtol * (abs(float(old)) if math.isfinite(float(old)) else 0))
