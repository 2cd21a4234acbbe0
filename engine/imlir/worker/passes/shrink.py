"""The ways to make a module smaller. Each gives a candidate that verifies, or `None`.

Ops are named by their position in a walk, outer ones first.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from imlir.shared import queries
from imlir.shared.bindings import ir, passmanager
from imlir.shared.protocol.passes import StageRecord
from imlir.shared.syntax.generic import references
from imlir.shared.syntax.types import element_of, is_float, is_integer, shaped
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


def _loop_counters(module: Any) -> set[Any]:
    """The ops that may decide when a loop ends. A program without one would be run until it is overdue."""
    waiting = []
    for op in queries.operations(module)[1:]:
        if len(op.successors) or op.name == "scf.condition" or (op.name, op.parent.name) == ("scf.yield", "scf.while"):
            waiting += [value for value in op.operands if is_integer(str(value.type))]
        elif op.name == "scf.for":
            waiting.append(op.operands[2])
    found = set()
    while waiting:
        owner = waiting.pop().owner
        if not isinstance(owner, ir.Block) and owner.operation not in found:
            found.add(owner.operation)
            waiting += owner.operands
    return found


def with_region_inlined(bytecode: bytes, position: int, region: int) -> StageRecord | None:
    """A loop or a branch gives way to one run of its body."""
    module = context.load(bytecode)
    op = queries.operations(module)[1:][position]
    *body, terminator = [inner.operation for inner in op.regions[region].blocks[0].operations]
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
    sizes = list(branch.attributes["operandSegmentSizes"])
    operands = list(branch.operands)[sum(sizes[: successor + 1]) :][: sizes[successor + 1]]
    way = {"successors": [branch.successors[successor]], "loc": branch.location, "ip": ir.InsertionPoint(branch)}
    ir.Operation.create(branch.name.replace("cond_", ""), [], operands, **way)
    branch.erase()
    _sweep(module)
    for jump in [op for op in queries.operations(module) if op.name.endswith(".br")]:
        _merge(jump)
    _sweep(module)
    return _candidate(module)


def _merge(jump: Any) -> None:
    """The bindings cannot erase a block, so the emptied one gets the jump, and is left for `_sweep`."""
    block = jump.successors[0]
    if len(block.predecessors) == 1 and block != jump.block:
        for argument, value in zip(block.arguments, jump.operands, strict=True):
            argument.replace_all_uses_with(value)
        for op in list(block.operations):
            op.move_before(jump)
        block.append(jump)


def _sweep(module: Any) -> None:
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
    ops = [op.operation for op in function.regions[0].blocks[0].operations]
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
    return len(function.regions[0].blocks[0].operations) - 1


def inlinable_regions(bytecode: bytes) -> list[tuple[int, int]]:
    module = context.load(bytecode)
    return [
        (position, number)
        for position, op in enumerate(queries.operations(module)[1:])
        for number, region in enumerate(op.regions)
        if len(region.blocks) == 1 and len(region.blocks[0].operations) > 1
        if not op.has_trait(ir.IsIsolatedFromAboveTrait)
    ]


def _candidate(module: Any) -> StageRecord | None:
    try:
        module.operation.verify()
    except ir.MLIRError:
        return None
    return record_of(module, "input")


def _is_used(value: Any) -> bool:
    return next(iter(value.uses), None) is not None


def _replace(value: Any, stand_in: Any) -> bool:
    if stand_in is not None:
        value.replace_all_uses_with(stand_in)
    return not _is_used(value)


def _remove(op: Any, style: str) -> bool:
    if not all(_replace(result, _stand_in(op, result.type, style)) for result in op.results if _is_used(result)):
        return False
    op.erase()
    return True


def _stand_in(op: Any, type_: Any, style: str) -> Any:
    operands: Sequence[Any] = list(op.operands)
    preferred = {"first operand": operands, "last operand": operands[::-1], "argument": _arguments(op)}[style]
    for values in (preferred, _earlier_results(op), _arguments(op)):
        if (found := next((value for value in values if value.type == type_), None)) is not None:
            return found
    return None if op.name.endswith(".constant") else _one(op, str(type_))


def _enclosing(op: Any) -> Iterator[Any]:
    """`op` and the ops around it, as far out as values are visible."""
    while op.parent is not None:
        yield op
        op = op.parent
        if op.has_trait(ir.IsIsolatedFromAboveTrait):
            return


def _arguments(op: Any) -> Iterator[Any]:
    for outer in _enclosing(op):
        yield from outer.block.arguments
        yield from outer.block.region.blocks[0].arguments


def _earlier_results(op: Any) -> Iterator[Any]:
    for outer in _enclosing(op):
        for earlier in outer.block.operations:
            if earlier.operation == outer:
                break
            yield from earlier.results


def _one(op: Any, type_text: str) -> Any:
    """A constant, where the type has one. It is 1, since 0 would hide a product and cannot divide."""
    parts, element = shaped(type_text), element_of(type_text)
    if parts and (parts.kind == "memref" or parts.extras or parts.shape is None or None in parts.shape):
        return None
    if not (is_float(element) or is_integer(element)) or element.startswith(("si", "ui")):
        return None
    literal = "1.0" if is_float(element) else "1"
    value = f"{f'dense<{literal}>' if parts else literal} : {type_text}"
    return builder.Builder(op).value("arith.constant", [], type_text, value=value)
