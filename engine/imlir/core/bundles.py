"""Write a function, compiled for a back end, as a bundle."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from imlir.core import files
from imlir.core.core import Core
from imlir.execution.runner import Callee
from imlir.shared import arrays
from imlir.shared.errors import Error, did_you_mean, pointing_at
from imlir.shared.protocol import requests
from imlir.shared.syntax.types import signature
from imlir_runner import formats
from imlir_runner.formats import Example

BACKENDS = ("gpu", "xla")


def export(core: Core, callee: Callee, path: Path, arguments: Sequence[object] | None, backend: str) -> None:
    if backend not in BACKENDS:
        raise Error(
            f"a bundle cannot be for `{backend}`", help=did_you_mean(str(backend), BACKENDS) or "write `gpu` or `xla`"
        )
    with core.quoting(), pointing_at(callee.span):
        if arguments is None and not signature(callee.type)[0]:
            arguments = ()
        given = None if arguments is None else _converted(callee, arguments)
        shapes = None if given is None else tuple(array.shape for array in given)
        call = (core.runner.program(callee), backend, shapes)
        bundle = core.worker.call(
            f"compiling {callee.description}", requests.compile_bundle(*call), core.runner.services(callee)
        )
        example = None if given is None else _example(core, callee, given)
    files.write(path, formats.packed(replace(bundle, example=example)))


def _converted(callee: Callee, arguments: Sequence[object]) -> list[arrays.Array]:
    types = signature(callee.type)[0]
    if not isinstance(arguments, list | tuple) or len(arguments) != len(types):
        raise Error(
            f"an example must be a list of the arguments of {callee.description}, which takes `({', '.join(types)})`"
        )
    return [
        arrays.converted(data, text, f"argument {at} of {callee.description}")
        for at, (data, text) in enumerate(zip(arguments, types, strict=True), 1)
    ]


def _example(core: Core, callee: Callee, arguments: Sequence[arrays.Array]) -> Example:
    """The call has globals of its own, as the bundle will, and leaves the session's alone."""
    copies = [array.copy() for array in arguments]
    fresh = replace(callee, symbols={name: replace(symbol) for name, symbol in callee.symbols.items()})
    results = core.call(fresh, copies, "cpu")
    changed = [copy for copy, text in zip(copies, signature(callee.type)[0], strict=True) if text.startswith("memref<")]
    return Example(arguments, [np.asarray(result) for result in results], changed)
