"""The pass `expand-buffer-ops`: the ops of the memref dialect that upstream does not always take to LLVM."""

from __future__ import annotations

from typing import Any

from imlir.shared import queries
from imlir.worker.ir.builder import Builder
from imlir.worker.ir.editing import replace, replace_with_text

# LLVM has no instruction for these kinds. They are read off the op's text, since their numbers vary among versions.
_PRODUCTS = {"mulf": "arith.mulf", "muli": "arith.muli"}


def run(module: Any) -> None:
    for op in reversed(queries.operations(module)):
        if op.name == "memref.alloca_scope":
            _dissolve(op)
        elif op.name == "memref.atomic_rmw" and (kind := op.get_asm(use_local_scope=True).split()[3]) in _PRODUCTS:
            indices = ", ".join(f"%a{at}" for at in range(2, len(op.operands)))
            replace_with_text(
                op,
                f"""%r0 = memref.generic_atomic_rmw %a1[{indices}] : {op.operands[1].type} {{
                ^bb0(%old: {op.result.type}):
                  %new = {_PRODUCTS[kind]} %old, %a0 : {op.result.type}
                  memref.atomic_yield %new : {op.result.type}
                }}""",
            )


def _dissolve(scope: Any) -> None:
    """The op may hold only one block, which stops the lowering of any loop inside it."""
    at = Builder(scope)
    *body, end = scope.regions[0].blocks[0].operations
    top = at.value("llvm.intr.stacksave", [], "!llvm.ptr")
    for op in body:
        op.move_before(scope)
    at.op("llvm.intr.stackrestore", [top])
    replace(scope, list(end.operands))
