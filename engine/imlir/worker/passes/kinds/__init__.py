"""One module for each kind of pass. `catalog.Pass.kind` is its name."""

from __future__ import annotations

import importlib
from typing import Protocol

from imlir.shared.catalog import Pass
from imlir.shared.ir_types import Module
from imlir.shared.syntax.pipelines import Step


class Kind(Protocol):
    def check(self, step: Step) -> None:
        """Refuse an unknown pass, or bad options, without running anything."""

    def run(self, module: Module, step: Step, source: str, verifies: bool) -> tuple[Module, str]:
        """The module after the pass, and what does the same inside `builtin.module(...)` of a textual pipeline.

        Without `verifies`, the caller will verify the module if it has changed.
        """


def of(definition: Pass) -> Kind:
    return importlib.import_module(f"{__name__}.{definition.kind}")
