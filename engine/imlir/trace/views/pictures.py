"""A dataflow graph as SVG, laid out by Graphviz."""

from __future__ import annotations

import contextlib
import html
import io
import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from imlir.shared.errors import counted, printable
from imlir.shared.ir_types import Native
from imlir.shared.protocol.graphs import Box, Node

SMALL = 40
"""In a graph of more nodes, constants and much used arguments are named in their users: edges would cross it all."""
_MANY_USES = 4
_CAREFUL = 400
"""For more nodes, Graphviz is told to hurry."""
_LONGEST_LABEL, _LONGEST_TIP = 36, 400
_INCHES_PER_CHARACTER = 6 / 72
# Dark text on light boxes, joined by grey, reads on any background.
_FILLS = {"op": "#e3edfb", "constant": "#e3edfb", "argument": "#e0f3e4", "region": "#fbeedb", "block": "#eee3fa"}
_SHADES = ("#efefef", "#fafafa")
_FONT = {"fontname": "Courier", "fontsize": "10"}
_STDERR = 2

Path = tuple[Box, ...]


def svg(nodes: Sequence[Node], members: Sequence[int], depth: int = 0, folds: bool = False) -> str:
    """`members` are the nodes to draw, which share their first `depth` boxes. With `folds`, an op's box is one node."""
    picture, numbers = _Picture(nodes, members, depth), itertools.count(1)
    for box, run in groups(nodes, members, depth) if folds else [(None, members)]:
        if box:
            picture.add_folded(run, box, next(numbers))
        for at in () if box else run:
            picture.add(at)
    return picture.drawn()


def groups(nodes: Sequence[Node], members: Sequence[int], depth: int) -> list[tuple[Box | None, list[int]]]:
    """Runs of `members`, each with the outermost box past `depth` that folds it away, if one does."""
    runs = itertools.groupby(members, lambda at: next((box for box in nodes[at].boxes[depth:] if box.folds), None))
    return [(box, list(run)) for box, run in runs]


def size_of(nodes: Sequence[Node], members: Iterable[int]) -> str:
    return counted(sum(nodes[at].is_op for at in members), "op")


