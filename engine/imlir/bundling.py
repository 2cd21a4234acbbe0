"""Write a function, compiled for a back end, as a bundle."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from imlir import arrays, files
from imlir.core import Core
from imlir.errors import Error, Span, did_you_mean, pointing_at
from imlir.lowering import editing
from imlir.running import gpu, xla
from imlir.running.program import Program
from imlir.running.runner import Callee
from imlir.syntax.types import element_of, shaped, signature
from imlir.typespec import dtype_of
from imlir_runner import formats
from imlir_runner.formats import Bundle, Example, Port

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
            f"compiling {callee.description}", _compiled, *call, services=core.runner.services(callee)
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


def _compiled(program: Program, backend: str, shapes: xla.Shapes | None) -> Bundle:
    """In the worker."""
    if backend == "gpu" and not xla.is_stablehlo(program):
        bundle = gpu.bundle_of(program)
        for step in gpu.host_steps(bundle):
            raise Error(
                f"{step['what']} needs imlir's runtime, which a bundle lacks",
                step["at"] and Span(*step["at"]),
                help="return the value, or print it with `gpu.printf`",
            )
        return bundle
    shapes = xla.static_shapes(program) if shapes is None else shapes
    if shapes is None:
        raise Error("XLA compiles for static shapes, and some are not known", help="give an example's arguments")
    module = xla.specialized(program, shapes)
    returned = editing.top_level(module, "func.func")["main"].attributes["function_type"].value.results
    inputs = [_port(text, shape) for text, shape in zip(program.inputs, shapes, strict=True)]
    results = [_port(text, tuple(type_.shape)) for text, type_ in zip(program.results, returned, strict=True)]
    return Bundle(program.entry, backend, inputs, results, {formats.STABLEHLO: xla.portable(module)})


def _port(text: str, shape: tuple[int, ...]) -> Port:
    parts, dtype = shaped(text), dtype_of(element_of(text))
    if dtype is None:
        raise Error(f"a value of the type `{text}` cannot pass between Python and XLA")
    return Port(str(parts.but(shape=shape)) if parts else text, "tensor" if parts else "scalar", dtype.name, shape)
