"""Passes that are upstream's transform ops. The source of each is its name in `sequences.mlir`."""

from __future__ import annotations

from pathlib import Path

from imlir.shared.ir_types import Module
from imlir.shared.syntax.pipelines import Step
from imlir.worker.passes.kinds import mlir, own

_SEQUENCES = Path(__file__).with_name("sequences.mlir")

check = own.check


def run(module: Module, step: Step, source: str, verifies: bool) -> tuple[Module, str]:
    preload = Step(mlir.PRELOAD, f"transform-library-paths={{{_SEQUENCES}}}")
    steps = [preload, Step("transform-interpreter", f"entry-point={source}")]
    return module, ",".join(mlir.run(module, each)[1] for each in steps)
