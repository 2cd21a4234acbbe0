"""The shadows of values that ops compute, and where poison starts."""

from __future__ import annotations

import functools
import re

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.ir_types import Operation, Value
from imlir.worker.passes import checks
from imlir.worker.passes.instrument import guards
from imlir.worker.passes.instrument.sanitizer.emitter import Emitter, Shadow, lanes, shadow_type, shape_of

_LANEWISE = re.compile(
    r"(arith|math|complex|index)\..*|affine\.(apply|min|max|(de)?linearize_index)|vector\.fma"
    r"|llvm\.(f?(add|sub|mul|div|rem|neg|cmp)|[su](div|rem|itofp)|and|or|xor|shl|[al]shr|icmp|select|[sz]ext|trunc"
    r"|fp(ext|trunc|to[su]i)|bitcast|getelementptr|inttoptr|ptrtoint"
    r"|intr\.(?!masked|vector|vp|matrix|mem|stack|coro|lifetime|get\.|assume|prefetch|va).*)"
    r"|builtin\.unrealized_conversion_cast"
)
_REDUCTION = re.compile(r"vector\.reduction|llvm\.intr\.vector\.reduce\..*")
_PRODUCTS = ("vector.contract", "vector.outerproduct", "vector.multi_reduction", "llvm.intr.matrix.multiply")
_MOVES = {
    **{
        f"vector.{name}": 1
        for name in ("broadcast", "extract", "shape_cast", "transpose", "extract_strided_slice", "to_elements")
    },
    **{f"vector.{name}": 2 for name in ("insert", "insert_strided_slice", "shuffle", "interleave")},
    "vector.deinterleave": 1,
    "vector.from_elements": None,
    "llvm.extractelement": 1,
    "llvm.insertelement": 2,
    "llvm.shufflevector": 2,
}
"""Ops that only move lanes, each with how many of its first operands hold data. The same op moves the shadows."""
_POISON = ("ub.poison", "llvm.mlir.poison", "llvm.mlir.undef")
_ON_ADDRESSES = ("llvm.add", "llvm.sub", "llvm.mul")
_ABSORBING = {"arith.andi": 0, "llvm.and": 0, "arith.ori": -1, "llvm.or": -1}
_PROMISES = ("fastmath", "fastmathFlags", "overflowFlags", "isExact", "nonNeg", "isDisjoint")


def is_lanewise(op: Operation) -> bool:
    """Each lane of its results depends on that lane of its operands. A call of a math library counts."""
    return bool(_LANEWISE.fullmatch(op.name)) or (op.name in ("llvm.call", "func.call") and is_math_call(op))


def is_math_call(op: Operation) -> bool:
    if len(op.results) != 1 or not op.operands or "callee" not in op.attributes:
        return False
    if not all(queries.is_float(value.type) for value in (*op.operands, *op.results)):
        return False
    module = next(outer for outer in queries.ancestors(op) if outer.name == "builtin.module")
    return not queries.blocks_of(ir.SymbolTable(module)[op.attributes["callee"].value].operation)


def combines_lanes(op: Operation) -> bool:
    return op.name in _PRODUCTS or bool(_REDUCTION.fullmatch(op.name))


def follow(before: Emitter, after: Emitter) -> None:
    """Give the subject's results their shadows. Where it is not known how, they are sound."""
    op, shadows = before.subject, before.state.shadows
    if op.name in ("llvm.insertvalue", "llvm.extractvalue"):
        if op.name == "llvm.extractvalue":
            shadows[op.result] = members(before, op.operands[0]).get(tuple(op.attributes["position"]))
        return
    if not op.results or not all(map(shadow_type, op.results.types)):
        return
    if op.name in _POISON:
        shadows[op.result] = after.spread(after.record("poison", "is poison", []), op.result.type)
        _freeze(after, op.result)
        return
    shadows.update(zip(op.results, _inherited(before), strict=True))
    # Lowering promises that its own arithmetic on addresses does not overflow. The bounds are checked instead.
    is_address = op.name in _ON_ADDRESSES and not before.state.sites.of(op).name.startswith(("arith.", "llvm."))
    if not is_address and (conditions := guards.poison_conditions(op)):
        for holds, words in conditions:
            for result in op.results:
                shadows[result] = _poisoned(before, result, holds, words)
        # LLVM must not reason from the poison, or it would drop the checks of what follows.
        for name in _PROMISES:
            if name in op.attributes:
                del op.attributes[name]
        for result in op.results:
            _freeze(after, result)


def members(at: Emitter, aggregate: Value) -> dict[tuple[int, ...], Shadow]:
    """The shadows of what a chain of `llvm.insertvalue` has put in a struct or an array, by position."""
    found: dict[tuple[int, ...], Shadow] = {}
    while op := queries.producer(aggregate, "llvm.insertvalue"):
        aggregate, member = op.operands
        position = tuple(op.attributes["position"])
        if not any(position[: len(later)] == later for later in found):
            found[position] = at.shadow(member)
    return found


