"""An array as an HTML table, and a matrix as a heat map. Colours are translucent, so that any theme shows through."""

from __future__ import annotations

import base64
import html
import itertools
import math
import struct
import zlib
from collections.abc import Callable

import numpy as np

from imlir.shared.arrays import Array
from imlir.views.view import MONOSPACE

_WHOLE_SIDE, _EDGE = 16, 4
_SLICES = 4
_PICTURE_SIDE = 96
_POSITIVE, _NEGATIVE, _STRONGEST = (240, 120, 30), (50, 130, 240), 0.55
_CELL = f"{MONOSPACE};text-align:right;padding:2px 8px"
_LABEL = f"{_CELL};color:#888;font-weight:normal"


def fits(array: Array) -> bool:
    """Whether a table would leave nothing out."""
    return max(array.shape[-2:]) <= _WHOLE_SIDE and math.prod(array.shape[:-2]) <= _SLICES


def markup(array: Array, spell: Callable[[object], str]) -> str:
    """`array` has elements, and a rank of 1 or more."""
    if array.ndim == 1:
        return _table(array[np.newaxis], spell, None)
    indices = list(itertools.islice(np.ndindex(array.shape[:-2]), _SLICES))
    samples, corners = (
        [_real(array[index][np.ix_(*map(choose, array.shape[-2:]))]) for index in indices]
        for choose in (_spread, _kept)
    )
    scale = max(float(np.abs(part[np.isfinite(part)]).max(initial=0)) for part in samples + corners) or 1.0
    parts = []
    for index, sample in zip(indices, samples, strict=True):
        caption = f"[{', '.join(map(str, index))}, :, :]" if index else ""
        picture = _picture(sample, scale) if min(sample.shape) > _WHOLE_SIDE else ""
        parts += [_boxed(caption, _table(array[index], spell, scale)), _boxed("", picture)]
    left_out = math.prod(array.shape[:-2]) - len(indices)
    return "".join(parts) + _boxed(f"... {left_out:,} more" if left_out else "", "")


def _boxed(caption: str, content: str) -> str:
    title = f'<div style="{_LABEL};text-align:left">{caption}</div>' if caption else ""
    box = f'<div style="display:inline-block;vertical-align:middle;margin:0 1em 0 0">{title}{content}</div>'
    return box if caption or content else ""


def _kept(size: int) -> list[int]:
    return list(range(size)) if size <= _WHOLE_SIDE else [*range(_EDGE), *range(size - _EDGE, size)]


def _spread(size: int) -> list[int]:
    return np.linspace(0, size - 1, min(size, _PICTURE_SIDE)).astype(int).tolist()


def _real(numbers: Array) -> Array:
    return np.abs(numbers).astype(float) if numbers.dtype.kind == "c" else numbers.astype(float)


def _heat(numbers: Array, scale: float) -> Array:
    """Red, green, blue and opacity, from 0 to 255."""
    strength = np.nan_to_num(np.clip(_real(numbers), -scale, scale) / scale)[..., np.newaxis]
    colours = np.where(strength < 0, _NEGATIVE, _POSITIVE)
    return np.concatenate([colours, np.abs(strength) * 255], axis=-1).astype(np.uint8)


def _table(matrix: Array, spell: Callable[[object], str], scale: float | None) -> str:
    """Without a scale it is a vector, which has neither colours nor a row's number."""
    rows, columns = map(_kept, matrix.shape)
    kept = matrix[np.ix_(rows, columns)]
    heat = _heat(kept, scale).tolist() if scale else None

    def cell(row: int, column: int) -> str:
        red, green, blue, opacity = heat[row][column] if heat else (0, 0, 0, 0)
        colour = f";background-color:rgba({red},{green},{blue},{opacity / 255 * _STRONGEST:.2f})" if opacity else ""
        return f'<td style="{_CELL}{colour}">{html.escape(spell(kept[row, column]))}</td>'

    def line(label: object, cells: list[str]) -> str:
        gap = [_label("\N{MIDLINE HORIZONTAL ELLIPSIS}")] * (len(columns) < matrix.shape[1])
        parts = [_label(label) if heat else "", *cells[:_EDGE], *gap, *cells[_EDGE:]]
        return f'<tr style="background-color:transparent">{"".join(parts)}</tr>'

    lines = [line(row, [cell(at, column) for column in range(len(columns))]) for at, row in enumerate(rows)]
    if len(rows) < matrix.shape[0]:
        lines.insert(_EDGE, line("", [_label("\N{VERTICAL ELLIPSIS}")] * len(columns)))
    head = line("", [_label(column) for column in columns])
    return f'<table style="margin:2px 0 6px 1em;border-collapse:collapse">{head}{"".join(lines)}</table>'


def _label(text: object) -> str:
    return f'<th style="{_LABEL}">{text}</th>'


def _picture(sample: Array, scale: float) -> str:
    """All of a large matrix, a pixel to a sampled element."""
    height, width = sample.shape
    rows = b"".join(b"\0" + row.tobytes() for row in _heat(sample, scale))
    eight_bit_rgba = (8, 6, 0, 0, 0)
    chunks = [b"IHDR" + struct.pack(">2I5B", width, height, *eight_bit_rgba), b"IDAT" + zlib.compress(rows), b"IEND"]
    png = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    zoom = 2 * _PICTURE_SIDE // max(height, width)
    return (
        f'<img src="data:image/png;base64,{base64.b64encode(png).decode()}" alt="heat map" width="{width * zoom}"'
        ' style="image-rendering:pixelated;border:1px solid #888">'
    )
