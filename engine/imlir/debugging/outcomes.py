"""All that one call of a stage can be seen to do, and how two such calls differ."""

from __future__ import annotations

import contextlib
import io
import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from imlir import arrays
from imlir.arrays import Array
from imlir.building.insertion import Handle
from imlir.core import Core
from imlir.errors import Error
from imlir.running.runner import Callee
from imlir.syntax.types import element_of, is_integer, shaped, signature
from imlir.typespec import dtype_of

_DYNAMIC_SIZE = 5
_NUMBER = re.compile(r"([-+]?\d+\.\d*(?:e[-+]?\d+)?|[-+]?\d+e[-+]?\d+)")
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


def observe(core: Core, callee: Callee, arguments: Sequence[object]) -> Outcome:
    """The call gets copies, so `arguments` stay as they are."""
    inputs, results = signature(callee.type)
    # The same array twice stays one buffer.
    copies = {id(a): np.array(a) if isinstance(a, np.ndarray | Handle) else a for a in arguments}
    fresh = [copies[id(argument)] for argument in arguments]
    for at, text in enumerate(inputs[: len(fresh)]):
        if text.startswith("memref<"):
            fresh[at] = arrays.converted(fresh[at], text, f"argument {at + 1} of {callee.description}", exactly=True)
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.redirect_stderr(io.StringIO()):
        returned = core.call(callee, fresh, "cpu")
    values = {
        f"result {at + 1}": np.asarray(result)
        for at, (result, text) in enumerate(zip(returned, results, strict=True))
        if not text.startswith("!llvm.ptr")
    }
    values |= {f"argument {at + 1}": np.asarray(fresh[at]) for at, t in enumerate(inputs) if t.startswith("memref<")}
    return Outcome(values | _globals(core, callee), re.sub(r"0x[0-9a-f]{8,}", "0x...", printed.getvalue()))


def _globals(core: Core, callee: Callee) -> dict[str, Array]:
    found = {}
    for name, symbol in callee.symbols.items():
        block, parts = core.runner.globals.pop(symbol, None), shaped(symbol.type or "")
        is_initialized = "initial_value = " in symbol.text
        if block and parts and is_initialized and (dtype := dtype_of(parts.element)):
            flat = np.frombuffer(block.memory[block.offset : block.offset + block.size], dtype)
            found[f"`@{name}`"] = arrays.normalized(flat, parts.element).reshape([size or 0 for size in parts.sizes])
    return found


def made_up(inputs: Sequence[str]) -> list[list[object]]:
    """Argument lists to try, the same each time: one of positive numbers, and one with both signs."""
    random = np.random.default_rng(0)
    return [[_random(text, random, signed) for text in inputs] for signed in ((False, True) if inputs else (False,))]


def _random(text: str, random: np.random.Generator, signed: bool) -> object:
    parts, element = shaped(text), element_of(text)
    dtype = dtype_of(element)
    if dtype is None:
        raise Error(f"cannot make up an argument of the type `{text}`", help="give the arguments yourself")
    sizes = () if parts is None else (None,) if parts.shape is None else parts.shape
    shape = [_DYNAMIC_SIZE if size is None else size for size in sizes]
    can_be_negative = signed and element != "index" and not element.startswith("u")
    signs = random.choice([-1, 1], shape) if can_be_negative else 1
    if dtype.kind == "b":
        return np.asarray(random.integers(0, 2, shape) if shape else signed, dtype)
    if is_integer(element):
        # Never 0, which cannot divide, and small, as they may be indices or trip counts.
        return arrays.normalized(
            np.asarray(random.integers(1, 4 if element == "index" else 8, shape) * signs, dtype), element
        )
    magnitudes = random.uniform(0.25, 2, shape) * signs
    return np.asarray(magnitudes + 1j * random.uniform(-1, 1, shape) if dtype.kind == "c" else magnitudes).astype(dtype)


def difference(expected: Outcome, got: Outcome, tolerance: Tolerance) -> str | None:
    """In words, with the worst element."""
    for name, array in expected.values.items():
        if name in got.values and (found := _array_difference(name, array, got.values[name], tolerance)):
            return found
    pairs = itertools.zip_longest(expected.printed.split("\n"), got.printed.split("\n"), fillvalue="")
    for number, (old, new) in enumerate(pairs, 1):
        if old != new and not _reads_alike(old, new, tolerance):
            said, wanted = (f"`{line[:80]}`" if line else "nothing" for line in (new, old))
            return f"line {number} of the printed output is {said}, where the input prints {wanted}"
    return None


def _array_difference(name: str, expected: Array, got: Array, tolerance: Tolerance) -> str | None:
    if expected.shape != got.shape:
        return f"{name} has the shape {got.shape}, where the input gives {expected.shape}"
    with np.errstate(all="ignore"):
        excess = _excess(expected, got, tolerance)
    if not (wrong := np.count_nonzero(excess > 0)):
        return None
    worst = np.unravel_index(np.argmax(excess), excess.shape)
    place = f" at [{', '.join(str(at) for at in worst)}]" if worst else ""
    extent = f"; {wrong} of {expected.size} elements differ" if worst else ""
    return f"{name}{place} is {got[worst]!s}, where the input gives {expected[worst]!s}{extent}"


def _excess(expected: Array, got: Array, tolerance: Tolerance) -> Array:
    """By how much each element is out of tolerance."""
    if expected.dtype.kind in "biuO" or "int" in expected.dtype.name:
        gap = np.abs(expected.astype(float) - got.astype(float))
        return np.where(expected == got, 0, np.maximum(gap, 1))
    import ml_dtypes

    wide = complex if expected.dtype.kind == "c" else float
    old, new = expected.astype(wide), got.astype(wide)
    # A third of the digits may go to reassociation, and to fused or approximate arithmetic.
    rtol = float(ml_dtypes.finfo(expected.dtype).eps) ** (2 / 3) if tolerance.rtol is None else tolerance.rtol
    finite = np.abs(old[np.isfinite(old)])
    # An element near 0 after cancellation carries the error of the typical ones.
    atol = rtol * float(np.median(finite) if finite.size else 0) if tolerance.atol is None else tolerance.atol
    excess = np.nan_to_num(np.abs(new - old) - atol - rtol * np.abs(old), nan=np.inf, posinf=np.inf)
    return np.where((old == new) | (np.isnan(old) & np.isnan(new)), 0, excess)


def _reads_alike(old: str, new: str, tolerance: Tolerance) -> bool:
    before, after = (_NUMBER.split(line.replace("-nan", "nan")) for line in (old, new))
    rtol = _PRINTED_RTOL if tolerance.rtol is None else tolerance.rtol
    return before[::2] == after[::2] and all(
        math.isclose(float(a), float(b), rel_tol=rtol, abs_tol=tolerance.atol or 0)
        for a, b in zip(before[1::2], after[1::2], strict=True)
    )
