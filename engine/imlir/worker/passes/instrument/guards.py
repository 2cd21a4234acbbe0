"""A copy of a program that fails where the original makes poison, or has undefined behaviour.

The run-time checks of every call already cover bounds, shapes and divisors.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.ir_types import Operation, Value
from imlir.shared.protocol.programs import Guarded, Program
from imlir.worker.ir.builder import Builder
from imlir.worker.ir.printing import bytecode_of
from imlir.worker.passes.checks import everywhere
from imlir.worker.passes.instrument import perturb

_LARGEST_SIZE = 1 << 12
_MOST_ITERATIONS = 1 << 20
_FLOAT_PREDICATES = ("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord")
_UNGUARDED = (
    r"llvm\.(getelementptr|inttoptr|(extract|insert)element|alloca|call|intr\.(mem|masked|ctlz|cttz|abs|assume).*)"
    r"|memref\.(view|reshape|dma_start)|vector\.(gather|scatter|masked(load|store)|expandload|compressstore)|ptr\..*"
)
_MAY_NOT_END = r"(cf|llvm)\.(br|cond_br|switch)|(func|llvm)\.call.*"

Conditions = Iterator[tuple[Value, str]]
"""Each is true in the lanes that are defined, and has the words for when it is not."""


def guarded(program: Program, limits_work: bool) -> Guarded:
    """With `limits_work`, it also refuses loops and buffers that only an absurd argument would ask for.

    Without, it is to explain a difference, and also refuses ops that are unreliable whatever the arguments.
    """
    module = perturb.on_buffers(program)
    ops = queries.operations(module)
    names = {op.name for op in ops}
    is_complete = not any(re.fullmatch(_UNGUARDED, name) for name in names) and not any(
        op.name == "memref.reinterpret_cast" and len(op.operands) > 1 for op in ops
    )
    is_exact = not any(map(perturb.is_inexact, ops))
    tables = [(_POISON, _where_used), (_UNDEFINED, _at_once), (_TOO_MUCH if limits_work else _UNRELIABLE, _at_once)]
    rules = {
        name: [
            (rule, place) for table, place in tables for pattern, rule in table.items() if re.fullmatch(pattern, name)
        ]
        for name in names
    }
    for op in filter(perturb.can_be_instrumented, ops):
        for rule, place in rules[op.name]:
            for holds, fault in rule(_GuardBuilder(op), op):
                place(op, holds, f"`{op.name}` {fault}")
    has_guards = len(queries.operations(module)) > len(ops)
    may_not_end = any(re.fullmatch(_MAY_NOT_END, name) for name in names)
    return Guarded(bytecode_of(module) if has_guards else None, is_complete, is_exact, may_not_end)


def poison_conditions(op: Operation) -> list[tuple[Value, str]]:
    """The `Conditions` under which its result is no poison. They are built just before it."""
    return [condition for rule in poison_rules(op.name) for condition in rule(_GuardBuilder(op), op)]


@functools.cache
def poison_rules(name: str) -> list[Callable[[_GuardBuilder, Operation], Conditions]]:
    return [rule for pattern, rule in _POISON.items() if re.fullmatch(pattern, name)]


class _GuardBuilder(Builder):
    def binary(self, name: str, left: Value, right: Value | int) -> Value:
        right = self.constant(right, left.type) if isinstance(right, int) else right
        return self.value(f"arith.{name}", [left, right], left.type)

    def compare_floats(self, left: Value, predicate: str, right: Value | int) -> Value:
        right = self.constant(f"{right}.0", left.type) if isinstance(right, int) else right
        code = f"{_FLOAT_PREDICATES.index(predicate)} : i64"
        return self.value("arith.cmpf", [left, right], queries.with_element(left.type, "i1"), predicate=code)

    def resized(self, value: Value, width: int, is_signed: bool = True) -> Value:
        if isinstance(queries.element_type(value.type), ir.IndexType):
            value = self.value("arith.index_cast", [value], queries.with_element(value.type, "i64"))
        if width == _width(value):
            return value
        name = "trunci" if width < _width(value) else "extsi" if is_signed else "extui"
        return self.value(f"arith.{name}", [value], queries.with_element(value.type, f"i{width}"))

    def fits(self, value: Value, width: int, is_signed: bool) -> Value:
        return self.holds(self.resized(self.resized(value, width), _width(value), is_signed), "eq", value)

    def require(self, holds: Value, message: str) -> None:
        self.op("cf.assert", [everywhere(self, holds)], msg=ir.StringAttr.get(message))


def _at_once(op: Operation, holds: Value, message: str) -> None:
    _GuardBuilder(op).require(holds, message)


def _where_used(op: Operation, holds: Value, message: str) -> None:
    """Poison does no harm if it is only offered to a `select` that takes the other value."""
    uses = [(use.owner.operation, use.operand_number) for result in op.results for use in result.uses]
    if not all(user.name == "arith.select" and side and user.operands[0].type == holds.type for user, side in uses):
        _at_once(op, holds, message)
        return
    for user, side in uses:
        at = _GuardBuilder(user)
        is_passed_over = at.holds(user.operands[0], "eq" if side == 1 else "ne", 0)
        at.require(at.binary("ori", holds, is_passed_over), message)


def _width(value: Value) -> int:
    return queries.bit_width(value.type)


def _shift(at: _GuardBuilder, op: Operation) -> Conditions:
    value, amount = op.operands
    yield at.holds(amount, "ule", _width(value) - 1), "shifts by its width or more"
    if "isExact" in op.attributes:
        amount = at.binary("minui", amount, _width(value) - 1)
        restored = at.binary("shli", at.binary("shrui", value, amount), amount)
        yield at.holds(restored, "eq", value), "is `exact`, and drops bits"


def _overflow_flags(op: Operation) -> set[str]:
    if not op.name.startswith("llvm."):
        return perturb.flags_of(op, "overflowFlags")
    # There they are a property that only printing shows. A detached copy prints without numbering its function.
    copy = op.clone(ip=False).operation
    printed = copy.get_asm(use_local_scope=True, assume_verified=True)
    copy.erase()
    return set(re.findall(r"n[su]w", printed.partition("overflow<")[2]))


def _overflow(at: _GuardBuilder, op: Operation) -> Conditions:
    words = _overflow_flags(op)
    width, name = _width(op.result), op.name.partition(".")[2].removesuffix("i")
    for flag in ("nsw", "nuw"):
        if flag in words:
            exact = op.operands[0]
            if name != "trunc":
                left, right = (at.resized(value, 2 * width, flag == "nsw") for value in op.operands)
                exact = at.binary(f"{name}i", left, at.binary("minui", right, width) if name == "shl" else right)
            yield at.fits(exact, width, flag == "nsw"), f"is `{flag}`, and overflows"


def _exact_division(at: _GuardBuilder, op: Operation) -> Conditions:
    if "isExact" in op.attributes:
        remainder = at.binary("remsi" if op.name in ("arith.divsi", "llvm.sdiv") else "remui", *op.operands)
        yield at.holds(remainder, "eq", 0), "is `exact`, and leaves a remainder"


def _promises(at: _GuardBuilder, op: Operation) -> Conditions:
    if "nonNeg" in op.attributes:
        yield at.holds(op.operands[0], "sge", 0), "is `nneg`, and is given a negative number"
    if "isDisjoint" in op.attributes:
        yield at.holds(at.binary("andi", *op.operands), "eq", 0), "is `disjoint`, and its operands share a bit"


def _to_integer(at: _GuardBuilder, op: Operation) -> Conditions:
    value, bits, is_signed = op.operands[0], _width(op.result), op.name.endswith("si")
    if queries.bit_width(value.type) < 64:
        value = at.value("arith.extf", [value], queries.with_element(value.type, "f64"))
    above = at.compare_floats(value, "oge", -(1 << bits - 1)) if is_signed else at.compare_floats(value, "ogt", -1)
    yield at.binary("andi", above, at.compare_floats(value, "olt", 1 << bits - is_signed)), "is out of range"


def _fast_math(at: _GuardBuilder, op: Operation) -> Conditions:
    flags = perturb.fast_math_flags(op)
    if not flags & {"nnan", "ninf", "fast"}:
        return
    attributes = {name: value for name, value in op.attributes.items() if not name.startswith("fastmath")}
    strict = at.op(op.name, op.operands, op.results.types, **attributes)
    for value in (*op.operands, *strict.results):
        if queries.is_float(queries.element_type(value.type)):
            if flags & {"nnan", "fast"}:
                yield at.compare_floats(value, "ord", value), "is `nnan`, and meets a NaN"
            if flags & {"ninf", "fast"}:
                is_finite = at.compare_floats(at.binary("subf", value, value), "oeq", 0)
                is_nan = at.holds(at.compare_floats(value, "ord", value), "eq", 0)
                yield at.binary("ori", is_finite, is_nan), "is `ninf`, and meets an infinity"


def _integer_power(at: _GuardBuilder, op: Operation) -> Conditions:
    base, exponent = op.operands
    yield at.binary("ori", at.holds(base, "ne", 0), at.holds(exponent, "sge", 0)), "divides by zero"


def _lane(at: _GuardBuilder, op: Operation) -> Conditions:
    vector, *dynamic = list(op.operands)[int(op.name == "vector.insert") :]
    axes = zip(op.attributes["static_position"], vector.type.shape, strict=False)
    sizes = [size for position, size in axes if position == ir.ShapedType.get_dynamic_size()]
    for index, size in zip(dynamic, sizes, strict=True):
        yield at.holds(index, "ult", size), "is out of bounds"


def _transfer(at: _GuardBuilder, op: Operation) -> Conditions:
    """Only the dimensions that the vector spans, and that are not marked `in_bounds`, may run past the end."""
    position = int(op.name == "vector.transfer_write")
    buffer, vector = op.operands[position], op.operands[0] if position else op.result
    if "operandSegmentSizes" in op.attributes and list(op.attributes["operandSegmentSizes"])[-1]:
        return
    dimensions = zip(op.attributes["permutation_map"].value.results, op.attributes["in_bounds"], strict=True)
    reaches = {
        expression.position: lanes if is_inside.value else 0
        for (expression, is_inside), lanes in zip(dimensions, vector.type.shape, strict=False)
        if isinstance(expression, ir.AffineDimExpr)
    }
    for axis, index in enumerate(list(op.operands)[position + 1 :][: buffer.type.rank]):
        holds = at.holds(index, "sge", 0)
        if reach := reaches.get(axis, 1):
            last = at.dim(buffer, axis) - reach
            holds = at.binary("andi", holds, at.holds(index, "sle", last))
        yield holds, "is out of bounds"


def _packing(at: _GuardBuilder, op: Operation) -> Conditions:
    """LLVM packs the lanes of such a vector, or gives each a byte as the memref does, as its optimizer sees fit."""
    buffer = next(v.type for v in op.operands if queries.is_memref(v.type) or queries.is_tensor(v.type))
    if isinstance(buffer.element_type, ir.IntegerType | ir.FloatType) and buffer.element_type.width < 8:
        yield at.constant(0, "i1"), "has elements narrower than a byte, whose layout in memory is not fixed"


def _ranges(op: Operation) -> list[tuple[Value, ...]]:
    """The lower bound, upper bound and step of each of a loop's dimensions."""
    count = 1 if op.name == "scf.for" else len(queries.body_of(op).arguments)
    return [tuple(op.operands[kind * count + position] for kind in range(3)) for position in range(count)]


