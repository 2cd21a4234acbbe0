"""The user's passes in Python, which the session runs."""

from __future__ import annotations

from typing import Any

from imlir.shared.protocol import requests
from imlir.shared.syntax.pipelines import Step
from imlir.worker import serve
from imlir.worker.ir import context
from imlir.worker.ir.printing import bytecode_of


def check(step: Step) -> None:
    """The session knows what each takes."""


def run(module: Any, step: Step, source: str, verifies: bool) -> tuple[Any, str]:
    return context.load(serve.ask(requests.python_pass(step, bytecode_of(module)))), step.name
