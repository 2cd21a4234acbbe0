"""The pass `fast-pack-products`.

A task takes a block of columns. It copies that block of the right operand into panels, which stay in the second-level
cache, and walks down the rows with a tile of the result held in registers. Upstream's `linalg.pack` would copy whole
operands through memory, and a convolution's windows with them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from imlir.lowering.fast import products, target, transforms
from imlir.lowering.fast.building import Builder, Index, kernels_of
from imlir.lowering.fast.matrices import Matrices, Side
from imlir.lowering.fast.products import Factor, Product
from imlir.lowering.fast.structure import Structured, structured_in
from imlir.syntax.types import bit_width, is_float

_BLOCK_BYTES = 256 << 10
_DEEPEST_BLOCK = 576
_TILE_ROWS = 6
# Each task packs for itself, which takes as long as a few rows do.
_FEWEST_ROWS = 96
_TASKS_PER_THREAD = 4


def run(module: Any) -> None:
    for kernel in kernels_of(module):
        *fills, op = structured_in(kernel) or [None]
        if op and (product := products.recognised(op)):
            _Multiplication(op, product, products.fill_value(fills[0]) if fills else None).build()
            for done in (*fills, op):
                done.op.erase()
            transforms.rewrite(kernel)


class _Multiplication:
    def __init__(self, op: Structured, product: Product, start: Any) -> None:
        """`start` is the scalar that the sums begin with, or `None` to add to what the result holds."""
        at = self._at = Builder(op.op)
        extents = at.extents(op)
        self._product, self._start = product, start
        self._left = Matrices(at, product.left.access, extents, product.batch, product.rows, product.depth)
        self._right = Matrices(at, product.right.access, extents, product.batch, product.depth, product.columns)
        self._result = Matrices(at, product.result, extents, product.batch, product.rows, product.columns)
        self._rows, self._columns, self._depth = self._left.rows.size, self._right.columns.size, self._left.columns.size
        self._element = self._result.element

        # The tile takes three quarters of the registers, and leaves the rest for a row of the panel.
        self._lanes = target.host.lanes(self._element)
        widest = target.host.registers // 8
        self._vectors = min(widest, self._columns.parts(self._lanes).known or widest)
        self._tile_columns = self._vectors * self._lanes
        tallest = _TILE_ROWS if self._vectors > 1 else _TILE_ROWS + 2
        self._tile_rows = min(tallest, self._rows.known or tallest)
        self._vector = f"vector<{self._lanes}x{self._element}>"

    def build(self) -> None:
        at = self._at
        layers = self._depth.parts(_DEEPEST_BLOCK).at_least(1)
        block_depth = self._depth.parts(layers)
        self._deepest = block_depth.known or _DEEPEST_BLOCK
        panels = max(1, _BLOCK_BYTES * 8 // (self._deepest * self._tile_columns * bit_width(self._element)))
        column_blocks, block_columns = _split(
            self._columns, self._tile_columns, self._columns.parts(panels * self._tile_columns)
        )
        self._widest = block_columns.known or panels * self._tile_columns
        tasks = _TASKS_PER_THREAD * target.host.threads if target.host.threads > 1 else 1
        wanted = at.index(tasks).parts((self._result.batch.size * column_blocks).at_least(1))
        row_blocks, block_rows = _split(self._rows, self._tile_rows, wanted.at_most(self._rows // _FEWEST_ROWS))

        with at.parallel(self._result.batch.size, row_blocks, column_blocks) as (matrix, row_block, column_block):
            self._allocate()
            self._origins = {part: part.batch.offset(matrix) for part in (self._left, self._right, self._result)}
            top, self._first_column = row_block * block_rows, column_block * block_columns
            self._width = (self._columns - self._first_column).at_most(block_columns)
            with at.loop(0, layers) as self._layer:
                self._first_step = self._layer * block_depth
                self._steps = (self._depth - self._first_step).at_most(block_depth)
                self._left_step = self._stepper(self._left.columns, self._left_steps)
                self._pack_right(self._stepper(self._right.rows, self._right_steps))
                with at.loop(top, (top + block_rows).at_most(self._rows), self._tile_rows) as row:
                    self._multiply_rows(row)

    def _allocate(self) -> None:
        def scratch(size: int, element: str) -> Any:
            attributes = {"alignment": "64 : i64", "operandSegmentSizes": "array<i32: 0, 0>"}
            return self._at.value("memref.alloca", [], f"memref<{size}x{element}>", **attributes)

        self._panels = scratch(self._deepest * self._widest, self._element)
        self._strip = scratch(self._deepest * self._tile_rows, self._element)
        self._left_steps, self._right_steps = (scratch(self._deepest, "index") for _ in range(2))
        self._column_offsets = scratch(self._tile_columns, "index")

    def _stepper(self, side: Side, table: Any) -> Callable[[Index], Index]:
        """From a step of this layer to its offset. Uneven ones, as in a convolution's window, are looked up."""
        at = self._at
        if side.is_even:
            return lambda step: side.offset(self._first_step + step)
        with at.loop(0, self._steps) as step:
            at.op("memref.store", [side.offset(self._first_step + step).value, table, step.value])
        return lambda step: at.index(at.value("memref.load", [table, step.value], "index"))

    def _pack_right(self, step_offset: Callable[[Index], Index]) -> None:
        at, right, size = self._at, self._right, self._tile_columns
        origin, type_ = self._origins[right], f"vector<{size}x{right.element}>"

        def load(offset: Index) -> Any:
            return at.value("vector.load", [right.flat, (origin + offset).value], type_)

        def store(values: Any, column: Index, step: Index) -> None:
            place = column * self._deepest + step * size
            at.op("vector.store", [self._cast(self._product.right, values), self._panels, place.value])

        is_dense = right.columns.is_even and right.columns.has_dense_runs
        whole = self._width // size * size if is_dense else at.index(0)
        if is_dense:
            with at.loop(0, self._steps) as step, at.loop(0, whole, size) as column:
                store(load(step_offset(step) + self._first_column + column), column, step)
        if is_dense and (self._columns % size).known == 0:
            return
        with at.loop(whole, self._width, size) as column:
            first = right.columns.offset(self._first_column + column)
            offsets, is_run = self._offsets_from(self._first_column + column, first)
            everywhere, nothing = at.constant(1, f"vector<{size}xi1>"), at.value("ub.poison", [], type_)

            def gather(offset: Index) -> Any:
                operands = [right.flat, (origin + offset).value, offsets, everywhere, nothing]
                return at.value("vector.gather", operands, type_)

            def copy(read: Callable[[Index], Any]) -> None:
                with at.loop(0, self._steps) as step:
                    store(read(step_offset(step)), column, step)

            at.branch(is_run, lambda: copy(lambda offset: load(offset + first)), lambda: copy(gather))

    def _offsets_from(self, column: Index, first: Index) -> tuple[Any, Any]:
        """A panel's columns in the right operand, and whether they are neighbours. Past the edge, the last repeats."""
        at, size = self._at, self._tile_columns

        def note(lane: Index, is_run: list[Any]) -> list[Any]:
            offset = self._right.columns.offset((column + lane).at_most(self._columns - 1))
            at.op("memref.store", [offset.value, self._column_offsets, lane.value])
            return [at.value("arith.andi", [*is_run, at.holds(offset, "eq", first + lane)], "i1")]

        (is_run,) = at.carry(at.index(size), [at.constant(1, "i1")], note)
        return at.value("vector.load", [self._column_offsets, at.constant(0)], f"vector<{size}xindex>"), is_run

    def _cast(self, factor: Factor, value: Any) -> Any:
        type_ = str(value.type).replace(factor.access.type.element, self._element)
        return self._at.value(factor.cast, [value], type_) if factor.cast else value

    def _multiply_rows(self, first: Index) -> None:
        """Past the edge, the last row repeats: it is computed and written more than once, which needs no branch."""
        at = self._at
        rows = [(first + n).at_most(self._rows - 1) for n in range(self._tile_rows)]
        read_left = self._left_reader([self._origins[self._left] + self._left.rows.offset(row) for row in rows])
        targets = [self._origins[self._result] + self._result.rows.offset(row) + self._first_column for row in rows]
        with at.loop(0, self._width, self._tile_columns) as column:
            zero = at.constant(-0.0 if is_float(self._element) else 0, self._vector)
            step = functools.partial(self._step, read_left, column * self._deepest)
            sums = at.carry(self._steps, [zero] * self._tile_rows * self._vectors, step)
            places = [(row, column + n * self._lanes) for row in targets for n in range(self._vectors)]
            whole, ragged = (functools.partial(self._write, sums, places, masked) for masked in (False, True))
            if (self._columns % self._tile_columns).known == 0:
                whole()
            else:
                at.branch(at.holds(column + self._tile_columns, "sle", self._width), whole, ragged)

    def _left_reader(self, rows: Sequence[Index]) -> Callable[[Index], list[Any]]:
        """From a step to the rows' elements. They are read in place, unless they need converting or lie far apart."""
        at, left = self._at, self._left

        def in_place(step: Index) -> list[Any]:
            offset = self._left_step(step)
            return [at.value("memref.load", [left.flat, (row + offset).value], left.element) for row in rows]

        def places(step: Index) -> list[Any]:
            return [(step * len(rows) + n).value for n in range(len(rows))]

        if left.columns.has_dense_runs and not self._product.left.cast:
            return in_place
        with at.loop(0, self._steps) as step:
            for element, place in zip(in_place(step), places(step), strict=True):
                at.op("memref.store", [self._cast(self._product.left, element), self._strip, place])
        return lambda step: [at.value("memref.load", [self._strip, place], self._element) for place in places(step)]

    def _step(self, read_left: Callable[[Index], list[Any]], panel: Index, step: Index, sums: list[Any]) -> list[Any]:
        at, start = self._at, panel + step * self._tile_columns
        places = [(start + n * self._lanes).value for n in range(self._vectors)]
        rights = [at.value("vector.load", [self._panels, place], self._vector) for place in places]
        updated: list[Any] = []
        for element in read_left(step):
            left = at.value("vector.broadcast", [element], self._vector)
            for right in rights:
                so_far = sums[len(updated)]
                if is_float(self._element):
                    updated.append(at.value("vector.fma", [left, right, so_far], self._vector))
                else:
                    updated.append(self._add(at.value("arith.muli", [left, right], self._vector), so_far))
        return updated

    def _add(self, left: Any, right: Any) -> Any:
        return self._at.value("arith.addf" if is_float(self._element) else "arith.addi", [left, right], self._vector)

    def _write(self, sums: Sequence[Any], places: Sequence[tuple[Index, Index]], is_masked: bool) -> None:
        at = self._at
        where = [[self._result.flat, (row + column).value] for row, column in places]
        if is_masked:
            for operands, (_, column) in zip(where, places, strict=True):
                operands.append(
                    at.value("vector.create_mask", [(self._width - column).value], f"vector<{self._lanes}xi1>")
                )

        def held() -> list[Any]:
            if is_masked:
                return [at.value("vector.maskedload", [*operands, sums[0]], self._vector) for operands in where]
            return [at.value("vector.load", operands, self._vector) for operands in where]

        def fresh() -> list[Any]:
            return [at.value("vector.broadcast", [self._start], self._vector)] * len(sums)

        is_first = at.holds(self._layer, "eq", 0)
        olds = held() if self._start is None else at.branch(is_first, fresh, held, [self._vector] * len(sums))
        for operands, old, new in zip(where, olds, sums, strict=True):
            total = self._add(old, new)
            at.op("vector.maskedstore", [*operands, total]) if is_masked else at.op("vector.store", [total, *operands])


def _split(size: Index, unit: int, wanted: Index) -> tuple[Index, Index]:
    """About so many blocks of one length, a multiple of `unit`: how many there are, and that length."""
    length = size.parts(wanted.at_least(1)).parts(unit).at_least(1) * unit
    return size.parts(length), length
