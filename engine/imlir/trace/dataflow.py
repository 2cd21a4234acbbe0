"""The dataflow graph of printed IR."""

from __future__ import annotations

import re
from dataclasses import dataclass

from imlir.trace import listing
from imlir.trace.listing import Line

_TERMINATOR = re.compile(r'"?\w+\.(yield|return|condition)\b')


@dataclass(frozen=True)
class Node:
    title: str
    """The op's name, or a value's if it is an argument."""
    detail: str
    text: str
    """Its line of IR, indented."""
    inputs: tuple[int, ...]
    """Positions of earlier nodes."""
    kind: str = "op"
    """Or `argument`, or `region` for the two ends of an op that has regions."""


def nodes_of(text: str) -> list[Node]:
    """An op with regions is two nodes: one takes its operands, and one gives what the regions yield."""
    nodes: list[Node] = []
    source: dict[int, int] = {}
    open_ops: list[tuple[Line, int | None, list[int]]] = []

    def add(node: Node, defined: list[int]) -> int:
        source.update(dict.fromkeys(defined, len(nodes)))
        nodes.append(node)
        return len(nodes) - 1

    for line in listing.read(text):
        values = [(name, entity) for name, entity in zip(line.names, line.entities, strict=True) if name[0] == "%"]
        inputs = tuple(dict.fromkeys(source[entity] for _, entity in values if entity in source))
        results = list(line.entities[: line.result_count])
        arguments = [(name, entity) for name, entity in values if entity in line.defined and entity not in results]
        opens = line.shape.endswith("{")
        if line.shape.startswith("}") and open_ops:
            opener, start, yields = open_ops[-1]
            source.update({entity: start for _, entity in arguments if start is not None})
            if not opens and open_ops.pop()[0].result_count:
                names = ", ".join(opener.names[: opener.result_count])
                label = f"{' ' * opener.indent}{names} = end of {_op_name(opener)}"
                end = Node(f"end of {_op_name(opener)}", names, label, tuple(yields or [start or 0]), "region")
                add(end, list(opener.entities[: opener.result_count]))
        elif line.function or line.shape.startswith("^"):
            opener_node = open_ops[-1][1] if open_ops and not line.function else None
            for name, entity in values:
                type_ = _argument_type(line, name)
                where = f"  // of {line.function}" if line.function else ""
                label = f"{' ' * (line.indent + 2)}{name} : {type_}{where}"
                add(Node(name, type_, label, () if opener_node is None else (opener_node,), "argument"), [entity])
            if opens:
                open_ops.append((line, None, []))
        elif opens and not values and "module" in _op_name(line):
            open_ops.append((line, None, []))
        elif opens:
            header = line.text.removesuffix(" {")
            header = " " * line.indent + header.partition(" = ")[2] if results else header
            node = Node(_op_name(line), ", ".join(name for name, _ in arguments), header, inputs, "region")
            open_ops.append((line, add(node, [entity for _, entity in arguments]), []))
        elif values or re.match(r'"?[a-z_]+\.\w', line.shape):
            position = add(Node(_op_name(line), _detail(line), line.text, inputs), results)
            if open_ops and _TERMINATOR.match(line.shape):
                open_ops[-1][2].append(position)
    return nodes


def _op_name(line: Line) -> str:
    name = re.match(r'(?:[%:\d, ]+= )?"?([\w.$]+)', line.shape)
    return name[1] if name else line.shape[:20]


def _detail(line: Line) -> str:
    names = ", ".join(line.names[: line.result_count])
    if constant := re.search(r"\.constant[ (](.*?)(?: : |$)", line.text):
        return f"{names} = {re.sub(r'[.]?0+e[+]00$', '', constant[1])}"
    return names


def _argument_type(line: Line, name: str) -> str:
    rest = line.text.partition(f"{name}: ")[2]
    depth = 0
    for mark in re.finditer(r"->|[<(\[{}\])>,]", rest):
        if depth == 0 and mark[0] in (",", ")", "{"):
            return rest[: mark.start()].strip()
        depth += (mark[0] in ("<", "(", "[", "{")) - (mark[0] in (">", ")", "]", "}"))
    return rest
