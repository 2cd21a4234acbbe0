"""Build loops, index arithmetic and functions."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.syntax.types import DYNAMIC
from imlir.worker.ir import builder, editing
from imlir.worker.passes.tuned import KERNEL
from imlir.worker.passes.tuned.structure import Access, Structured, producer

_PREDICATES = {"eq": 0, "slt": 2, "sle": 3}


@dataclass(frozen=True)
class Index:
    """A number that is not negative. Arithmetic on it is done now where it is known, and else builds ops."""

    at: KernelBuilder
    held: Any

    @property
    def known(self) -> int | None:
        return self.held if isinstance(self.held, int) else None

    @property
    def value(self) -> Any:
        return self.held if self.known is None else self.at.constant(self.held)

    def _with(self, other: Index | int, name: str, fold: Callable[[int, int], int], neutral: int = -1) -> Index:
        right = self.at.index(other)
        if self.known is not None and right.known is not None:
            return Index(self.at, fold(self.known, right.known))
        if right.known == neutral:
            return self
        return Index(self.at, self.at.value(f"arith.{name}", [self.value, right.value], "index"))

    def __add__(self, other: Index | int) -> Index:
        return self.at.index(other) if self.known == 0 else self._with(other, "addi", operator.add, 0)

    def __sub__(self, other: Index | int) -> Index:
        return self._with(other, "subi", operator.sub, 0)

    def __mul__(self, other: Index | int) -> Index:
        return self.at.index(other) if self.known == 1 else self._with(other, "muli", operator.mul, 1)

    def __floordiv__(self, other: Index | int) -> Index:
        return self._with(other, "divui", operator.floordiv, 1)

    def __mod__(self, other: Index | int) -> Index:
        return self._with(other, "remui", operator.mod)

    def parts(self, size: Index | int) -> Index:
        """How many pieces of this size cover it."""
        return (self + size - 1) // size

    def at_most(self, other: Index | int) -> Index:
        return self._with(other, "minsi", min)

    def at_least(self, other: Index | int) -> Index:
        return self._with(other, "maxsi", max)


@dataclass(frozen=True)
class Layout:
    """Where a buffer's elements lie in its allocation, counted in elements."""

    base: Any
    offset: Index
    sizes: list[Index]
    strides: list[Index]

    @property
    def span(self) -> Index:
        reaches = ((size - 1) * stride for size, stride in zip(self.sizes, self.strides, strict=True))
        return sum(reaches, Index(self.offset.at, 1))


class KernelBuilder(builder.Builder):
    def index(self, number: Any) -> Index:
        return number if isinstance(number, Index) else Index(self, number)

    def holds(self, left: Index, predicate: str, right: Index | int) -> Any:
        operands = [left.value, self.index(right).value]
        return self.value("arith.cmpi", operands, "i1", predicate=f"{_PREDICATES[predicate]} : i64")

    @contextmanager
    def inside(self, block: Any) -> Iterator[None]:
        outer = self._place
        self._place = {**outer, "ip": ir.InsertionPoint(block)}
        yield
        self._place = outer

    @contextmanager
    def loop(self, start: Index | int, stop: Index | int, step: Index | int = 1) -> Iterator[Index]:
        block = self._for(start, stop, step, []).regions[0].blocks[0]
        with self.inside(block):
            yield self.index(block.arguments[0])
            self.op("scf.yield")

    def carry(self, stop: Index, initial: Sequence[Any], body: Callable[[Index, list[Any]], Sequence[Any]]) -> Any:
        """A loop from 0, in which `body` turns the counter and the carried values into the next ones."""
        loop = self._for(0, stop, 1, initial)
        counter, *carried = loop.regions[0].blocks[0].arguments
        with self.inside(loop.regions[0].blocks[0]):
            self.op("scf.yield", body(self.index(counter), carried))
        return list(loop.results)

    def _for(self, start: Index | int, stop: Index | int, step: Index | int, initial: Sequence[Any]) -> Any:
        types = [value.type for value in initial]
        loop = self.op("scf.for", [*(self.index(n).value for n in (start, stop, step)), *initial], types, 1)
        loop.regions[0].blocks.append(ir.IndexType.get(), *types)
        return loop

    @contextmanager
    def parallel(self, *counts: Index) -> Iterator[list[Index]]:
        bounds = {"LowerBound": 0, "UpperBound": DYNAMIC, "Step": 1}
        attributes = {f"static{name}": ir.DenseI64ArrayAttr.get([n] * len(counts)) for name, n in bounds.items()}
        segments = f"array<i32: 0, {len(counts)}, 0, 0>"
        loop = self.op(
            "scf.forall", [count.value for count in counts], [], 1, operandSegmentSizes=segments, **attributes
        )
        block = loop.regions[0].blocks.append(*[ir.IndexType.get()] * len(counts))
        with self.inside(block):
            yield [self.index(counter) for counter in block.arguments]
            self.op("scf.forall.in_parallel", [], [], 1).regions[0].blocks.append()

    def branch(self, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any], types: Any = ()) -> Any:
        """With `types`, each arm returns values of them."""
        choice = self.op("scf.if", [condition], types, 2)
        for region, arm in zip(choice.regions, (then, otherwise), strict=True):
            with self.inside(region.blocks.append()):
                values = arm()
                self.op("scf.yield", values if types else [])
        return list(choice.results)

    def copy(self, ops: Sequence[Any], mapping: dict[Any, Any]) -> None:
        """`mapping` gives new values for old ones, and learns the results."""
        for op in ops:
            copy = op.clone(self._place["ip"]).operation
            for inner in queries.operations(copy):
                for position, operand in enumerate(inner.operands):
                    if operand in mapping:
                        inner.operands[position] = mapping[operand]
            mapping.update(zip(op.results, copy.results, strict=True))

    def extents(self, op: Structured) -> list[Index]:
        def measured(loop: int) -> Index:
            access = next(access for access in op.accesses if loop in access.order)
            return self.index(
                self.value("memref.dim", [access.value, self.constant(access.order.index(loop))], "index")
            )

        return [measured(loop) if extent is None else self.index(extent) for loop, extent in enumerate(op.extents)]

    def layout(self, access: Access) -> Layout:
        type_, buffer = access.type, access.value
        numbers = [access.offset, *type_.sizes, *access.strides]
        types = [f"memref<{type_.element}>", *["index"] * len(numbers)]
        base, *found = self.op("memref.extract_strided_metadata", [buffer], types).results
        offset, *rest = (self.index(value if n is None else n) for n, value in zip(numbers, found, strict=True))
        return Layout(base, offset, rest[: len(type_.sizes)], rest[len(type_.sizes) :])


