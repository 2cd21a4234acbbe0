"""The back end `xla`. XLA needs static shapes, so a function is compiled for those of each call."""

from __future__ import annotations

import functools
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from imlir.shared import abi, bindings, queries
from imlir.shared.arrays import Array
from imlir.shared.bindings import ir
from imlir.shared.errors import Error, Span
from imlir.shared.protocol.passes import Extensions
from imlir.shared.protocol.programs import Program, Shapes
from imlir.shared.syntax import pipelines
from imlir.shared.syntax.types import shaped, signature
from imlir.worker import serve
from imlir.worker.backends import devices, marshal
from imlir.worker.backends.hlo import to_stablehlo
from imlir.worker.backends.interface import Compiled, Outcome
from imlir.worker.ir import census, context, editing
from imlir.worker.passes.pipeline import PipelineRun
from imlir.worker.passes.stablehlo import powers, reductions
from imlir_runner import driver
from imlir_runner.xla import Executable

_STABLEHLO_VERSION = "1.12.0"
"""What bundles are written as. Every jaxlib that imlir allows reads it."""
_REFINE = "stablehlo-refine-shapes, stablehlo-canonicalize-dynamism, stablehlo-refine-shapes"
_CACHED_SHAPES = 64
_NATIVE = re.compile(r"(stablehlo|chlo|func)\.|builtin\.module|linalg\.yield")


def accepts(op_names: Iterable[str]) -> bool:
    return all(_NATIVE.match(name) or name in to_stablehlo.CONVERSIONS for name in op_names)


def is_stablehlo(program: Program) -> bool:
    """Whether it has some, and nothing that XLA would refuse."""
    names = census.count_ops(context.load(program.source))
    return accepts(names) and any("hlo." in name for name in names)


def compile_program(program: Program) -> Compiled:
    return OnXla(program, "xla")


class OnXla(Compiled):
    def __init__(self, program: Program, backend: str) -> None:
        self.served_by = backend
        self._program = program
        self._inputs = abi.codecs_of(program.inputs)
        self._for_shapes = functools.lru_cache(_CACHED_SHAPES)(self._compile)
        if (shapes := static_shapes(program)) is None:
            _checked(program)
        else:
            self._for_shapes(shapes)

    def _compile(self, shapes: Shapes) -> tuple[Executable, float]:
        start = time.perf_counter()
        compiled = executable(specialized(self._program, shapes), self.served_by, self._program.span)
        return compiled, time.perf_counter() - start

    def __call__(self, arguments: Sequence[Any], shared: Sequence[bool]) -> Outcome:
        inputs = marshal.as_arrays(arguments, self._inputs)
        compiled, self.compile_seconds = self._for_shapes(tuple(array.shape for array in inputs))
        with devices.reporting(self._program.span):
            results, kernel_seconds, transfer_seconds = compiled(inputs)
        return [marshal.exported(result) for result in results], kernel_seconds, transfer_seconds


class Offload:
    """An op that code for the CPU hands to XLA, as the `@main` of a module."""

    def __init__(self, text: str, span: Span | None) -> None:
        self._span = span
        self._executable = executable(context.load(text), "xla", span)

    def __call__(self, *arguments: Array) -> list[Array]:
        with devices.reporting(self._span):
            return self._executable(arguments)[0]


def executable(module: Any, backend: str, span: Span | None) -> Executable:
    if backend == "gpu" and not devices.has_cuda_plugin():
        raise Error("StableHLO runs on a GPU through XLA's CUDA plugin, which is not installed", help=driver.INSTALL)
    serve.announce("compiling with XLA")
    with devices.reporting(span):
        devices.start_jax(backend)
        return Executable(bindings.printed(module.operation).encode(), "cuda" if backend == "gpu" else "cpu")


def static_shapes(program: Program) -> Shapes | None:
    """Those of the arguments, if their types say them."""
    shapes: list[Any] = [parts.shape if (parts := shaped(text)) else () for text in program.inputs]
    return None if any(shape is None or None in shape for shape in shapes) else tuple(shapes)


