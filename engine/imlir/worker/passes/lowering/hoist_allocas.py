"""The pass `hoist-allocas`: an `llvm.alloca` of constant size in a loop moves to the entry block.

Stack memory is freed only on return, so a loop that allocates overflows the stack. Upstream's passes put such
allocations where they are used: for transfers of 2-D vectors, casts to unranked memrefs and promoted buffers.
"""

from __future__ import annotations

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.ir_types import Block, Module, Value


def run(module: Module) -> None:
    for op in queries.operations(module):
        size = queries.producer(op.operands[0], "llvm.mlir.constant") if op.name == "llvm.alloca" else None
        if size and _is_in_cycle(op.block) and not escapes(op.result):
            first = op.block.region.blocks[0].operations[0]
            op.operands[0] = size.clone(ir.InsertionPoint(first)).results[0]
            op.move_before(first)


def _is_in_cycle(start: Block) -> bool:
    seen: set[Block] = set()
    waiting = [start]
    while waiting and start not in seen:
        ops = waiting.pop().operations
        found = set(ops[len(ops) - 1].successors) - seen
        seen |= found
        waiting += found
    return start in seen


def _may_point(value: Value) -> bool:
    """The bindings cannot list the members of every type that may hold an address."""
    return any(word in str(value.type) for word in ("ptr", "memref"))


def escapes(allocation: Value) -> bool:
    """Whether a later iteration might still reach this memory: through a block argument, a store or a callee."""
    seen, waiting = {allocation}, [allocation]
    while waiting:
        value = waiting.pop()
        for use in value.uses:
            user = use.owner.operation
            holders = [*user.results, *(a for block in queries.blocks_of(user) for a in block.arguments)]
            # The address comes second in a store, and first in an atomic op.
            is_stored = (use.operand_number == 0) == user.name.endswith("store")
            if user.name.endswith(("store", "atomicrmw", "cmpxchg")) and is_stored:
                slot = queries.producer(user.operands[1], "llvm.alloca")
                if slot is None or slot.block != user.block:
                    return True
                holders.append(slot.result)
            elif user.name == "scf.yield" and user.parent.name in ("scf.if", "scf.index_switch", "scf.execute_region"):
                holders += user.parent.results
            elif len(user.successors) or user.name in ("scf.yield", "scf.condition", "llvm.ptrtoint"):
                return True
            elif user.name in ("llvm.call", "func.call") and _is_raw_pointer(value):
                # A memref is taken to be only lent to the callee, as bufferization takes it.
                return True
            found = set(filter(_may_point, holders)) - seen
            seen |= found
            waiting += found
    return False


def _is_raw_pointer(value: Value) -> bool:
    return not queries.is_memref(value.type) and not queries.producer(value, "llvm.extractvalue")
