"""The pass `stablehlo-expand-integer-power`. Upstream and XLA both take 0 to the power of 64 for 1."""

from __future__ import annotations

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.ir_types import Module
from imlir.worker.backends.hlo import numerics
from imlir.worker.backends.hlo.builder import HloBuilder
from imlir.worker.ir import editing


def run(module: Module) -> None:
    for op in queries.operations(module):
        if op.name == "stablehlo.power" and isinstance(op.result.type.element_type, ir.IntegerType):
            editing.replace(op, [numerics.integer_power(HloBuilder(op), *op.operands)])
