"""In the worker: StableHLO through XLA's CPU back end. JAX is imported on first use, which takes seconds."""

from __future__ import annotations

import functools
import os
import re
import time
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from imlir.bindings import ir
from imlir.errors import Error, Note, Span
from imlir.lowering import editing
from imlir.running import abi, crossing
from imlir.running import program as program_module
from imlir.running.arrays import Array
from imlir.running.program import Outcome, Program
from imlir.syntax.types import shaped
from imlir.worker import serve, workspace

_REASON_WIDTH = 400


def accepts(op_names: Iterable[str]) -> bool:
    return all(re.match(r"(stablehlo|chlo|func)\.|builtin\.module", name) for name in op_names)


@functools.cache
def _jax() -> Any:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["JAX_PLATFORMS"] = "cpu"
    import jax
    import jax.extend.backend

    jax.config.update("jax_enable_x64", True)
    return jax


class Compiled:
    """The `@main` of a StableHLO module."""

    def __init__(self, text: str, span: Span | None) -> None:
        self._span = span
        serve.announce("compiling with XLA")
        backend = _jax().extend.backend.get_backend("cpu")
        self._device = backend.devices()[0]
        try:
            self._executable = backend.compile_and_load(
                text, [self._device], _jax().extend.backend.get_compile_options(1, 1)
            )
        except Exception as error:
            raise self._refusal("compile", error) from None

    def __call__(self, *arguments: Array) -> list[Array]:
        try:
            results = self._executable.execute([_jax().device_put(np.array(a), self._device) for a in arguments])
            return [np.asarray(result) for result in results]
        except RuntimeError as error:
            raise self._refusal("run", error) from None

    def _refusal(self, verb: str, error: Exception) -> Error:
        return Error(f"XLA cannot {verb} this", self._span, notes=[Note(str(error).strip()[:_REASON_WIDTH])])


def compile_program(program: Program) -> program_module.Compiled:
    module = workspace.load(program.source)
    for op in workspace.operations(module):
        if not accepts([op.name]):
            raise Error(f"XLA runs StableHLO and CHLO, and `{op.name}` is neither", workspace.span_of(op.location))
    for type_ in (*program.inputs, *program.results):
        if not (
            (parts := shaped(type_)) and parts.kind == "tensor" and parts.shape is not None and None not in parts.shape
        ):
            raise Error(f"XLA takes and gives tensors of static shape, and `{type_}` is not one", program.span)
    functions = editing.top_level(module, "func.func")
    if program.entry != "main" and "main" in functions:
        editing.rename(module, functions["main"], editing.unused_name(module, "main"))
    editing.rename(module, functions[program.entry], "main")
    functions[program.entry].attributes["sym_visibility"] = ir.StringAttr.get("public")
    return _OnXla(Compiled(str(module), program.span), program)


class _OnXla(program_module.Compiled):
    served_by = "xla"

    def __init__(self, executable: Compiled, program: Program) -> None:
        self._executable, self._codecs = executable, abi.codecs_of(program.inputs)

    def __call__(self, arguments: Sequence[Any], shared: Sequence[bool]) -> Outcome:
        start = time.perf_counter()
        results = self._executable(*crossing.as_arrays(arguments, self._codecs))
        seconds = time.perf_counter() - start
        return [crossing.exported(result) for result in results], seconds, 0.0
