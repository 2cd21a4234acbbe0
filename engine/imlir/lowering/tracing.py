"""In the worker: the two ways to make a trace."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from imlir.lowering import planner
from imlir.lowering.pipeline_run import PipelineRun
from imlir.lowering.pipelines import Step
from imlir.lowering.rules import Rule
from imlir.worker import workspace


def apply(source: str | bytes, steps: Sequence[Step], python_passes: Collection[str]) -> None:
    run = _started(source, python_passes)
    for step in steps:
        run.apply(step)


def lower(source: str | bytes, level: str, rules: Sequence[Rule], python_passes: Collection[str]) -> None:
    planner.lower(_started(source, python_passes), level, rules)


def _started(source: str | bytes, python_passes: Collection[str]) -> PipelineRun:
    run = PipelineRun(workspace.load(source), python_passes, is_traced=True)
    run.report_input()
    return run
