"""The pass `expand-gpu-collectives`. Upstream lowers these ops for few types; and now the emulator needs fewer ops."""

from __future__ import annotations

import math
from collections.abc import Callable

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.ir_types import Module, Operation, Type, Value
from imlir.worker.ir import editing
from imlir.worker.ir.builder import Builder, Index, Operand
from imlir_runner.plans import MOST_THREADS

WARP = 32
Combine = Callable[[Value, Value], Value]


def run(module: Module) -> None:
    for op in [op for op in queries.operations(module) if op.name in _EXPANSIONS]:
        editing.replace(op, [_EXPANSIONS[op.name](Builder(op), op)])
    for op in queries.operations(module):
        if op.name == "gpu.rotate":
            editing.replace(op, _rotated(Builder(op), op))
        elif op.name == "gpu.shuffle" and _is_up_in_part_of_a_warp(op):
            editing.replace(op, _shuffled_up(Builder(op), op))
    for op in queries.operations(module):
        if op.name == "gpu.shuffle" and not queries.is_one_of(op.results[0].type, "i32", "f32"):
            editing.replace(op, _shuffled_in_words(Builder(op), op))


def over_block(at: Builder, anchor: Operation, value: Value, active: Index, combine: Combine) -> Value:
    """A tree over the values of the first `active` threads. Every thread must come here, and gets the result."""
    home = next(op for op in queries.ancestors(anchor) if op.name in ("gpu.module", "builtin.module"))
    type_ = f"memref<{MOST_THREADS}x{value.type}, #gpu.address_space<workgroup>>"
    scratch, me = get_global(at, home, f"scratch_{value.type}", type_), _thread_number(at)
    at.store(value, scratch, me)
    at.op("gpu.barrier")
    levels = MOST_THREADS.bit_length() - 1
    with at.loop(0 if active.known is None else levels - (active.known - 1).bit_length(), levels) as depth:
        half = at.index(MOST_THREADS // 2).arith("shrui", depth)
        partner = me + half
        at.branch(
            at.holds(partner, "ult", active.at_most(half * 2)),
            lambda: at.store(combine(at.load(scratch, me), at.load(scratch, partner)), scratch, me),
        )
        at.op("gpu.barrier")
    total = at.load(scratch, 0)
    at.op("gpu.barrier")
    return total


def get_global(at: Builder, home: Operation, name: str, type_: Type | str) -> Value:
    """It is declared in the module `home` when first asked for."""
    if name not in ir.SymbolTable(home):
        names = {"sym_name": ir.StringAttr.get(name), "sym_visibility": '"private"'}
        Builder(queries.ops_in(home)[0]).op(
            "memref.global", type=str(type_), initial_value="unit", alignment="16", **names
        )
    return at.value("memref.get_global", [], type_, name=ir.FlatSymbolRefAttr.get(name))


def _coordinate(at: Builder, name: str, axis: str) -> Index:
    """Such as `thread_id` or `block_dim`."""
    return at.index(at.value(f"gpu.{name}", [], "index", dimension=f"#gpu<dim {axis}>"))


def _thread_number(at: Builder) -> Index:
    """Within its block. Warps are cut from this order."""
    number = _coordinate(at, "thread_id", "z")
    for axis in "yx":
        number = number * _coordinate(at, "block_dim", axis) + _coordinate(at, "thread_id", axis)
    return number


def _block_size(at: Builder) -> Index:
    return math.prod((_coordinate(at, "block_dim", axis) for axis in "xyz"), start=at.index(1))


def _combine(at: Builder, op: Operation) -> Combine:
    if "op" not in op.attributes:
        return lambda *pair: at.inline(queries.body_of(op), pair)[0]
    word = queries.enum_word(op.attributes["op"])
    suffix = "f" if queries.is_float(queries.element_type(op.result.type)) else "i"
    name = f"arith.{word}{suffix if word in ('add', 'mul', 'and', 'or', 'xor') else ''}"
    return lambda *pair: at.value(name, pair, op.result.type)


def _lane(at: Builder) -> Index:
    return _thread_number(at) % WARP


def _lanes_present(at: Builder) -> Index:
    """Fewer than a warp's, in the last warp of some blocks."""
    return (_block_size(at) - (_thread_number(at) - _lane(at))).at_most(WARP)


def _shuffle(at: Builder, mode: str, value: Value, offset: Operand, width: Operand) -> Value:
    words = [at.value("arith.index_cast", [number], "i32") for number in (offset, width)]
    return at.op("gpu.shuffle", [value, *words], [value.type, "i1"], mode=f"#gpu<shuffle_mode {mode}>").results[0]


def _subgroup_reduce(at: Builder, op: Operation) -> Value:
    """A butterfly, after which the first lane of each cluster is right even if some lanes are absent."""
    size, stride = (
        op.attributes[name].value if name in op.attributes else default
        for name, default in (("cluster_size", WARP), ("cluster_stride", 1))
    )
    value, width, combine, lane = op.operands[0], _lanes_present(at), _combine(at, op), _lane(at)
    for step in range(size.bit_length() - 1):
        other = _shuffle(at, "xor", value, stride << step, width)
        value = at.select(at.holds(lane.arith("xori", stride << step), "ult", width), combine(value, other), value)
    return _shuffle(at, "idx", value, lane.arith("andi", ~((size - 1) * stride)), width)


def _broadcast(at: Builder, op: Operation) -> Value:
    value, *lane = op.operands
    return _shuffle(at, "idx", value, at.value("arith.index_cast", lane, "index") if lane else 0, _lanes_present(at))


def _rotated(at: Builder, op: Operation) -> list[Value]:
    offset, width = (op.attributes[name].value for name in ("offset", "width"))
    lane = _lane(at)
    source = (lane + offset).arith("andi", width - 1) + lane.arith("andi", -width)
    return [_shuffle(at, "idx", op.operands[0], source, width), at.holds(lane, "ult", width)]


def _is_up_in_part_of_a_warp(op: Operation) -> bool:
    return queries.enum_word(op.attributes["mode"]) == "up" and queries.constant_value(op.operands[2]) != WARP


def _shuffled_up(at: Builder, op: Operation) -> list[Value]:
    """For part of a warp, upstream tells the hardware that the last lanes take part, where the op says the first."""
    distance, width = (at.value("arith.index_cast", [number], "index") for number in list(op.operands)[1:])
    lane = _lane(at)
    is_valid = at.holds(distance, "sle", lane)
    return [_shuffle(at, "idx", op.operands[0], at.select(is_valid, lane - distance, lane), width), is_valid]


def _shuffled_in_words(at: Builder, op: Operation) -> list[Value]:
    """The hardware moves 32 bits at a time."""
    value, *rest = op.operands
    is_vector, is_index = isinstance(value.type, ir.VectorType), isinstance(value.type, ir.IndexType)
    bits = queries.bit_width(value.type) * math.prod(value.type.shape if is_vector else ())
    whole, words = f"i{bits}", -(-bits // 32)

    def cast(name: str, value: Value, type_: Type | str) -> Value:
        return value if value.type == queries.as_type(type_) else at.value(name, [value], type_)

    bitcast = "llvm.bitcast" if is_vector else "arith.index_cast" if is_index else "arith.bitcast"
    wide = cast("arith.extui", cast(bitcast, value, whole), f"i{32 * words}")
    result = at.constant(0, wide.type)
    for word in range(words):
        shift = at.constant(32 * word, wide.type)
        part = cast("arith.trunci", at.value("arith.shrui", [wide, shift], wide.type), "i32")
        moved, is_valid = at.op("gpu.shuffle", [part, *rest], ["i32", "i1"], mode=op.attributes["mode"]).results
        placed = at.value("arith.shli", [cast("arith.extui", moved, wide.type), shift], wide.type)
        result = at.value("arith.ori", [result, placed], wide.type)
    return [cast(bitcast, cast("arith.trunci", result, whole), value.type), is_valid]


def _global_id(at: Builder, op: Operation) -> Value:
    axis = queries.enum_word(op.attributes["dimension"])
    block, size, thread = (_coordinate(at, name, axis) for name in ("block_id", "block_dim", "thread_id"))
    return (block * size + thread).value


_EXPANSIONS: dict[str, Callable[[Builder, Operation], Value]] = {
    "gpu.all_reduce": lambda at, op: over_block(at, op, op.operands[0], _block_size(at), _combine(at, op)),
    "gpu.subgroup_reduce": _subgroup_reduce,
    "gpu.subgroup_broadcast": _broadcast,
    "gpu.global_id": _global_id,
    "gpu.lane_id": lambda at, op: _lane(at).value,
    "gpu.subgroup_id": lambda at, op: (_thread_number(at) // WARP).value,
    "gpu.num_subgroups": lambda at, op: _block_size(at).ceildiv(WARP).value,
    "gpu.subgroup_size": lambda at, op: at.constant(WARP),
}
