"""Values with their types and contents."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from pygments.token import Name, Number

from imlir.building.definitions import Slot, Symbol
from imlir.core import Core
from imlir.errors import Error
from imlir.running import abi, arrays, sparse
from imlir.running.arrays import Array, Pointer
from imlir.syntax.tokens import symbol_reference
from imlir.views.view import FAINT, View, code

_SHOWN_ELEMENTS = 200
_LINE_WIDTH = 100
_DIGITS_IN_ARRAYS = 8


def defined(core: Core, symbols: Sequence[Symbol], slots: Sequence[Slot], with_reasons: bool = True) -> View:
    """What a unit has defined."""
    return View.lines([*map(signature, symbols), described(core, slots, with_reasons=with_reasons, is_new=True)])


def signature(symbol: Symbol) -> View:
    if symbol.members:
        return View.of((Name.Function, _name(symbol)), " : module of ", ", ".join(map(_name, symbol.members.values())))
    return View.of((Name.Function, _name(symbol)), " : ", code(symbol.type or symbol.op_name))


def _name(symbol: Symbol) -> str:
    return "(unnamed)" if symbol.name.startswith(symbol.op_name) else symbol_reference(symbol.name)


def described(
    core: Core, slots: Sequence[Slot], name: str | None = None, *, with_reasons: bool = True, is_new: bool = False
) -> View:
    """A line for each value. One that cannot be computed says why, and raises nothing."""
    lines = []
    for slot in slots:
        shown_name = name if name and len(slots) == 1 else f"%{_bound_name(core, slot, is_new) or '_'}"
        head = View.of((Name.Variable, shown_name), " : ", code(str(slot.type)))
        remarks = ["type inferred"] if is_new and slot.is_inferred else []
        body = View()
        try:
            if slot.block is None and (reason := core.evaluator.absence(slot)):
                is_input = slot.op is None
                remarks.append("declared input" if is_input else f"no value: {reason}" if with_reasons else "no value")
            elif slot.block is None and (abi.codec_of(str(slot.type)) or sparse.is_sparse(str(slot.type))):
                body = assigned(core.evaluator.data(slot), str(slot.type), len(head.plain))
        except Error as error:
            remarks.append(f"no value: {error.diagnostic.message}" if with_reasons else "no value")
        lines.append(View.of(head, body, (FAINT, f"   ({'; '.join(remarks)})" if remarks else "")))
    return View.lines(lines)


def _bound_name(core: Core, slot: Slot, is_new: bool) -> str | None:
    """A unit may have given a second name to a value that had one."""
    if is_new and core.store.history:
        for name in core.store.history[-1].names:
            if core.store.names.get(name) == (slot,):
                return name
    return slot.name


def assigned(data: Any, type_text: str, used_width: int) -> View:
    """` = contents`, on lines of its own if it is long."""
    text = hex(data.address) if isinstance(data, Pointer) else one_line(arrays.contents(data, type_text))
    if isinstance(data, Pointer) or used_width + len(text) <= _LINE_WIDTH or "[" not in text:
        return View.of(" = ", (Number, text))
    return View.of(
        " =\n  ", (Number, _formatted(arrays.contents(data, type_text), _SHOWN_ELEMENTS, _LINE_WIDTH, "  ", True))
    )


def one_line(array: Array, limit: int = _SHOWN_ELEMENTS) -> str:
    return " ".join(_formatted(array, limit, sys.maxsize, "", False).split())


def _formatted(array: Array, limit: int, width: int, prefix: str, is_aligned: bool) -> str:
    edge = 3 if array.ndim < 3 else 2 if array.ndim < 5 else 1
    options: dict[str, Any] = {
        "separator": ", ",
        "threshold": limit,
        "edgeitems": edge,
        "max_line_width": width,
        "prefix": prefix,
    }
    digits = _DIGITS_IN_ARRAYS if array.ndim and limit == _SHOWN_ELEMENTS else None
    widths = [0]

    def measure(number: Any) -> str:
        widths.append(len(text := _number(number, digits)))
        return text

    text = np.array2string(array, formatter={"all": measure}, **options)
    widest = max(widths)
    return (
        np.array2string(array, formatter={"all": lambda n: _number(n, digits).rjust(widest)}, **options)
        if is_aligned
        else text
    )


def _number(number: Any, digits: int | None) -> str:
    """The shortest spelling that tells it from its neighbours in its own type, or `digits` of an `f64`."""
    if isinstance(number, np.bool_):
        return str(number).lower()
    if isinstance(number, np.complexfloating):
        return f"({_number(number.real, digits)}, {_number(number.imag, digits)})"
    text = f"{number:.{digits}g}" if digits and isinstance(number, np.float64) else str(number)
    return text.removesuffix(".0")
