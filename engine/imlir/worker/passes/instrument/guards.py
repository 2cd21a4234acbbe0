"""A copy of a program that fails where the original makes poison, or has undefined behaviour.

The run-time checks of every call already cover bounds, shapes and divisors.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from typing import Any

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.protocol.programs import Guarded, Program
from imlir.worker.ir.builder import Builder
from imlir.worker.ir.printing import bytecode_of
from imlir.worker.passes.instrument import perturb
from imlir.worker.passes.instrument.perturb import element_type, with_element

_LARGEST_SIZE = 1 << 12
_MOST_ITERATIONS = 1 << 20
_INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule")
_FLOAT_PREDICATES = ("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord")
_UNGUARDED = (
    r"llvm\.(getelementptr|inttoptr|(extract|insert)element|alloca|call|intr\.(mem|masked|ctlz|cttz|abs|assume).*)"
    r"|memref\.(view|reshape|dma_start)|vector\.(gather|scatter|masked(load|store)|expandload|compressstore)|ptr\..*"
)
_MAY_NOT_END = r"(cf|llvm)\.(br|cond_br|switch)|(func|llvm)\.call.*"

Conditions = Iterator[tuple[Any, str]]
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
            for holds, fault in rule(_Site(op), op):
                place(op, holds, f"`{op.name}` {fault}")
    has_guards = len(queries.operations(module)) > len(ops)
    may_not_end = any(re.fullmatch(_MAY_NOT_END, name) for name in names)
    return Guarded(bytecode_of(module) if has_guards else None, is_complete, is_exact, may_not_end)


class _Site(Builder):
    def binary(self, name: str, left: Any, right: Any) -> Any:
        right = self.constant(right, left.type) if isinstance(right, int) else right
        return self.value(f"arith.{name}", [left, right], left.type)

    def compare(self, predicate: str, left: Any, right: Any) -> Any:
        is_float = isinstance(element_type(left), ir.FloatType)
        if isinstance(right, int):
            right = self.constant(f"{right}.0" if is_float else right, left.type)  # type: ignore[arg-type]
        name, predicates = ("arith.cmpf", _FLOAT_PREDICATES) if is_float else ("arith.cmpi", _INTEGER_PREDICATES)
        return self.value(name, [left, right], with_element(left, "i1"), predicate=f"{predicates.index(predicate)}")

    def resized(self, value: Any, width: int, is_signed: bool = True) -> Any:
        if isinstance(element_type(value), ir.IndexType):
            value = self.value("arith.index_cast", [value], with_element(value, "i64"))
        if width == _width(value):
            return value
        name = "trunci" if width < _width(value) else "extsi" if is_signed else "extui"
        return self.value(f"arith.{name}", [value], with_element(value, f"i{width}"))

    def fits(self, value: Any, width: int, is_signed: bool) -> Any:
        return self.compare("eq", self.resized(self.resized(value, width), _width(value), is_signed), value)

    def require(self, holds: Any, message: str) -> None:
        if isinstance(holds.type, ir.VectorType):
            flat = self.value("vector.shape_cast", [holds], f"vector<{math.prod(holds.type.shape)}xi1>")
            holds = self.value("vector.reduction", [flat], "i1", kind="#vector.kind<and>")
        self.op("cf.assert", [holds], msg=ir.StringAttr.get(message))


def _at_once(op: Any, holds: Any, message: str) -> None:
    _Site(op).require(holds, message)


def _where_used(op: Any, holds: Any, message: str) -> None:
    """Poison does no harm if it is only offered to a `select` that takes the other value."""
    uses = [(use.owner.operation, use.operand_number) for result in op.results for use in result.uses]
    if not all(user.name == "arith.select" and at and user.operands[0].type == holds.type for user, at in uses):
        _at_once(op, holds, message)
        return
    for user, at in uses:
        site = _Site(user)
        is_passed_over = site.compare("eq" if at == 1 else "ne", user.operands[0], 0)
        site.require(site.binary("ori", holds, is_passed_over), message)


def _width(value: Any) -> int:
    return getattr(element_type(value), "width", 64)


def _shift(site: _Site, op: Any) -> Conditions:
    value, amount = op.operands
    yield site.compare("ule", amount, _width(value) - 1), "shifts by its width or more"
    if "isExact" in op.attributes:
        amount = site.binary("minui", amount, _width(value) - 1)
        restored = site.binary("shli", site.binary("shrui", value, amount), amount)
        yield site.compare("eq", restored, value), "is `exact`, and drops bits"


def _overflow(site: _Site, op: Any) -> Conditions:
    flags = op.attributes["overflowFlags"] if "overflowFlags" in op.attributes else ""  # noqa: SIM401
    width, name = _width(op.result), op.name.partition(".")[2].removesuffix("i")
    for bit, flag in enumerate(("nsw", "nuw")):
        # The LLVM dialect holds its flags as the bits of an integer.
        if flags.value >> bit & 1 if isinstance(flags, ir.IntegerAttr) else flag in str(flags):
            exact = op.operands[0]
            if name != "trunc":
                left, right = (site.resized(value, 2 * width, flag == "nsw") for value in op.operands)
                exact = site.binary(f"{name}i", left, site.binary("minui", right, width) if name == "shl" else right)
            yield site.fits(exact, width, flag == "nsw"), f"is `{flag}`, and overflows"


def _exact_division(site: _Site, op: Any) -> Conditions:
    if "isExact" in op.attributes:
        remainder = site.binary("remsi" if op.name in ("arith.divsi", "llvm.sdiv") else "remui", *op.operands)
        yield site.compare("eq", remainder, 0), "is `exact`, and leaves a remainder"


def _promises(site: _Site, op: Any) -> Conditions:
    if "nonNeg" in op.attributes:
        yield site.compare("sge", op.operands[0], 0), "is `nneg`, and is given a negative number"
    if "isDisjoint" in op.attributes:
        yield site.compare("eq", site.binary("andi", *op.operands), 0), "is `disjoint`, and its operands share a bit"


def _to_integer(site: _Site, op: Any) -> Conditions:
    value, bits, is_signed = op.operands[0], _width(op.result), op.name.endswith("si")
    if _width(value) < 64:
        value = site.value("arith.extf", [value], with_element(value, "f64"))
    above = site.compare("oge", value, -(1 << bits - 1)) if is_signed else site.compare("ogt", value, -1)
    yield site.binary("andi", above, site.compare("olt", value, 1 << bits - is_signed)), "is out of range"


def _fast_math(site: _Site, op: Any) -> Conditions:
    flags = perturb.fast_math_flags(op)
    if not flags & {"nnan", "ninf", "fast"}:
        return
    attributes = {name: value for name, value in op.attributes.items() if not name.startswith("fastmath")}
    strict = site.op(op.name, op.operands, op.results.types, **attributes)
    for value in (*op.operands, *strict.results):
        if isinstance(element_type(value), ir.FloatType):
            if flags & {"nnan", "fast"}:
                yield site.compare("ord", value, value), "is `nnan`, and meets a NaN"
            if flags & {"ninf", "fast"}:
                is_finite = site.compare("oeq", site.binary("subf", value, value), 0)
                is_nan = site.compare("eq", site.compare("ord", value, value), 0)
                yield site.binary("ori", is_finite, is_nan), "is `ninf`, and meets an infinity"


def _integer_power(site: _Site, op: Any) -> Conditions:
    base, exponent = op.operands
    yield site.binary("ori", site.compare("ne", base, 0), site.compare("sge", exponent, 0)), "divides by zero"


def _lane(site: _Site, op: Any) -> Conditions:
    at = int(op.name == "vector.insert")
    vector, *dynamic = list(op.operands)[at:]
    positions = zip(op.attributes["static_position"], vector.type.shape, strict=False)
    sizes = [size for position, size in positions if position == ir.ShapedType.get_dynamic_size()]
    for index, size in zip(dynamic, sizes, strict=True):
        yield site.compare("ult", index, size), "is out of bounds"


def _transfer(site: _Site, op: Any) -> Conditions:
    """Only the dimensions that the vector spans, and that are not marked `in_bounds`, may run past the end."""
    at = int(op.name == "vector.transfer_write")
    buffer, vector = op.operands[at], op.operands[0] if at else op.result
    if "operandSegmentSizes" in op.attributes and list(op.attributes["operandSegmentSizes"])[-1]:
        return
    dimensions = zip(op.attributes["permutation_map"].value.results, op.attributes["in_bounds"], strict=True)
    reaches = {
        expression.position: lanes if is_inside.value else 0
        for (expression, is_inside), lanes in zip(dimensions, vector.type.shape, strict=False)
        if isinstance(expression, ir.AffineDimExpr)
    }
    for axis, index in enumerate(list(op.operands)[at + 1 :][: buffer.type.rank]):
        holds = site.compare("sge", index, 0)
        if reach := reaches.get(axis, 1):
            size = site.value("memref.dim", [buffer, site.constant(axis)], "index")
            holds = site.binary("andi", holds, site.compare("sle", index, site.binary("subi", size, reach)))
        yield holds, "is out of bounds"


def _packing(site: _Site, op: Any) -> Conditions:
    """LLVM packs the lanes of such a vector, or gives each a byte as the memref does, as its optimizer sees fit."""
    buffer = next(value for value in op.operands if isinstance(value.type, ir.ShapedType) and not _is_vector(value))
    if _width(buffer) < 8:
        yield site.constant(0, "i1"), "has elements narrower than a byte, whose layout in memory is not fixed"


def _is_vector(value: Any) -> bool:
    return isinstance(value.type, ir.VectorType)


def _ranges(op: Any) -> list[tuple[Any, ...]]:
    """The lower bound, upper bound and step of each of a loop's dimensions."""
    count = 1 if op.name == "scf.for" else len(op.regions[0].blocks[0].arguments)
    return [tuple(op.operands[kind * count + at] for kind in range(3)) for at in range(count)]


