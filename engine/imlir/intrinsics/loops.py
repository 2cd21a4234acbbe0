"""The loops of a comprehension, for operands of known ranks: their sizes, and what must hold of the operands'."""

from __future__ import annotations

import operator
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from imlir.intrinsics.comprehension import ANY_RANK, Access, Comprehension, Subscript
from imlir.shared.errors import Error, Note, Span, counted
from imlir.shared.syntax.types import Shape

OUT = "out"
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "min": min}


@dataclass(frozen=True)
class Dim:
    """The size of an operand's axis, where it is dynamic."""

    operand: str
    axis: int

    def __str__(self) -> str:
        return f"{self.operand}.shape[{self.axis}]"


@dataclass(frozen=True, eq=False)
class Formula:
    operator: str
    left: Size
    right: Size

    def __str__(self) -> str:
        if self.operator == "min":
            return f"min({self.left}, {self.right})"
        left, right = (f"({side})" if isinstance(side, Formula) else side for side in (self.left, self.right))
        return f"{self.left if self.operator in '+-' else left} {self.operator} {right}"


Size = int | Dim | Formula


class Check(NamedTuple):
    """A relation between sizes, one of which is known only at run time."""

    left: Size
    predicate: str
    """`eq` or `sle`."""
    right: Size
    message: str


class Use(NamedTuple):
    """One subscript of one access."""

    operand: str
    axis: int
    subscript: Subscript


