"""What `mlir-opt` does with one split: MLIR's own printing, and every diagnostic in its own words."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from imlir.shared import bindings, queries
from imlir.shared.bindings import ir, passmanager
from imlir.shared.errors import Error
from imlir.shared.ir_types import Module, Native
from imlir.shared.protocol.opt import OptFlags, OptOutcome, Said
from imlir.shared.protocol.passes import Extensions
from imlir.shared.syntax.pipelines import Step
from imlir.worker import serve
from imlir.worker.ir import census, context
from imlir.worker.passes import kinds
from imlir.worker.passes.kinds import mlir
from imlir.worker.passes.pipeline import PipelineRun


def run_opt(source: str | bytes, flags: OptFlags, extensions: Extensions) -> OptOutcome:
    for step in flags.steps:
        kinds.of(extensions.find(step)).check(step)
    with census.diverted_stderr() as report:
        outcome = _run(source, flags, extensions)
        return outcome._replace(printed=os.pread(report, os.fstat(report).st_size, 0))


def _run(source: str | bytes, flags: OptFlags, extensions: Extensions) -> OptOutcome:
    said: list[Said] = []
    try:
        with _listening(said):
            module = context.parse(source, unregistered=flags.unregistered)
        for step in flags.steps:
            module = _applied(module, step, extensions, said)
    except ir.MLIRError:
        return OptOutcome(None, said)
    except Error as error:
        span = error.diagnostic.span
        return OptOutcome(None, [*said, Said("error", *(span[1:3] if span else (0, 0)), error.diagnostic.message)])
    if flags.bytecode:
        return OptOutcome(bindings.bytecode(module.operation), said)
    text = bindings.printed(
        module.operation,
        print_generic_op_form=flags.generic,
        enable_debug_info=flags.debuginfo,
        use_local_scope=flags.local_scope,
    )
    return OptOutcome(f"{text}\n".encode(), said)


def _applied(module: Module, step: Step, extensions: Extensions, said: list[Said]) -> Module:
    if extensions.find(step).kind != "mlir":
        run = PipelineRun(module, extensions)
        run.apply(step)
        return run.module
    pipeline = mlir.placed(step, bindings.bytecode(module.operation))
    serve.announce(f"running the pass `{step.name}`")
    with _listening(said):
        passmanager.PassManager.parse(f"builtin.module({pipeline})").run(module.operation)
    return module


@contextlib.contextmanager
def _listening(said: list[Said]) -> Iterator[None]:
    def listen(diagnostic: Native) -> bool:
        for each in (diagnostic, *diagnostic.notes):
            span = queries.span_of(each.location)
            # The bindings ask for these notes, and `mlir-opt --verify-diagnostics` does not.
            if not each.message.startswith("see current operation"):
                said.append(Said(each.severity.name.lower(), *(span[1:3] if span else (0, 0)), each.message))
        return True

    current = ir.Context.current
    current.emit_error_diagnostics = True
    try:
        with current.attach_diagnostic_handler(listen):
            yield
    finally:
        current.emit_error_diagnostics = False
