"""In the worker: the ways to make a stage."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from imlir.bindings import ir
from imlir.building import parsing
from imlir.building.hints import reworded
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


def lower(start: StageRecord, python_passes: Collection[str], level: str, rules: Sequence[Rule]) -> None:
    run = PipelineRun(workspace.load(start.bytecode), python_passes, start)
    if any(name.startswith("transform.") for name in start.ops):
        run.apply(Step(scripts.ERASE), keep_idle=False)
    planner.lower(run, level, rules)


def edit(before: StageRecord, text: str, source: str, unregistered: bool) -> StageRecord:
    """The stage that the user's `text` is. Its ops are located in that text, under the name `source`."""
    places = parsing._Places(parsing.Text(text, file=source))
    try:
        module = workspace.parse(text, unregistered=unregistered)
    except ir.MLIRError as error:
        said = workspace.diagnostic_of(error, places.find)
        raise Error.of(replace(said, message=reworded(said.message))) from None
    places.relocate(module)
    changed = workspace.generic_text(module) != workspace.generic_text(workspace.load(before.bytecode))
    return replace(record_of(module, "edit"), why="your own changes", changed=changed)
