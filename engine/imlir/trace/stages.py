"""Traces: the stages that IR goes through. They never change the user's definitions."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from imlir.core import files
from imlir.passes import python, transform
from imlir.passes.manager import Recording
from imlir.shared.errors import Error
from imlir.shared.protocol import requests
from imlir.shared.protocol.modules import Node, Origin
from imlir.shared.protocol.passes import StageRecord
from imlir.shared.syntax import pipelines
from imlir.shared.syntax.generic import without_outer_module
from imlir.shared.syntax.pipelines import Step
from imlir.trace import bisect, emit, keep, reduce, suggest
from imlir.trace.bisect import Verdict
from imlir.trace.outcomes import Tolerance
from imlir.trace.reduce import Progress
from imlir.trace.subject import Subject
from imlir.trace.views import diffs, graphs, pages, traces, verdicts
from imlir.views import view

_edit_numbers = itertools.count(1)


@dataclass(frozen=True)
class Failure:
    error: Error
    step: Step | None
    """The pass that was running. There is none if the planner had run out of passes."""


class Stage:
    """The IR after one pass. It is printed only when it is looked at.

    Going on from a stage gives a new `Trace`, which shares the stages up to this one.
    """

    def __init__(self, subject: Subject, record: StageRecord, parent: Stage | None) -> None:
        self._subject = subject
        self._record = record
        self._parent = parent
        self._core = subject.core

    @property
    def name(self) -> str:
        """The pass's name, or `input`, or `edit`."""
        return self._record.name

    @functools.cached_property
    def text(self) -> str:
        return self._printed()

    # Going on

    def apply(self, pipeline: str) -> Trace:
        """Run passes: names, `mlir-opt` flags, a textual pipeline or a `// RUN:` line.

        What is not acted on is named in a `UserWarning`, as are the remarks of the passes.
        """
        trace = self._apply(pipeline, python.warn)
        for stage in trace.stages[len(self._lineage) :]:
            for note in stage._record.notes:
                python.warn(note)
        return trace

    def _apply(self, pipeline: str, say: Callable[[str], None]) -> Trace:
        reading = pipelines.read(_string(pipeline, "a pipeline"), self._core.passes.functions)
        for note in reading.notes:
            say(note)
        return self._applied([transform.with_library(step, self._core.store.symbols) for step in reading.steps])

    def lower(self, to: str = "llvm", *, fast: bool = False) -> Trace:
        """Run the passes that this stage needs to reach a level. With `fast`, also those that tune it."""
        return self._grown(lambda recording: self._core.passes.lower(recording, to, fast))

    def transform(self, sequence: str) -> Trace:
        """Apply one of the session's `transform.named_sequence`s."""
        return self._applied([transform.step_for(_string(sequence, "a sequence's name"), self._core.store.symbols)])

    def edit(self, text: str) -> Trace:
        """Go on from `text`, which is standard MLIR."""
        source = f"edit[{next(_edit_numbers)}]"
        text = files.with_plain_newlines(_string(text, "the edited IR"))
        self._core.sources.add(source, 1, text)
        return self._edited(text, source)

    def _edited(self, text: str, source: str) -> Trace:
        call = (self._record, text, source, self._core.settings.unregistered)
        return Trace(Stage(self._subject, self._core.worker.call("parsing the edit", requests.edit(*call)), self))

    def _applied(self, steps: Sequence[Step]) -> Trace:
        return self._grown(lambda recording: self._core.passes.apply(recording, steps))

    def _grown(self, make: Callable[[Recording], None]) -> Trace:
        """If a pass fails, the error's `trace` holds the stages up to it."""
        recording = Recording([self._record])

        def last_stage() -> Stage:
            return functools.reduce(
                lambda last, record: Stage(self._subject, record, last), recording.records[1:], self
            )

        try:
            make(recording)
        except Error as error:
            if recording.running or recording.records[1:]:
                # A copy, so that the trace does not hold on to the frames of the traceback.
                error.trace = Trace(last_stage(), Failure(Error.of(error.diagnostic), recording.running))
            raise
        return Trace(last_stage())

    def keep(self) -> None:
        """Adopt this stage, as a redefinition of the trace's target would. `Session.undo` takes that back."""
        keep.keep(self._subject, self._lineage[0]._record, self._record)

    # Looking

    def diff(self, other: Stage | None = None, *, side_by_side: bool = False) -> str:
        """What changed since `other`, by default the stage before. It is empty if values were only renumbered."""
        if not isinstance(other, Stage | None):
            raise Error("a stage can only be compared with another", help="pass one of `trace.stages`")
        return diffs.between(other or self._parent or self, self, side_by_side).plain

    def origins(self) -> list[Origin]:
        """Each line of the IR, with the places that it came from. A place is a cell or file, and a line number."""
        return self._core.worker.call("printing", requests.trace_lines(self._record.bytecode))

    def suggest(self) -> dict[str, str]:
        """The passes that would change this stage, each with its effect."""
        found = suggest.suggest(self._core.passes, self._record)
        return {name: traces.effect(self._record.ops, ops) for name, ops in found.effects.items()}

    def emit(self, form: str = "llvm") -> str:
        """What would run, as LLVM IR (`llvm`), the host's assembly (`asm`), PTX (`ptx`) or XLA's HLO (`hlo`)."""
        return emit.emit(self._subject, self._record, form)

    def graph(self, form: str = "text") -> str:
        """The dataflow, as `text` or `svg`."""
        if form not in ("text", "svg"):
            raise Error(f"cannot draw a graph as `{form}`", help="write `text` or `svg`")
        nodes = self._nodes()
        return graphs.svg(nodes) if form == "svg" else graphs.lanes(nodes).plain

    @property
    def _lineage(self) -> list[Stage]:
        """From the input to this stage."""
        stages = [self]
        while parent := stages[-1]._parent:
            stages.append(parent)
        return stages[::-1]

    @property
    def _summary(self) -> str:
        return self._record.why or traces.purpose(self._record.step, self._core.passes)

    @functools.cached_property
    def _shown(self) -> str:
        return without_outer_module(self._printed(elide=True))

    def _nodes(self) -> list[Node]:
        return self._core.worker.call("reading the stage", requests.dataflow(self._record.bytecode))

    def _printed(self, generic: bool = False, elide: bool = False) -> str:
        return self._core.worker.call("printing", requests.print_module(self._record.bytecode, generic, elide))

    def __repr__(self) -> str:
        return f"<Stage {self.name}>"

    def _repr_html_(self) -> str:
        return view.folded_code(self._shown, "`.text` has them all").html


