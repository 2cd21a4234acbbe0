"""The functions that write a probed call's records, as `shared/protocol/probes.py` lays them out.

They use no pointer, as a program that holds one keeps its allocations after the call.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from imlir.shared import queries
from imlir.shared.bindings import ir, linalg
from imlir.shared.ir_types import Module, Operation, Type, Value
from imlir.shared.protocol.probes import MOST_RANK, PADDING, RECORDS, SMALL, WORD, Field, Figure
from imlir.shared.typespec import dtype_of
from imlir.worker.ir import editing
from imlir.worker.ir.builder import Builder, Index, Operand, segments
from imlir.worker.ir.survey import name_test
from imlir.worker.passes.instrument import summaries

PREFIX = "imlir.probe."
_RECORDS_TYPE = "memref<64xi8>"
_SLOTS = len(Field) * WORD
_MOST_WORK = 1 << 20
"""After so many elements of a value, only the runs that are due, and those that are powers of two, are looked at."""
_SHORT_OP = 1 << 12
_NO_STRIDE = 1 << 62
_cannot_fail = name_test(
    ("arith.*", "math.*", "complex.*", "linalg.index", "linalg.yield", "-arith.*div?i", "-arith.rem?i")
)


def any_layout(rank: int) -> str:
    return f"strided<[{', '.join('?' * rank)}], offset: ?>"


def define(module: Module, types: Mapping[str, Type], logs_all: bool) -> None:
    """`types` has each declaration's name, and the type that its value had at first."""
    editing.append_text(module, f'memref.global "private" @{RECORDS} : {_RECORDS_TYPE} = uninitialized')
    for op in [] if logs_all else [op for op in queries.operations(module) if _is_long_and_plain(op)]:
        _record_in_bulk(op)
    shared: dict[tuple[str, bool], str] = {}
    for name, function in editing.top_level(module, "func.func").items():
        if name not in types:
            continue
        type_, element = function.attributes["function_type"].value.inputs[0], queries.element_type(types[name])
        is_unsigned = isinstance(element, ir.IntegerType) and (element.is_unsigned or element.width == 1)
        with _body(function) as (at, (value, header, *rest)):
            if not queries.is_memref(type_):
                _record_register(at, value, at.index(header))
                continue
            # Compiling takes longer than most calls, so all the shapes of one rank share their code.
            general = _any_memref(type_, type_.rank if type_.has_rank else MOST_RANK)
            if (general, is_unsigned) not in shared:
                shared[general, is_unsigned] = helper = f"{name}.array"
                editing.append_text(
                    module, f"func.func private @{helper}({general}, index, i1) attributes {{no_inline}}"
                )
                with _body(queries.ops_in(module)[-1]) as (inner, (array, place, is_due)):
                    _record_array(inner, array, inner.index(place), is_due, is_unsigned)
            if type_.has_rank:
                at.call(shared[general, is_unsigned], [at.value("memref.cast", [value], general), header, *rest])
            else:
                _record_unranked(at, shared[general, is_unsigned], value, header, *rest)


def _any_memref(like: Type, rank: int) -> str:
    space = f", {like.memory_space}" if like.memory_space is not None else ""
    return f"memref<{'?x' * rank}{like.element_type}, {any_layout(rank)}{space}>"


