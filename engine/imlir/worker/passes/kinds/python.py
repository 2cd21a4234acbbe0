"""The user's passes in Python, which the session runs."""

from __future__ import annotations

from imlir.shared.ir_types import Module
from imlir.shared.protocol import requests
from imlir.shared.syntax.pipelines import Step
from imlir.worker import serve
from imlir.worker.ir import context
from imlir.worker.ir.printing import bytecode_of


def check(step: Step) -> None:
    """The session knows what each takes."""


def run(module: Module, step: Step, source: str, verifies: bool) -> tuple[Module, str]:
    return context.load(serve.ask(requests.python_pass(step, bytecode_of(module)))), step.name
