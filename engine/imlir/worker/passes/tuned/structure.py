"""A linalg op as loops and accesses, whatever its name."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

from imlir.shared import queries
from imlir.shared.bindings import ir, linalg
from imlir.shared.syntax.types import Shape, Shaped, shaped

ASSUMED_SIZE = 1024
"""What a dynamic size is taken for, where a choice hangs on it."""
# These can neither fail nor touch memory. A run-time check in a body is a call.
_ARITHMETIC = re.compile(r"(arith|math|complex|index)\.(?!.*(div|rem)[su]).*|linalg\.index|affine\.apply")
_NO_ELEMENT = re.compile(
    r"(arith|math|index|ub)\..*|affine\.(apply|min|max)|"
    r"vector\.(broadcast|(create|constant)_mask|extract|from_elements|insert|shape_cast|step|transpose)|"
    r"memref\.(alloca?|dim|get_global|extract_strided_metadata)"
)
VIEWS = tuple(
    f"memref.{name}"
    for name in ("subview", "cast", "expand_shape", "collapse_shape", "reinterpret_cast", "transpose", "view")
)

Subscript = dict[int, int]
"""A sum of loop counters: each loop's number and its factor."""


@dataclass(frozen=True)
class Access:
    value: Any
    type: Shaped
    subscripts: tuple[Subscript, ...]
    argument: Any
    """The element, as the body sees it. `None` for an output of `linalg.map`."""

    @property
    def loops(self) -> set[int]:
        return {loop for subscript in self.subscripts for loop in subscript}

    @property
    def order(self) -> tuple[int | None, ...]:
        """For each dimension, the loop that is its whole subscript."""
        return tuple(next(iter(s)) if list(s.values()) == [1] else None for s in self.subscripts)

    @property
    def is_read(self) -> bool:
        return self.argument is not None and any(True for _ in self.argument.uses)

    @property
    def strides(self) -> Shape:
        return self._layout[0]

    @property
    def offset(self) -> int | None:
        return self._layout[1]

    @property
    def _layout(self) -> tuple[Shape, int | None]:
        layout = self.type.strided()
        assert layout is not None
        return layout


@dataclass(frozen=True)
class Structured:
    op: Any
    inputs: tuple[Access, ...]
    """Those that are tensors or buffers."""
    outputs: tuple[Access, ...]
    extents: Shape

    @property
    def accesses(self) -> tuple[Access, ...]:
        return self.inputs + self.outputs

    @property
    def body(self) -> list[Any]:
        """Without the yield."""
        return ops_of(self.op)[:-1]

    @property
    def yielded(self) -> list[Any]:
        return list(ops_of(self.op)[-1].operands)

    @property
    def parallel(self) -> list[int]:
        """The loops that the outputs have, in the first one's order. What the op declares is not relied on."""
        return [loop for subscript in self.outputs[0].subscripts for loop in subscript]

    @property
    def reduced(self) -> list[int]:
        return [loop for loop in range(len(self.extents)) if loop not in self.outputs[0].loops]

    def work(self) -> int:
        return math.prod(ASSUMED_SIZE if extent is None else extent for extent in self.extents)

    def overwrites(self, value: Any) -> bool:
        """Whether it sets all of a buffer without looking at it."""
        uses = [access for access in self.accesses if access.value == value]
        return not self.reduced and any(a in self.outputs for a in uses) and not any(a.is_read for a in uses)


def structured(op: Any) -> Structured | None:
    """`None` unless the op computes with arithmetic alone, and its subscripts are sums of loop counters."""
    if not op.name.startswith("linalg.") or not op.regions or (maps := linalg.get_indexing_maps(op)) is None:
        return None
    if not all(_ARITHMETIC.fullmatch(inner.name) for inner in ops_of(op)[:-1]):
        return None
    arguments = [*op.regions[0].blocks[0].arguments, None]
    accesses = []
    for value, mapping, argument in zip(op.operands, maps, arguments, strict=False):
        if not isinstance(value.type, ir.MemRefType | ir.RankedTensorType):
            continue
        type_ = shaped(str(value.type))
        subscripts = [_subscript(expression) for expression in mapping.value.results]
        if type_ is None or None in subscripts or type_.without_layout().extras or type_.strided() is None:
            return None
        accesses.append(Access(value, type_, tuple(s for s in subscripts if s is not None), argument))
    count = len(ops_of(op)[-1].operands)
    if not count or len({access.type.kind for access in accesses}) != 1:
        return None
    sizes = [pair for access in accesses for pair in zip(access.order, access.type.sizes, strict=True)]
    known = {loop: size for loop, size in sizes if size is not None}
    extents = tuple(known.get(loop) for loop in range(maps[0].value.n_dims))
    found = Structured(op, tuple(accesses[:-count]), tuple(accesses[-count:]), extents)
    return found if _is_truthful(found) else None


def _subscript(expression: Any) -> Subscript | None:
    """`None` unless it is 0, or a sum of distinct counters with positive factors."""
    if isinstance(expression, ir.AffineDimExpr):
        return {expression.position: 1}
    if isinstance(expression, ir.AffineConstantExpr):
        return None if expression.value else {}
    if not isinstance(expression, ir.AffineAddExpr | ir.AffineMulExpr) or (left := _subscript(expression.lhs)) is None:
        return None
    if isinstance(expression, ir.AffineMulExpr):
        factor = expression.rhs.value if isinstance(expression.rhs, ir.AffineConstantExpr) else 0
        return {loop: factor * other for loop, other in left.items()} if factor > 0 else None
    right = _subscript(expression.rhs)
    return None if right is None or left.keys() & right.keys() else left | right


def _is_truthful(op: Structured) -> bool:
    """Each point of the parallel loops has its own element in every output. Upstream's transforms count on it."""
    if op.op.name == "linalg.generic":
        declared = [loop for loop, kind in enumerate(op.op.attributes["iterator_types"]) if "reduction" in str(kind)]
        if declared != op.reduced:
            return False
    return all(
        None not in output.order and len(output.order) == len(output.loops) and output.loops == set(op.parallel)
        for output in op.outputs
    )


def structured_in(root: Any) -> list[Structured]:
    return [found for op in queries.operations(root) if (found := structured(op))]


def is_only(function: Any, ops: list[Structured]) -> bool:
    """Whether these ops stand in the function's own block, and are all in it that reads or writes an element."""
    return [op for op in ops_of(function)[:-1] if not touches_no_element(op)] == [op.op for op in ops]


def ops_of(op: Any) -> list[Any]:
    """The ops of its first block."""
    return [inner.operation for inner in op.regions[0].blocks[0].operations]


def producer(value: Any) -> Any:
    """The op that makes a value, or `None` for an argument."""
    return value.owner.operation if isinstance(value, ir.OpResult) else None


def is_parameter(value: Any) -> bool:
    if producer(value) is not None:
        return False
    holder = value.owner.owner.operation
    return holder.name == "func.func" and holder.regions[0].blocks[0] == value.owner


def is_check(op: Any) -> bool:
    """For the calls that `passes/checks.py` inserts. They may end the program, and touch nothing."""
    return op.name == "func.call" and op.attributes["callee"].value == "imlir.check"


def touches_no_element(op: Any) -> bool:
    """It only works out numbers and views, so it may be repeated, or moved past any access."""
    return op.name in VIEWS or _NO_ELEMENT.fullmatch(op.name) is not None


def users(value: Any) -> list[Any]:
    return [use.owner.operation for use in value.uses]
