"""Make the functions that are tuned, and find them again."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from imlir.shared.bindings import ir
from imlir.shared.ir_types import Module, Operation, Type, Value
from imlir.shared.queries import blocks_of, body_of, operations, producer
from imlir.worker.ir import editing
from imlir.worker.ir.builder import Builder
from imlir.worker.passes.tuned import KERNEL


def new_function(near: Operation, name: str, inputs: Sequence[Type], results: Sequence[Type] = ()) -> Operation:
    """A private function with an empty block, at the end of the module that holds `near`."""
    at, module = Builder(near), editing.enclosing_module(near)
    symbol = {"sym_name": ir.StringAttr.get(editing.unused_name(module, name)), "sym_visibility": '"private"'}
    type_ = ir.TypeAttr.get(ir.FunctionType.get(list(inputs), list(results)))
    with at.inside(body_of(module)):
        function = at.op("func.func", [], [], 1, function_type=type_, **symbol)
    function.regions[0].blocks.append(*inputs)
    return function


def name_of(function: Operation) -> str:
    return function.attributes["sym_name"].value


def outlined(ops: Sequence[Operation], name: str, returned: Sequence[Value] = ()) -> tuple[Operation, list[Value]]:
    """A function that does what the ops do, and the arguments to call it with. Simple constants are copied in."""
    nested = [inner for op in ops for inner in operations(op)]
    blocks = [block for op in nested for block in blocks_of(op)]
    own = set(itertools.chain(*(op.results for op in nested), *(block.arguments for block in blocks)))
    captured = list(dict.fromkeys(value for op in nested for value in op.operands if value not in own))
    arguments = [value for value in captured if not _is_simple_constant(value)]
    function = new_function(ops[-1], name, [value.type for value in arguments], [value.type for value in returned])
    block = body_of(function)
    mapping = dict(zip(arguments, block.arguments, strict=True))
    at = Builder(function)
    with at.inside(block):
        at.clone([*(value.owner for value in captured if value not in mapping), *ops], mapping)
        at.op("func.return", [mapping[value] for value in returned])
    return function, arguments


def _is_simple_constant(value: Value) -> bool:
    if (op := producer(value, "arith.constant")) is None:
        return False
    if not isinstance(value.type, ir.ShapedType):
        return True
    # The bindings raise an exception for a dense attribute of complex numbers.
    is_real = isinstance(value.type.element_type, ir.FloatType | ir.IntegerType | ir.IndexType)
    return is_real and getattr(op.attributes["value"], "is_splat", False)


def kernels_of(module: Module) -> list[Operation]:
    functions = editing.top_level(module, "func.func")
    return [op for name, op in functions.items() if name.startswith(KERNEL) and op.regions[0].blocks]
