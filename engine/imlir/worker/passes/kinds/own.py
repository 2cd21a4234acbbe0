"""imlir's own passes. The source of each is the module of `worker/passes` that has `run(module)`."""

from __future__ import annotations

import importlib

from imlir.shared.errors import Error
from imlir.shared.ir_types import Module
from imlir.shared.syntax.pipelines import Step
from imlir.worker.passes.kinds import mlir


def check(step: Step) -> None:
    if step.options:
        raise Error(f"the pass `{step.name}` takes no options, but was given `{step.options}`")


def run(module: Module, step: Step, source: str, verifies: bool) -> tuple[Module, str]:
    with mlir.failing_as(step):
        importlib.import_module(f"imlir.worker.passes.{source}").run(module)
        module.operation.verify()
    return module, step.name