class Loops:
    """Each loop counts from 0. `shapes` has an entry for each operand, and for `out` if that is given.

    Those among `scalars` may stand where `...` does, whatever its rank.
    """

    def __init__(self, parsed: Comprehension, shapes: Mapping[str, Shape], scalars: Container[str] = ()) -> None:
        self.starts = {index: span.start for index, (span, _) in parsed.ranges.items()}
        self.sizes: dict[str, Size] = {index: len(span) for index, (span, _) in parsed.ranges.items()}
        self.checks: list[Check] = []
        self.inexact: set[tuple[str, int]] = set()
        """The axes of operands that may be longer than their loops."""
        self._shapes = shapes
        self._scalars = scalars
        self._places = {index: place for index, (_, place) in parsed.ranges.items()}
        out = Access(OUT, parsed.output.subscripts, parsed.output.span)
        given = [*parsed.inputs, *([out] if OUT in shapes else [])]
        self._any_rank = [f"{ANY_RANK}{axis}" for axis in range(self._rank_of_dots(given, parsed.output))]
        self.indices = [each for index in parsed.indices for each in (self._any_rank if index == ANY_RANK else [index])]
        self.output = self.subscripts(out)
        self.kept = [str(subscript.index) for subscript in self.output]
        self._infer(self._uses(parsed.inputs), self._uses([out]) if OUT in shapes else [])
        for use in self._uses([out, *parsed.inputs]):
            for index in (index for index, _ in use.subscript.terms if index not in self.sizes):
                fix = f"add `where {index} in 0:<size>`{', or pass `out=`' if index in self.kept else ''}"
                raise Error(f"the range of `{index}` does not follow from the operands", use.subscript.span, help=fix)

    def subscripts(self, access: Access) -> list[Subscript]:
        """One for each axis, in terms of the loops."""
        found = []
        for each in () if access.name in self._scalars else access.subscripts:
            if each.index == ANY_RANK:
                found += [Subscript(((index, 1),), 0, each.span) for index in self._any_rank]
            else:
                shift = sum(factor * self.starts.get(index, 0) for index, factor in each.terms)
                found.append(Subscript(each.terms, each.offset + shift, each.span))
        return found

    def indexing_map(self, subscripts: Sequence[Subscript]) -> str:
        names = {index: f"d{at}" for at, index in enumerate(self.indices)}
        results = []
        for subscript in subscripts:
            parts = [names[index] + (f" * {factor}" if factor != 1 else "") for index, factor in subscript.terms]
            results.append(" + ".join([*parts, str(subscript.offset)] if subscript.offset or not parts else parts))
        return f"affine_map<({', '.join(names.values())}) -> ({', '.join(results)})>"

    @property
    def iterator_types(self) -> list[str]:
        return ["parallel" if index in self.kept else "reduction" for index in self.indices]

    def size_of(self, operand: str, axis: int) -> Size:
        size = self._shapes[operand][axis]
        return Dim(operand, axis) if size is None else size

    def _rank_of_dots(self, accesses: Sequence[Access], output: Access) -> int:
        ranks: dict[int, Access] = {}
        for access in accesses:
            rank, has_dots = len(self._shapes[access.name]), ANY_RANK in access.indices
            written = len(access.subscripts) - has_dots
            if rank < written or (rank > written and not has_dots):
                raise Error(f"`{access.name}` has rank {rank}, but {counted(written, 'subscript')}", access.span)
            if has_dots and access.name not in self._scalars:
                ranks.setdefault(rank - written, access)
        if len(ranks) > 1:
            (one, first), (other, second) = list(ranks.items())[:2]
            axes = counted(one, "axis", "axes")
            raise Error(f"`...` stands for {axes} of `{first.name}`, but {other} of `{second.name}`", second.span)
        if ANY_RANK in output.indices and not any(ANY_RANK in access.indices for access in accesses):
            raise Error("the rank of `...` does not follow from the operands", output.span, help="pass `out=`")
        return next(iter(ranks), 0)

    def _uses(self, accesses: Sequence[Access]) -> list[Use]:
        uses = (Use(access.name, *each) for access in accesses for each in enumerate(self.subscripts(access)))
        return list({(use.operand, use.axis, use.subscript.terms, use.subscript.offset): use for use in uses}.values())

    def _infer(self, inputs: Sequence[Use], outputs: Sequence[Use]) -> None:
        """An index that is a whole subscript runs over its axis. Any other runs as far as stays in bounds."""
        # In `A(i + 1) - A(i)` the second subscript is only a bound, and so is one whose index has a `where`.
        whole = [use for use in inputs if use.subscript.index not in (None, *self.starts)]
        exact = [use for use in whole if all(u.subscript.index for u in inputs if u[:2] == use[:2])]
        bounds = [use for use in inputs if use not in exact]
        self.inexact = {(use.operand, use.axis) for use in bounds}
        for use in exact:
            self._equate(use)
        fitted = list(self._fit(bounds))
        for use in outputs:
            self._equate(use)
        fitted += self._fit(bounds)
        for use in bounds:
            if all(index in self.sizes for index, _ in use.subscript.terms):
                self._check_bounds(use, is_fitted=use in fitted)

    def _equate(self, use: Use) -> None:
        index, size = str(use.subscript.index), self.size_of(use.operand, use.axis)
        known, place = self.sizes.setdefault(index, size), self._places.setdefault(index, use.subscript.span)
        name = ANY_RANK if index.startswith(ANY_RANK) else index
        message = f"the sizes for `{name}` disagree: axis {use.axis} of `{use.operand}`"
        if isinstance(known, int) and isinstance(size, int) and known != size:
            notes = [Note(f"{known} follows from here", place)]
            raise Error(f"{message} has {size}, not {known}", use.subscript.span, notes=notes)
        self._require(Check(known, "eq", size, f"{message} is not {known}"), use.subscript.span)
        if isinstance(size, int) and not isinstance(known, int):
            self.sizes[index], self._places[index] = size, use.subscript.span

    def _fit(self, uses: Sequence[Use]) -> Iterator[Use]:
        """Solve the subscripts with one unknown index, round by round. Yields those that it has solved."""
        while True:
            found: dict[str, Size] = {}
            for use in uses:
                unknown = [term for term in use.subscript.terms if term[0] not in self.sizes]
                if len(unknown) != 1:
                    continue
                ((index, factor),) = unknown
                lowest, highest = self._extremes(use.subscript)
                room = _formula("-", _formula("-", self.size_of(use.operand, use.axis), highest), 1)
                room = room if factor > 0 else lowest
                self._require(Check(0, "sle", room, self._outside(use, is_below=factor < 0)), use.subscript.span)
                size = _formula("+", _formula("//", room, abs(factor)), 1)
                found[index] = _formula("min", found.get(index, size), size)
                self._places.setdefault(index, use.subscript.span)
                yield from [use] if factor > 0 else []
            if not found:
                return
            self.sizes |= found

    def _extremes(self, subscript: Subscript) -> tuple[Size, Size]:
        """Its lowest and highest value, with the indices that have no range yet at 0."""
        extremes: list[Size] = [subscript.offset, subscript.offset]
        for index, factor in subscript.terms:
            reach = _formula("*", _formula("-", self.sizes.get(index, 1), 1), factor)
            extremes[factor > 0] = _formula("+", reach, extremes[factor > 0])
        return extremes[0], extremes[1]

    def _check_bounds(self, use: Use, is_fitted: bool) -> None:
        lowest, highest = self._extremes(use.subscript)
        self._require(Check(0, "sle", lowest, self._outside(use, is_below=True)), use.subscript.span)
        if not is_fitted:
            size = self.size_of(use.operand, use.axis)
            check = Check(_formula("+", highest, 1), "sle", size, self._outside(use, is_below=False))
            self._require(check, use.subscript.span)

    def _outside(self, use: Use, is_below: bool) -> str:
        span, size = use.subscript.span, self._shapes[use.operand][use.axis]
        text = str(span.text)[span.column - 1 :][: span.width]
        message = f"`{text}` reaches {'before the start' if is_below else 'past the end'} of axis {use.axis}"
        return f"{message} of `{use.operand}`{'' if is_below or size is None else f', whose size is {size}'}"

    def _require(self, check: Check, span: Span) -> None:
        if isinstance(check.left, int) and isinstance(check.right, int):
            if check.left > check.right:
                raise Error(check.message, span)
        elif check.left != check.right:
            self.checks.append(check)


def _formula(operator_: str, left: Size, right: Size) -> Size:
    """With constants folded, so that static shapes give numbers and `:doc` gives something readable."""
    if isinstance(left, int) and isinstance(right, int):
        return _ARITHMETIC[operator_](left, right)  # type: ignore[operator]
    if isinstance(right, int) and operator_ in "+-":
        total = right if operator_ == "+" else -right
        if isinstance(left, Formula) and left.operator in "+-" and isinstance(left.right, int):
            return _formula(left.operator, left.left, left.right + (total if left.operator == "+" else -total))
        return Formula("+" if total > 0 else "-", left, abs(total)) if total else left
    if operator_ == "-" and isinstance(right, Formula) and right.operator == "-" and isinstance(right.right, int):
        return _formula("+", _formula("-", left, right.left), right.right)
    if (operator_ in ("*", "//") and right == 1) or (operator_ == "min" and left == right):
        return left
    return Formula(operator_, left, right)
