"""Intrinsics and named ops that come with imlir. They are ordinary Python, and an example to copy."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from imlir import Error, Value, intrinsic, ir, named_op, op
from imlir.intrinsics.conversions import steps
from imlir.shared.ir_types import Type

__all__ = [
    "allocate",
    "batch_matmul",
    "cast",
    "conv2d",
    "load",
    "matmul",
    "max_pool",
    "offset",
    "pointwise_add",
    "pointwise_mul",
    "store",
    "unroll",
    "zeros",
]

pointwise_add = named_op("C(...) = A(...) + B(...)")
pointwise_mul = named_op("C(...) = A(...) * B(...)")
matmul = named_op("C(i, j) +=! A(i, k) * B(k, j)")
batch_matmul = named_op("C(..., i, j) +=! A(..., i, k) * B(..., k, j)")
conv2d = named_op("O(n, f, h, w) +=! I(n, c, h + r, w + s) * K(f, c, r, s)")
max_pool = named_op("O(..., h, w) max=! I(..., 2 * h + r, 2 * w + s) where r in 0:2, s in 0:2")

_POINTER = "!llvm.ptr"
_AN_OPERAND = "array<i32: -2147483648>"
"""How `llvm.getelementptr` says that its one index is not a constant."""


@intrinsic
def allocate(type: object, size: int | Value = 1) -> Value:
    """A pointer to room on the stack for `size` elements. `size` may be an integer of any type."""
    return op("llvm.alloca", [_count(size)], {"elem_type": _stored(type)}, result_types=[_POINTER])


@intrinsic
def offset(pointer: Value, type: object, count: int | Value) -> Value:
    """The pointer that lies `count` elements of `type` further on."""
    attributes = {"elem_type": _stored(type), "rawConstantIndices": _AN_OPERAND}
    return op("llvm.getelementptr", [pointer, _count(count)], attributes, result_types=[pointer.type])


@intrinsic
def load(pointer: Value, type: object, index: int | Value = 0) -> Value:
    """The element of `type` at `index` behind a pointer."""
    return op("llvm.load", [pointer if index == 0 else offset(pointer, type, index)], result_types=[type])


@intrinsic
def store(value: Value, pointer: Value, index: int | Value = 0) -> None:
    """Write a value at `index` behind a pointer."""
    op("llvm.store", [value, pointer if index == 0 else offset(pointer, _typed(value).type, index)])


@intrinsic
def cast(value: float | Value, type: object, unsigned: bool = False) -> Value:
    """Convert a number, or each element of a tensor or a vector, by the arith op that fits."""
    value = _typed(value)
    source = str(_element(value.type))
    for name, element in steps(source, str(_element(_type(type))), unsigned):
        value = op(name, [value], result_types=[_with_element(value.type, element)])
    return value


@intrinsic
def zeros(type: object, *sizes: int | Value) -> Value:
    """A scalar, vector, tensor or new memref of zeros. Give a size for each `?` of the type."""
    type = _type(type)
    if isinstance(type, ir.ComplexType):
        return op("complex.create", [zeros(type.element_type)] * 2, result_types=[type])
    if isinstance(type, ir.FloatType):
        return op("arith.constant", [], {"value": f"0.0 : {type}"})
    if isinstance(type, ir.IndexType) or (isinstance(type, ir.IntegerType) and type.is_signless):
        return op("arith.constant", [], {"value": f"0 : {type}"})
    if not isinstance(type, ir.ShapedType):
        return cast(0, type)
    zero, dynamic = zeros(type.element_type), [cast(size, "index") for size in sizes]
    if isinstance(type, ir.VectorType):
        return op("vector.broadcast", [zero], result_types=[type])
    if isinstance(type, ir.MemRefType):
        buffer = op("memref.alloc", [dynamic, []], result_types=[type])
        op("linalg.fill", [zero, buffer])
        return buffer
    return op("linalg.fill", [zero, op("tensor.empty", dynamic, result_types=[type])])


@intrinsic
def unroll(count: int | Iterable[object], body: Callable[..., object], *carried: object) -> Any:
    """Build `body(i, *carried)` for each Python number `i` below `count`. What it returns is carried on."""
    if isinstance(count, Value):
        raise Error("`unroll` must know its count while it builds", help="pass a number, or write an `scf.for`")
    for step in count if isinstance(count, Iterable) else range(count):
        returned = body(step, *carried)
        carried = () if not carried else tuple(returned) if isinstance(returned, tuple | list) else (returned,)
    return carried[0] if len(carried) == 1 else carried or None


def _typed(value: object) -> Value:
    """A Python number becomes an `i64` or an `f64`."""
    return value if isinstance(value, Value) else op("arith.constant", [], {"value": value})


def _count(size: int | Value) -> Value:
    size = _typed(size)
    if not isinstance(size.type, ir.IntegerType | ir.IndexType):
        raise Error(f"a number of elements must be an integer, not `{size.type}`")
    return cast(size, "i64")


def _type(type: object) -> Type:
    """From a type, its text or a `Typespec`."""
    try:
        return ir.Type.parse(str(type))
    except ir.MLIRError:
        raise Error(f"`{type}` is not a type") from None


def _element(type: Type) -> Type:
    return type.element_type if isinstance(type, ir.ShapedType) else type


def _with_element(type: Type, element: str) -> str:
    """The bindings cannot clone a shaped type with another element type."""
    return str(type).replace(str(_element(type)), element, 1)


def _stored(type: object) -> object:
    """LLVM's ops verify with an `index`, and then crash the compiler."""
    if str(type) == "index":  # It may be the text of a type, or a `Typespec`.
        raise Error("LLVM has no type `index`", help="use `i64`")
    return type
