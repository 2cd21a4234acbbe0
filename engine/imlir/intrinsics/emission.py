"""One use of a named op: its run-time checks, its destination and its `linalg.generic`, through the generic op API."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from imlir.intrinsics import conversions, scalars
from imlir.intrinsics.comprehension import Access, Comprehension, Subscript
from imlir.intrinsics.derivation import SCALAR, Derivation
from imlir.intrinsics.loops import OUT, Dim, Size
from imlir.language import generic_ops
from imlir.language.builder import Builder
from imlir.language.insertion import Handle, is_array
from imlir.language.scope import check_usable
from imlir.shared.errors import Error, pointing_at
from imlir.shared.syntax.tokens import quoted
from imlir.shared.syntax.types import DYNAMIC, Shaped, shaped
from imlir.store.definitions import Slot

_INDEX_OPS = {"+": "arith.addi", "-": "arith.subi", "*": "arith.muli", "//": "arith.divsi", "min": "arith.minsi"}


class Emission:
    def __init__(self, builder: Builder, parsed: Comprehension, arguments: Mapping[str, Any]) -> None:
        self._builder = builder
        self._span = builder.call_sites[0]
        self._parsed = parsed
        self._sizes: dict[Size, Slot] = {}
        numbers = {name: given for name, given in arguments.items() if type(given) in (bool, int, float, complex)}
        accesses = {access.name: access for access in parsed.inputs}
        if arguments.get(OUT) is not None:
            accesses[OUT] = parsed.output
            numbers.pop(OUT, None)
        elif not parsed.starts_afresh:
            fix = f"pass `out=`, or write `{parsed.reduction}=!` to start from the identity"
            raise Error(f"`{parsed.reduction}=` needs a destination to accumulate into", parsed.assignment, help=fix)
        self._operands = {
            name: self._operand(name, arguments[name], access)
            for name, access in accesses.items()
            if name not in numbers
        }
        types = {name: _type_of(slot) for name, slot in self._operands.items()}
        self._derived = Derivation(parsed, types, numbers)
        self._loops = self._derived.loops
        kinds = {types[OUT].kind} if OUT in types else {type_.kind for type_ in types.values()} - {SCALAR}
        self._kind = "memref" if kinds == {"memref"} else "tensor"
        """linalg takes no mix of the two."""

    def run(self) -> Slot:
        derived = self._derived
        self._refuse_overlap()
        for left, predicate, right, message in self._loops.checks:
            attributes = {"predicate": {"eq": 0, "sle": 3}[predicate]}
            holds = self._op("arith.cmpi", [self._index(left), self._index(right)], "i1", attributes)
            self._op("cf.assert", [holds], None, {"msg": quoted(message)})
        alike = {name: self._of_our_kind(slot) for name, slot in self._operands.items()}
        destination = alike.get(OUT) or self._empty(self._loops.kept, derived.element)
        if self._parsed.reduction and self._parsed.starts_afresh:
            start = scalars.identity(self._parsed.reduction, derived.element)
            destination = self._into(destination, "linalg.fill", [self._constant(start, derived.element)])
        if 0 in self._loops.sizes.values():
            # There is nothing to compute, and linalg's verifier would take the last index to be -1.
            return destination
        inputs = [self._trimmed(name, alike[name], subscripts) for name, subscripts in derived.inputs]
        window = [self._empty(derived.window, "i8")] if derived.window else []
        structure = {
            "indexing_maps": derived.indexing_maps,
            "iterator_types": [f"#linalg.iterator_type<{each}>" for each in self._loops.iterator_types],
        }
        result = self._into(destination, "linalg.generic", [*inputs, *window], structure, [derived.region])
        for buffer in window if self._kind == "memref" else ():
            self._op("memref.dealloc", [buffer], None)
        return result

    def _operand(self, name: str, given: object, access: Access) -> Slot:
        if not isinstance(given, Handle) and not is_array(given):
            raise Error(f"`{name}` must be a value or an array, not a `{type(given).__name__}`", access.span)
        slot = generic_ops.operand(self._builder, given, self._span, name)
        check_usable(slot, self._builder.block, self._span, self._builder.store)
        type_ = _type_of(slot)
        if type_.shape is None:
            fix = f"give it one with `{type_.kind}.cast`"
            raise Error(f"`{name}` is a `{type_}`, and a named op must know the rank", access.span, help=fix)
        if type_.kind == "vector" or (name == OUT and type_.kind == SCALAR):
            raise Error(f"`{name}` must be a tensor or a memref, not a `{slot.type}`", access.span)
        with pointing_at(access.span):
            conversions.kind(type_.element)
        return slot

    def _refuse_overlap(self) -> None:
        """A buffer may be read and written by one op only if each element is read just before it is written."""
        maps = self._derived.indexing_maps
        for (name, subscripts), map_ in zip(self._derived.inputs, maps, strict=False):
            is_destination = self._kind == "memref" and self._operands[name] is self._operands.get(OUT)
            if is_destination and (map_ != maps[-1] or (self._parsed.reduction and self._parsed.starts_afresh)):
                place = subscripts[0].span if subscripts else self._parsed.assignment
                raise Error(f"`{name}` is the destination too, and would be overwritten before it is read", place)

    def _of_our_kind(self, slot: Slot) -> Slot:
        type_ = _type_of(slot)
        other = Shaped(self._kind, type_.shape, type_.element)
        if type_.kind in (SCALAR, self._kind):
            return slot
        if self._kind == "tensor":
            return self._op("bufferization.to_tensor", [slot], other, {"restrict": None})
        return self._op("bufferization.to_buffer", [slot], other, {"read_only": None})

    def _trimmed(self, name: str, slot: Slot, subscripts: Sequence[Subscript]) -> Slot:
        """linalg wants an axis that an index runs over alone to be exactly as long as its loop."""
        whole = [self._loops.size_of(name, axis) for axis in range(len(subscripts))]
        sizes = [
            self._loops.sizes[subscript.index] if subscript.index and (name, axis) in self._loops.inexact else size
            for axis, (subscript, size) in enumerate(zip(subscripts, whole, strict=True))
        ]
        if sizes == whole:
            return slot
        lists = {
            "static_offsets": [0] * len(sizes),
            "static_sizes": [size if isinstance(size, int) else DYNAMIC for size in sizes],
            "static_strides": [1] * len(sizes),
        }
        attributes = {key: f"array<i64: {', '.join(map(str, items))}>" for key, items in lists.items()}
        op = "tensor.extract_slice" if self._kind == "tensor" else "memref.subview"
        return self._op(op, [slot, [], self._dynamic(sizes), []], ..., attributes)

    def _empty(self, indices: Sequence[str], element: str) -> Slot:
        sizes = [self._loops.sizes[index] for index in indices]
        type_ = Shaped(self._kind, tuple(size if isinstance(size, int) else None for size in sizes), element)
        if self._kind == "tensor":
            return self._op("tensor.empty", self._dynamic(sizes), type_)
        return self._op("memref.alloc", [self._dynamic(sizes), []], type_)

    def _into(self, destination: Slot, name: str, inputs: Sequence[Slot], *rest: Any) -> Slot:
        """A linalg op gives a new tensor, but changes a buffer in place."""
        result = destination.type if self._kind == "tensor" else None
        return self._op(name, [inputs, [destination]], result, *rest) or destination

    def _dynamic(self, sizes: Sequence[Size]) -> list[Slot]:
        return [self._index(size) for size in sizes if not isinstance(size, int)]

    def _index(self, size: Size) -> Slot:
        if isinstance(size, int):
            return self._builder.index_constant(size, self._span) if size >= 0 else self._constant(size, "index")
        if size not in self._sizes and isinstance(size, Dim):
            source = self._operands[size.operand]
            self._sizes[size] = self._op(f"{_type_of(source).kind}.dim", [source, self._index(size.axis)], "index")
        elif size not in self._sizes and not isinstance(size, Dim):
            sides = [self._index(size.left), self._index(size.right)]
            self._sizes[size] = self._op(_INDEX_OPS[size.operator], sides, "index")
        return self._sizes[size]

    def _constant(self, number: float, element: str) -> Slot:
        return self._builder.constant(number, self._span, element)

    def _op(
        self,
        name: str,
        operands: Sequence[object],
        result: object,
        attributes: Mapping[str, object] | None = None,
        regions: Sequence[str] = (),
    ) -> Any:
        """`result` is a type, `None` for no result, or `...` for one whose type follows."""
        types = None if result is ... else [] if result is None else [str(result)]
        made = generic_ops.build(self._builder, self._span, name, operands, attributes or {}, types, regions, ())
        return made[0] if made else None


def _type_of(slot: Slot) -> Shaped:
    return shaped(str(slot.type)) or Shaped(SCALAR, (), str(slot.type))
