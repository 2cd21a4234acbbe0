"""A session's passes and lowering rules, and the calls that apply them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from imlir import bindings
from imlir.errors import Error
from imlir.lowering import pipelines, python_passes, tracing
from imlir.lowering.pipeline_run import StageRecord
from imlir.lowering.pipelines import Step
from imlir.lowering.python_passes import Pattern, Patterns, PythonPass
from imlir.lowering.rules import RULES, Rule, check_level
from imlir.worker.process import Services, Worker


@dataclass
class Recording:
    """What the worker has reported of a run, which outlasts a failure or a crash."""

    records: list[StageRecord]
    """The first is the one that it starts from."""
    running: Step | None = None

    @property
    def services(self) -> Services:
        return {"starting": self._start, "stage": self._finish}

    def _start(self, step: Step | None) -> None:
        self.running = step

    def _finish(self, record: StageRecord) -> None:
        """A record without bytecode has that of the one before."""
        self.running = None
        self.records.append(record if record.bytecode else replace(record, bytecode=self.records[-1].bytecode))


@dataclass
class Toolbox:
    worker: Worker
    passes: dict[str, PythonPass] = field(default_factory=dict)
    own_rules: tuple[Rule, ...] = ()
    version: int = 0
    """Goes up with each change that may alter a lowering."""

    @property
    def rules(self) -> tuple[Rule, ...]:
        return self.own_rules + RULES

    @property
    def services(self) -> Services:
        return {"python_pass": self.run_python_pass}

    def run_python_pass(self, step: Step, bytecode: bytes) -> bytes:
        return python_passes.run(step, self.passes[step.name], bytecode, self.worker.dialects.values())

    def define_pass(self, name: str, function: PythonPass) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][\w-]*", name):
            raise Error(
                "a pass needs a name of letters, digits and dashes", help='write `@session.define_pass("my-pass")`'
            )
        self.passes[name] = function
        self.version += 1

    def define_pattern(self, name: str, op_name: str, function: Pattern) -> None:
        is_own = str(op_name).partition(".")[0] in self.worker.dialects
        if not (is_own or bindings.local_context().is_registered_operation(str(op_name))):
            raise Error(f"there is no op `{op_name}` for the pattern to match")
        known = self.passes.get(name)
        if known and not isinstance(known, Patterns):
            python_passes.warn(f"this pattern replaces the pass `{name}`; to keep both, give it another name")
        self.define_pass(name, (known if isinstance(known, Patterns) else Patterns()).including(op_name, function))

    def add_rule(self, rule: Rule) -> None:
        check_level(rule.level)
        for note in pipelines.read(rule.pipeline).notes:
            python_passes.warn(note)
        self.own_rules = (rule, *(other for other in self.own_rules if other.pipeline != rule.pipeline))
        self.version += 1

    def apply(self, recording: Recording, steps: Sequence[Step]) -> None:
        self._record("running passes", recording, tracing.apply, steps)

    def lower(self, recording: Recording, level: str, fast: bool) -> None:
        check_level(level)
        self._record("lowering", recording, tracing.lower, level, self.rules, fast)

    def _record(self, doing: str, recording: Recording, function: Callable[..., None], *arguments: object) -> None:
        services = {**self.services, **recording.services}
        self.worker.call(doing, function, recording.records[0], set(self.passes), *arguments, services=services)
