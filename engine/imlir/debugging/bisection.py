"""Run the stages of a trace on the same inputs, to find the first that does something else."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from imlir.debugging import outcomes
from imlir.debugging.deadline import deadline
from imlir.debugging.outcomes import Outcome, Tolerance
from imlir.debugging.subject import Subject
from imlir.errors import Error, Note
from imlir.lowering.pipeline_run import StageRecord
from imlir.running import compiling
from imlir.running.program import Program
from imlir.running.runner import Callee
from imlir.syntax.types import element_of, signature

Progress = Callable[[str], None]
PATIENCE = 5.0
"""Seconds that a stage may take, on top of twenty times what the input took."""


@dataclass(frozen=True)
class Case:
    arguments: Sequence[object]
    expected: Outcome


@dataclass(frozen=True)
class Verdict:
    culprit: int | None
    """The position of the first stage that differs."""
    reason: str
    arguments: Sequence[object]
    """Those on which it differs."""
    skipped: dict[int, str]
    """The stages that could not be run, each with why."""
    entry: str
    type: str
    seconds: float
    """What compiling and running the input took."""
    error: Error | None = None


def bisect(
    subject: Subject, records: Sequence[StageRecord], arguments: Sequence[object], tolerance: Tolerance, say: Progress
) -> Verdict:
    """It goes through them in order, since a later pass may hide what an earlier one broke."""
    core = subject.core
    core.finish()
    entry, type_ = subject.entry(records[0])
    if "sparse_tensor" in type_:
        raise Error(
            f"stages of `@{entry}` cannot be run, as it has sparse arguments or results",
            help="call it from a function that has none",
        )
    start = time.perf_counter()
    cases = _cases(subject, subject.callee(records[0], entry, type_), arguments, tolerance)
    verdict = Verdict(None, "", cases[0].arguments, {}, entry, type_, time.perf_counter() - start)
    unlowerable: Verdict | None = None
    misfit = ""
    for at, record in enumerate(records):
        if not record.changed:
            continue
        say(f"running stage {at} of {len(records) - 1}")
        types = subject.function_types(record)
        if entry not in types:
            misfit = f"it has no `@{entry}`"
        elif types[entry]:
            misfit = "" if _passes_alike(type_, types[entry]) else f"`@{entry}` has become `{types[entry]}`"
        if misfit:
            verdict.skipped[at] = misfit
            continue
        callee = subject.callee(record, entry, type_)
        for case in cases:
            try:
                with deadline(core.worker, PATIENCE + 20 * verdict.seconds):
                    reason = outcomes.difference(
                        case.expected, outcomes.observe(core, callee, case.arguments), tolerance
                    )
            except Error as error:
                message = error.diagnostic.message
                failed = replace(
                    verdict, culprit=at, reason=f"it fails: {message}", arguments=case.arguments, error=error
                )
                if _can_be_lowered(subject, callee):
                    return failed
                # IR that is half converted may be fine, and wait for the next pass of the user's pipeline.
                verdict.skipped[at] = message
                unlowerable = unlowerable or failed
                break
            if reason:
                return replace(verdict, culprit=at, reason=reason, arguments=case.arguments)
        else:
            unlowerable = None
    return unlowerable or verdict


def _cases(subject: Subject, callee: Callee, arguments: Sequence[object], tolerance: Tolerance) -> list[Case]:
    cases: list[Case] = []
    failures: list[Error] = []
    for candidate in [arguments] if arguments else outcomes.made_up(signature(callee.type)[0]):
        try:
            first, second = (outcomes.observe(subject.core, callee, candidate) for _ in range(2))
        except Error as error:
            failures.append(error)
            continue
        if unsteady := outcomes.difference(first, second, tolerance):
            message = f"{callee.description} does not do the same twice, so its stages cannot be compared"
            raise Error(message, notes=[Note(unsteady)], help="does it read memory that it has not written?")
        cases.append(Case(candidate, first))
    if cases:
        return cases
    said = failures[0].diagnostic
    is_made_up = not arguments and signature(callee.type)[0]
    note = Note(f"this is the input of the trace{', on made-up arguments' if is_made_up else ''}")
    raise Error(said.message, said.span, notes=[*said.notes, note], help=said.help)


def _passes_alike(written: str, current: str) -> bool:
    """A tensor is passed as the memref that it becomes, and an integer whatever its signedness."""

    def outline(type_: str) -> list[list[tuple[bool, str]]]:
        return [
            [
                (text.startswith(("tensor", "memref")), element_of(text).lstrip("su").replace("index", "i64"))
                for text in side
            ]
            for side in signature(type_)
        ]

    return outline(written) == outline(current)


def _can_be_lowered(subject: Subject, callee: Callee) -> bool:
    core = subject.core
    try:
        core.worker.call("lowering", _lower, core.runner.program(callee), services=core.toolbox.services)
    except Error:
        return False
    return True


def _lower(program: Program) -> None:
    compiling.lowered(program)
