"""A dataflow graph, drawn in characters or as SVG."""

from __future__ import annotations

import base64
import html
import itertools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from imlir.shared.errors import printable
from imlir.shared.protocol.modules import Node
from imlir.views import view
from imlir.views.view import ACCENT, FAINT, View

LARGEST_DRAWING = 400
_MOST_LANES = 32
_CHARACTER, _HEIGHT, _GAP, _RISE, _MARGIN = 7.3, 38, 18, 34, 12
_LONGEST_LABEL = 36
# Dark text on light boxes, joined by grey, reads on any background.
_FILLS = {"op": "#e3edfb", "argument": "#e0f3e4", "region": "#fbeedb"}


def shown(nodes: Sequence[Node]) -> View:
    text = view.folded(lanes(nodes), "draw one `%value` or `@function`")
    return text if len(nodes) > LARGEST_DRAWING else View(text.pieces, lambda: _image(nodes))


def _image(nodes: Sequence[Node]) -> str:
    """An untrusted notebook loses inline SVG, but keeps an image."""
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg(nodes).encode()).decode()}"
    return f'<img src="{source}" alt="dataflow graph" style="max-width:100%">'


def lanes(nodes: Sequence[Node]) -> View:
    """One row for each node. A value runs down its lane from `o` to each op that uses it."""
    last_use = {source: at for at, node in enumerate(nodes) for source in node.inputs}
    held: list[int | None] = []
    rows = []
    for at, node in enumerate(nodes):
        feeding = [lane for lane, source in enumerate(held) if source in node.inputs]
        ending = [lane for lane in feeding if last_use[held[lane] or 0] == at]
        own = ending[0] if ending else held.index(None) if None in held else len(held)
        held += [None] * (own == len(held))
        low, high = min([own, *feeding]), max([own, *feeding])
        cells = ""
        for lane, source in enumerate(held[:_MOST_LANES]):
            side = 0 if lane == low else 2 if lane == high else 1
            if lane in feeding:
                cells += "o" if lane == own else ("╰┴╯" if lane in ending else "├┼┤")[side]
            else:
                cells += "o" if lane == own else "│" if source is not None else "─" if low < lane < high else " "
            cells += "─" if low <= lane < high else " "
        for lane in ending:
            held[lane] = None
        held[own] = at if at in last_use else None
        rows.append(cells.rstrip())
    width = max(map(len, rows), default=0)
    return View.lines(
        View.of([(ACCENT if c == "o" else FAINT, c) for c in row], " " * (width - len(row) + 1), view.code(node.text))
        for row, node in zip(rows, nodes, strict=True)
    )


@dataclass(eq=False)
class _Spot:
    """A node's box, or a point where an edge crosses a layer."""

    layer: int
    width: float = 0
    x: float = 0
    above: list[_Spot] = field(default_factory=list)
    below: list[_Spot] = field(default_factory=list)

    @property
    def top(self) -> int:
        return _MARGIN + self.layer * (_HEIGHT + _RISE)


def svg(nodes: Sequence[Node]) -> str:
    boxes, spots = _layered(nodes)
    _place(spots)
    width = max((spot.x + spot.width / 2 for spot in spots), default=0) + _MARGIN
    height = max((spot.top for spot in spots), default=0) + _HEIGHT + _MARGIN
    edges = "".join(_edge(source, spot) for spot in spots for source in spot.above)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}"'
        f' viewBox="0 0 {width:.0f} {height}" font-family="monospace" font-size="12" text-anchor="middle">'
        '<marker id="tip" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="6" markerHeight="6" orient="auto">'
        '<path d="M0 0L8 4L0 8z" fill="#888"/></marker>'
        f'<g fill="none" stroke="#888" stroke-width="1.2">{edges}</g>{"".join(map(_box, nodes, boxes))}</svg>'
    )


def _labels(node: Node) -> list[str]:
    labels = [printable(text) for text in (node.title, node.detail) if text]
    return [text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 3]}..." for text in labels]


def _layered(nodes: Sequence[Node]) -> tuple[list[_Spot], list[_Spot]]:
    """Each node goes below all its inputs, and one that has none just above its first user."""
    boxes: list[_Spot] = []
    for node in nodes:
        layer = max((boxes[source].layer + 1 for source in node.inputs), default=0)
        boxes.append(_Spot(layer, max(map(len, _labels(node)), default=0) * _CHARACTER + 16))
    first_use: dict[int, int] = {}
    for node, box in zip(nodes, boxes, strict=True):
        for source in node.inputs:
            first_use[source] = min(first_use.get(source, box.layer), box.layer)
    for at, layer in first_use.items():
        if not nodes[at].inputs and nodes[at].kind == "op":
            boxes[at].layer = layer - 1
    # All the edges of one value share their way down.
    ways = {(at, box.layer): box for at, box in enumerate(boxes)}
    for node, box in zip(nodes, boxes, strict=True):
        for source in node.inputs:
            way = [ways.setdefault((source, layer), _Spot(layer)) for layer in range(boxes[source].layer, box.layer)]
            for upper, lower in itertools.pairwise([*way, box]):
                if upper not in lower.above:
                    upper.below.append(lower)
                    lower.above.append(upper)
    return boxes, list(ways.values())


def _place(spots: Sequence[_Spot]) -> None:
    """Sweep down and up, drawing each spot towards its neighbours, which undoes most crossings."""
    layers = [list(group) for _, group in itertools.groupby(sorted(spots, key=lambda s: s.layer), lambda s: s.layer)]
    for is_downwards in (True, False, True, False, True):
        for layer in layers if is_downwards else reversed(layers):
            wanted = {
                spot: statistics.fmean(other.x for other in (spot.above if is_downwards else spot.below) or [spot])
                for spot in layer
            }
            layer.sort(key=wanted.__getitem__)
            edge = float("-inf")
            for spot in layer:
                spot.x = max(wanted[spot], edge + spot.width / 2)
                edge = spot.x + spot.width / 2 + _GAP
            drift = statistics.fmean(spot.x - wanted[spot] for spot in layer)
            for spot in layer:
                spot.x -= drift
    left = min((spot.x - spot.width / 2 for spot in spots), default=0)
    for spot in spots:
        spot.x += _MARGIN - left


def _edge(upper: _Spot, lower: _Spot) -> str:
    order = sorted(lower.above, key=lambda spot: spot.x)
    x = lower.x + lower.width * ((order.index(upper) + 1) / (len(order) + 1) - 0.5)
    start, middle = upper.top + _HEIGHT, lower.top - _RISE // 2
    curve = f"M{upper.x:.0f} {start}C{upper.x:.0f} {middle} {x:.0f} {middle} {x:.0f} {lower.top}"
    return f'<path d="{curve}" marker-end="url(#tip)"/>' if lower.width else f'<path d="{curve}v{_HEIGHT}"/>'


def _box(node: Node, spot: _Spot) -> str:
    labels = _labels(node)
    texts = "".join(
        f'<text x="{spot.x:.0f}" y="{spot.top + 30 - 7 * len(labels) + 14 * at}" fill="{("#111", "#555")[at]}">'
        f"{html.escape(label)}</text>"
        for at, label in enumerate(labels)
    )
    return (
        f"<g><title>{html.escape(printable(node.text.strip()))}</title>"
        f'<rect x="{spot.x - spot.width / 2:.0f}" y="{spot.top}" width="{spot.width:.0f}" height="{_HEIGHT}" rx="6"'
        f' fill="{_FILLS[node.kind]}" stroke="#888"/>{texts}</g>'
    )
