"""Call a function with Python's values."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from imlir.execution import sparse
from imlir.execution.runner import Callee, Runner
from imlir.language.insertion import Handle, slot_of
from imlir.shared import abi, arrays
from imlir.shared.arrays import Array, Buffer, Pointer
from imlir.shared.errors import Error, Note, counted, pointing_at
from imlir.shared.protocol.modules import Symbol
from imlir.shared.syntax.types import shaped, signature
from imlir.store import linking
from imlir.store.definitions import Slot

_STRUCTORS = ("llvm.mlir.global_ctors", "llvm.mlir.global_dtors")


def callee_of(symbols: Mapping[str, Symbol], function: Symbol) -> Callee:
    if function.op_name not in ("func.func", "llvm.func"):
        raise Error(f"`@{function.name}` is a `{function.op_name}`, which cannot be called from Python")
    if not function.has_body:
        raise Error(
            f"`@{function.name}` is only declared", function.span, help="call it from a function that has a body"
        )
    return Callee.of(
        function.name, str(function.type), function.span, linking.closure(symbols, [function.name, *_STRUCTORS])
    )


def call(
    runner: Runner, callee: Callee, arguments: Sequence[object], backend: str | None, data_of: Callable[[Slot], Any]
) -> list[Any]:
    """Each result is an array, a NumPy scalar or an address. A memref argument is changed in place."""
    inputs, results = signature(callee.type)
    if len(arguments) != len(inputs):
        given = counted(len(arguments), "was", "were")
        notes = [Note(f"its type is `{callee.type}`", callee.span)]
        raise Error(f"{callee.description} takes {counted(len(inputs), 'argument')}, but {given} given", notes=notes)
    marshal = _Arguments(runner)
    with pointing_at(callee.span):
        for at, (argument, text) in enumerate(zip(arguments, inputs, strict=True)):
            data = data_of(slot_of(argument)) if isinstance(argument, Handle) else argument
            marshal.add(data, text, f"argument {at + 1} of {callee.description}")
        values = runner.run(with_sparse_adapter(callee, marshal.sparse_shapes), marshal.values, backend)
        marshal.copy_back()
    return [
        value.address if isinstance(value, Pointer) else value if shaped(text) else value[()]
        for value, text in zip(values, results, strict=True)
    ]


def with_sparse_adapter(callee: Callee, shapes: Sequence[tuple[int, ...] | None]) -> Callee:
    inputs, results = signature(callee.type)
    if "sparse_tensor" not in callee.type:
        return callee
    if not isinstance(callee.source, str):
        raise Error("a stage with sparse arguments or results cannot be run")
    text, type_ = sparse.adapter(callee.entry, inputs, results, shapes, callee.span)
    return replace(callee, source=linking.extended(callee.source, text), entry=sparse.ADAPTER, type=type_)


class _Arguments:
    def __init__(self, runner: Runner) -> None:
        self.values: list[Any] = []
        self.sparse_shapes: list[tuple[int, ...] | None] = []
        self._runner = runner
        self._copies: dict[object, tuple[Array, Buffer, str, str]] = {}

    def add(self, data: Any, type_text: str, what: str) -> None:
        parts, codec = shaped(type_text), abi.codec_of(type_text)
        shape = None
        if isinstance(data, Buffer) and not (parts and parts.kind == "memref"):
            data = data.array
        if parts and parts.is_sparse:
            shape, values = sparse.coordinates(data, type_text, what)
            self.values += values
        elif parts and parts.kind == "memref":
            self.values.append(self._buffer(data, type_text, what))
        elif isinstance(codec, abi.Address | abi.WideInteger):
            number = data.item() if isinstance(data, np.ndarray) and data.ndim == 0 else data
            if not isinstance(number, Pointer | numbers.Integral):
                raise Error(f"{what} must be `{type_text}`, but it is a Python `{type(data).__name__}`")
            is_address = isinstance(codec, abi.Address)
            self.values.append(
                number if isinstance(number, Pointer) else int(number) if is_address else np.array(int(number), object)
            )
        else:
            self.values.append(arrays.converted(data, type_text, what))
        self.sparse_shapes.append(shape)

    def _buffer(self, data: Any, type_text: str, what: str) -> Buffer:
        parts = shaped(type_text)
        assert parts is not None
        if isinstance(data, Buffer):
            _check_layout(data, type_text, what)
            return data
        if (lanes := shaped(parts.element)) and parts.shape is not None and not parts.layout:
            # A memref of vectors is an array with more dimensions.
            flat = self._buffer(data, str(parts.but(shape=parts.shape + lanes.sizes, element=lanes.element)), what)
            view = abi.contiguous(flat.view.base, flat.view.shape[: len(parts.shape)])
            return Buffer(flat.block, view, flat.dtype)
        array = arrays.converted(data, type_text, what, exactly=True)
        # The same array twice is one buffer, as it would be if nothing were copied.
        key = (array.ctypes.data, array.shape, array.strides, parts.layout)
        if key not in self._copies:
            self._copies[key] = array, Buffer.holding(array, self._runner.worker.arena, parts), parts.element, what
        return self._copies[key][1]

    def copy_back(self) -> None:
        changes = [
            (array, arrays.normalized(buffer.array, element), what)
            for array, buffer, element, what in self._copies.values()
        ]
        written = [change for change in changes if not _same_bits(*change[:2])]
        for array, _, what in written:
            if not array.flags.writeable:
                raise Error(f"the function wrote to {what}, which is a read-only array", help="pass a copy of it")
            if any(other is not array and np.shares_memory(array, other) for other, _, _ in changes):
                message = f"the function wrote to {what}, which overlaps another, but each was passed as a copy"
                raise Error(message, help="pass arrays that are apart, or views that `memref.subview` has made")
        for array, contents, _ in written:
            array[...] = contents


def _same_bits(left: Array, right: Array) -> bool:
    return np.array_equal(np.ravel(left).view(np.uint8), np.ravel(right).view(np.uint8))


def _check_layout(buffer: Buffer, type_text: str, what: str) -> None:
    parts = shaped(type_text)
    assert parts is not None
    if buffer.dtype.shape == ():
        arrays.converted(buffer.array, type_text, what, exactly=True)
    if parts.shape is None:
        return
    view = buffer.view
    strides, offset = (parts if parts.layout else parts.but(shape=view.shape)).strided() or ((), None)
    pairs = [
        (offset, view.offset),
        *((s, v) for s, v, size in zip(strides, view.strides, view.shape, strict=False) if size > 1),
    ]
    if any(wanted not in (None, actual) for wanted, actual in pairs):
        raise Error(
            f"{what} must be `{type_text}`, but it has the strides {list(view.strides)} and the offset {view.offset}"
        )
