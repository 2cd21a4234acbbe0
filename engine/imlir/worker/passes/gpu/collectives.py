"""The pass `expand-gpu-collectives`. Upstream lowers these ops for few types; and now the emulator needs fewer ops."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.syntax.tokens import symbol_reference
from imlir.shared.syntax.types import bit_width, element_of, is_float
from imlir.worker.ir import editing
from imlir.worker.passes.gpu.building import GpuBuilder, Index, ancestors, body_of, known, ops_of, word_of
from imlir_runner.plans import MOST_THREADS

WARP = 32
Combine = Callable[[GpuBuilder, Any, Any], Any]


def run(module: Any) -> None:
    for op in [op for op in queries.operations(module) if op.name in _EXPANSIONS]:
        editing.replace(op, _EXPANSIONS[op.name](GpuBuilder(op), op))
    for op in queries.operations(module):
        if op.name == "gpu.shuffle" and word_of(op.attributes["mode"]) == "up" and known(op.operands[2]) != WARP:
            editing.replace(op, _shuffled_up(GpuBuilder(op), op))
    for op in queries.operations(module):
        if op.name == "gpu.shuffle" and str(op.results[0].type) not in ("i32", "f32"):
            editing.replace(op, _shuffled_in_words(GpuBuilder(op), op))


def over_block(at: GpuBuilder, anchor: Any, value: Any, active: Index, combine: Combine) -> Any:
    """A tree over the values of the first `active` threads. Every thread must come here, and gets the result."""
    scratch, me = _scratch(at, anchor, value.type), at.thread_number()
    at.store(value, scratch, me)
    at.barrier()

    def add(at: GpuBuilder, partner: Any) -> None:
        at.store(combine(at, at.load(scratch, me), at.load(scratch, partner)), scratch, me)

    def level(at: GpuBuilder, depth: Any) -> None:
        half = at.math("shrui", at.constant(MOST_THREADS // 2), depth)
        partner = at.math("addi", me, half)
        at.branch(
            at.holds("ult", partner, at.math("minsi", active, at.math("muli", half, 2))), lambda at: add(at, partner)
        )
        at.barrier()

    levels = MOST_THREADS.bit_length() - 1
    at.loop(levels - (active - 1).bit_length() if isinstance(active, int) else 0, levels, 1, level)
    total = at.load(scratch, 0)
    at.barrier()
    return total


def _scratch(at: GpuBuilder, anchor: Any, element: Any) -> Any:
    home = next(op for op in ancestors(anchor) if op.name in ("gpu.module", "builtin.module"))
    name, type_ = f"scratch_{element}", f"memref<{MOST_THREADS}x{element}, #gpu.address_space<workgroup>>"
    if name not in ir.SymbolTable(home):
        declare_global(GpuBuilder(ops_of(body_of(home))[0]), name, type_)
    return at.value("memref.get_global", [], type_, name=symbol_reference(name))


def declare_global(at: GpuBuilder, name: str, type_: Any) -> None:
    names = {"sym_name": ir.StringAttr.get(name), "sym_visibility": '"private"'}
    at.op("memref.global", type=str(type_), initial_value="unit", alignment="16 : i64", **names)


def _combine(op: Any) -> Combine:
    if "op" not in op.attributes:
        return lambda at, *pair: at.inline(body_of(op), pair)[0]
    word = word_of(op.attributes["op"])
    suffix = "f" if is_float(element_of(str(op.result.type))) else "i"
    name = f"arith.{word}{suffix if word in ('add', 'mul', 'and', 'or', 'xor') else ''}"
    return lambda at, *pair: at.value(name, pair, op.result.type)


def _all_reduce(at: GpuBuilder, op: Any) -> list[Any]:
    return [over_block(at, op, op.operands[0], at.block_size(), _combine(op))]


def _lane(at: GpuBuilder) -> Any:
    return at.math("remui", at.thread_number(), WARP)


def _lanes_present(at: GpuBuilder) -> Any:
    """Fewer than a warp's, in the last warp of some blocks."""
    first = at.math("subi", at.thread_number(), _lane(at))
    return at.math("minsi", at.math("subi", at.block_size(), first), WARP)


def _shuffle(at: GpuBuilder, mode: str, value: Any, offset: Index, width: Index) -> Any:
    words = [at.value("arith.index_cast", [at.index(number)], "i32") for number in (offset, width)]
    return at.op("gpu.shuffle", [value, *words], [value.type, "i1"], mode=f"#gpu<shuffle_mode {mode}>").results


