"""The pass `expand-tensor-ops`: the ops of the tensor dialect that upstream cannot give buffers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from imlir.shared import queries
from imlir.shared.syntax.types import Shaped, bit_width, is_float
from imlir.worker.ir.editing import replace_with_text, shaped_type


def run(module: Any) -> None:
    for op in queries.operations(module):
        if op.name in _SPELLINGS and all(shaped_type(value).shape is not None for value in op.operands):
            replace_with_text(op, _SPELLINGS[op.name](op))


def _size(name: str, value: str, type_: Shaped, axis: int) -> str:
    return f"%{name}_axis = arith.constant {axis} : index\n%{name} = tensor.dim {value}, %{name}_axis : {type_}\n"


def _generated(result: Shaped, like: Sequence[tuple[str, Shaped, int]], body: str) -> str:
    """`like` says where each size comes from. `body` makes `%element` from the indices `%i0`, `%i1` and so on."""
    dynamic = [axis for axis, size in enumerate(result.sizes) if size is None]
    return f"""{"".join(_size(f"size{axis}", *like[axis]) for axis in dynamic)}
        %r0 = tensor.generate {", ".join(f"%size{axis}" for axis in dynamic)} {{
        ^bb0({", ".join(f"{index}: index" for index in _indices(result))}):
          {body}
          tensor.yield %element : {result.element}
        }} : {result}"""


def _indices(type_: Shaped) -> list[str]:
    return [f"%i{axis}" for axis in range(len(type_.sizes))]


def _bitcast(op: Any) -> str:
    source, result = shaped_type(op.operands[0]), shaped_type(op.result)
    before, after = (t.element if is_float(t.element) else f"i{bit_width(t.element)}" for t in (source, result))
    body = f"""%given = tensor.extract %a0[{", ".join(_indices(source))}] : {source}
        %signless = builtin.unrealized_conversion_cast %given : {source.element} to {before}
        %cast = arith.bitcast %signless : {before} to {after}
        %element = builtin.unrealized_conversion_cast %cast : {after} to {result.element}"""
    return _generated(result, [("%a0", source, axis) for axis in range(len(source.sizes))], body)


class _Addressing:
    """How an element of `slices` finds its place in `whole`, by the coordinates in the operand `name`."""

    def __init__(self, op: Any, slices: Shaped, whole: Shaped, attribute: str) -> None:
        self.name, self.table = f"%a{len(op.operands) - 1}", shaped_type(op.operands[len(op.operands) - 1])
        self.picked = list(op.attributes[attribute])
        self.batch = len(self.table.sizes) - 1
        # `slices` may keep the picked axes, with the size 1, or drop them.
        keeps_all = len(slices.sizes) == self.batch + len(whole.sizes)
        self.kept = [axis for axis in range(len(whole.sizes)) if keeps_all or axis not in self.picked]
        indices = _indices(slices)
        place = dict(zip(self.kept, indices[self.batch :], strict=True)) | {axis: f"%at{axis}" for axis in self.picked}
        self.place = ", ".join(place[axis] for axis in range(len(whole.sizes)))
        self.lookup = "".join(self._coordinate(indices, column, axis) for column, axis in enumerate(self.picked))

    def _coordinate(self, indices: list[str], column: int, axis: int) -> str:
        cast = "builtin.unrealized_conversion_cast" if self.table.element == "index" else "arith.index_cast"
        row = ", ".join([*indices[: self.batch], f"%column{axis}"])
        return f"""%column{axis} = arith.constant {column} : index
            %raw{axis} = tensor.extract {self.name}[{row}] : {self.table}
            %at{axis} = {cast} %raw{axis} : {self.table.element} to index
        """


def _gather(op: Any) -> str:
    source, result = shaped_type(op.operands[0]), shaped_type(op.result)
    way = _Addressing(op, result, source, "gather_dims")
    like = [*((way.name, way.table, axis) for axis in range(way.batch)), *(("%a0", source, axis) for axis in way.kept)]
    return _generated(result, like, f"{way.lookup}%element = tensor.extract %a0[{way.place}] : {source}")


def _scatter(op: Any) -> str:
    updates, result = shaped_type(op.operands[0]), shaped_type(op.result)
    way, rank = _Addressing(op, updates, result, "scatter_dims"), len(updates.sizes)
    states = ["%a1", *(f"%state{axis}" for axis in range(rank))]
    text = f"""{way.lookup}%element = tensor.extract %a0[{", ".join(_indices(updates))}] : {updates}
        %r{rank} = tensor.insert %element into {states[rank]}[{way.place}] : {result}"""
    for axis in reversed(range(rank)):
        text = f"""{_size(f"size{axis}", "%a0", updates, axis)}
            %r{axis} = scf.for %i{axis} = %zero to %size{axis} step %one
                iter_args({states[axis + 1]} = {states[axis]}) -> {result} {{
              {text}
              scf.yield %r{axis + 1} : {result}
            }}"""
    return f"%zero = arith.constant 0 : index\n%one = arith.constant 1 : index\n{text}"


_SPELLINGS = {"tensor.bitcast": _bitcast, "tensor.gather": _gather, "tensor.scatter": _scatter}
