"""The requests that look inside a pass."""
# mypy: disable-error-code="empty-body"

from __future__ import annotations

from typing import TYPE_CHECKING

from imlir.shared.errors import Diagnostic
from imlir.shared.protocol.channel import answered_by

if TYPE_CHECKING:
    from imlir.shared.protocol.passes import StageRecord
    from imlir.shared.protocol.rewrites import Log, Part, Plan, Replay, Window
    from imlir.shared.syntax.pipelines import Step


@answered_by("worker.passes.splitting")
def split(replay: Replay, window: Window, start: StageRecord, end: StageRecord, most: int) -> list[Part]: ...


@answered_by("worker.passes.in_place")
def explain(replay: Replay, name: str) -> list[Diagnostic]: ...


@answered_by("session")
def watched_python_pass(step: Step, bytecode: bytes, plan: Plan) -> Log: ...
