"""The pass `stablehlo-outline-for-xla`: each op that cannot reach linalg becomes a call, which XLA serves.

The callee is a declaration that carries the op as a StableHLO module in an attribute.
"""

from __future__ import annotations

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.ir_types import Module, Operation, Type, Value
from imlir.shared.protocol.programs import XLA_ATTRIBUTE
from imlir.shared.syntax.generic import references
from imlir.shared.syntax.tokens import quoted
from imlir.worker.ir import builder, context, editing
from imlir.worker.ir.survey import name_test
from imlir.worker.passes.rules import rule_named


def run(module: Module) -> None:
    is_for_xla = name_test(rule_named("stablehlo-outline-for-xla").removes)
    ops = [op for op in queries.operations(module) if is_for_xla(op.name)]
    for op in [op for op in ops if not any(is_for_xla(outer.name) for outer in queries.ancestors(op))]:
        _outline(op)


def _outline(op: Operation) -> None:
    home = editing.enclosing_module(op)
    _sink_constants(op)
    inside = queries.operations(op)
    own = {result for inner in inside for result in inner.results}
    own |= {a for inner in inside for block in queries.blocks_of(inner) for a in block.arguments}
    inputs = list(dict.fromkeys(value for inner in inside for value in inner.operands if value not in own))
    type_ = ir.FunctionType.get([value.type for value in inputs], op.results.types)
    name = editing.unused_name(home, f"xla.{op.name.partition('.')[2]}")
    program = _as_module(op, inputs, type_, home)
    editing.append_text(
        home, f"func.func private @{name}{type_} attributes {{{XLA_ATTRIBUTE} = {quoted(program)}}}", op.location
    )
    editing.replace(op, builder.Builder(op).call(name, inputs, op.results.types).results)


def _sink_constants(op: Operation) -> None:
    """XLA lets the body of a sort or a scatter capture nothing but constants."""
    for inner in queries.operations(op)[1:]:
        for at, value in enumerate(inner.operands):
            if constant := queries.producer(value, "stablehlo.constant"):
                inner.operands[at] = constant.clone(ir.InsertionPoint(inner)).results[0]


def _as_module(op: Operation, inputs: list[Value], type_: Type, home: Operation) -> str:
    module = context.parse(f"func.func private @main{type_}")
    main = module.body.operations[0].operation
    del main.attributes["sym_visibility"]
    at = builder.Builder(main)
    with at.inside(block := at.new_block(main.regions[0], *type_.inputs)):
        at.clone([op], copies := dict(zip(inputs, block.arguments, strict=True)))
        at.op("func.return", [copies[result] for result in op.results])
    functions, copied = editing.top_level(home, "func.func"), {"main"}
    while needed := (references(queries.generic_text(module)) & functions.keys()) - copied:
        for name in sorted(needed):
            functions[name].clone(ir.InsertionPoint(module.body))
        copied |= needed
    return str(module)
