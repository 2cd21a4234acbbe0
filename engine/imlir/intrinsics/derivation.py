"""From a comprehension and its operands' types to the parts of a `linalg.generic`. Nothing is built here."""

from __future__ import annotations

from collections.abc import Mapping

from imlir.intrinsics import conversions, scalars
from imlir.intrinsics.comprehension import Access, Application, Comprehension, Expression, Literal, Subscript
from imlir.intrinsics.conversions import BOOL, COMPLEX, kind
from imlir.intrinsics.loops import OUT, Loops
from imlir.intrinsics.scalars import Body, Term
from imlir.shared.errors import pointing_at
from imlir.shared.syntax.types import NOWHERE, Shaped

# Block arguments keep their names in the text, so they take the prefix that no user's name has.
_UNIQUE = "%$1$"
SCALAR = "scalar"
"""The `kind` of a type that has no shape."""


class Derivation:
    """`types` has the operands that are values, and `out` if it is given; `numbers` has the other operands."""

    def __init__(self, parsed: Comprehension, types: Mapping[str, Shaped], numbers: Mapping[str, complex]) -> None:
        shapes = dict.fromkeys(numbers, ()) | {name: type_.sizes for name, type_ in types.items()}
        self.loops = Loops(parsed, shapes, [name for name in shapes if name in numbers or types[name].kind == SCALAR])
        self._types = types
        self._numbers = numbers
        self._body = Body()
        self._arguments: dict[str, str] = {}
        self._reads: dict[tuple[str, str], Term] = {}
        self.inputs: list[tuple[str, list[Subscript]]] = []
        """An operand is listed once for each way in which it is read."""
        value = self._term(parsed.expression)
        self.element = types[OUT].element if OUT in types else value.type
        """The result's."""
        if OUT not in types and parsed.reduction in ("+", "*") and kind(value.type) == BOOL:
            self.element = "i64"
        alone = {each.index for _, subscripts in [*self.inputs, (OUT, self.loops.output)] for each in subscripts}
        self.window = [index for index in self.loops.indices if index not in alone]
        """linalg reads the size of each loop off an axis. These loops have none, so one more input gives them one."""
        if self.window:
            self._argument("window", "i8")
        old = self._argument(parsed.output.name, self.element)
        with pointing_at(parsed.assignment):
            if parsed.reduction:
                value = self._body.apply(parsed.reduction, [self._body.argument(old, self.element), value])
            self._body.finish(value, self.element)

    @property
    def indexing_maps(self) -> list[str]:
        window = [[Subscript(((index, 1),), 0, NOWHERE) for index in self.window]] if self.window else []
        inputs = [subscripts for _, subscripts in self.inputs]
        return list(map(self.loops.indexing_map, [*inputs, *window, self.loops.output]))

    @property
    def region(self) -> str:
        arguments = ", ".join(f"{name}: {element}" for name, element in self._arguments.items())
        return "\n  ".join([f"^bb0({arguments}):", *self._body.lines])

    def _term(self, expression: Expression) -> Term:
        with pointing_at(expression.span):
            match expression:
                case Literal(number):
                    return scalars.literal(number)
                case Application(function, arguments):
                    return self._body.apply(function, [self._term(argument) for argument in arguments])
                case Access(name) if name in self._numbers:
                    return scalars.literal(self._numbers[name])
                case Access(name) if name in self.loops.indices:
                    return self._body.loop_index(self.loops.indices.index(name), self.loops.starts.get(name, 0))
            return self._read(expression)

    def _read(self, access: Access) -> Term:
        subscripts = self.loops.subscripts(access)
        key = access.name, self.loops.indexing_map(subscripts)
        if key not in self._reads:
            self.inputs.append((access.name, subscripts))
            element = self._types[access.name].element
            self._reads[key] = self._widened(self._body.argument(self._argument(access.name, element), element))
        return self._reads[key]

    def _widened(self, term: Term) -> Term:
        """As in linalg's own named ops, `i8` times `i8` into an `i32` destination is computed in `i32`."""
        wanted = self._types[OUT].element if OUT in self._types else term.type
        may_widen = kind(term.type) != BOOL and kind(wanted) != COMPLEX
        is_wider = may_widen and conversions.common(term.type, wanted) == wanted
        return self._body.converted(term, wanted) if is_wider else term

    def _argument(self, name: str, element: str) -> str:
        spelling = _UNIQUE + name
        spelling += f".{len(self._arguments)}" if spelling in self._arguments else ""
        self._arguments[spelling] = element
        return spelling