def _steps(site: _Site, op: Any) -> Conditions:
    is_signed = "unsignedCmp" not in op.attributes
    for _, upper, step in _ranges(op):
        width = _width(step)
        upper, step = (site.resized(value, 2 * width, is_signed) for value in (upper, step))
        yield site.compare("sgt", step, 0), "has a step that is not positive"
        beyond = site.binary("addi", upper, site.binary("subi", step, 1))
        yield site.fits(beyond, width, is_signed), "may overflow its induction variable"


def _iterations(site: _Site, op: Any) -> Conditions:
    for lower, upper, _ in _ranges(op):
        if not perturb.is_constant(lower) or not perturb.is_constant(upper):
            lower, upper = (site.resized(value, 128, "unsignedCmp" not in op.attributes) for value in (lower, upper))
            length = site.binary("subi", upper, lower)
            is_short = site.compare("sle", length, _MOST_ITERATIONS)
            yield site.binary("andi", is_short, site.compare("sge", length, -_MOST_ITERATIONS)), "has too wide a range"


def _turns(site: _Site, op: Any) -> Conditions:
    """For the `scf.condition` of a loop, which counts how often it is reached."""
    function = op.parent
    while not function.has_trait(ir.IsIsolatedFromAboveTrait):
        function = function.parent
    entry, start = _Site(function.regions[0].blocks[0].operations[0]), _Site(op.parent)
    counter = entry.value("memref.alloca", [], "memref<i64>", operandSegmentSizes="array<i32: 0, 0>")
    start.op("memref.store", [start.constant(0, "i64"), counter])
    turns = site.binary("addi", site.value("memref.load", [counter], "i64"), 1)
    site.op("memref.store", [turns, counter])
    yield site.compare("sle", turns, _MOST_ITERATIONS), "does not end its loop soon"


def _sizes(site: _Site, op: Any) -> Conditions:
    for size in op.operands:
        if isinstance(size.type, ir.IndexType) and not perturb.is_constant(size):
            yield site.compare("sle", size, _LARGEST_SIZE), "is too large"


_Table = dict[str, Callable[[_Site, Any], Conditions]]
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