def new_function(near: Any, name: str, inputs: Sequence[Any], results: Sequence[Any] = ()) -> Any:
    """A private function with an empty block, at the end of the module that holds `near`."""
    module = editing.enclosing_module(near)
    attributes = {
        "sym_name": ir.StringAttr.get(editing.unused_name(module, name)),
        "sym_visibility": ir.StringAttr.get("private"),
        "function_type": ir.TypeAttr.get(ir.FunctionType.get(list(inputs), list(results))),
    }
    place = ir.InsertionPoint(module.regions[0].blocks[0])
    function = ir.Operation.create("func.func", attributes=attributes, regions=1, ip=place, loc=near.location)
    function.regions[0].blocks.append(*inputs)
    return function


def name_of(function: Any) -> str:
    return function.attributes["sym_name"].value


def outlined(ops: Sequence[Any], name: str, returned: Sequence[Any] = ()) -> tuple[Any, list[Any]]:
    """A function that does what the ops do, and the arguments to call it with. Simple constants are copied in."""
    nested = [inner for op in ops for inner in queries.operations(op)]
    blocks = [block for op in nested for region in op.regions for block in region.blocks]
    own = set(itertools.chain(*(op.results for op in nested), *(block.arguments for block in blocks)))
    captured = list(dict.fromkeys(value for op in nested for value in op.operands if value not in own))
    arguments = [value for value in captured if not _is_simple_constant(value)]
    function = new_function(ops[-1], name, [value.type for value in arguments], [value.type for value in returned])
    block = function.regions[0].blocks[0]
    mapping = dict(zip(arguments, block.arguments, strict=True))
    at = KernelBuilder(function)
    with at.inside(block):
        at.copy([*(producer(value) for value in captured if value not in mapping), *ops], mapping)
        at.op("func.return", [mapping[value] for value in returned])
    return function, arguments


def _is_simple_constant(value: Any) -> bool:
    op = producer(value)
    if op is None or op.name != "arith.constant":
        return False
    if not isinstance(value.type, ir.ShapedType):
        return True
    # The bindings raise an exception for a dense attribute of complex numbers.
    is_real = isinstance(value.type.element_type, ir.FloatType | ir.IntegerType | ir.IndexType)
    return is_real and getattr(op.attributes["value"], "is_splat", False)


def kernels_of(module: Any) -> list[Any]:
    return [
        op
        for name, op in editing.top_level(module, "func.func").items()
        if name.startswith(KERNEL) and op.regions[0].blocks
    ]
