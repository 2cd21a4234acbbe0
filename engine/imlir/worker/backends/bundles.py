"""Compile a function to a bundle."""

from __future__ import annotations

from imlir.shared.errors import Error, Span
from imlir.shared.protocol.programs import Program, Shapes
from imlir.shared.syntax.types import element_of, shaped
from imlir.shared.typespec import dtype_of
from imlir.worker.backends import gpu, xla
from imlir.worker.ir import editing
from imlir_runner import formats
from imlir_runner.formats import Bundle, Port


def compile_bundle(program: Program, backend: str, shapes: Shapes | None) -> Bundle:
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
