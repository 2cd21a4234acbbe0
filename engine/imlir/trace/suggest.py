"""Try each pass on a copy of a stage, to learn which would change it."""

from __future__ import annotations

import contextlib
import io
from collections import Counter
from dataclasses import dataclass, field

from imlir.client.deadline import deadline
from imlir.client.process import Services
from imlir.shared.errors import Crash, Error
from imlir.shared.protocol import requests
from imlir.shared.syntax.pipelines import Step
from imlir.trace.snapshots import Snapshot

_PATIENCE = 10.0
_PATIENCE_PER_OP = 0.05


@dataclass
class Suggestions:
    effects: dict[str, Counter[str]] = field(default_factory=dict)
    """For each pass that changes the stage, the ops that it leaves. The planner's passes come first."""
    twins: dict[str, str] = field(default_factory=dict)
    """For a pass that gives the same IR as an earlier one, that one."""
    crashed: list[str] = field(default_factory=list)


def suggest(stage: Snapshot) -> Suggestions:
    passes, record = stage.core.passes, stage.record
    waiting = passes.worker.call("listing passes", requests.worth_trying(passes.extensions))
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
                return passes.run_python_pass(step, bytecode)
        except Error as error:
            found.crashed += [step.name] * isinstance(error, Crash)
            return bytecode

    services: Services = {requests.tried: note, requests.python_pass: python_pass}
    while waiting:
        try:
            with deadline(passes.worker, _PATIENCE + _PATIENCE_PER_OP * record.ops.total()):
                call = (record.bytecode, list(waiting), passes.extensions)
                passes.worker.call("trying passes", requests.try_each(*call), services)
        except (Crash, RuntimeError):  # The second is a bug in one of imlir's own passes.
            found.crashed += waiting[:1]
            del waiting[:1]
    return found