class _Recorder(Builder):
    def view(self, offset: Operand, element: Type | str, count: Operand = 1) -> Value:
        whole = self.value("memref.get_global", [], _RECORDS_TYPE, name=f"@{RECORDS}")
        return self.value("memref.view", [whole, offset, count], f"memref<?x{element}>")

    def get(self, start: Index, word: int) -> Index:
        return self.index(self.load(self.view(start + word * WORD, "index"), 0))

    def put(self, start: Index, word: int, value: Operand) -> None:
        type_ = "index" if isinstance(value, int | Index) else value.type
        self.store(value, self.view(start + word * WORD, type_), 0)

    def add(self, start: Index, word: int, amount: Operand) -> Index:
        self.put(start, word, total := self.get(start, word) + amount)
        return total

    def joined(self, name: str, *flags: Value) -> Value:
        return functools.reduce(lambda left, right: self.value(f"arith.{name}", [left, right], "i1"), flags)

    def count_run(self, header: Index) -> Index:
        """Returns its number, from 1."""
        run, clock = self.add(header, Field.RUNS, 1), self.index(0)
        is_stamped = self.holds(run, "eq", self.get(header, Field.STAMPED_RUN))
        self.branch(is_stamped, lambda: self.put(header, Field.STAMP, self.add(clock, 0, 1)))
        return run

    def can_log(self, header: Index, run: Index, size: Operand) -> Value:
        return self.joined(
            "andi",
            self.holds(self.get(header, Field.KEPT) + 1, "eq", run),
            self.holds(run, "ule", self.get(header, Field.MOST_KEPT)),
            self.holds(self.get(header, Field.LOG_END) + size, "ule", self.get(header, Field.LOG_LIMIT)),
        )

    def log(self, header: Index, run: Index, size: Operand, write: Callable[[Index], None]) -> None:
        def append() -> None:
            write(self.get(header, Field.LOG_END))
            self.add(header, Field.LOG_END, size)
            self.put(header, Field.KEPT, run)

        self.branch(self.can_log(header, run, size), append)

    def write_register(self, value: Value, offset: Index) -> None:
        if not isinstance(value.type, ir.VectorType):
            self.store(value, self.view(offset, value.type), 0)
            return
        flat = self.flat(value)
        lanes, size = flat.type.shape[0], _item_size(value.type)
        if queries.bit_width(flat.type) != 8 * size:  # A vector would pack its lanes.
            target = self.view(offset, flat.type.element_type, lanes)
            with self.loop(0, lanes) as lane:
                position = f"array<i64: {ir.ShapedType.get_dynamic_size()}>"
                item = self.value("vector.extract", [flat, lane], flat.type.element_type, static_position=position)
                self.store(item, target, lane)
        else:
            self.op("vector.store", [flat, self.view(offset, flat.type.element_type, lanes), 0])

    def flat(self, vector: Value) -> Value:
        type_ = f"vector<{math.prod(vector.type.shape)}x{vector.type.element_type}>"
        return self.value("vector.shape_cast" if vector.type.rank else "vector.broadcast", [vector], type_)

    def nans_in(self, value: Value) -> Index:
        """Of a scalar or a vector."""
        element = queries.element_type(value.type)
        if not (queries.is_float(element) or isinstance(element, ir.ComplexType)):
            return self.index(0)
        is_vector = isinstance(value.type, ir.VectorType)
        flags = summaries.is_nan(self, self.flat(value) if is_vector else value)
        count = self.value("arith.extui", [flags], queries.with_element(flags.type, "i32"))
        count = self.value("vector.reduction", [count], "i32", kind="#vector.kind<add>") if is_vector else count
        return self.index(self.value("arith.index_castui", [count], "index"))


@contextmanager
def _body(declaration: Operation) -> Iterator[tuple[_Recorder, Sequence[Value]]]:
    at = _Recorder(declaration)
    with at.inside(
        block := at.new_block(declaration.regions[0], *declaration.attributes["function_type"].value.inputs)
    ):
        yield at, list(block.arguments)
        at.op("func.return")


def _item_size(type_: Type) -> int:
    dtype = dtype_of(str(queries.element_type(type_)))
    assert dtype is not None
    return dtype.itemsize


def _record_register(at: _Recorder, value: Value, header: Index) -> None:
    """A scalar or a vector. The first is always in the log, so only one slot is used."""
    run, size = at.count_run(header), math.prod(getattr(value.type, "shape", ())) * _item_size(value.type)
    at.write_register(value, header + _SLOTS)
    at.add(header, Field.NANS, at.nans_in(value))
    at.log(header, run, size, lambda offset: at.write_register(value, offset))


def _record_array(at: _Recorder, array: Value, header: Index, is_due: Value, is_unsigned: bool) -> None:
    rows, item_size = summaries.Rows(at, array), _item_size(array.type)
    run = at.count_run(header)
    size = (rows.total * item_size).ceildiv(WORD) * WORD + array.type.rank * WORD
    is_small = at.holds(rows.total, "ule", SMALL)

    def write(offset: Index, has_elements: Value) -> None:
        for axis, (length, stride) in enumerate(zip(rows.sizes, rows.strides, strict=True)):
            at.put(offset, axis, at.select(at.holds(stride, "eq", _NO_STRIDE), PADDING, length))
        target = at.view(offset + array.type.rank * WORD, array.type.element_type, rows.total)
        at.branch(has_elements, lambda: rows.copy_to(target))

    def look() -> None:
        slot_size = (len(Figure) + array.type.rank) * WORD + SMALL * item_size
        slot = header + _SLOTS + (run - 1).at_most(1) * slot_size
        figures = rows.summary(is_unsigned)
        at.put(slot, Figure.RUN, 0)
        for figure, value in figures.items():
            at.put(slot, figure, value)
        write(slot + len(Figure) * WORD, is_small)
        at.put(slot, Figure.RUN, run)
        at.add(header, Field.NANS, figures[Figure.NANS])
        at.add(header, Field.WORK, rows.total)
        at.log(header, run, size, lambda offset: write(offset, at.constant(1, "i1")))

    def skip() -> None:
        at.add(header, Field.SKIPPED, 1)

    is_affordable = at.holds(at.get(header, Field.WORK) + rows.total, "ule", _MOST_WORK)
    is_power_of_two = at.holds(run.arith("andi", run - 1), "eq", 0)
    reasons = is_due, is_small, is_affordable, is_power_of_two, at.can_log(header, run, size)
    at.branch(at.joined("ori", *reasons), look, skip)


