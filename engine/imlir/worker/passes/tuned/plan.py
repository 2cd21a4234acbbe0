"""The order of the tuned path's passes."""

from __future__ import annotations

from imlir.shared import bindings, catalog
from imlir.shared.protocol.passes import LEVELS
from imlir.shared.syntax.pipelines import Step
from imlir.worker.passes import planner
from imlir.worker.passes.pipeline import PipelineRun
from imlir.worker.passes.rules import rule_named

_ON_BUFFERS = (
    "fast-outline-kernels",
    "fast-allocate",
    "fast-pack-products",
    "fast-tile",
    "fast-vectorize",
    "fast-partial-sums",
    "fast-approximate-math",
    "fast-outline-tasks",
)


def lower(run: PipelineRun, level: str) -> None:
    """As `planner.lower`, and tuned however small the work is. Running adds its checks between these steps."""
    if not bindings.are_default():
        raise bindings.lack("what the tuned path needs")
    planner.lower(run, "linalg")
    if applies(run):
        expose(run)
        fuse(run)
        if LEVELS.index(level) > LEVELS.index("memref"):
            planner.lower(run, "memref")
            tune(run)
    planner.lower(run, level)


def applies(run: PipelineRun) -> bool:
    survey = run.survey
    is_for_others = survey.matching(["gpu.*", "transform.*"]) or survey.matching(["*"], "sparse")
    return bindings.are_default() and bool(survey.matching(["linalg.*"])) and not is_for_others


def expose(run: PipelineRun) -> None:
    """Bring out the ops that calls and `linalg.softmax` hide."""
    if "func.call" in run.survey.ops:
        _apply(run, "fast-inline")
    if "linalg.softmax" in run.survey.ops and not run.survey.matching(["linalg.softmax"], "memref"):
        rule = rule_named("decompose-softmax")
        run.apply(Step(rule.name), rule.why)


def fuse(run: PipelineRun) -> None:
    _apply(run, "fast-fuse")


def tune(run: PipelineRun) -> None:
    """For IR on buffers."""
    for name in _ON_BUFFERS:
        _apply(run, name)


def _apply(run: PipelineRun, name: str) -> None:
    run.apply(Step(name), catalog.bundled()[name].summary, keep_idle=False)
