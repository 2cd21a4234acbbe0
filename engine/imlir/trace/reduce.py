"""Shrink the input of a pass for as long as the pass still fails, crashes or miscompiles it."""

from __future__ import annotations

import contextlib
import functools
import io
import math
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from imlir.client.deadline import Overdue, deadline, patience
from imlir.passes import tool
from imlir.passes.manager import Recording
from imlir.shared.errors import Crash, Error, Note, counted
from imlir.shared.protocol import passes, requests
from imlir.shared.protocol.passes import StageRecord
from imlir.shared.syntax.pipelines import Step
from imlir.shared.syntax.types import function_type, signature
from imlir.trace.bisect import Verdict, bisect
from imlir.trace.logs.stages import LogStage
from imlir.trace.outcomes import Tolerance
from imlir.trace.reference import Reference
from imlir.trace.rewrites import Inner
from imlir.trace.snapshots import Branch, Snapshot
from imlir.trace.subject import Subject

Progress = Callable[[str], None]
Test = Callable[[StageRecord], bool]
_LEAST_SECONDS = 0.5
_HANG_SECONDS = 1.5
"""A pass that hung is taken to hang again after this long."""
_COARSE = 4
"""A try costs as much as the program is long, so a long one is first cut in few pieces."""


def reduce(trace: Branch, arguments: Sequence[object], tolerance: Tolerance, say: Progress) -> Branch:
    """The one pass that failed, or that bisecting names, from a small input that shows the fault."""
    if trace.error and not trace.failed and isinstance(trace.stages[-1], LogStage):
        trace = _failing_again([stage for stage in trace.stages if isinstance(stage, LogStage)])
    subject = trace.stages[0].subject
    verdict = None if trace.failed and not arguments else bisect(trace, arguments, tolerance)
    if verdict and verdict.culprit:
        given, step = trace.stages[verdict.culprit - 1].record, trace.stages[verdict.culprit].record.step
        if isinstance(trace.stages[verdict.culprit], Inner):
            raise Error("a single rewrite cannot be run by itself", help="write `:step out`, and reduce its pass")
        if step is None:
            raise Error(f"no pass is at fault: the difference comes from the edit at stage {verdict.culprit}")
        small = _of_miscompile(subject, given, step, verdict, tolerance, say)
    elif step := trace.failed:
        small = _of_failure(subject, trace.stages[-1].record, step, isinstance(trace.error, Overdue), say)
    else:
        raise Error("there is nothing to reduce: no pass failed, and no stage differs from the input")
    start = Snapshot(subject, StageRecord("input", None, "", "", small.bytecode, small.ops))
    if isinstance(trace.error, Overdue) and not (verdict and verdict.culprit):
        return Branch([start], Overdue(f"the pass `{step.name}` still does not end"), step)
    try:
        return start.run([step])
    except Error as error:
        return error.trace


def _failing_again(log: Sequence[LogStage]) -> Branch:
    """The pass that failed in a log, run here on the stage before it."""
    failed, last = next((stage for stage in log if stage.dump.header.has_failed), None), log[-1].dump.header
    if failed and failed.parent and failed.step:
        given, step = failed.parent, failed.step
    elif last.is_before and not failed:
        given, step = log[-1], Step(last.name, last.options)
    else:
        fix = "`--mlir-print-ir-before-all` writes it"
        raise Error("this log does not show the input of the pass that failed", help=fix)
    try:
        given.run([step])
    except Error as error:
        if error.trace is None:
            raise
        return error.trace
    raise Error(f"the pass `{step.name}` does not fail here", help="`:set opt PATH` names the tool that wrote the log")


def _of_failure(subject: Subject, given: StageRecord, step: Step, has_hung: bool, say: Progress) -> StageRecord:
    is_of_tool = not step.definition and subject.core.passes.help_of(step.name)

    def complaint(record: StageRecord, seconds: float | None) -> str | None:
        try:
            with deadline(subject.core.worker, None if is_of_tool else seconds):
                _after(subject, record, step, seconds)
        except Error as error:
            return _gist(error)
        return None

    start = time.perf_counter()
    wanted = complaint(given, _HANG_SECONDS if has_hung else None)
    if wanted is None:
        raise Error(f"the pass `{step.name}` did not fail again on the same input")
    seconds = _HANG_SECONDS if has_hung else patience(time.perf_counter() - start)
    return _Reducer(subject, given, lambda record: complaint(record, seconds) == wanted, None, say).run()


