"""Index arithmetic, loops and launches, for the passes that write kernels."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from typing import Any

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.worker.ir.builder import Builder

AXES = "xyz"
Index = Any
"""A value of the type `index`, or an `int` where it is known."""
Body = Callable[..., Sequence[Any] | None]
"""Takes a `Builder` and a block's arguments, and returns what the block yields."""

_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult")
_FOLDS: dict[str, Callable[[int, int], int]] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "divui": operator.floordiv,
    "remui": operator.mod,
    "minsi": min,
    "maxsi": max,
}
_NEUTRAL = {"addi": 0, "subi": 0, "muli": 1, "divui": 1}


class GpuBuilder(Builder):
    def index(self, number: Index) -> Any:
        return self.constant(number) if isinstance(number, int) else number

    def math(self, name: str, *operands: Index) -> Index:
        """An op of arith, from left to right. What is known is worked out here."""
        return functools.reduce(functools.partial(self._binary, name), operands)

    def _binary(self, name: str, left: Index, right: Index) -> Index:
        if isinstance(left, int) and isinstance(right, int) and (right or name not in ("divui", "remui")):
            return _FOLDS[name](left, right)
        if isinstance(right, int) and right == _NEUTRAL.get(name):
            return left
        if isinstance(left, int) and left == _NEUTRAL.get(name) and name in ("addi", "muli"):
            return right
        return self.value(f"arith.{name}", [self.index(left), self.index(right)], "index")

    def ceil_divided(self, number: Index, divisor: Index) -> Index:
        return self.math("divui", self.math("addi", number, self.math("subi", divisor, 1)), divisor)

    def holds(self, predicate: str, left: Index, right: Index) -> Any:
        code = f"{_PREDICATES.index(predicate)} : i64"
        return self.value("arith.cmpi", [self.index(left), self.index(right)], "i1", predicate=code)

    def select(self, flag: Any, first: Any, second: Any) -> Any:
        return self.value("arith.select", [flag, first, second], first.type)

    def size(self, buffer: Any, axis: int) -> Index:
        if buffer.type.is_dynamic_dim(axis):
            return self.value("memref.dim", [buffer, self.constant(axis)], "index")
        return buffer.type.shape[axis]

    def load(self, buffer: Any, *indices: Index) -> Any:
        return self.value("memref.load", [buffer, *map(self.index, indices)], buffer.type.element_type)

    def store(self, value: Any, buffer: Any, *indices: Index) -> None:
        self.op("memref.store", [value, buffer, *map(self.index, indices)])

    def allocate(self, name: str, type_: Any, sizes: Sequence[Any] = ()) -> Any:
        return self.value(name, sizes, type_, operandSegmentSizes=segments(len(sizes), 0))

    def coordinate(self, name: str, axis: str = "x") -> Any:
        """Such as `thread_id` or `block_dim`."""
        return self.value(f"gpu.{name}", [], "index", dimension=f"#gpu<dim {axis}>")

    def thread_number(self) -> Any:
        """Within its block. Warps are cut from this order."""
        number: Index = 0
        for axis in reversed(AXES):
            scaled = 0 if isinstance(number, int) else self.math("muli", number, self.coordinate("block_dim", axis))
            number = self.math("addi", scaled, self.coordinate("thread_id", axis))
        return number

    def block_size(self) -> Any:
        return self.math("muli", *(self.coordinate("block_dim", axis) for axis in AXES))

    def barrier(self) -> None:
        self.op("gpu.barrier")

    def fill(self, region: Any, types: Sequence[Any], terminator: str, body: Body) -> None:
        """Give `region` its one block."""
        location = region.owner.location
        parsed = [ir.Type.parse(type_) if isinstance(type_, str) else type_ for type_ in types]
        block = region.blocks.append(*parsed, arg_locs=[location] * len(parsed))
        draft = ir.Operation.create(terminator, loc=location, ip=ir.InsertionPoint(block))
        inside = GpuBuilder(draft)
        inside.op(terminator, body(inside, *block.arguments) or ())
        draft.erase()

    def loop(self, start: Index, end: Index, step: Index, body: Body, carried: Sequence[Any] = ()) -> list[Any]:
        types = [value.type for value in carried]
        op = self.op("scf.for", [*map(self.index, (start, end, step)), *carried], types, 1)
        self.fill(op.regions[0], ["index", *types], "scf.yield", body)
        return list(op.results)

    def branch(self, flag: Any, then: Body, otherwise: Body | None = None, types: Sequence[Any] = ()) -> list[Any]:
        op = self.op("scf.if", [flag], types, 2)
        self.fill(op.regions[0], [], "scf.yield", then)
        if otherwise:
            self.fill(op.regions[1], [], "scf.yield", otherwise)
        return list(op.results)

    def launch(self, blocks: Index, threads: Index, body: Body) -> Any:
        """In one dimension. `body` takes the numbers of the block and of the thread."""
        one = self.constant(1)
        sizes = [self.index(blocks), one, one, self.index(threads), one, one]
        op = self.op("gpu.launch", sizes, [], 1, operandSegmentSizes=segments(0, *[1] * 6, *[0] * 5))
        self.fill(op.regions[0], ["index"] * 12, "gpu.terminator", lambda at, *ids: body(at, ids[0], ids[3]))
        return op

    def copy(self, op: Any, values: MutableMapping[Any, Any]) -> None:
        """A clone that uses what `values` gives for its operands, and that enters its own results there."""
        clone = op.clone(self._place["ip"]).operation
        for inner in queries.operations(clone):
            for at, operand in enumerate(inner.operands):
                if operand in values:
                    inner.operands[at] = values[operand]
        values.update(zip(op.results, clone.results, strict=True))

    def inline(self, block: Any, arguments: Sequence[Any]) -> list[Any]:
        """A copy of a block's ops. Returns what it yields."""
        values = dict(zip(block.arguments, arguments, strict=True))
        *ops, terminator = ops_of(block)
        for op in ops:
            self.copy(op, values)
        return [values.get(value, value) for value in terminator.operands]


def segments(*sizes: int) -> str:
    return f"array<i32: {', '.join(map(str, sizes))}>"


def operand_groups(op: Any) -> list[list[Any]]:
    operands = iter(op.operands)
    return [[next(operands) for _ in range(size)] for size in op.attributes["operandSegmentSizes"]]


def known(value: Any) -> Any:
    """The integer that a constant holds, or else the value."""
    if isinstance(value, ir.OpResult) and value.owner.operation.name == "arith.constant":
        attribute = value.owner.operation.attributes["value"]
        if isinstance(attribute, ir.IntegerAttr):
            return attribute.value
    return value


def body_of(op: Any) -> Any:
    return op.regions[0].blocks[0]


def ops_of(block: Any) -> list[Any]:
    return [op.operation for op in block.operations]


def blocks_of(op: Any) -> list[Any]:
    return [block for region in op.regions for block in region.blocks]


def ancestors(op: Any) -> Iterator[Any]:
    while op := op.parent:
        yield op


def is_within(op: Any, names: Iterable[str]) -> bool:
    return any(outer.name in names for outer in ancestors(op))


def word_of(attribute: Any) -> str:
    """The `xor` of `#gpu<shuffle_mode xor>`."""
    return str(attribute).rstrip(">").replace("<", " ").split()[-1]
