"""The dataflow graph of a module. Its edges are the IR's uses; the printer only supplies each node's line."""

from __future__ import annotations

from collections.abc import Iterable

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.ir_types import Operation, Value
from imlir.shared.protocol.modules import Node
from imlir.shared.syntax.names import unmarked
from imlir.worker.ir import context, origins


def dataflow(bytecode: bytes) -> list[Node]:
    """An op with regions is two nodes: one takes its operands, and one gives what the regions yield."""
    module = context.load(bytecode)
    graph = _Graph(module.operation, origins.lines_of_ops(context.load(bytecode)))
    for op in module.body.operations:
        graph.add_op(op.operation)
    return graph.nodes


class _Graph:
    def __init__(self, root: Operation, lines: list[str | None]) -> None:
        self.nodes: list[Node] = []
        self._lines = dict(zip(queries.operations(root), lines, strict=True))
        self._numbers = ir.AsmState(root)
        self._sources: dict[Value, int] = {}

    def add_op(self, op: Operation) -> int | None:
        """Its node, unless the printer leaves it out, as it does an empty `scf.yield`."""
        if (line := self._lines[op]) is None:
            return None
        indent = line[: len(line) - len(line.lstrip())]
        names, _, rest = line.lstrip().partition(" = ") if op.results else ("", "", line.lstrip())
        inside = queries.operations(op)[1:]
        if not any(self._lines[inner] for inner in inside):
            used = [value for each in (op, *inside) for value in each.operands]
            detail = f"{names} = {_number(op)}" if op.name.endswith(".constant") and _number(op) else names
            is_declaration = queries.symbol_name(op) is not None
            return None if is_declaration else self._add(Node(op.name, detail, line, self._inputs(used)), op.results)
        start = None
        if (function := queries.symbol_name(op)) is None and op.name != "builtin.module":
            counters = ", ".join(
                self._name(value) for region in op.regions[:1] for b in region for value in b.arguments
            )
            start = self._add(
                Node(op.name, counters, indent + rest.removesuffix(" {"), self._inputs(op.operands), "region")
            )
        ends = []
        for block in [block for region in op.regions for block in region]:
            for argument in block.arguments:
                name = self._name(argument)
                if start is None:
                    text = f"{indent}  {name} : {argument.type}  // of @{function}"
                    self._add(Node(name, str(argument.type), text, (), "argument"), [argument])
                else:
                    self._sources[argument] = start
            ends += [self.add_op(inner.operation) for inner in block.operations][-1:]
        if start is None or not op.results:
            return start
        yields = tuple(end for end in ends if end is not None) or (start,)
        end = Node(f"end of {op.name}", names, f"{indent}{names} = end of {op.name}", yields, "region")
        return self._add(end, op.results)

    def _add(self, node: Node, defined: Iterable[Value] = ()) -> int:
        self._sources.update(dict.fromkeys(defined, len(self.nodes)))
        self.nodes.append(node)
        return len(self.nodes) - 1

    def _inputs(self, values: Iterable[Value]) -> tuple[int, ...]:
        return tuple(dict.fromkeys(self._sources[value] for value in values if value in self._sources))

    def _name(self, argument: Value) -> str:
        name = getattr(getattr(argument, "location", None), "name_str", None)
        return f"%{unmarked(name)}" if name else argument.get_name(self._numbers)


def _number(constant: Operation) -> str:
    is_scalar = not isinstance(constant.result.type, ir.ShapedType)
    value = constant.attributes.get("value") if is_scalar else None
    return f"{value.value:g}" if isinstance(value, ir.IntegerAttr | ir.FloatAttr) else ""
