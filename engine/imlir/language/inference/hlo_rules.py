"""Type rules for StableHLO's contractions and its ops with regions."""

from __future__ import annotations

import re

from imlir.language.inference.query import OpQuery, Types, rule
from imlir.shared.syntax.types import Shape, Shaped, element_of, numbers_in, split_list


def _of_common_element(op: OpQuery, shape: Shape) -> Types:
    """With operands of two element types, the result's is the user's choice."""
    left, right = op.shaped(0), op.shaped(1)
    return [Shaped("tensor", shape, left.element)] if left.element == right.element else None


@rule(r"stablehlo\.dot_general")
def _dot_general(op: OpQuery) -> Types:
    fields = {
        name: numbers_in(text)
        for name, text in re.findall(r"(\w+)_dimensions = \[(.*?)\]", op.attribute("dot_dimension_numbers"))
    }
    left, right = op.shaped(0).sizes, op.shaped(1).sizes
    pairs = {
        kind: list(zip(fields.get(f"lhs_{kind}", []), fields.get(f"rhs_{kind}", []), strict=True))
        for kind in ("batching", "contracting")
    }
    paired = pairs["batching"] + pairs["contracting"]
    for a, b in paired:
        if None not in (left[a], right[b]) and left[a] != right[b]:
            raise op.refusal(
                f"dimension {a} of the left operand is {left[a]}, but dimension {b} of the right is {right[b]}"
            )
    batch = [right[b] if left[a] is None else left[a] for a, b in pairs["batching"]]
    free = [
        size
        for side, shape in enumerate((left, right))
        for axis, size in enumerate(shape)
        if all(pair[side] != axis for pair in paired)
    ]
    return _of_common_element(op, (*batch, *free))


@rule(r"stablehlo\.dot")
def _dot(op: OpQuery) -> Types:
    return _of_common_element(op, op.shaped(0).sizes[:-1] + op.shaped(1).sizes[1:])


def _windowed(op: OpQuery, sizes: Shape, window: Shape, dilations: tuple[str, str]) -> list[int | None]:
    ones = [1] * len(sizes)
    padding = op.integers("padding", [0, 0] * len(sizes))
    strides, spread, reach = (op.integers(name, ones) for name in ("window_strides", *dilations))
    result: list[int | None] = []
    for axis, (size, width) in enumerate(zip(sizes, window, strict=True)):
        if size is None or width is None:
            result.append(None)
            continue
        padded = (size and (size - 1) * spread[axis] + 1) + padding[2 * axis] + padding[2 * axis + 1]
        extent = width and (width - 1) * reach[axis] + 1
        result.append(0 if padded < max(extent, 1) else (padded - extent) // strides[axis] + 1)
    return result


@rule(r"stablehlo\.convolution")
def _convolution(op: OpQuery) -> Types:
    image_axes, kernel_axes, result_axes = map(split_list, re.findall(r"\[(.*?)\]", op.attribute("dimension_numbers")))
    image = dict(zip(image_axes, op.shaped(0).sizes, strict=True))
    kernel = dict(zip(kernel_axes, op.shaped(1).sizes, strict=True))
    spatial = sorted(axis for axis in image if axis.isdigit())
    sizes = _windowed(
        op, tuple(map(image.get, spatial)), tuple(map(kernel.get, spatial)), ("lhs_dilation", "rhs_dilation")
    )
    batch = image["b"] and image["b"] // op.integer("batch_group_count", 1)
    result = dict(zip(spatial, sizes, strict=True)) | {"b": batch, "f": kernel["o"]}
    return _of_common_element(op, tuple(result[axis] for axis in result_axes))


def _accumulated(op: OpQuery, shape: Shape, inputs: int, region: int = 0) -> Types:
    """The body may accumulate in a wider type than its inputs have."""
    elements = map(element_of, op.yields[region] if op.yields and op.yields[region] else op.operand_types[:inputs])
    return [Shaped("tensor", shape, element) for element in elements]


@rule(r"stablehlo\.reduce")
def _reduce(op: OpQuery) -> Types:
    axes = op.integers("dimensions")
    shape = tuple(size for axis, size in enumerate(op.shaped(0).sizes) if axis not in axes)
    return _accumulated(op, shape, len(op.operand_types) // 2)


@rule(r"stablehlo\.reduce_window")
def _reduce_window(op: OpQuery) -> Types:
    shape = _windowed(op, op.shaped(0).sizes, op.sizes("window_dimensions"), ("base_dilations", "window_dilations"))
    return _accumulated(op, tuple(shape), len(op.operand_types) // 2)


@rule(r"stablehlo\.scatter")
def _scatter(op: OpQuery) -> Types:
    return _accumulated(op, op.shaped(0).sizes, len(op.operand_types) // 2)


@rule(r"stablehlo\.select_and_scatter")
def _select_and_scatter(op: OpQuery) -> Types:
    return _accumulated(op, op.shaped(0).sizes, 1, region=1)


@rule(r"stablehlo\.map")
def _map(op: OpQuery) -> Types:
    return _accumulated(op, op.shaped(0).sizes, 1) if op.yields else None
