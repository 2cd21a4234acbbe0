"""What stands behind `Stage` and `Trace`. Commands, views and the other modules of this package work on these."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from imlir.core import files
from imlir.core.core import Core
from imlir.execution import timing
from imlir.passes import transform
from imlir.passes.manager import Recording
from imlir.shared.errors import Error
from imlir.shared.protocol import requests
from imlir.shared.protocol.modules import Node, Origin
from imlir.shared.protocol.passes import StageRecord
from imlir.shared.syntax import pipelines
from imlir.shared.syntax.generic import without_outer_module
from imlir.shared.syntax.pipelines import Step
from imlir.trace.subject import Subject

_edit_numbers = itertools.count(1)


class Snapshot:
    """The IR after one pass. It is printed only when it is looked at.

    Views reach the IR only through `printed`, `is_same_as`, `origins` and `nodes`, so a stage that holds something
    other than bytecode overrides those.
    """

    def __init__(self, subject: Subject, record: StageRecord, parent: Snapshot | None = None) -> None:
        self.subject, self.core, self.parent = subject, subject.core, parent
        self.record, self.name = record, record.name

    @classmethod
    def of(cls, core: Core, target: object, with_scripts: bool = False) -> Snapshot:
        """A copy of the target, as the input of a trace."""
        subject = Subject.of(core, target, with_scripts)
        return cls(subject, core.worker.call("reading the IR", requests.begin(subject.selection.text)))

    def printed(self, elide: bool) -> str:
        return self.core.worker.call("printing", requests.print_module(self.record.bytecode, False, elide))

    def is_same_as(self, other: Snapshot) -> bool:
        return self.record.bytecode == other.record.bytecode

    def origins(self) -> list[Origin]:
        return self.core.worker.call("printing", requests.trace_lines(self.record.bytecode))

    def nodes(self) -> list[Node]:
        return self.core.worker.call("reading the stage", requests.dataflow(self.record.bytecode))

    @functools.cached_property
    def text(self) -> str:
        return self.printed(elide=False)

    @functools.cached_property
    def shown(self) -> str:
        """Without the outer module, and with large constants elided."""
        return without_outer_module(self.printed(elide=True))

    @property
    def summary(self) -> str:
        step = self.record.step
        return self.record.why or (self.core.passes.extensions.find(step).summary if step else "")

    @property
    def lineage(self) -> list[Snapshot]:
        """From the input to this stage."""
        stages = [self]
        while parent := stages[-1].parent:
            stages.append(parent)
        return stages[::-1]

    def apply(self, pipeline: str, say: Callable[[str], None]) -> Branch:
        """`say` is told what is not acted on."""
        reading = pipelines.read(pipeline, self.core.passes.functions)
        for note in reading.notes:
            say(note)
        return self.run([transform.with_library(step, self.core.store.symbols) for step in reading.steps])

    def transform(self, sequence: str) -> Branch:
        return self.run([transform.step_for(sequence, self.core.store.symbols)])

    def run(self, steps: Sequence[Step]) -> Branch:
        return self.grow(lambda recording: self.core.passes.apply(recording, steps))

    def lower(self, level: str, fast: bool) -> Branch:
        return self.grow(lambda recording: self.core.passes.lower(recording, level, fast))

    def lower_as_run(self) -> Branch:
        callee = self.subject.callee(self.record, *self.subject.entry(self.lineage[0].record))
        program, backend = self.core.runner.program(callee), self.core.settings.backend
        return self.grow(lambda recording: self.core.passes.lower_as_run(recording, program, backend))

    def edit(self, text: str, source: str | None = None) -> Branch:
        """`source` is the cell that holds `text`, if one does."""
        if source is None:
            source, text = f"edit[{next(_edit_numbers)}]", files.with_plain_newlines(text)
            self.core.sources.add(source, 1, text)
        request = requests.edit(self.record, text, source, self.core.settings.unregistered)
        return self._followed_by([self.core.worker.call("parsing the edit", request)])

    def grow(self, make: Callable[[Recording], None]) -> Branch:
        """If a pass fails, the error's `trace` is the `Branch` up to it. `stages.traced` makes a `Trace` of that."""
        recording = Recording([self.record])
        try:
            make(recording)
        except Error as error:
            if recording.running or recording.records[1:]:
                # A copy, so that the branch does not hold on to the frames of the traceback.
                error.trace = self._followed_by(recording.records[1:], Error.of(error.diagnostic), recording.running)
            raise
        return self._followed_by(recording.records[1:])

    def _followed_by(
        self, records: list[StageRecord], error: Error | None = None, failed: Step | None = None
    ) -> Branch:
        stages = self.lineage
        for record in records:
            stages.append(Snapshot(self.subject, record, stages[-1]))
        return Branch(stages, error, failed)


@dataclass(eq=False)
class Branch:
    """The stages from an input to one end. Branches share the stages above the point where they part."""

    stages: list[Snapshot]
    error: Error | None = None
    """What ended it early."""
    failed: Step | None = None
    """The pass that was running then. There is none if the planner had run out of passes."""

    @property
    def pipeline(self) -> str:
        return f"builtin.module({','.join(filter(None, (stage.record.pipeline for stage in self.stages)))})"


def time(core: Core, target: str | Snapshot, arguments: Sequence[object], backend: str | None) -> timing.Timing:
    """A stage's arithmetic is counted in its trace's input."""
    if isinstance(target, Snapshot):
        subject, start = target.subject, target.lineage[0].record
        callee, counted = (subject.callee(record, *subject.entry(start)) for record in (target.record, start))
    else:
        callee = counted = core.callee(target)
    with core.quoting():
        return timing.measure(core.runner, callee, arguments, backend, counted)
