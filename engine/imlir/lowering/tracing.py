"""In the worker: the ways to make a stage."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from imlir.building import parsing
from imlir.building.hints import reworded
from imlir.building.places import Text
from imlir.errors import Error
from imlir.lowering import passes, planner, scripts
from imlir.lowering.pipeline_run import PipelineRun, StageRecord, record_of
from imlir.lowering.pipelines import Step
from imlir.lowering.rules import Rule
from imlir.worker import workspace


def begin(text: str) -> StageRecord:
    return record_of(workspace.load(text), "input")


def apply(start: StageRecord, python_passes: Collection[str], steps: Sequence[Step]) -> None:
    # A misspelt pass is refused before any has run, so that it costs no trace.
    for step in steps:
        if step.name not in python_passes:
            passes.check(step)
    run = PipelineRun(workspace.load(start.bytecode), python_passes, start)
    for step in steps:
        run.apply(step)


def lower(start: StageRecord, python_passes: Collection[str], level: str, rules: Sequence[Rule], fast: bool) -> None:
    run = PipelineRun(workspace.load(start.bytecode), python_passes, start)
    if scripts.are_among(start.ops):
        run.apply(Step(scripts.ERASE), keep_idle=False)
    if fast:
        from imlir.lowering.fast import plan

        plan.lower(run, level, rules)
    else:
        planner.lower(run, level, rules)


def edit(before: StageRecord, text: str, source: str, unregistered: bool) -> StageRecord:
    """The stage that the user's `text` is. Its ops are located in that text, under the name `source`."""
    try:
        module = parsing.located(Text(text, file=source), unregistered)
    except Error as error:
        raise Error.of(replace(error.diagnostic, message=reworded(error.diagnostic.message))) from None
    changed = workspace.generic_text(module) != workspace.generic_text(workspace.load(before.bytecode))
    return replace(record_of(module, "edit"), why="your own changes", changed=changed)
