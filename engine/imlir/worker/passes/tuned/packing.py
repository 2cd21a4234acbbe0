"""The pass `fast-pack-products`.

A task takes a block of columns. Layer by layer of the depth, it copies that block of the right operand into panels,
which stay in the cache, and walks down the rows with a tile of the result in registers. Upstream's `linalg.pack` would
copy whole operands through memory, and a convolution's windows with them.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from imlir.shared.syntax.types import bit_width, is_float
from imlir.worker.passes.tuned import products, target, transforms
from imlir.worker.passes.tuned.blocking import Blocking, Span
from imlir.worker.passes.tuned.building import Index, KernelBuilder, kernels_of
from imlir.worker.passes.tuned.matrices import Matrices
from imlir.worker.passes.tuned.panels import Panels, Strip
from imlir.worker.passes.tuned.products import Factor, Product
from imlir.worker.passes.tuned.structure import Structured, is_only, structured_in


def run(module: Any) -> None:
    for kernel in kernels_of(module):
        ops = structured_in(kernel)
        if not ops or not is_only(kernel, ops) or (product := products.recognised(ops[-1])) is None:
            continue
        # The product takes the place of all the kernel's ops, so at most a fill of its result may come before it.
        is_filled = len(ops) == 2 and ops[0].outputs[0].value == product.result.value
        start = products.fill_value(ops[0]) if is_filled else None
        if len(ops) == 1 or start is not None:
            _multiply(ops[-1], product, start)
            for op in ops:
                op.op.erase()
            transforms.rewrite(kernel)


def _multiply(op: Structured, product: Product, start: Any) -> None:
    """`start` is the scalar that the sums begin with, or `None` to add to what the result holds."""
    at = KernelBuilder(op.op)
    matrices = functools.partial(Matrices, at, at.extents(op), product.batch)
    left = matrices(product.left, product.rows, product.depth)
    right = matrices(product.right, product.depth, product.columns)
    result = matrices(Factor(product.result, None), product.rows, product.columns)
    sizes = (result.batch.size, result.rows.size, result.columns.size, left.columns.size)
    blocking = Blocking(result.element, *sizes)

    with at.parallel(result.batch.size, blocking.rows.count, blocking.columns.count) as (matrix, down, across):
        rows, columns = blocking.rows.piece(down), blocking.columns.piece(across)
        strip = Strip(at, blocking, left, matrix, result.element)
        panels = Panels(at, blocking, right, matrix, result.element)
        # With no depth there is still one layer, which writes `start`.
        with at.loop(0, blocking.layers.count.at_least(1)) as layer:
            depth = blocking.layers.piece(layer)
            strip.begin(depth)
            panels.pack(depth, columns)
            tiles = _Tiles(at, blocking, result, columns, start, is_first=at.holds(layer, "eq", 0))
            with at.loop(rows.start, rows.start + rows.length, blocking.tile_rows) as top:
                numbers = strip.move_to(top)
                places = [result.batch.offset(matrix) + result.rows.offset(row) + columns.start for row in numbers]
                with at.loop(0, columns.length.parts(blocking.tile_columns)) as panel:
                    tiles.prefetch(places, panel)
                    strip.prefetch_next(top, panel)
                    tiles.write(tiles.sums(strip, panels, panel, depth), places, panel)


class _Tiles:
    """The pieces of the result in one layer of a task. A tile is a list of vectors, row by row."""

    def __init__(
        self, at: KernelBuilder, blocking: Blocking, result: Matrices, columns: Span, start: Any, is_first: Any
    ) -> None:
        self._at, self._blocking, self._result, self._columns = at, blocking, result, columns
        self._start, self._is_first = start, is_first
        self._vector = f"vector<{blocking.lanes}x{result.element}>"
        self._is_float = is_float(result.element)

    def prefetch(self, rows: Sequence[Index], panel: Index) -> None:
        width = self._blocking.tile_columns
        for row in rows:
            for column in range(0, width, target.CACHE_LINE_BITS // bit_width(self._result.element)):
                self._result.prefetch(row + panel * width + column, for_writing=True)

    def sums(self, strip: Strip, panels: Panels, panel: Index, depth: Span) -> list[Any]:
        at = self._at

        def step(number: Index, sums: list[Any]) -> list[Any]:
            rights = panels.row(panel, number, self._vector)
            lefts = (at.value("vector.broadcast", [element], self._vector) for element in strip.column(number))
            pairs = ((left, right) for left in lefts for right in rights)
            return [self._multiply_add(*pair, so_far) for pair, so_far in zip(pairs, sums, strict=True)]

        zero = at.constant(-0.0 if self._is_float else 0, self._vector)
        return at.carry(depth.length, [zero] * self._blocking.tile_rows * self._blocking.tile_vectors, step)

    def write(self, sums: Sequence[Any], rows: Sequence[Index], panel: Index) -> None:
        width = self._blocking.tile_columns
        columns = [panel * width + lane for lane in range(0, width, self._blocking.lanes)]
        whole, ragged = (functools.partial(self._update, sums, rows, columns, masked) for masked in (False, True))
        if (self._result.columns.size % width).known == 0:
            whole()
        else:
            self._at.branch(self._at.holds(columns[0] + width, "sle", self._columns.length), whole, ragged)

    def _update(self, sums: Sequence[Any], rows: Sequence[Index], columns: Sequence[Index], is_masked: bool) -> None:
        """All is read before anything is written, since the last row may stand in the tile more than once."""
        at, flags = self._at, f"vector<{self._blocking.lanes}xi1>"
        masks = [
            [at.value("vector.create_mask", [(self._columns.length - column).value], flags)] if is_masked else []
            for column in columns
        ]
        places = [
            [self._result.flat, (row + column).value, *mask]
            for row in rows
            for column, mask in zip(columns, masks, strict=True)
        ]

        def onto_result() -> list[Any]:
            name, unused = ("vector.maskedload", sums[:1]) if is_masked else ("vector.load", [])
            held = (at.value(name, [*place, *unused], self._vector) for place in places)
            return list(map(self._add, held, sums))

        def onto_start() -> list[Any]:
            start = at.value("vector.broadcast", [self._start], self._vector)
            return [self._add(start, new) for new in sums]

        types = [self._vector] * len(sums)
        totals = onto_result() if self._start is None else at.branch(self._is_first, onto_start, onto_result, types)
        for place, total in zip(places, totals, strict=True):
            at.op(*(("vector.maskedstore", [*place, total]) if is_masked else ("vector.store", [total, *place])))

    def _multiply_add(self, left: Any, right: Any, so_far: Any) -> Any:
        if self._is_float:
            return self._at.value("vector.fma", [left, right, so_far], self._vector)
        return self._add(self._at.value("arith.muli", [left, right], self._vector), so_far)

    def _add(self, left: Any, right: Any) -> Any:
        return self._at.value("arith.addf" if self._is_float else "arith.addi", [left, right], self._vector)