def _subgroup_reduce(at: GpuBuilder, op: Any) -> list[Any]:
    """A butterfly, after which the first lane of each cluster is right even if some lanes are absent."""
    size, stride = (
        op.attributes[name].value if name in op.attributes else default
        for name, default in (("cluster_size", WARP), ("cluster_stride", 1))
    )
    value, width, combine = op.operands[0], _lanes_present(at), _combine(op)
    lane = _lane(at)
    for step in range(size.bit_length() - 1):
        other, _ = _shuffle(at, "xor", value, stride << step, width)
        is_present = at.holds("ult", at.math("xori", lane, stride << step), width)
        value = at.select(is_present, combine(at, value, other), value)
    return [_shuffle(at, "idx", value, at.math("andi", lane, ~((size - 1) * stride)), width)[0]]


def _broadcast(at: GpuBuilder, op: Any) -> list[Any]:
    value, *lane = op.operands
    source = at.value("arith.index_cast", lane, "index") if lane else 0
    return [_shuffle(at, "idx", value, source, _lanes_present(at))[0]]


def _rotate(at: GpuBuilder, op: Any) -> list[Any]:
    offset, width = (op.attributes[name].value for name in ("offset", "width"))
    lane = _lane(at)
    moved = at.math("andi", at.math("addi", lane, offset), width - 1)
    source = at.math("addi", moved, at.math("andi", lane, -width))
    return [_shuffle(at, "idx", op.operands[0], source, width)[0], at.holds("ult", lane, width)]


def _shuffled_up(at: GpuBuilder, op: Any) -> list[Any]:
    """For part of a warp, upstream tells the hardware that the last lanes take part, where the op says the first."""
    distance, width = (at.value("arith.index_cast", [number], "index") for number in list(op.operands)[1:])
    lane = _lane(at)
    is_valid = at.holds("sle", distance, lane)
    source = at.select(is_valid, at.math("subi", lane, distance), lane)
    return [_shuffle(at, "idx", op.operands[0], source, width)[0], is_valid]


def _shuffled_in_words(at: GpuBuilder, op: Any) -> list[Any]:
    """The hardware moves 32 bits at a time."""
    value, *rest = op.operands
    is_vector = isinstance(value.type, ir.VectorType)
    bits = bit_width(element_of(str(value.type))) * math.prod(value.type.shape if is_vector else ())
    whole, words = f"i{bits}", -(-bits // 32)

    def cast(name: str, value: Any, type_: Any) -> Any:
        return value if str(value.type) == str(type_) else at.value(name, [value], type_)

    bitcast = "llvm.bitcast" if is_vector else "arith.index_cast" if str(value.type) == "index" else "arith.bitcast"
    wide = cast("arith.extui", cast(bitcast, value, whole), f"i{32 * words}")
    result = at.constant(0, wide.type)
    for word in range(words):
        shift = at.constant(32 * word, wide.type)
        part = cast("arith.trunci", at.value("arith.shrui", [wide, shift], wide.type), "i32")
        moved, is_valid = at.op("gpu.shuffle", [part, *rest], ["i32", "i1"], mode=op.attributes["mode"]).results
        placed = at.value("arith.shli", [cast("arith.extui", moved, wide.type), shift], wide.type)
        result = at.value("arith.ori", [result, placed], wide.type)
    return [cast(bitcast, cast("arith.trunci", result, whole), value.type), is_valid]


def _global_id(at: GpuBuilder, op: Any) -> list[Any]:
    block, size, thread = (
        at.coordinate(name, word_of(op.attributes["dimension"])) for name in ("block_id", "block_dim", "thread_id")
    )
    return [at.math("addi", at.math("muli", block, size), thread)]


_EXPANSIONS: dict[str, Callable[[GpuBuilder, Any], list[Any]]] = {
    "gpu.all_reduce": _all_reduce,
    "gpu.subgroup_reduce": _subgroup_reduce,
    "gpu.subgroup_broadcast": _broadcast,
    "gpu.rotate": _rotate,
    "gpu.global_id": _global_id,
    "gpu.lane_id": lambda at, op: [_lane(at)],
    "gpu.subgroup_id": lambda at, op: [at.math("divui", at.thread_number(), WARP)],
    "gpu.num_subgroups": lambda at, op: [at.ceil_divided(at.block_size(), WARP)],
    "gpu.subgroup_size": lambda at, op: [at.constant(WARP)],
}
