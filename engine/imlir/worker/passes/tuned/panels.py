"""The factors of a product, as one task reads them: a strip of the left one's rows, and panels of the right one.

Past an edge, the last row or column repeats. So every tile is whole, and nothing is read outside an operand.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from imlir.shared.syntax.types import bit_width
from imlir.worker.passes.tuned import target
from imlir.worker.passes.tuned.blocking import Blocking, Span
from imlir.worker.passes.tuned.building import Index, KernelBuilder
from imlir.worker.passes.tuned.matrices import Matrices, Side


class _Factor:
    def __init__(self, at: KernelBuilder, blocking: Blocking, source: Matrices, matrix: Index, element: str) -> None:
        self._at, self._blocking, self._source, self._element = at, blocking, source, element
        self._origin = source.batch.offset(matrix)
        self._step_offsets = self._scratch(blocking.deepest, "index")

    def _scratch(self, size: int, element: str) -> Any:
        attributes = {"alignment": "64 : i64", "operandSegmentSizes": "array<i32: 0, 0>"}
        return self._at.value("memref.alloca", [], f"memref<{size}x{element}>", **attributes)

    def _steps(self, side: Side, depth: Span) -> Callable[[Index], Index]:
        """From a step of this layer to its offset. Uneven ones, as in a convolution's window, are looked up."""
        at = self._at
        if side.is_even:
            return lambda step: self._origin + side.offset(depth.start + step)
        with at.loop(0, depth.length) as step:
            offset = self._origin + side.offset(depth.start + step)
            at.op("memref.store", [offset.value, self._step_offsets, step.value])
        return lambda step: at.index(at.value("memref.load", [self._step_offsets, step.value], "index"))

    def _converted(self, value: Any) -> Any:
        type_ = str(value.type).replace(self._source.element, self._element)
        return self._at.value(self._source.cast, [value], type_) if self._source.cast else value


class Strip(_Factor):
    """A tile's rows. They are read in place, unless they need converting or their elements lie far apart."""

    def __init__(self, at: KernelBuilder, blocking: Blocking, source: Matrices, matrix: Index, element: str) -> None:
        super().__init__(at, blocking, source, matrix, element)
        self._is_packed = source.cast is not None or not source.columns.has_dense_runs
        self._packed = self._scratch(blocking.deepest * blocking.tile_rows, element)

    def begin(self, depth: Span) -> None:
        self._depth, self._offset_of = depth, self._steps(self._source.columns, depth)

    def move_to(self, top: Index) -> list[Index]:
        """Returns the rows' numbers."""
        numbers = self._rows_from(top)
        self._rows = [self._source.rows.offset(row) for row in numbers]
        if self._is_packed:
            with self._at.loop(0, self._depth.length) as step:
                for element, place in zip(self._in_place(step), self._places(step), strict=True):
                    self._at.op("memref.store", [self._converted(element), self._packed, place])
        return numbers

    def column(self, step: Index) -> list[Any]:
        if not self._is_packed:
            return self._in_place(step)
        return [self._at.value("memref.load", [self._packed, place], self._element) for place in self._places(step)]

    def prefetch_next(self, top: Index, panel: Index) -> None:
        """With each panel, a part of the next strip."""
        if self._source.columns.is_even and self._source.columns.has_dense_runs:
            part = -(-self._blocking.deepest // self._blocking.panels)
            rows = [self._source.rows.offset(row) for row in self._rows_from(top + self._blocking.tile_rows)]
            stop = ((panel + 1) * part).at_most(self._depth.length)
            with self._at.loop(panel * part, stop, target.CACHE_LINE_BITS // bit_width(self._source.element)) as step:
                for row in rows:
                    self._source.prefetch(row + self._offset_of(step), for_writing=False)

    def _rows_from(self, top: Index) -> list[Index]:
        return [(top + row).at_most(self._source.rows.size - 1) for row in range(self._blocking.tile_rows)]

    def _in_place(self, step: Index) -> list[Any]:
        source, offset = self._source, self._offset_of(step)
        return [
            self._at.value("memref.load", [source.flat, (row + offset).value], source.element) for row in self._rows
        ]

    def _places(self, step: Index) -> list[Any]:
        return [(step * len(self._rows) + row).value for row in range(len(self._rows))]


class Panels(_Factor):
    """A block's columns, a tile's width at a time, with each step of the depth next to the one before."""

    def __init__(self, at: KernelBuilder, blocking: Blocking, source: Matrices, matrix: Index, element: str) -> None:
        super().__init__(at, blocking, source, matrix, element)
        self._width = blocking.tile_columns
        # The spare row keeps the panels from falling on the same sets of the cache.
        self._panel_size = (blocking.deepest + 1) * self._width
        self._packed = self._scratch(blocking.panels * self._panel_size, element)
        self._column_offsets = self._scratch(self._width, "index")
        self._type = f"vector<{self._width}x{source.element}>"

    def row(self, panel: Index, step: Index, vector: str) -> list[Any]:
        places = (self._place(panel, step) + lane for lane in range(0, self._width, self._blocking.lanes))
        return [self._at.value("vector.load", [self._packed, place.value], vector) for place in places]

    def pack(self, depth: Span, columns: Span) -> None:
        at, side = self._at, self._source.columns
        offset_of = self._steps(self._source.rows, depth)
        is_dense = side.is_even and side.has_dense_runs
        whole = columns.length // self._width if is_dense else at.index(0)
        if is_dense:
            with at.loop(0, depth.length) as step, at.loop(0, whole) as panel:
                self._store(self._load(offset_of(step) + columns.start + panel * self._width), panel, step)
        if not is_dense or (side.size % self._width).known != 0:
            with at.loop(whole, columns.length.parts(self._width)) as panel:
                self._gather(panel, columns.start + panel * self._width, depth, offset_of)

    def _gather(self, panel: Index, column: Index, depth: Span, offset_of: Callable[[Index], Index]) -> None:
        """Columns that may lie anywhere. Those of an image mostly turn out to be neighbours."""
        at, side = self._at, self._source.columns
        first = side.offset(column)

        def note(lane: Index, are_neighbours: list[Any]) -> list[Any]:
            offset = side.offset((column + lane).at_most(side.size - 1))
            at.op("memref.store", [offset.value, self._column_offsets, lane.value])
            return [at.value("arith.andi", [*are_neighbours, at.holds(offset, "eq", first + lane)], "i1")]

        (are_neighbours,) = at.carry(at.index(self._width), [at.constant(1, "i1")], note)
        offsets = at.value("vector.load", [self._column_offsets, at.constant(0)], f"vector<{self._width}xindex>")
        every_lane = [offsets, at.constant(1, f"vector<{self._width}xi1>"), at.value("ub.poison", [], self._type)]

        def copy(read: Callable[[Index], Any]) -> None:
            with at.loop(0, depth.length) as step:
                self._store(read(offset_of(step)), panel, step)

        at.branch(
            are_neighbours,
            lambda: copy(lambda row: self._load(row + first)),
            lambda: copy(
                lambda row: at.value("vector.gather", [self._source.flat, row.value, *every_lane], self._type)
            ),
        )

    def _place(self, panel: Index, step: Index) -> Index:
        return panel * self._panel_size + step * self._width

    def _load(self, offset: Index) -> Any:
        return self._at.value("vector.load", [self._source.flat, offset.value], self._type)

    def _store(self, values: Any, panel: Index, step: Index) -> None:
        self._at.op("vector.store", [self._converted(values), self._packed, self._place(panel, step).value])
