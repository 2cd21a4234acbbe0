"""A session's passes and lowering rules, and the calls that apply them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from imlir.client.process import Services, Worker
from imlir.passes import python
from imlir.passes.python import Pattern, Patterns, PythonPass
from imlir.shared import backends, bindings
from imlir.shared.catalog import Pass
from imlir.shared.errors import Error
from imlir.shared.protocol import requests
from imlir.shared.protocol.channel import Message
from imlir.shared.protocol.passes import Extensions, Rule, StageRecord, check_level
from imlir.shared.protocol.programs import Program
from imlir.shared.syntax import pipelines
from imlir.shared.syntax.pipelines import Step


@dataclass
class Recording:
    """What the worker has reported of a run, which outlasts a failure or a crash."""

    records: list[StageRecord]
    """The first is the one that it starts from."""
    running: Step | None = None

    @property
    def services(self) -> Services:
        return {requests.starting: self._start, requests.stage: self._finish}

    def _start(self, step: Step | None) -> None:
        self.running = step

    def _finish(self, record: StageRecord) -> None:
        """A record without bytecode has that of the one before."""
        self.running = None
        self.records.append(record if record.bytecode else replace(record, bytecode=self.records[-1].bytecode))


@dataclass
class Passes:
    worker: Worker
    functions: dict[str, PythonPass] = field(default_factory=dict)
    rules: tuple[Rule, ...] = ()
    version: int = 0
    """Goes up with each change that may alter a lowering."""

    @property
    def extensions(self) -> Extensions:
        summaries = {name: (function.__doc__ or "").strip().split("\n")[0] for name, function in self.functions.items()}
        return Extensions(
            {n: Pass(text or "your own, in Python", "python") for n, text in summaries.items()}, self.rules
        )

    @property
    def services(self) -> Services:
        return {requests.python_pass: self.run_python_pass}

    def run_python_pass(self, step: Step, bytecode: bytes) -> bytes:
        return python.run(step, self.functions[step.name], bytecode, self.worker.dialects.values())

    def define_pass(self, name: str, function: PythonPass) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][\w-]*", name):
            raise Error(
                "a pass needs a name of letters, digits and dashes", help='write `@session.define_pass("my-pass")`'
            )
        self.functions[name] = function
        self.version += 1

    def define_pattern(self, name: str, op_name: str, function: Pattern) -> None:
        is_own = str(op_name).partition(".")[0] in self.worker.dialects
        if not (is_own or bindings.local_context().is_registered_operation(str(op_name))):
            raise Error(f"there is no op `{op_name}` for the pattern to match")
        known = self.functions.get(name)
        if known and not isinstance(known, Patterns):
            python.warn(f"this pattern replaces the pass `{name}`; to keep both, give it another name")
        self.define_pass(name, (known if isinstance(known, Patterns) else Patterns()).including(op_name, function))

    def add_rule(self, rule: Rule) -> None:
        check_level(rule.level)
        for note in pipelines.read(rule.pipeline).notes:
            python.warn(note)
        self.rules = (rule, *(other for other in self.rules if other.pipeline != rule.pipeline))
        self.version += 1

    def apply(self, recording: Recording, steps: Sequence[Step]) -> None:
        self._record(recording, "running passes", requests.apply(recording.records[0], self.extensions, steps))

    def lower(self, recording: Recording, level: str, fast: bool) -> None:
        check_level(level)
        self._record(recording, "lowering", requests.lower(recording.records[0], self.extensions, level, fast))

    def lower_as_run(self, recording: Recording, program: Program, backend: str) -> None:
        """All that a call of `program` does in MLIR. Its source must be the recording's first stage."""
        backends.find(backend)
        self._record(recording, "lowering", requests.lower_as_run(recording.records[0], program, backend))

    def _record(self, recording: Recording, doing: str, request: Message[None]) -> None:
        self.worker.call(doing, request, {**self.services, **recording.services})