class Trace:
    def __init__(self, last: Stage, failure: Failure | None = None) -> None:
        self.stages = last._lineage
        """`stages[0]` is the input."""
        self._failure = failure
        self._subject = last._subject

    @property
    def pipeline(self) -> str:
        """Text for `mlir-opt --pass-pipeline`, or for `Session.apply`, that gives the last stage from the first."""
        return f"builtin.module({','.join(filter(None, (stage._record.pipeline for stage in self.stages)))})"

    def bisect(self, *arguments: object, rtol: float | None = None, atol: float | None = None) -> Stage | None:
        """The first stage that fails, or whose results, memrefs or printed output differ from the input's.

        Without arguments, some are made up. Without tolerances, they follow each dtype. A stage that cannot be run
        is named in a `UserWarning`.
        """
        verdict = self._verdict(arguments, Tolerance(rtol, atol))
        for note in verdicts.gaps(verdict):
            python.warn(note)
        return None if verdict.culprit is None else self.stages[verdict.culprit]

    def reduce(
        self, *arguments: object, rtol: float | None = None, atol: float | None = None, progress: Progress | None = None
    ) -> Trace:
        """A trace of the one pass that failed, or that `bisect` names, from a small input that shows the fault."""
        say, tolerance = progress or (lambda _: None), Tolerance(rtol, atol)
        failed = self._failure.step if self._failure else None
        verdict = None if failed and not arguments else self._verdict(arguments, tolerance)
        if verdict and verdict.culprit:
            given, step = self.stages[verdict.culprit - 1]._record, self.stages[verdict.culprit]._record.step
            if step is None:
                raise Error(f"no pass is at fault: the difference comes from the edit at stage {verdict.culprit}")
            small = reduce.of_miscompile(self._subject, given, step, verdict, tolerance, say)
        elif step := failed:
            small = reduce.of_failure(self._subject, self.stages[-1]._record, step, say)
        else:
            raise Error("there is nothing to reduce: no pass failed, and no stage differs from the input")
        start = Stage(self._subject, StageRecord("input", None, "", "", small.bytecode, small.ops), None)
        try:
            return start._applied([step])
        except Error as error:
            return error.trace

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write a page of the whole trace (`.html`), or a reproducer with its `// RUN:` line (`.mlir`)."""
        path = Path(path).expanduser()
        if path.suffix not in (".html", ".mlir"):
            raise Error(f"cannot tell what to write to `{path}`", help="end its name with `.html` or `.mlir`")
        files.write(path, (pages.page(self) if path.suffix == ".html" else pages.reproducer(self)).encode())

    def _verdict(self, arguments: Sequence[object], tolerance: Tolerance) -> Verdict:
        return bisect.bisect(self._subject, [stage._record for stage in self.stages], arguments, tolerance)

    def __repr__(self) -> str:
        return f"<Trace: {', '.join(stage.name for stage in self.stages)}>"

    def _repr_html_(self) -> str:
        return traces.overview(self).html


def first_stage(subject: Subject) -> Stage:
    return Stage(subject, subject.core.worker.call("reading the IR", requests.begin(subject.selection.text)), None)


def _string(text: object, what: str) -> str:
    if not isinstance(text, str):
        raise Error(f"{what} must be a `str`, but it is a `{type(text).__name__}`")
    return text
