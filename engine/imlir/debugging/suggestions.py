"""Try each pass on a copy of a stage, to learn which would change it."""

from __future__ import annotations

import contextlib
import hashlib
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from imlir.debugging.deadline import deadline
from imlir.errors import Crash, Error
from imlir.lowering import catalog, census, fast, gpu
from imlir.lowering.pipeline_run import PipelineRun, StageRecord
from imlir.lowering.pipelines import Step, parse
from imlir.lowering.toolbox import Toolbox
from imlir.worker import serve, workspace
from imlir.worker.process import Services

# These print, write files, need a script, or mark any module at all.
_UNINFORMATIVE = re.compile(
    r"print-.*|view-op-graph|snapshot-op-locations|transform-.*|gpu-module-to-binary|.*-attach-target"
    r"|set-llvm-module-datalayout|composite-fixed-point-pass|symbol-privatize|gpu-lower-to-.*"
)
_PATIENCE = 10.0
_PATIENCE_PER_OP = 0.05


@dataclass
class Suggestions:
    effects: dict[str, Counter[str]] = field(default_factory=dict)
    """For each pass that changes the stage, the ops that it leaves. The planner's passes come first."""
    twins: dict[str, str] = field(default_factory=dict)
    """For a pass that gives the same IR as an earlier one, that one."""
    crashed: list[str] = field(default_factory=list)


def suggest(toolbox: Toolbox, record: StageRecord) -> Suggestions:
    preferred = ["canonicalize", "cse", *(step.name for rule in toolbox.rules for step in parse(rule.pipeline))]
    # The steps of the tuned path and of the way to a GPU make sense only in their order.
    others = [name for name in catalog.names() if name not in fast.PASSES and name not in gpu.PASSES]
    names = dict.fromkeys([*toolbox.passes, *preferred, *others])
    waiting = [name for name in names if name in toolbox.passes or not _UNINFORMATIVE.fullmatch(name)]
    found = Suggestions()
    first_to_give: dict[bytes, str] = {}

    def note(digest: bytes | None, ops: Counter[str]) -> None:
        name = waiting.pop(0)
        if digest:
            found.effects[name] = ops
            if first_to_give.setdefault(digest, name) != name:
                found.twins[name] = first_to_give[digest]

    def python_pass(step: Step, bytecode: bytes) -> bytes:
        try:
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                return toolbox.run_python_pass(step, bytecode)
        except Error as error:
            found.crashed += [step.name] * isinstance(error, Crash)
            return bytecode

    services: Services = {"tried": note, "python_pass": python_pass}
    while waiting:
        try:
            with deadline(toolbox.worker, _PATIENCE + _PATIENCE_PER_OP * record.ops.total()):
                call = (record.bytecode, list(waiting), set(toolbox.passes))
                toolbox.worker.call("trying passes", _try_each, *call, services=services)
        except (Crash, RuntimeError):  # The second is a bug in one of imlir's own passes.
            found.crashed += waiting[:1]
            del waiting[:1]
    return found


def _try_each(bytecode: bytes, names: Sequence[str], python_passes: set[str]) -> None:
    """In the worker. A pass that refuses the stage is no suggestion."""
    before = workspace.generic_text(workspace.load(bytecode))
    with census.diverted_stderr():
        for name in names:
            run = PipelineRun(workspace.load(bytecode), python_passes)
            try:
                run.apply(Step(name))
                after = workspace.generic_text(run.module)
            except Error:
                after = before
            if after == before:
                serve.ask("tried", None, Counter())
            else:
                serve.ask("tried", hashlib.blake2b(after.encode()).digest(), census.count_ops(run.module))