class _Picture:
    """Besides the edges of values, unseen ones keep a box's heading on top, and what has no result in its order."""

    def __init__(self, nodes: Sequence[Node], members: Sequence[int], depth: int) -> None:
        import pygraphviz

        self._nodes, self._depth = nodes, depth
        uses = Counter(source for at in members for source in nodes[at].sources)
        fewest = {"constant": 1, "argument": _MANY_USES} if len(nodes) > SMALL else {}
        self._named = {at for at, count in uses.items() if count >= fewest.get(nodes[at].kind, count + 1)}
        self._graph = pygraphviz.AGraph(name="dataflow", directed=True, strict=False)
        self._graph.graph_attr.update(_FONT, bgcolor="transparent", ranksep="0.28", nodesep="0.2", labeljust="l")
        self._graph.node_attr.update(_FONT, shape="box", style="filled,rounded", color="#888888", height="0.3")
        self._graph.edge_attr.update(color="#888888", arrowsize="0.6")
        self._drawn_as: dict[int, str] = {}
        self._clusters: dict[Path, Native] = {(): self._graph}
        self._headings: dict[Path, str] = {}
        self._last: dict[Path, str] = {}
        """For each box, the last node so far that what follows must stand below."""

    def add(self, at: int) -> None:
        node = self._nodes[at]
        if at in self._named and node.kind == "constant":
            return
        path, name = node.boxes[self._depth :], f"n{at}"
        self._add(path, name, node, node.title, node.detail, self._named_inputs([at], "constant", "argument"))
        self._drawn_as[at] = name
        if node.kind in ("region", "block") and path not in self._headings:
            self._headings[path] = name
            self._order(path[:-1], name, is_in_sequence=node.kind == "region" and node.boxes[-1].label == node.title)
        elif node.kind != "argument":
            self._order(path, name, is_in_sequence=not node.detail)

    def add_folded(self, run: Sequence[int], box: Box, number: int) -> None:
        node, name = self._nodes[run[0]], f"box{box.number}"
        path = node.boxes[self._depth : node.boxes.index(box)]
        labels = f"[{number}] {box.label}", size_of(self._nodes, run), self._named_inputs(run, "argument")
        self._add(path, name, node, *labels, peripheries="2")
        self._drawn_as.update(dict.fromkeys(run, name))
        self._order(path, name, is_in_sequence=box.label == node.title)

    def _add(self, path: Path, name: str, node: Node, *labels: str, **style: str) -> None:
        # The font that draws it may be wider than the one that Graphviz finds to measure with.
        width = min(max(map(len, labels)), _LONGEST_LABEL) * _INCHES_PER_CHARACTER + 0.2
        style = {"fillcolor": _FILLS[node.kind], "width": f"{width:.2f}", **style}
        self._cluster(path).add_node(name, label=_label(*labels), tooltip=_escaped(node.text), **style)

    def _named_inputs(self, users: Iterable[int], *kinds: str) -> str:
        sources = dict.fromkeys(at for user in users for at in self._nodes[user].sources if at in self._named)
        names = [_short(self._nodes[at]) for at in sources if self._nodes[at].kind in kinds]
        return f"uses {', '.join(names)}" if names else ""

    def _order(self, path: Path, name: str, is_in_sequence: bool) -> None:
        if heading := self._headings.get(path):
            self._graph.add_edge(heading, name, style="invis", weight="0")
        if is_in_sequence:
            if path in self._last:
                self._graph.add_edge(self._last[path], name, style="invis", weight="20")
            self._last.update({path[:length]: name for length in range(bool(path), len(path) + 1)})

    def _cluster(self, path: Path) -> Native:
        if path not in self._clusters:
            box = path[-1]
            self._clusters[path] = cluster = self._cluster(path[:-1]).add_subgraph(
                name=f"cluster{box.number}",
                label=_label(box.label) if box.folds else "",
                tooltip=_escaped(box.label),
                style="filled,rounded",
                color="#aaaaaa",
                fillcolor=_SHADES[len(path) % 2],
            )
            if box.label and not box.folds:
                # One of several regions. They stand below each other, as they are printed.
                cluster.add_node(heading := f"region{box.number}", label=_label(box.label), shape="plain", style="")
                self._order(path[:-1], heading, is_in_sequence=True)
                self._headings[path] = heading
        return self._clusters[path]

    def _from_outside(self, at: int) -> str:
        self._add((), f"n{at}", self._nodes[at], _short(self._nodes[at]), style="filled,rounded,dashed")
        return f"n{at}"

    def drawn(self) -> str:
        edges: dict[tuple[str, str], tuple[int, int]] = {}
        for at, head in self._drawn_as.items():
            for source in (each for each in self._nodes[at].sources if each not in self._named):
                edges.setdefault((self._drawn_as.get(source) or self._from_outside(source), head), (source, at))
        for (tail, head), (source, at) in edges.items():
            if tail != head:
                style = "dashed" if self._nodes[at].kind == "block" else "solid"
                self._graph.add_edge(tail, head, style=style, constraint=str(source < at).lower())
        if len(self._graph) > _CAREFUL:
            self._graph.graph_attr.update(nslimit="1", mclimit="0.1", splines="line")
        with _silenced():
            text = self._graph.draw(format="svg", prog="dot").decode()
        return text[text.index("<svg") :]


def _short(node: Node) -> str:
    return node.title if node.kind == "argument" else node.detail or node.title


def _label(first: str, *others: str) -> str:
    def line(text: str) -> str:
        return _escaped(text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 3]}...")

    lines = [line(first), *(f'<font color="#555555">{line(text)}</font>' for text in others if text)]
    return f"<{'<br/>'.join(lines)}>"


def _escaped(text: str) -> str:
    """Graphviz reads entities and backslashes in all text."""
    return html.escape(printable(text.strip())[:_LONGEST_TIP], quote=False).replace("\\", "\\\\")


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """The wheel's own Fontconfig complains of the host's newer configuration."""
    saved = os.dup(_STDERR)
    try:
        with open(os.devnull, "w") as nowhere, contextlib.redirect_stderr(io.StringIO()):
            os.dup2(nowhere.fileno(), _STDERR)
            yield
    finally:
        os.dup2(saved, _STDERR)
        os.close(saved)
