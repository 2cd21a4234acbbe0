"""A session's passes and lowering rules, and the calls that apply them."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from imlir.errors import Error
from imlir.lowering import pipelines, python_passes, tracing
from imlir.lowering.pipeline_run import StageRecord
from imlir.lowering.python_passes import PythonPass
from imlir.lowering.rules import RULES, Rule, check_level
from imlir.worker.process import Services, Worker

Report = Callable[[StageRecord], None]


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
        return {"python_pass": lambda name, bytecode: python_passes.run(name, self.passes[name], bytecode)}

    def define_pass(self, name: str, function: PythonPass) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][\w-]*", name):
            raise Error(
                "a pass needs a name of letters, digits and dashes", help='write `@session.define_pass("my-pass")`'
            )
        self.passes[name] = function
        self.version += 1

    def add_rule(self, rule: Rule) -> None:
        check_level(rule.level)
        pipelines.parse(rule.pipeline)
        self.own_rules = (rule, *(other for other in self.own_rules if other.pipeline != rule.pipeline))
        self.version += 1

    def apply(self, source: str | bytes, pipeline: str, report: Report) -> None:
        steps = pipelines.parse(pipeline)
        services = {**self.services, "stage": report}
        self.worker.call("running passes", tracing.apply, source, steps, set(self.passes), services=services)

    def lower(self, source: str | bytes, level: str, report: Report) -> None:
        check_level(level)
        services = {**self.services, "stage": report}
        self.worker.call("lowering", tracing.lower, source, level, self.rules, set(self.passes), services=services)
