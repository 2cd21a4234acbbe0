"""The passes by name. The bindings cannot list them, so `passes.tsv` does, and a test holds it to the bindings."""

from __future__ import annotations

import functools
from pathlib import Path

from imlir.lowering import expansions, fast, gpu

OWN: dict[str, tuple[str, str]] = {
    "copy-shared-tensors": (
        "shared_tensors",
        "copies the constants and globals that bufferization would let a caller overwrite",
    ),
    "erase-transform-scripts": ("scripts", "drops the transform-dialect scripts, which do not run"),
    "free-loop-allocas": ("free_allocas", "frees stack memory of dynamic size at the end of each iteration"),
    "hoist-allocas": ("hoist_allocas", "moves stack allocations of constant size out of loops"),
    "rank-specialize": ("ranks", "gives ops on unranked tensors ranked ones to work on"),
    "stablehlo-control-flow-to-scf": ("hlo_control_flow", "turns StableHLO's loops and branches into scf"),
    "stablehlo-outline-for-xla": ("hlo_outlining", "hands XLA the StableHLO ops that have no lowering to linalg"),
    **expansions.PASSES,
    **fast.PASSES,
    **gpu.PASSES,
}
"""imlir's own passes: the module of this package that has `run(module)`, and the summary."""


@functools.cache
def summaries() -> dict[str, str]:
    lines = Path(__file__).with_name("passes.tsv").read_text(encoding="utf-8").splitlines()
    upstream = {name: summary for name, _, summary in (line.partition("\t") for line in lines)}
    return upstream | {name: summary for name, (_, summary) in OWN.items()}


def names() -> list[str]:
    return list(summaries())