def specialized(program: Program, shapes: Shapes) -> Any:
    """The program in StableHLO and CHLO, with static shapes, and with its entry as `@main`."""
    module = _checked(program)
    functions = editing.top_level(module, "func.func")
    for name, op in functions.items():
        op.attributes["sym_visibility"] = ir.StringAttr.get("public" if name == program.entry else "private")
    if program.entry != "main" and "main" in functions:
        editing.rename(module, functions["main"], editing.unused_name(module, "main"))
    editing.rename(module, functions[program.entry], "main")
    if not _is_ready(module):
        _run(module, "inline{default-pipeline=cse}, symbol-dce")
        to_stablehlo.convert(module, shapes)
    if not _is_ready(module):
        _run(module, _REFINE)
    reductions.widen_narrow_floats(module)
    powers.run(module)
    for op in queries.operations(module):
        for type_ in op.results.types:
            if isinstance(type_, ir.ShapedType) and not type_.has_static_shape:
                message = f"XLA needs static shapes, and that of this `{op.name}` does not follow from the arguments'"
                raise Error(message, queries.span_of(op.location))
    return module


def portable(module: Any) -> bytes:
    """StableHLO's versioned bytecode, which other releases of XLA read. CHLO has no versions, so it is spelled out."""
    if any(op.name.startswith("chlo.") for op in queries.operations(module)):
        _run(module, f"chlo-legalize-to-stablehlo, canonicalize, {_REFINE}")
    try:
        return bindings.load("_mlir_libs._stablehlo").serialize_portable_artifact(module, _STABLEHLO_VERSION)
    except ValueError:
        raise Error(f"this cannot be written as version {_STABLEHLO_VERSION} of StableHLO") from None


def _checked(program: Program) -> Any:
    module = context.load(program.source)
    fix = "it takes StableHLO, CHLO, and elementwise ops and matmuls on tensors; `cpu` takes the rest"
    for op in queries.operations(module):
        if not accepts([op.name]):
            raise Error(f"XLA cannot run `{op.name}`", queries.span_of(op.location), help=fix)
        for type_ in (
            [value.type for value in (*op.operands, *op.results)] if op.name in to_stablehlo.CONVERSIONS else ()
        ):
            if isinstance(type_, ir.VectorType | ir.MemRefType):
                raise Error(f"XLA cannot run `{op.name}` on `{type_}`", queries.span_of(op.location), help=fix)
        if op.name == "func.func" and not len(op.regions[0].blocks):
            raise Error(
                f"XLA cannot call `@{queries.symbol_name(op)}`, which has no body", queries.span_of(op.location)
            )
    for text in (*program.inputs, *program.results):
        if (parts := shaped(text)) and (parts.kind != "tensor" or parts.extras):
            raise Error(f"XLA takes and gives dense tensors and scalars, and `{text}` is neither", program.span)
    return module


def _is_ready(module: Any) -> bool:
    for op in queries.operations(module):
        values = [*op.results, *(a for region in op.regions for block in region.blocks for a in block.arguments)]
        if not _NATIVE.match(op.name) or not all(map(_is_static, values)):
            return False
    return True


def _is_static(value: Any) -> bool:
    if isinstance(value.type, ir.ShapedType):
        return value.type.has_static_shape and not isinstance(value.type.element_type, ir.IndexType)
    return str(value.type).startswith(("tuple<", "!"))


def _run(module: Any, pipeline: str) -> None:
    for step in pipelines.parse(pipeline):
        PipelineRun(module, Extensions()).apply(step)


def optimized_hlo(program: Program) -> str:
    """For the types that the entry has in `program.source`."""
    module = _checked(program)
    inputs, results = signature(str(editing.top_level(module, "func.func")[program.entry].attributes["function_type"]))
    program = replace(program, inputs=inputs, results=results)
    shapes = static_shapes(program)
    if shapes is None:
        message = f"XLA compiles for static shapes, and `@{program.entry}` has an argument without one"
        raise Error(message, program.span, help="emit a function that calls it with static shapes")
    return executable(specialized(program, shapes), "xla", program.span).hlo
