"""The pass `fast-inline`. Exported models wrap steps as small as a ReLU in functions."""

from __future__ import annotations

from imlir.shared.bindings import ir
from imlir.shared.ir_types import Module, Operation
from imlir.shared.queries import is_memref, is_tensor, operations, types_within
from imlir.worker.ir import editing
from imlir.worker.passes.tuned import transforms
from imlir.worker.passes.tuned.outlining import name_of


def run(module: Module) -> None:
    called = callees(module)
    functions = editing.top_level(module, "func.func").values()
    if not any(name_of(op) in called and _may_fuse(op) for op in functions):
        return
    for op in functions:
        if not op.regions[0].blocks:
            continue
        if name_of(op) not in called:
            # The inliner drops private functions that nothing calls, and this may be the one to run.
            op.attributes["sym_visibility"] = ir.StringAttr.get("public")
        elif not _may_fuse(op):
            op.attributes["no_inline"] = ir.UnitAttr.get()
    # Its usual canonicalization would drop accesses that have not been checked yet.
    transforms.run_passes(module.operation, 'inline{default-pipeline=""}')


def callees(module: Module) -> set[str]:
    """The functions that are called, or whose address is taken."""
    keys = {"func.call": "callee", "func.constant": "value"}
    return {op.attributes[keys[op.name]].value for op in operations(module) if op.name in keys}


def _may_fuse(function: Operation) -> bool:
    types = list(types_within([function.attributes["function_type"].value]))
    return len(function.regions[0].blocks) == 1 and any(map(is_tensor, types)) and not any(map(is_memref, types))
