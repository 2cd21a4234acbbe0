"""In the worker: a module on its way through passes, and the record of each stage."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from imlir.building.printing import bytecode_of
from imlir.lowering import passes
from imlir.lowering.pipelines import Step
from imlir.lowering.survey import Survey
from imlir.worker import serve, workspace


@dataclass(frozen=True)
class StageRecord:
    name: str
    pipeline: str
    """What reproduces it inside `builtin.module(...)`."""
    why: str
    bytecode: bytes
    ops: Counter[str]
    seconds: float
    changed: bool
    remark: str = ""


class PipelineRun:
    """With `is_traced`, each stage is sent to the session as it is made, so a crash loses none."""

    def __init__(self, module: Any, python_passes: Collection[str] = (), is_traced: bool = False) -> None:
        self.module = module
        self.survey = Survey(module)
        self._python_passes = python_passes
        self._is_traced = is_traced

    def report_input(self) -> None:
        serve.ask("stage", StageRecord("input", "", "", bytecode_of(self.module), self.survey.ops, 0.0, False))

    def edited(self) -> None:
        """To be called after `module` has been changed by other means."""
        self.survey = Survey(self.module)

    def apply(self, step: Step, why: str = "", keep_idle: bool = True) -> None:
        before = self.survey
        start = time.perf_counter()
        if step.name in self._python_passes:
            serve.announce(f"running the pass `{step.name}`")
            self.module = workspace.load(serve.ask("python_pass", step.name, bytecode_of(self.module)))
            pipeline = step.name
        else:
            pipeline = passes.run(self.module, step)
        seconds = time.perf_counter() - start
        self.edited()
        changed = self.survey.text != before.text
        if self._is_traced and (changed or keep_idle):
            missing = [op for op in step.nest if op != "any" and op not in before.ops]
            missing += [pipeline.partition("(")[0]] if not step.nest and "(" in pipeline.partition("{")[0] else []
            absent = next((op for op in missing if op not in before.ops), None)
            remark = f"it runs on `{absent}`, and there is none" if absent else ""
            record = StageRecord(
                step.name, pipeline, why, bytecode_of(self.module), self.survey.ops, seconds, changed, remark
            )
            serve.ask("stage", record)