def _steps(at: _GuardBuilder, op: Operation) -> Conditions:
    is_signed = "unsignedCmp" not in op.attributes
    for _, upper, step in _ranges(op):
        width = _width(step)
        upper, step = (at.resized(value, 2 * width, is_signed) for value in (upper, step))
        yield at.holds(step, "sgt", 0), "has a step that is not positive"
        beyond = at.binary("addi", upper, at.binary("subi", step, 1))
        yield at.fits(beyond, width, is_signed), "may overflow its induction variable"


def _iterations(at: _GuardBuilder, op: Operation) -> Conditions:
    for lower, upper, _ in _ranges(op):
        if not all(queries.producer(bound, "arith.constant") for bound in (lower, upper)):
            lower, upper = (at.resized(value, 128, "unsignedCmp" not in op.attributes) for value in (lower, upper))
            length = at.binary("subi", upper, lower)
            is_short = at.holds(length, "sle", _MOST_ITERATIONS)
            yield at.binary("andi", is_short, at.holds(length, "sge", -_MOST_ITERATIONS)), "has too wide a range"


def _turns(at: _GuardBuilder, op: Operation) -> Conditions:
    """For the `scf.condition` of a loop, which counts how often it is reached."""
    function = next(outer for outer in queries.ancestors(op) if outer.has_trait(ir.IsIsolatedFromAboveTrait))
    counter, start = Builder(queries.ops_in(function)[0]).allocate("memref.alloca", "memref<i64>"), Builder(op.parent)
    start.store(start.constant(0, "i64"), counter)
    at.store(turns := at.binary("addi", at.load(counter), 1), counter)
    yield at.holds(turns, "sle", _MOST_ITERATIONS), "does not end its loop soon"


