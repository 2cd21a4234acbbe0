"""The pass `stablehlo-outline-for-xla`: each op that cannot reach linalg becomes a call, which XLA serves.

The callee is a declaration that carries the op as a StableHLO module in an attribute.
"""

from __future__ import annotations

from typing import Any

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.protocol.programs import XLA_ATTRIBUTE
from imlir.shared.syntax.generic import references
from imlir.shared.syntax.tokens import quoted
from imlir.shared.syntax.types import function_type
from imlir.worker.ir import builder, context, editing
from imlir.worker.ir.survey import name_test
from imlir.worker.passes.rules import rule_named


def run(module: Any) -> None:
    is_for_xla = name_test(rule_named("stablehlo-outline-for-xla").removes)
    for op in [op for op in queries.operations(module) if is_for_xla(op.name) and not _is_inside(op, is_for_xla)]:
        _outline(op)


def _is_inside(op: Any, is_for_xla: Any) -> bool:
    return op.parent is not None and (is_for_xla(op.parent.name) or _is_inside(op.parent, is_for_xla))


def _outline(op: Any) -> None:
    home = editing.enclosing_module(op)
    _sink_constants(op)
    inside = queries.operations(op)
    own = {result for inner in inside for result in inner.results}
    own |= {a for inner in inside for region in inner.regions for block in region.blocks for a in block.arguments}
    inputs = list(dict.fromkeys(value for inner in inside for value in inner.operands if value not in own))
    type_ = function_type((str(value.type) for value in inputs), map(str, op.results.types))
    name = editing.unused_name(home, f"xla.{op.name.partition('.')[2]}")
    program = _as_module(op, inputs, type_, home)
    editing.append_text(
        home, f"func.func private @{name}{type_} attributes {{{XLA_ATTRIBUTE} = {quoted(program)}}}", op.location
    )
    editing.replace(op, builder.Builder(op).call(name, inputs, op.results.types).results)


def _sink_constants(op: Any) -> None:
    """XLA lets the body of a sort or a scatter capture nothing but constants."""
    for inner in queries.operations(op)[1:]:
        for at, value in enumerate(inner.operands):
            if isinstance(value, ir.OpResult) and value.owner.operation.name == "stablehlo.constant":
                inner.operands[at] = value.owner.operation.clone(ir.InsertionPoint(inner)).results[0]


def _as_module(op: Any, inputs: list[Any], type_: str, home: Any) -> str:
    module = context.parse(f"func.func private @main{type_}")
    main = module.body.operations[0].operation
    del main.attributes["sym_visibility"]
    block = main.regions[0].blocks.append(*(value.type for value in inputs))
    arguments = dict(zip(inputs, block.arguments, strict=True))
    copy = op.clone(ir.InsertionPoint(block))
    for inner in queries.operations(copy):
        for at, value in enumerate(inner.operands):
            inner.operands[at] = arguments.get(value, value)
    ir.Operation.create("func.return", operands=list(copy.results), ip=ir.InsertionPoint(block))
    functions, copied = editing.top_level(home, "func.func"), {"main"}
    while needed := (references(queries.generic_text(module)) & functions.keys()) - copied:
        for name in sorted(needed):
            functions[name].clone(ir.InsertionPoint(module.body))
        copied |= needed
    return str(module)
