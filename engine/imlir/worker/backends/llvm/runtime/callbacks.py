"""Functions that compiled code calls and Python implements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from imlir.shared import abi, arrays
from imlir.shared.protocol import requests
from imlir.shared.syntax.types import signature
from imlir.worker import serve


class Callback:
    def __init__(self, type_: str, function: Callable[..., Sequence[Any]]) -> None:
        self._frame = abi.Frame(*signature(type_))
        self._function = function

    def serve(self, pointers: int, keep: list[object]) -> None:
        values, results = self._frame.unpack_arguments(pointers)
        arguments = [
            arrays.normalized(value.array, codec.element) if isinstance(value, abi.Memory) else value
            for value, codec in zip(values, self._frame.inputs, strict=True)
        ]
        self._frame.pack_results(results, self._function(*arguments), keep)


def in_session(name: str, *arguments: Any) -> Sequence[Any]:
    """The user's function runs in the session, on copies. What it writes to a memref is copied back."""
    copies: dict[object, Any] = {}
    # The same buffer twice is one copy.
    sent = [
        copies.setdefault((a.ctypes.data, a.shape, a.strides, a.dtype), np.array(a)) if isinstance(a, np.ndarray) else a
        for a in arguments
    ]
    results, buffers = serve.ask(requests.external(name, sent))
    for at, contents in buffers.items():
        # One that was only read must not undo a write to another that overlaps it.
        if contents.tobytes() != sent[at].tobytes():
            arguments[at][...] = contents
    return results
