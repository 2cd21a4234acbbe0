"""The ways to make a module smaller. Each gives a candidate that verifies, or `None`.

Ops are named by their position in a walk, outer ones first.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from imlir.shared import queries
from imlir.shared.bindings import ir, passmanager
from imlir.shared.ir_types import Module, Operation, Type, Value
from imlir.shared.protocol.passes import StageRecord
from imlir.shared.syntax.generic import references
from imlir.worker.ir import builder, context, editing
from imlir.worker.passes.pipeline import record_of


def cut(bytecode: bytes, move: str, arguments: tuple[object, ...]) -> StageRecord | None:
    """`move` is the name of one of the functions below that make a candidate."""
    return globals()[move](bytecode, *arguments)


def places(bytecode: bytes, move: str) -> list[tuple[int, int]]:
    return {"with_branch_taken": conditional_branches, "with_region_inlined": inlinable_regions}[move](bytecode)


def without_dead_code(bytecode: bytes) -> StageRecord | None:
    module = context.load(bytecode)
    _sweep(module)
    return _candidate(module)


def without_ops(bytecode: bytes, positions: range, style: str, entry: str | None) -> StageRecord | None:
    module = context.load(bytecode)
    needed = {entry, *references(queries.generic_text(module, large_elements_limit=0))} - {None}
    counters = _loop_counters(module) if entry else set()
    # Backwards, so that users go before what they use, and inner ops before outer ones.
    for op in reversed(queries.operations(module)[1:][positions.start : positions.stop]):
        if not op.has_trait(ir.IsTerminatorTrait) and queries.symbol_name(op) not in needed and op not in counters:
            _remove(op, style)
    return _candidate(module)


def _loop_counters(module: Module) -> set[Operation]:
    """The ops that may decide when a loop ends. A program without one would be run until it is overdue."""
    waiting = []
    for op in queries.operations(module)[1:]:
        if len(op.successors) or op.name == "scf.condition" or (op.name, op.parent.name) == ("scf.yield", "scf.while"):
            waiting += [value for value in op.operands if isinstance(value.type, ir.IntegerType | ir.IndexType)]
        elif op.name == "scf.for":
            waiting.append(op.operands[2])
    found = set()
    while waiting:
        if (producer := queries.producer(waiting.pop())) and producer not in found:
            found.add(producer)
            waiting += producer.operands
    return found


def with_region_inlined(bytecode: bytes, position: int, region: int) -> StageRecord | None:
    """A loop or a branch gives way to one run of its body."""
    module = context.load(bytecode)
    op = queries.operations(module)[1:][position]
    *body, terminator = queries.ops_of(op.regions[region].blocks[0])
    for argument in op.regions[region].blocks[0].arguments:
        if not _replace(argument, _stand_in(op, argument.type, "first operand")):
            return None
    for inner in body:
        inner.move_before(op)
    for result, value in zip(op.results, terminator.operands, strict=False):
        if result.type == value.type:
            result.replace_all_uses_with(value)
    return _candidate(module) if _remove(op, "last operand") else None


def with_branch_taken(bytecode: bytes, position: int, successor: int) -> StageRecord | None:
    """A conditional branch goes one way, and the blocks that then follow each other become one."""
    module = context.load(bytecode)
    branch = queries.operations(module)[1:][position]
    operands = queries.operand_groups(branch)[successor + 1]
    way = {"successors": [branch.successors[successor]], "loc": branch.location, "ip": ir.InsertionPoint(branch)}
    ir.Operation.create(branch.name.replace("cond_", ""), [], operands, **way)
    branch.erase()
    _sweep(module)
    for jump in [op for op in queries.operations(module) if op.name.endswith(".br")]:
        _merge(jump)
    _sweep(module)
    return _candidate(module)


def _merge(jump: Operation) -> None:
    """The bindings cannot erase a block, so the emptied one gets the jump, and is left for `_sweep`."""
    block = jump.successors[0]
    if len(block.predecessors) == 1 and block != jump.block:
        for argument, value in zip(block.arguments, jump.operands, strict=True):
            argument.replace_all_uses_with(value)
        for op in list(block.operations):
            op.move_before(jump)
        block.append(jump)


def _sweep(module: Module) -> None:
    """Drops unused ops and unreachable blocks."""
    passmanager.PassManager.parse("builtin.module(trivial-dce)").run(module.operation)


def conditional_branches(bytecode: bytes) -> list[tuple[int, int]]:
    """Each with each of its ways. The second comes first, as it leaves a loop."""
    module = context.load(bytecode)
    ops = queries.operations(module)[1:]
    return [(at, way) for way in (1, 0) for at, op in enumerate(ops) if op.name in ("cf.cond_br", "llvm.cond_br")]


def returning_early(bytecode: bytes, entry: str, count: int) -> StageRecord | None:
    """The entry keeps its first `count` ops, and returns the results of the last of them."""
    module = context.load(bytecode)
    function = editing.top_level(module, "func.func")[entry]
    ops = queries.ops_in(function)
    results = list(ops[count - 1].results)
    builder.Builder(ops[-1]).op("func.return", results)
    for op in reversed(ops[count:]):
        op.erase()
    inputs = ir.FunctionType(function.attributes["function_type"].value).inputs
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(inputs, [r.type for r in results]))
    if "res_attrs" in function.attributes:
        del function.attributes["res_attrs"]
    return _candidate(module)


def body_length(bytecode: bytes, entry: str) -> int:
    """The ops before the `return`, for a `func.func` of one block that nothing calls."""
    module = context.load(bytecode)
    function = editing.top_level(module, "func.func").get(entry)
    if function is None or len(function.regions[0].blocks) != 1 or entry in references(queries.generic_text(module)):
        return 0
    return len(queries.ops_in(function)) - 1


def inlinable_regions(bytecode: bytes) -> list[tuple[int, int]]:
    module = context.load(bytecode)
    return [
        (position, number)
        for position, op in enumerate(queries.operations(module)[1:])
        for number, region in enumerate(op.regions)
        if len(region.blocks) == 1 and len(region.blocks[0].operations) > 1
        if not op.has_trait(ir.IsIsolatedFromAboveTrait)
    ]


def _candidate(module: Module) -> StageRecord | None:
    try:
        module.operation.verify()
    except ir.MLIRError:
        return None
    return record_of(module, "input")


def _is_used(value: Value) -> bool:
    return next(iter(value.uses), None) is not None


def _replace(value: Value, stand_in: Value | None) -> bool:
    if stand_in is not None:
        value.replace_all_uses_with(stand_in)
    return not _is_used(value)


def _remove(op: Operation, style: str) -> bool:
    if not all(_replace(result, _stand_in(op, result.type, style)) for result in op.results if _is_used(result)):
        return False
    op.erase()
    return True


def _stand_in(op: Operation, type_: Type, style: str) -> Value | None:
    operands = list(op.operands)
    preferred: Iterable[Value] = {
        "first operand": operands,
        "last operand": operands[::-1],
        "argument": _arguments(op),
    }[style]
    for values in (preferred, _earlier_results(op), _arguments(op)):
        if (found := next((value for value in values if value.type == type_), None)) is not None:
            return found
    return None if op.name.endswith(".constant") else _one(op, type_)


def _enclosing(op: Operation) -> Iterator[Operation]:
    """`op` and the ops around it, as far out as values are visible."""
    while op.parent is not None:
        yield op
        op = op.parent
        if op.has_trait(ir.IsIsolatedFromAboveTrait):
            return


def _arguments(op: Operation) -> Iterator[Value]:
    for outer in _enclosing(op):
        yield from outer.block.arguments
        yield from outer.block.region.blocks[0].arguments


def _earlier_results(op: Operation) -> Iterator[Value]:
    for outer in _enclosing(op):
        for earlier in outer.block.operations:
            if earlier.operation == outer:
                break
            yield from earlier.results


def _one(op: Operation, type_: Type) -> Value | None:
    """A constant, where the type has one. It is 1, since 0 would hide a product and cannot divide."""
    is_dense = isinstance(type_, ir.RankedTensorType) and type_.has_static_shape and type_.encoding is None
    element = type_.element_type if is_dense or isinstance(type_, ir.VectorType) else type_
    if isinstance(element, ir.IndexType) or (isinstance(element, ir.IntegerType) and element.is_signless):
        return builder.Builder(op).constant(1, type_)
    is_float = queries.is_float(element)
    return builder.Builder(op).constant(1.0, type_) if is_float else None