def _freeze(after: Emitter, value: Value) -> None:
    element, shape = queries.element_type(value.type), shape_of(value.type)
    is_llvm_type = isinstance(element, ir.IntegerType) or queries.is_one_of(element, "f16", "bf16", "f32", "f64")
    if is_llvm_type and (shape is None or len(shape) == 1):
        frozen = after.op("llvm.freeze", [value], [value.type])
        frozen.location = after.subject.location
        value.replace_all_uses_except(frozen.result, frozen)
        after.state.shadows[frozen.result] = after.shadow(value)


def _poisoned(at: Emitter, result: Value, holds: Value, words: str) -> Value:
    fault, sound = at.negated(holds), checks.everywhere(at, holds)
    operands = list(at.subject.operands)
    (record,) = at.branch(
        sound, lambda: [at.constant(0, "i32")], lambda: [at.record("poison", words, operands, fault)], ["i32"]
    )
    inherited = at.made(at.shadow(result), result.type)
    # An operand that is already wrong is the cause.
    is_new = at.binary(
        "andi",
        fault if shape_of(fault.type) == shape_of(result.type) else at.spread(at.negated(sound), result.type),
        at.holds(at.spread(_cause(at, inherited), result.type), "eq", 0),
    )
    return at.select(is_new, at.spread(record, result.type), inherited)


def _cause(at: Emitter, inherited: Value) -> Value:
    """A lane that is moved from out of bounds has no shadow."""
    return at.constant(0, "i32") if at.subject.name in _MOVES else inherited


def _inherited(at: Emitter) -> list[Shadow]:
    op = at.subject
    shadows = [at.shadow(value) for value in op.operands]
    if all(shadow is None for shadow in shadows):
        return [None] * len(op.results)
    if op.name in _MOVES:
        return _moved(at)
    if op.name in ("arith.select", "llvm.select"):
        flag, *sides = op.operands
        chosen = at.select(flag, *(at.made(at.shadow(side), side.type) for side in sides))
        return [at.joined([chosen, shadows[0]], op.result.type)]
    if op.name in _ABSORBING:
        return [_unless_absorbed(at)]
    if _REDUCTION.fullmatch(op.name):
        return [at.joined([at.reduced(s, "maxui") for s in shadows if s is not None], op.result.type)]
    if is_lanewise(op) and len({shape_of(v.type) for v in (*op.operands, *op.results)} - {None}) <= 1:
        are_alike = [
            shape_of(t) is not None or not any(shape_of(v.type) for v in op.operands) for t in op.results.types
        ]
        return [at.joined(shadows, t) if ok else None for t, ok in zip(op.results.types, are_alike, strict=True)]
    if op.name in (*_PRODUCTS, "vector.bitcast"):
        # Which lanes meet is not worked out: a factor counts only if all of it is wrong.
        wholes = [at.reduced(shadow, "minui") for shadow in shadows if shadow is not None]
        has_sum = len(op.operands) == (2 if op.name == "vector.multi_reduction" else 3)
        return [at.joined([*wholes, shadows[-1] if has_sum else None], op.result.type)]
    return [None] * len(op.results)


def _moved(at: Emitter) -> list[Shadow]:
    op = at.subject
    count = _MOVES[op.name] or len(op.operands)
    data, positions = list(op.operands)[:count], list(op.operands)[count:]
    attributes = dict(op.attributes.items())
    if "mask" in attributes:  # A lane of -1 would make the shadow itself poison.
        array = ir.DenseI32ArrayAttr if op.name.startswith("llvm.") else ir.DenseI64ArrayAttr
        attributes["mask"] = array.get([max(lane, 0) for lane in attributes["mask"]])
    if op.name.startswith("llvm.") and positions:
        limit = at.constant(lanes(op.operands[0].type) - 1, positions[0].type)
        positions = [at.binary("minui", positions[0], limit)]
    elif "static_position" in attributes and -1 in list(attributes["static_position"]):
        return [None]
    operands = [*(at.made(at.shadow(value), value.type) for value in data), *positions]
    types = [queries.with_element(type_, "i32") for type_ in op.results.types]
    return list(at.op(op.name, operands, types, **attributes).results)


def _unless_absorbed(at: Emitter) -> Value:
    """A sound `false` decides an `and`, and a sound `true` an `or`."""
    op, type_ = at.subject, at.subject.result.type
    shadows = [at.made(at.shadow(value), type_) for value in op.operands]
    decides = [
        at.binary("andi", at.holds(value, "eq", _ABSORBING[op.name]), at.holds(shadow, "eq", 0))
        for value, shadow in zip(op.operands, shadows, strict=True)
    ]
    is_decided = functools.reduce(functools.partial(at.binary, "ori"), decides)
    return at.select(is_decided, at.made(None, type_), at.binary("maxui", *shadows))
