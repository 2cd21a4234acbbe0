"""In the worker: the ways to make a stage."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from imlir.bindings import ir
from imlir.building import parsing
from imlir.building.hints import reworded
from imlir.errors import Error
from imlir.lowering import catalog, passes, planner, scripts
from imlir.lowering.pipeline_run import PipelineRun, StageRecord, differ, record_of
from imlir.lowering.pipelines import Step, nested
from imlir.lowering.rules import Rule
from imlir.worker import workspace


def begin(text: str) -> StageRecord:
    return record_of(workspace.load(text), "input")


def apply(start: StageRecord, python_passes: Collection[str], steps: Sequence[Step]) -> None:
    # A misspelt pass is refused before any has run, so that it costs no trace.
    for step in steps:
        if step.name not in python_passes and is_upstream(step.name):
            passes._manager(step, f"any({step})")
    run = PipelineRun(workspace.load(start.bytecode), python_passes, start)
    for step in steps:
        run.apply(step)


def lower(start: StageRecord, python_passes: Collection[str], level: str, rules: Sequence[Rule]) -> None:
    run = PipelineRun(workspace.load(start.bytecode), python_passes, start)
    if any(name.startswith("transform.") for name in start.ops):
        run.apply(Step(scripts.ERASE), "drops the transform scripts, which do not run", keep_idle=False)
    planner.lower(run, level, rules)


def is_upstream(name: str) -> bool:
    """False for the passes that imlir adds."""
    return name not in (*catalog.OWN, *passes._SEQUENCE_PASSES, scripts.ERASE)


def element_for(step: Step) -> str:
    """What runs a failed pass inside `builtin.module(...)`. Where it nests shows on an empty module."""
    try:
        return passes.run(workspace.load("module {}"), step)
    except Error:
        return nested(str(step), step.nest)


def edit(before: StageRecord, text: str, source: str, unregistered: bool) -> StageRecord:
    """The stage that the user's `text` is. Its ops are located in that text, under the name `source`."""
    places = parsing._Places(parsing.Text(text, file=source))
    try:
        module = workspace.parse(text, unregistered=unregistered)
    except ir.MLIRError as error:
        said = workspace.diagnostic_of(error, places.find)
        raise Error.of(replace(said, message=reworded(said.message))) from None
    places.relocate(module)
    record = record_of(module, "edit")
    return replace(record, why="your own changes", changed=differ(before, record, module))