def _record_unranked(at: _Recorder, recorder: str, array: Value, header: Value, is_due: Value) -> None:
    """It is given leading dimensions of size 1, which a stride that no real one has tells from its own."""
    actual, dynamic = at.value("memref.rank", [array], "index"), ir.ShapedType.get_dynamic_size()
    each = f"array<i64: {', '.join([str(dynamic)] * MOST_RANK)}>"

    def record(rank: int) -> None:
        base, offset, sizes, strides = summaries.parts_of(
            at, at.value("memref.cast", [array], _any_memref(array.type, rank))
        )
        padded = at.value(
            "memref.reinterpret_cast",
            [base, offset, *[1] * (MOST_RANK - rank), *sizes, *[_NO_STRIDE] * (MOST_RANK - rank), *strides],
            _any_memref(array.type, MOST_RANK),
            operandSegmentSizes=segments(1, 1, MOST_RANK, MOST_RANK),
            static_offsets=f"array<i64: {dynamic}>",
            static_sizes=each,
            static_strides=each,
        )
        at.call(recorder, [padded, header, is_due])

    def skip() -> None:
        at.count_run(at.index(header))
        at.add(at.index(header), Field.SKIPPED, 1)

    for rank in range(MOST_RANK + 1):
        at.branch(at.holds(actual, "eq", rank), functools.partial(record, rank))
    at.branch(at.holds(actual, "ugt", MOST_RANK), skip)


def _is_record(op: Operation) -> bool:
    return (queries.callee_of(op) or "").startswith(PREFIX)


def _is_long_and_plain(op: Operation) -> bool:
    """A linalg op whose body has records and otherwise only arithmetic, so that an iteration can be computed twice."""
    if op.name not in ("linalg.generic", "linalg.map", "linalg.reduce"):
        return False
    body, arrays = queries.ops_in(op), [value.type for value in op.operands if queries.is_memref(value.type)]
    is_short = all(type_.has_static_shape and math.prod(type_.shape) <= _SHORT_OP for type_ in arrays)
    is_plain = all(_cannot_fail(inner.name) or _is_record(inner) for inner in body)
    return is_plain and not is_short and any(map(_is_record, body))


def _record_in_bulk(op: Operation) -> None:
    """A call in each iteration would keep LLVM from vectorizing the loops.

    So the first iteration is computed ahead and recorded, and the loops only leave counts and last values on the stack.
    """
    at, body = _Recorder(op), queries.body_of(op)
    records = [inner for inner in queries.ops_in(op) if _is_record(inner)]

    def cell(type_: Type | str) -> Value:
        return at.value("memref.alloca", [], f"memref<{type_}>", operandSegmentSizes=segments(0, 0))

    def increase(builder: Builder, counter: Value, amount: Operand) -> None:
        builder.store(builder.index(builder.load(counter)) + amount, counter)

    runs, lasts, nans = cell("index"), [cell(r.operands[0].type) for r in records], [cell("index") for _ in records]
    for counter in (runs, *nans):
        at.store(0, counter)
    sizes = [at.dim(v, axis) for v in op.operands if queries.is_memref(v.type) for axis in range(v.type.rank)]
    has_work = at.holds(functools.reduce(Index.at_most, sizes, at.index(1)), "sgt", 0)
    choice = at.op("scf.if", [has_work], [], 2)
    with at.inside(at.new_block(choice.regions[0])):
        first: dict[Value, Value] = {}
        for argument, operand, indexing in zip(body.arguments, op.operands, linalg.get_indexing_maps(op), strict=False):
            origin = [at.affine_apply(index, [0] * indexing.value.n_dims) for index in indexing.value.results]
            first[argument] = at.load(operand, *origin) if queries.is_memref(operand.type) else operand
        for inner in queries.ops_in(op)[:-1]:
            if inner.name == "linalg.index":
                first[inner.result] = at.constant(0)
            else:
                at.clone([inner], first)
        end = at.op("scf.yield")
    # The op stays outside the branch, as its sizes are checked even where one is 0.
    with at.inside(at.new_block((later := at.op("scf.if", [has_work], [], 2)).regions[0])):
        for record, last, count in zip(records, lasts, nans, strict=True):
            value, place = record.operands
            header = at.index(at.constant(queries.constant_value(place) or 0) if place in first else place)
            at.add(header, Field.RUNS, at.index(at.load(runs)) - 1)
            at.add(header, Field.NANS, at.load(count))
            at.write_register(at.load(last), header + _SLOTS)
            ahead = _Recorder(end)
            ahead.store(ahead.index(0).arith("subi", ahead.nans_in(first.get(value, value))), count)
        at.op("scf.yield")
    later.move_after(op)
    increase(Builder(records[0]), runs, 1)
    for record, last, count in zip(records, lasts, nans, strict=True):
        inside = _Recorder(record)
        inside.store(record.operands[0], last)
        increase(inside, count, inside.nans_in(record.operands[0]))
        record.erase()
