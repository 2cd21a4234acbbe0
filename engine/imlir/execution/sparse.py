"""Sparse tensors at the boundary: they come in as coordinates and values, and go out dense."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from imlir.shared import arrays
from imlir.shared.arrays import Array
from imlir.shared.errors import Error, Span
from imlir.shared.syntax.names import location
from imlir.shared.syntax.tokens import symbol_reference
from imlir.shared.syntax.types import Shaped, function_type, shaped

ADAPTER = "imlir.sparse_adapter"


def is_sparse(type_text: str) -> bool:
    return arrays.value_type(type_text).is_sparse


def coordinates(data: Any, type_: arrays.ValueType, what: str) -> tuple[tuple[int, ...], list[Array]]:
    """The shape, and the arrays that the adapter takes. A SciPy matrix is never made dense."""
    if hasattr(data, "tocoo"):
        arrays.check_shape(data, type_, what)
        entries = data.tocoo(copy=True)
        entries.sum_duplicates()
        order = np.lexsort(entries.coords[::-1])
        shape, indices = data.shape, np.stack(entries.coords, axis=1)[order]
        values = arrays.converted(entries.data[order], f"tensor<?x{type_.element}>", f"the data of {what}")
    else:
        array = arrays.converted(data, type_, what)
        shape, indices, values = array.shape, np.argwhere(array), array[np.nonzero(array)]
    _check_widths(type_.text, indices, what)
    return shape, [np.array([0, len(values)], np.int64), indices.astype(np.int64), values]


@functools.lru_cache(maxsize=256)
def _encoding(type_text: str) -> tuple[list[int], list[tuple[str, str]]]:
    """The dimensions whose coordinates are stored, and the widths that are set. The session has only the text."""
    stored = [int(axis) for axis in re.findall(r"[(,] ?d(\d+) : (?!dense|batch)", type_text)]
    return stored, re.findall(r"(pos|crd)Width = (\d+)", type_text) if stored else []


def _check_widths(type_text: str, indices: Array, what: str) -> None:
    """Compiled code would truncate. Levels that are blocks hold smaller numbers, and are not checked."""
    stored, widths = _encoding(type_text)
    largest = {"pos": len(indices), "crd": indices[:, stored].max(initial=0)}
    for kind, width in widths:
        if int(largest[kind]) >> int(width):
            number = "entries" if kind == "pos" else "as a coordinate"
            raise Error(f"{what} has {largest[kind]} {number}, which is too large for `{kind}Width = {width}`")


def adapter(
    callee: str,
    inputs: Sequence[str],
    results: Sequence[str],
    shapes: Sequence[tuple[int, ...] | None],
    span: Span | None,
) -> tuple[str, str]:
    """The text and type of a function that calls `callee`. `shapes` has one for each sparse input."""
    arguments: list[tuple[str, str]] = []
    lines = []
    for at, (text, shape) in enumerate(zip(inputs, shapes, strict=True)):
        if shape is None or (type_ := shaped(text)) is None:
            arguments.append((f"%in{at}", text))
            continue
        levels = ["tensor<2xindex>", f"tensor<?x{len(shape)}xindex>"]
        values = f"tensor<?x{type_.element}>"
        arguments += zip((f"%range{at}", f"%indices{at}", f"%values{at}"), (*levels, values), strict=True)
        listed, exact = Shaped("tensor", shape, type_.element, (_coordinate_list(len(shape)),)), type_.but(shape=shape)
        lines += [
            f"%listed{at} = sparse_tensor.assemble (%range{at}, %indices{at}), %values{at}"
            f" : ({', '.join(levels)}), {values} to {listed}",
            f"%exact{at} = sparse_tensor.convert %listed{at} : {listed} to {exact}",
            f"%in{at} = tensor.cast %exact{at} : {exact} to {type_}",
        ]
    dense = [str(type_.but(extras=())) if (type_ := shaped(text)) and type_.is_sparse else text for text in results]
    outputs = [f"%out{at}" for at in range(len(results))]
    call = f"func.call {symbol_reference(callee)}({', '.join(f'%in{at}' for at in range(len(inputs)))})"
    lines.append(f"{', '.join(outputs)} {'=' if outputs else ''} {call} : {function_type(inputs, results)}")
    for at, (text, plain) in enumerate(zip(results, dense, strict=True)):
        if text != plain:
            outputs[at] = f"%dense{at}"
            lines.append(f"%dense{at} = sparse_tensor.convert %out{at} : {text} to {plain}")
    lines.append(f"return {', '.join(outputs)} : {', '.join(dense)}" if outputs else "return")
    header = f"func.func @{ADAPTER}({', '.join(f'{name}: {text}' for name, text in arguments)}) -> ({', '.join(dense)})"
    body = "".join(f"{line} {location(span)}\n" for line in lines)
    return f"{header} {{\n{body}}} {location(span)}", function_type((text for _, text in arguments), dense)


def _coordinate_list(rank: int) -> str:
    formats = (
        ["compressed"] if rank == 1 else ["compressed(nonunique)", *["singleton(nonunique)"] * (rank - 2), "singleton"]
    )
    dimensions = ", ".join(f"d{axis}" for axis in range(rank))
    levels = ", ".join(f"d{axis} : {format_}" for axis, format_ in enumerate(formats))
    return f"#sparse_tensor.encoding<{{map = ({dimensions}) -> ({levels})}}>"
