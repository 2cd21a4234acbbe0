"""The dataflow graph of a module. Its edges are the IR's uses and branches; the printer supplies lines and names."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.ir_types import Block, Module, Operation, Region, Value
from imlir.shared.protocol.graphs import Box, Node
from imlir.worker.ir import context, origins, value_names
from imlir.worker.ir.printing import bytecode_of, load_stage

_REGIONS = {"scf.if": ("then", "else"), "affine.if": ("then", "else"), "scf.while": ("before", "after")}


def dataflow(bytecode: bytes) -> list[Node]:
    """An op with regions is two nodes: one takes its operands, and one gives what the regions yield."""
    module, numbered = load_stage(bytecode), context.load(bytecode)
    graph = _Graph(module, origins.lines_of_ops(numbered), _printed_order(numbered))
    for op in queries.ops_in(module):
        graph.add_op(op, ())
    return graph.joined()


def _printed_order(numbered: Module) -> list[int]:
    """The positions of ops, from 0. `scf.index_switch`, for one, prints its first region last."""
    return [number - 1 for line in origins.trace_lines(bytecode_of(numbered)) for _, number in line.places]


class _Graph:
    def __init__(self, module: Module, lines: list[str | None], order: list[int]) -> None:
        ops = queries.operations(module)
        self._lines = dict(zip(ops, lines, strict=True))
        self._rows = {ops[position]: row for row, position in enumerate(order)}
        self._names = value_names.printed(module, lines)
        self._nodes: list[Node] = []
        self._used: list[list[Value | Block]] = []
        self._sources: dict[Value | Block, list[int]] = defaultdict(list)
        """The node that defines a value, or the branches to a block."""
        self._numbers = itertools.count()

    def joined(self) -> list[Node]:
        """Edges are made last, as a branch may lead back, and a value may be printed after a use."""
        nodes: list[Node] = []
        for at, (node, used) in enumerate(zip(self._nodes, self._used, strict=True)):
            inputs = dict.fromkeys([*node.inputs, *(source for each in used for source in self._sources[each])])
            earlier, later = tuple(n for n in inputs if n < at), tuple(n for n in inputs if n > at)
            nodes.append(replace(node, inputs=earlier, later_inputs=later))
        return nodes

    def add_op(self, op: Operation, boxes: tuple[Box, ...]) -> int | None:
        """Its node, unless the printer leaves it out, as it does an empty `scf.yield`."""
        if (line := self._lines[op]) is None:
            return None
        indent = line[: len(line) - len(line.lstrip())]
        names, _, rest = line.lstrip().partition(" = ") if op.results else ("", "", line.lstrip())
        inside, symbol = queries.operations(op)[1:], queries.symbol_name(op)
        if not any(self._lines[inner] for inner in inside):
            if symbol is not None:
                return None
            number = _number(op) if op.name.endswith(".constant") else ""
            detail, kind = (f"{names} = {number}", "constant") if number else (names, "op")
            used = [value for each in (op, *inside) for value in each.operands]
            return self._add(Node(op.name, detail, line, (), kind, boxes), used, [*op.results, *op.successors])
        regions = sorted((region for region in op.regions if region.blocks), key=self._first_row)
        start = None
        if symbol is None and op.name != "builtin.module":
            boxes = self._within(boxes, f"{names} = {op.name}" if names else op.name, folds=True)
            arguments = [value for region in regions for value in region.blocks[0].arguments]
            node = Node(op.name, self._listed(arguments), indent + rest.removesuffix(" {"), (), "region", boxes)
            start = self._add(node, op.operands, arguments)
        else:
            boxes = self._within(boxes, f"{op.name} @{symbol}" if symbol else op.name, folds=True)
            for argument in regions[0].blocks[0].arguments:
                name = self._names[argument]
                text = f"{indent}  {name} : {argument.type}  // of @{symbol}"
                self._add(Node(name, str(argument.type), text, (), "argument", boxes), (), [argument])
        ends = []
        for region in regions:
            inner = self._within(boxes, _label(op, region, regions.index(region))) if regions[1:] else boxes
            ends += self._add_region(region, inner, indent)
        if start is None or not op.results:
            return start
        text = f"{indent}{names} = end of {op.name}"
        return self._add(Node(f"end of {op.name}", names, text, (*ends,) or (start,), "region", boxes), (), op.results)

    def _add_region(self, region: Region, boxes: tuple[Box, ...], indent: str) -> list[int]:
        """The nodes that leave it."""
        ends = []
        for number, block in enumerate(region):
            inner = self._within(boxes, "") if len(region.blocks) > 1 else boxes
            if number:
                label, arguments = f"^bb{number}", self._listed(block.arguments)
                text = f"{indent}{label}({arguments}):" if arguments else f"{indent}{label}:"
                self._add(Node(label, arguments, text, (), "block", inner), [block], block.arguments)
            ops = queries.ops_of(block)
            added = [self.add_op(op, inner) for op in ops]
            ends += [end for end in added[-1:] if end is not None and not ops[-1].successors]
        return ends

    def _add(self, node: Node, used: Iterable[Value | Block], defined: Iterable[Value | Block]) -> int:
        for each in defined:
            self._sources[each].append(len(self._nodes))
        self._nodes.append(node)
        self._used.append([*used])
        return len(self._nodes) - 1

    def _within(self, boxes: tuple[Box, ...], label: str, folds: bool = False) -> tuple[Box, ...]:
        return (*boxes, Box(next(self._numbers), label, folds))

    def _first_row(self, region: Region) -> int:
        rows = (self._rows[op] for op in queries.ops_of(region.blocks[0]) if op in self._rows)
        return next(rows, len(self._lines))

    def _listed(self, values: Iterable[Value]) -> str:
        return ", ".join(self._names[value] for value in values)


def _label(op: Operation, region: Region, printed_at: int) -> str:
    if op.name == "scf.index_switch":
        cases = ["default", *(f"case {case}" for case in op.attributes["cases"])]
        return cases[[each.blocks[0] for each in op.regions].index(region.blocks[0])]
    return _REGIONS[op.name][printed_at] if op.name in _REGIONS else f"region {printed_at}"


def _number(constant: Operation) -> str:
    is_scalar = not isinstance(constant.result.type, ir.ShapedType)
    value = constant.attributes.get("value") if is_scalar else None
    return f"{value.value:g}" if isinstance(value, ir.IntegerAttr | ir.FloatAttr) else ""
