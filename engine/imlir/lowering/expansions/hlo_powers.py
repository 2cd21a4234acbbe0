"""The pass `stablehlo-expand-integer-power`. Upstream and XLA both take 0 to the power of 64 for 1."""

from __future__ import annotations

from typing import Any

from imlir.bindings import ir
from imlir.lowering import editing, hlo_numerics
from imlir.lowering.hlo_site import Site
from imlir.worker import workspace


def run(module: Any) -> None:
    for op in workspace.operations(module):
        if op.name == "stablehlo.power" and isinstance(op.result.type.element_type, ir.IntegerType):
            editing.replace(op, [hlo_numerics.integer_power(Site(op), *op.operands)])
