"""Apply upstream's transform ops and passes to one op."""

from __future__ import annotations

import functools

from imlir.shared import bindings
from imlir.shared.bindings import ir, passmanager
from imlir.shared.errors import Error
from imlir.shared.ir_types import Native, Operation
from imlir.shared.queries import diagnostic_of
from imlir.worker.ir import context


def apply(op: Operation, script: str) -> None:
    """In the script, `%op` is the op, and `!op` the type of a handle. The op may be gone afterwards."""
    interpreter = bindings.load("_mlir_libs._mlirTransformInterpreter")
    library = context.parse(f"""
    !op = !transform.any_op
    !for = !transform.op<"scf.for">
    module attributes {{transform.with_named_sequence}} {{
      transform.named_sequence @script(%op: !op {{transform.consumed}}) {{
        {script}
        transform.yield
      }}
    }}""")
    try:
        interpreter.apply_named_sequence(op, library.body.operations[0].operation, library.operation, _options())
    except ValueError as error:
        raise Error(f"a transform of the fast path failed: {error}") from None


@functools.cache
def _options() -> Native:
    options = bindings.load("_mlir_libs._mlirTransformInterpreter").TransformOptions()
    options.expensive_checks = False
    return options


def rewrite(function: Operation, *patterns: str) -> None:
    """Canonicalize, with more sets of patterns."""
    lines = "\n".join(f"transform.apply_patterns.{name}" for name in (*patterns, "canonicalization"))
    apply(function, f"transform.apply_patterns to %op {{\n{lines}\n}} {{apply_cse}} : !op")


def run_passes(op: Operation, *passes: str) -> None:
    try:
        passmanager.PassManager.parse(f"{op.name}({','.join(passes)})").run(op)
    except ir.MLIRError as error:
        raise Error.of(diagnostic_of(error)) from None
