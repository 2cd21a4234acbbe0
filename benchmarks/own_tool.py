"""What a trace through the user's own tool costs, against that tool's own run with IR printing on."""

from __future__ import annotations

import subprocess
import tempfile
from pathlib import Path

import imlir
from benchmarks import tracing
from benchmarks.measuring import medians, peer_tool, report, seconds

ROUNDS = 5
SIZES = (1, 100)
"""In functions."""


def compare(tool: str, functions: int, folder: Path, rounds: int = ROUNDS) -> None:
    with imlir.Session() as session:
        session.set("opt", tool)
        session.execute("".join(tracing.function(f"f{number}") for number in range(functions)).replace("\n    ", "\n"))
        first, source = session.apply(tracing.PIPELINE), folder / "input.mlir"
        session.save(source)

        def alone() -> None:
            command = [tool, str(source), f"--pass-pipeline={first.pipeline}", "--mlir-print-ir-after-all"]
            with (folder / "log").open("w") as log:
                subprocess.run(command, stdout=log, stderr=log, check=True)

        ours, theirs = medians(
            lambda: seconds(lambda: session.apply(tracing.PIPELINE)), lambda: seconds(alone), rounds=rounds
        )
        work = f"{len(first.stages) - 1} passes of a tool on {functions * tracing.OPS_EACH:,} ops"
        report(work, ours, "the tool, printing IR", theirs, most=2)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for functions in SIZES:
            compare(peer_tool("mlir-opt"), functions, Path(folder))