def _of_miscompile(
    subject: Subject, given: StageRecord, step: Step, verdict: Verdict, tolerance: Tolerance, say: Progress
) -> StageRecord:
    core = subject.core

    def miscompiles(record: StageRecord, seconds: float) -> bool:
        try:
            # The tool has its own limit, and the time that it takes to start is not the program's.
            made = _after(subject, record, step, patience(seconds)) if core.passes.help_of(step.name) else None
            with deadline(core.worker, seconds):
                after = made or _after(subject, record, step, None)
                if not after.changed:
                    return False
                own = subject.functions(record)[verdict.entry].type or verdict.type
                type_ = function_type(signature(verdict.type)[0], signature(own)[1])
                good, bad = (subject.callee(each, verdict.entry, type_) for each in (record, after))
                reference = Reference(core, good, tolerance)
                case = reference.case(verdict.arguments)
            # A cut can leave a read of unset memory, or poison, which differs for no fault of the pass.
            if verdict.makes_poison:
                return bool(Reference(core, bad, tolerance).poison(case)) and not reference.fault(case)
            found = reference.difference(bad, case, seconds)
            gists = [each.error and _gist(each.error) for each in (found, verdict) if each]
            return found is not None and gists[0] == gists[1] and not reference.fault(case)
        except Error:
            return False

    if verdict.suspects:
        raise Error(
            f"cannot tell which pass to reduce: stage {verdict.culprit} differs, "
            f"but stage {verdict.suspects[-1]} before it could not be run",
            notes=[Note(verdict.skipped[verdict.suspects[-1]])],
        )
    if not miscompiles(given, patience(verdict.seconds)):
        raise Error(
            f"`{step.name}` alone does not show the difference, so there is nothing to shrink",
            help="it may build up over several passes: try a smaller `rtol`",
        )
    # Many cuts make a loop endless, and to give up on a slow try loses no more than that cut.
    test = functools.partial(miscompiles, seconds=_LEAST_SECONDS + 2 * verdict.seconds)
    return _Reducer(subject, given, test, verdict.entry, say).run()


def _after(subject: Subject, record: StageRecord, step: Step, seconds: float | None) -> StageRecord:
    """`seconds` is for the user's tool, if that runs the pass."""
    recording, own = Recording([record]), subject.core.tool
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        subject.core.passes.apply_with(own and replace(own, timeout=seconds or own.timeout), recording, [step])
    return recording.records[-1]


def _gist(error: Error) -> str:
    """What makes two failures the same one. Numbers and the names of values change as ops go."""
    message = re.sub(r"%[\w$.#-]+|\d+", "", error.diagnostic.message.split("\n")[0])
    return "overdue" if isinstance(error, Overdue) else f"{isinstance(error, Crash)} {message}"


class _Reducer:
    """Delta debugging: try large cuts before small ones, and go round until none is left."""

    def __init__(self, subject: Subject, given: StageRecord, test: Test, entry: str | None, say: Progress) -> None:
        self._worker = subject.core.worker
        self._best = given
        self._test = test
        self._entry = entry
        self._say = say
        self._tried: set[bytes] = set()

    @property
    def _size(self) -> int:
        return self._best.ops.total()

    def run(self) -> StageRecord:
        self._say(f"shrinking {counted(self._size, 'op')}")
        size = self._size + 1
        while self._size < size:
            size = self._size
            self._attempt("without_dead_code")
            self._repeat("with_branch_taken")
            self._remove_chunks(passes.STYLES[0], _COARSE)
            self._return_early()
            for style in passes.STYLES:
                self._remove_chunks(style, math.inf)
            self._repeat("with_region_inlined")
        return self._best

    def _attempt(self, move: str, *arguments: object) -> bool:
        try:
            candidate = self._cut(move, arguments)
        except Error:
            return False
        if candidate is None or candidate.ops.total() >= self._size or candidate.bytecode in self._tried:
            return False
        self._tried.add(candidate.bytecode)
        if is_kept := self._test(candidate):
            self._best = candidate
        self._say(f"{counted(self._size, 'op')} after {counted(len(self._tried), 'try', 'tries')}")
        return is_kept

    def _cut(self, move: str, arguments: tuple[object, ...]) -> StageRecord | None:
        if not self._best.is_text:
            return self._worker.call("shrinking", requests.cut(self._best.bytecode, move, arguments))
        text = self._worker.call("shrinking", requests.cut_text(self._best.bytecode, move, arguments))
        return tool.record_of(text) if text else None

    def _return_early(self) -> None:
        """Look for the first value that is wrong. It serves where types change, so that no op can stand in."""
        if self._entry is None:
            return
        low, high = 0, self._worker.call("shrinking", requests.body_length(self._best.bytecode, self._entry))
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if self._attempt("returning_early", self._entry, middle) else (middle, high)
        self._attempt("without_dead_code")

    def _remove_chunks(self, style: str, most_chunks: float) -> None:
        width = self._size
        while min(width, self._size) > max(1, self._size / most_chunks):
            width = (min(width, self._size) + 1) // 2
            # From the end, so that a cut does not move the positions that are still to come.
            for start in reversed(range(0, self._size, width)):
                self._attempt("without_ops", range(start, start + width), style, self._entry)

    def _repeat(self, move: str) -> None:
        """Make `move` at one of its places, until none is left where it helps."""
        while True:
            places = requests.places_in_text if self._best.is_text else requests.places
            found = self._worker.call("shrinking", places(self._best.bytecode, move))
            if not any(self._attempt(move, *place) for place in found):
                return
