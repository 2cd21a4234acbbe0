"""In the worker: a module on its way through passes, and the record of each stage."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

from imlir.bindings import ir
from imlir.building.printing import bytecode_of
from imlir.errors import counted
from imlir.lowering import census, passes, scripts
from imlir.lowering.pipelines import Step, nested
from imlir.lowering.survey import Survey
from imlir.worker import serve, workspace

_MOST_NOTES = 20


@dataclass(frozen=True)
class StageRecord:
    name: str
    step: Step | None
    """`None` for the input, and for an edit."""
    pipeline: str
    """What reproduces it inside `builtin.module(...)`."""
    why: str
    bytecode: bytes
    ops: Counter[str]
    seconds: float = 0.0
    changed: bool = False
    remark: str = ""
    notes: tuple[str, ...] = ()
    """The pass's warnings and remarks, and what was asked of it but not done."""


def record_of(module: Any, name: str) -> StageRecord:
    """For a stage that no pass made."""
    return StageRecord(name, None, "", "", bytecode_of(module), census.count_ops(module))


def _differs(before: StageRecord, after: StageRecord, module: Any) -> bool:
    """`module` is what `after` records."""
    if before.bytecode == after.bytecode or before.ops != after.ops:
        return before.bytecode != after.bytecode
    # Bytecode also holds the order of each value's uses, which is no change. A clone has them in a fixed order.
    old, new = (bytecode_of(each.operation.clone(ip=False)) for each in (workspace.load(before.bytecode), module))
    return old != new


@contextlib.contextmanager
def _remarks(are_wanted: bool) -> Iterator[list[str]]:
    """Without a handler, MLIR drops every diagnostic that is not an error."""
    said: list[str] = []

    def listen(diagnostic: Any) -> bool:
        if diagnostic.severity == ir.DiagnosticSeverity.ERROR:
            return False
        span = workspace.span_of(diagnostic.location)
        said.append(f"{diagnostic.severity.name.lower()}{f' at {span}' if span else ''}: {diagnostic.message}")
        return True

    with ir.Context.current.attach_diagnostic_handler(listen) if are_wanted else contextlib.nullcontext():
        yield said
    if len(said) > _MOST_NOTES:
        said[_MOST_NOTES:] = [f"and {counted(len(said) - _MOST_NOTES, 'other')}"]


class PipelineRun:
    """Given the record of `module`, it sends each stage to the session as it is made, so a crash loses none."""

    def __init__(self, module: Any, python_passes: Collection[str] = (), start: StageRecord | None = None) -> None:
        self.module = module
        self._python_passes = python_passes
        self._survey: Survey | None = None
        self._last = start

    @property
    def survey(self) -> Survey:
        """It costs more than most passes, so only the planner pays for it."""
        self._survey = self._survey or Survey(self.module)
        return self._survey

    def edited(self) -> None:
        """To be called after `module` has been changed by other means."""
        self._survey = None

    def apply(self, step: Step, why: str = "", keep_idle: bool = True) -> None:
        if self._last:
            serve.ask("starting", step)
        start = time.perf_counter()
        # The planner gives a reason for each of its steps, and their remarks are not the user's concern.
        with _remarks(are_wanted=self._last is not None and not why) as notes:
            pipeline = self._run(step)
        seconds = time.perf_counter() - start
        self.edited()
        if self._last:
            if step.nest and pipeline != nested(str(step), step.nest):
                notes.append(f"`{step.name}` cannot be nested under `{'/'.join(step.nest)}`, so it ran as `{pipeline}`")
            made = StageRecord(step.name, step, pipeline, why, b"", Counter(), seconds, notes=tuple(notes))
            self._report(self._last, step, made, keep_idle)

    def _run(self, step: Step) -> str:
        if step.name in self._python_passes:
            serve.announce(f"running the pass `{step.name}`")
            self.module = workspace.load(serve.ask("python_pass", step, bytecode_of(self.module)))
            return step.name
        if step.library:
            scripts.interpret(self.module, step)
            return str(step)
        # A trace learns whether the pass was idle, and then saves the verifier, which costs more than the record.
        return passes.run(self.module, step, verifies=self._last is None)

    def _report(self, last: StageRecord, step: Step, made: StageRecord, keep_idle: bool) -> None:
        bytecode = bytecode_of(self.module)
        # An idle pass then costs the session no memory.
        is_same = bytecode == last.bytecode
        ops = last.ops if is_same else census.count_ops(self.module)
        record = replace(made, bytecode=last.bytecode if is_same else bytecode, ops=ops)
        changed = _differs(last, record, self.module)
        if changed:
            passes.verify(self.module, step)
        self._last = replace(record, changed=changed, remark="" if changed else self._misplacement(made.pipeline))
        if changed or keep_idle:
            serve.ask("stage", replace(self._last, bytecode=b"") if is_same else self._last)
        else:
            self._last = last
            serve.ask("starting", None)

    def _misplacement(self, pipeline: str) -> str:
        """MLIR says nothing of a pass that is nested under ops which are not there."""
        *path, _ = pipeline.partition("{")[0].partition(",")[0].split("(")
        level = [self.module.operation]
        for depth, name in enumerate(path):
            inside = [op for outer in level for region in outer.regions for block in region for op in block]
            level = [op.operation for op in inside if name in ("any", op.operation.name)]
            if not level:
                return f"it is nested under `{'/'.join(path[: depth + 1])}`, which matches nothing"
        return ""
