"""The pass `free-loop-allocas`: each iteration gives back its stack memory of dynamic size, which cannot be hoisted."""

from __future__ import annotations

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.ir_types import Block, Module, Operation
from imlir.worker.ir.builder import Builder
from imlir.worker.passes.lowering.hoist_allocas import escapes

_LOOPS = ("scf.for", "scf.while", "scf.parallel")


def run(module: Module) -> None:
    bodies = dict.fromkeys(_loop_body(op) for op in queries.operations(module) if _grows_stack(op))
    for body in [body for body in bodies if body is not None and _keeps_nothing(body)]:
        ops = queries.ops_of(body)
        if ops[0].name != "llvm.intr.stacksave":
            top = Builder(ops[0]).value("llvm.intr.stacksave", [], "!llvm.ptr")
            Builder(ops[-1]).op("llvm.intr.stackrestore", [top])


def _grows_stack(op: Operation) -> bool:
    """The descriptor of an unranked result is copied to the caller's stack."""
    if op.name == "func.call":
        return any(isinstance(type_, ir.UnrankedMemRefType) for type_ in op.results.types)
    return op.name == "memref.alloca" and not op.result.type.has_static_shape


def _loop_body(op: Operation) -> Block | None:
    while op.parent.name.startswith("scf.") and op.parent.name not in _LOOPS:
        op = op.parent
    return op.block if op.parent.name in _LOOPS else None


def _keeps_nothing(body: Block) -> bool:
    ops = queries.ops_of(body)
    allocations = [op for top in ops for op in queries.operations(top) if op.name.endswith(".alloca")]
    passes_descriptor = any(isinstance(v.type, ir.UnrankedMemRefType) for v in ops[-1].operands)
    return not passes_descriptor and not any(escapes(op.result) for op in allocations)
