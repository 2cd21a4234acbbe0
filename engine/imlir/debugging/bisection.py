"""Run the stages of a trace on the same inputs, to find the first that does something else."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from imlir.debugging import outcomes
from imlir.debugging.deadline import deadline, patience
from imlir.debugging.outcomes import Outcome, Tolerance
from imlir.debugging.subject import Subject
from imlir.errors import Error, Note
from imlir.lowering import hlo_outlining
from imlir.lowering.pipeline_run import StageRecord
from imlir.running import compiling
from imlir.running.program import Program
from imlir.running.runner import Callee
from imlir.syntax.types import element_of, shaped, signature


@dataclass(frozen=True)
class Case:
    arguments: Sequence[object]
    expected: Outcome


@dataclass(frozen=True)
class Verdict:
    entry: str
    type: str
    baseline: int = 0
    """The position of the stage that the others were compared with: the first that can be lowered."""
    seconds: float = 0.0
    """What compiling and running that stage took."""
    culprit: int | None = None
    """The position of the first stage that differs."""
    reason: str = ""
    error: Error | None = None
    """Set if it differs by failing."""
    arguments: Sequence[object] = ()
    """Those on which it differs."""
    skipped: dict[int, str] = field(default_factory=dict)
    """The stages that could not be run, each with why."""


def bisect(
    subject: Subject, records: Sequence[StageRecord], arguments: Sequence[object], tolerance: Tolerance
) -> Verdict:
    """It goes through them in order, since a later pass may hide what an earlier one broke."""
    subject.core.finish()
    with subject.core.worker.progress.during("bisecting"):
        search = _Search(subject, records, tolerance)
        return search.first_difference(search.cases(arguments))


class _Search:
    def __init__(self, subject: Subject, records: Sequence[StageRecord], tolerance: Tolerance) -> None:
        self._subject = subject
        self._records = records
        self._tolerance = tolerance
        self._verdict = Verdict(*subject.entry(records[0]))
        if "sparse_tensor" in self._verdict.type:
            message = f"stages of `@{self._verdict.entry}` cannot be run, as it has sparse arguments or results"
            raise Error(message, help="call it from a function that has none")

    def cases(self, arguments: Sequence[object]) -> list[Case]:
        """What the input does. If only the user's own passes can lower it, a later stage stands in for it."""
        refusals: list[Error] = []
        for at in range(len(self._records)):
            if callee := self._callee(at):
                start = time.perf_counter()
                try:
                    cases = self._observed(callee, arguments, at)
                except Error as error:
                    refusals.append(error)
                    if self._can_be_lowered(callee):
                        break
                    self._verdict.skipped[at] = error.diagnostic.message
                else:
                    self._verdict = replace(self._verdict, baseline=at, seconds=time.perf_counter() - start)
                    return cases
        raise refusals[0]

    def first_difference(self, cases: Sequence[Case]) -> Verdict:
        unlowerable: Verdict | None = None
        for at in range(self._verdict.baseline + 1, len(self._records)):
            if not (callee := self._callee(at)):
                continue
            found = next(filter(None, (self._difference(callee, case, at) for case in cases)), None)
            if found and (found.error is None or self._can_be_lowered(callee)):
                return found
            # IR that is half converted may be fine, and wait for the next pass of the user's pipeline.
            unlowerable = found and (unlowerable or found)
            if found and found.error:
                self._verdict.skipped[at] = found.error.diagnostic.message
        return unlowerable or replace(self._verdict, arguments=cases[0].arguments)

    def _callee(self, at: int) -> Callee | None:
        """None for a stage that is the same as the one before, or that cannot be called as the input is."""
        record, entry, type_ = self._records[at], self._verdict.entry, self._verdict.type
        if at and not record.changed:
            return None
        if at and (misfit := _misfit(self._subject, record, entry, type_)):
            self._verdict.skipped[at] = misfit
            return None
        return self._subject.callee(record, entry, type_)

    def _observed(self, callee: Callee, arguments: Sequence[object], at: int) -> list[Case]:
        cases: list[Case] = []
        failures: list[Error] = []
        inputs = signature(callee.type)[0]
        for candidate in [arguments] if arguments else outcomes.made_up(inputs):
            try:
                first, second = (outcomes.observe(self._subject.core, callee, candidate) for _ in range(2))
            except Error as error:
                failures.append(error)
                continue
            if unsteady := outcomes.difference(first, second, self._tolerance):
                message = f"{callee.description} does not do the same twice, so its stages cannot be compared"
                raise Error(message, notes=[Note(unsteady)], help="does it read memory that it has not written?")
            cases.append(Case(candidate, first))
        if cases:
            return cases
        said = failures[0].diagnostic
        note = Note(f"this is stage {at} of the trace{', on made-up arguments' if inputs and not arguments else ''}")
        raise Error(said.message, said.span, notes=[*said.notes, note], help=said.help)

    def _difference(self, callee: Callee, case: Case, at: int) -> Verdict | None:
        core, blamed = self._subject.core, replace(self._verdict, culprit=at, arguments=case.arguments)
        try:
            with deadline(core.worker, patience(self._verdict.seconds)):
                got = outcomes.observe(core, callee, case.arguments)
        except Error as error:
            return replace(blamed, reason=f"it fails: {error.diagnostic.message}", error=error)
        reason = outcomes.difference(case.expected, got, self._tolerance)
        return replace(blamed, reason=reason) if reason else None

    def _can_be_lowered(self, callee: Callee) -> bool:
        core = self._subject.core
        try:
            core.worker.call("lowering", _lower, core.runner.program(callee), services=core.toolbox.services)
        except Error:
            return False
        return True


def _lower(program: Program) -> None:
    compiling.lowered(program)


def _misfit(subject: Subject, record: StageRecord, entry: str, written: str) -> str | None:
    """Why the stage cannot be called as a function of the type `written`."""
    if any(name.startswith("gpu.") for name in record.ops):
        return "it is for a GPU"
    found = subject.functions(record).get(entry)
    if found is None:
        return f"it has no `@{entry}`"
    if found.type is None and hlo_outlining.ATTRIBUTE.encode() in record.bytecode:
        return "it no longer has the types of its calls to XLA"
    if found.type is None:
        is_alike = found.arity == sum(map(_unpacked_length, signature(written)[0]))
        return None if is_alike else f"`@{entry}` takes its arguments in another way"
    return None if _outline(written) == _outline(found.type) else f"`@{entry}` has become `{found.type}`"


def _outline(type_: str) -> list[list[tuple[bool, str]]]:
    """A tensor is passed as the memref that it becomes, and an integer whatever its signedness."""
    return [
        [
            (text.startswith(("tensor", "memref")), element_of(text).lstrip("su").replace("index", "i64"))
            for text in side
        ]
        for side in signature(type_)
    ]


def _unpacked_length(type_: str) -> int:
    """In the LLVM dialect a memref is two pointers, an offset, sizes and strides; or a rank and a pointer."""
    parts = shaped(type_)
    if parts is None or parts.kind == "vector":
        return 1
    return 2 if parts.shape is None else 3 + 2 * len(parts.shape)