def _sizes(at: _GuardBuilder, op: Operation) -> Conditions:
    for size in op.operands:
        if isinstance(size.type, ir.IndexType) and not queries.producer(size, "arith.constant"):
            yield at.holds(size, "sle", _LARGEST_SIZE), "is too large"


_Table = dict[str, Callable[[_GuardBuilder, Operation], Conditions]]
_POISON: _Table = {
    r"arith\.sh(li|r[su]i)|index\.sh(l|r[su])|llvm\.(shl|[al]shr)": _shift,
    r"arith\.(add|sub|mul|shl|trunc)i|llvm\.(add|sub|mul|shl|trunc)": _overflow,
    r"arith\.div[su]i|llvm\.[su]div": _exact_division,
    r"arith\.(extui|uitofp|index_castui)|llvm\.(zext|uitofp|or)": _promises,
    r"(arith|llvm)\.fpto[su]i": _to_integer,
    r"(arith|math)\..*|llvm\.(f[a-z]+|intr\..*)(?<!func)|vector\.reduction": _fast_math,
    r"vector\.(extract|insert)": _lane,
}
_UNDEFINED: _Table = {
    r"math\.ipowi": _integer_power,
    r"vector\.transfer_(read|write)": _transfer,
    r"scf\.(for|parallel)": _steps,
}
_UNRELIABLE: _Table = {r"vector\.((masked)?(load|store)|transfer_(read|write))": _packing}
_TOO_MUCH: _Table = {
    r"scf\.(for|parallel)": _iterations,
    r"scf\.condition": _turns,
    r"memref\.(alloca?|realloc)": _sizes,
}
