"""Drop the loops of a tile that run once. Upstream's patterns for this leave strided buffers alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from imlir.shared.bindings import ir
from imlir.shared.syntax.types import DYNAMIC
from imlir.worker.ir.editing import replace
from imlir.worker.passes.tuned.building import Index, KernelBuilder
from imlir.worker.passes.tuned.structure import Access, Structured, Subscript


def drop(op: Structured) -> None:
    kept = [loop for loop, extent in enumerate(op.extents) if extent != 1]
    if len(kept) == len(op.extents):
        return
    at = KernelBuilder(op.op)
    extents = at.extents(op)
    accesses = {access.argument: access for access in op.accesses}
    maps = []
    for position, argument in enumerate(op.op.regions[0].blocks[0].arguments):
        subscripts: list[Subscript] = []
        if access := accesses.get(argument):
            subscripts = [{n: factor for n, factor in s.items() if n in kept} for s in access.subscripts]
            op.op.operands[position] = _narrowed(at, access, subscripts, extents)
        sums = (" + ".join(f"d{loop} * {factor}" for loop, factor in s.items()) for s in subscripts if s)
        maps.append(f"affine_map<({', '.join(f'd{loop}' for loop in kept)}) -> ({', '.join(sums)})>")
    kinds = op.op.attributes["iterator_types"]
    op.op.attributes["indexing_maps"] = ir.Attribute.parse(f"[{', '.join(maps)}]")
    op.op.attributes["iterator_types"] = ir.ArrayAttr.get([kinds[loop] for loop in kept])
    for counter in [inner for inner in op.body if inner.name == "linalg.index"]:
        if (loop := counter.attributes["dim"].value) in kept:
            counter.attributes["dim"] = ir.Attribute.parse(f"{kept.index(loop)} : i64")
        else:
            replace(counter, [at.constant(0)])


def _narrowed(at: KernelBuilder, access: Access, subscripts: Sequence[Subscript], extents: Sequence[Index]) -> Any:
    """A view of the part that the subscripts reach, without the dimensions that have none."""
    sizes = [sum(((extents[loop] - 1) * factor for loop, factor in s.items()), at.index(1)) for s in subscripts]
    kept = [axis for axis, subscript in enumerate(subscripts) if subscript]
    type_ = access.type.but(shape=tuple(sizes[axis].known for axis in kept))
    dynamic = [size.value for size in sizes if size.known is None]
    return at.value(
        "memref.subview",
        [access.value, *dynamic],
        str(type_.with_strides((access.strides[axis] for axis in kept), access.offset)),
        static_offsets=ir.DenseI64ArrayAttr.get([0] * len(sizes)),
        static_sizes=ir.DenseI64ArrayAttr.get([DYNAMIC if size.known is None else size.known for size in sizes]),
        static_strides=ir.DenseI64ArrayAttr.get([1] * len(sizes)),
        operandSegmentSizes=f"array<i32: 1, 0, {len(dynamic)}, 0>",
    )
