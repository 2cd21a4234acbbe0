"""Read `C(i, j) +=! A(i, k) * B(k, j) where k in 0:3`. Its pieces are Python expressions, which `ast` parses."""

from __future__ import annotations

import ast
import keyword
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from imlir.intrinsics.scalars import FUNCTIONS
from imlir.shared.errors import Error, Span, counted, did_you_mean

LONGEST = 2000
DEEPEST = 100
LARGEST_INDEX = 2**31
ANY_RANK = "..."

_EXAMPLE = "write one such as `C(i, j) +=! A(i, k) * B(k, j)`"
_ASSIGNMENT = re.compile(r"([-+*/%]|\b[A-Za-z]+(?==))?=(!)?")
_RANGE = re.compile(r"\s*([A-Za-z_]\w*)\s+in\s+(-?\d{1,9})\s*:\s*(-?\d{1,9})\s*")
_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "pow",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.USub: "negate",
}


@dataclass(frozen=True)
class Subscript:
    """A sum of indices with whole coefficients, and a constant. `...` counts as one index."""

    terms: tuple[tuple[str, int], ...]
    offset: int
    span: Span

    @property
    def index(self) -> str | None:
        """The index, if the subscript is nothing more."""
        return self.terms[0][0] if len(self.terms) == 1 and self.terms[0][1] == 1 and not self.offset else None


@dataclass(frozen=True)
class Access:
    name: str
    subscripts: tuple[Subscript, ...]
    span: Span
    is_bare: bool = False
    """A name without brackets: a scalar operand, or an index as a number."""

    @property
    def indices(self) -> list[str]:
        return [index for subscript in self.subscripts for index, _ in subscript.terms]


@dataclass(frozen=True)
class Literal:
    number: complex
    span: Span


@dataclass(frozen=True)
class Application:
    """Of an operator or a function."""

    function: str
    arguments: tuple[Expression, ...]
    span: Span


Expression = Access | Literal | Application


@dataclass(frozen=True)
class Comprehension:
    text: str
    output: Access
    reduction: str | None
    """`+`, `*`, `max` or `min`."""
    starts_afresh: bool
    """Whether the old contents of the output play no part."""
    assignment: Span
    expression: Expression
    ranges: Mapping[str, tuple[range, Span]]

    @property
    def indices(self) -> list[str]:
        """The output's, then those that are reduced."""
        mentioned = [index for access in (self.output, *_accesses(self.expression)) for index in access.indices]
        return list(dict.fromkeys([*mentioned, *self.ranges]))

    @property
    def inputs(self) -> list[Access]:
        indices = self.indices
        return [access for access in _accesses(self.expression) if access.name not in indices]

    @property
    def operands(self) -> list[str]:
        return list(dict.fromkeys(access.name for access in self.inputs))


def parse(text: str, start: Span) -> Comprehension:
    """`start` is the place of the first character, on a line that holds all of `text`."""
    reader = _Reader(text, start)
    if len(text) > LONGEST:
        raise Error(f"a comprehension may have {LONGEST} characters at most", reader.span(0, 1))
    if stray := re.search(r"[^\w .,:()+*/%<>=!-]", text, re.ASCII):
        fix = {"[": "write subscripts in round brackets", "^": "write `**` for a power"}.get(stray[0])
        raise Error(f"`{stray[0]}` has no meaning in a comprehension", reader.span(*stray.span()), help=fix)
    assignment = _ASSIGNMENT.search(text)
    if assignment is None:
        raise Error("a comprehension needs `=`, or a reduction such as `+=!`", reader.span(0, len(text)), help=_EXAMPLE)
    reduction, place = assignment[1], reader.span(*assignment.span())
    if reduction not in (None, "+", "*", "max", "min") or assignment[0] == "=!":
        fix = "write `=`, `+=`, `*=`, `max=` or `min=`; `!` after a reduction starts it from its identity"
        raise Error(f"`{assignment[0]}` is not an assignment", place, help=fix)
    where = re.compile(r"\bwhere\b(?!\()|$").search(text, assignment.end())
    assert where is not None
    parsed = Comprehension(
        text,
        reader.output(assignment.start()),
        reduction,
        reduction is None or assignment[2] is not None,
        place,
        reader.expression(reader.tree(assignment.end(), where.start())),
        reader.ranges(where.end()) if where[0] else {},
    )
    _check_names(parsed)
    _check_indices(parsed)
    return parsed


class _Reader:
    def __init__(self, text: str, start: Span) -> None:
        self._text = text
        self._start = start

    def span(self, start: int, end: int) -> Span:
        return self._start._replace(column=self._start.column + start, width=max(end - start, 1))

    def tree(self, start: int, end: int) -> ast.expr:
        """Its columns count from the start of the whole text, plus one for the bracket put before it."""
        if not self._text[start:end].strip():
            raise Error("expected an expression here", self.span(start, end), help=_EXAMPLE)
        opened: list[int] = []
        for bracket in re.compile("[()]").finditer(self._text, start, end):
            if bracket[0] == ")" and not opened:
                raise Error("this `)` closes nothing", self.span(*bracket.span()))
            opened = [*opened, bracket.start()] if bracket[0] == "(" else opened[:-1]
        if opened:
            raise Error("this `(` is never closed", self.span(opened[-1], opened[-1] + 1))
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(f"({' ' * start}{self._text[start:end]})", mode="eval").body
        except SyntaxError as error:
            at = min(max((error.offset or 0) - 2, start), end - 1)
            word = re.split(r"\W", self._text[at:])[0]
            fix = f"`{word}` is a keyword, so it cannot be a name" if keyword.iskeyword(word) else None
            raise Error("cannot read the comprehension from here on", self.span(at, end), help=fix) from None
        except (RecursionError, MemoryError):
            tree = None
        if tree is None or _depth(tree) > DEEPEST:
            raise Error(f"an expression may nest {DEEPEST} deep at most", self.span(start, end))
        return tree

    def output(self, end: int) -> Access:
        node = self.tree(0, end)
        match node:
            case ast.Name(name):
                return Access(name, (), self._place(node))
            case ast.Call(ast.Name(name), arguments, []):
                return Access(name, tuple(map(self._subscript, arguments)), self._place(node))
        raise Error("the left side must be a name and its indices", self._place(node), help=_EXAMPLE)

    def ranges(self, start: int) -> dict[str, tuple[range, Span]]:
        ranges = {}
        for clause in self._text[start:].split(","):
            place = self.span(start + len(clause) - len(clause.lstrip()), start + len(clause.rstrip()))
            start += len(clause) + 1
            if not (match := _RANGE.fullmatch(clause)):
                raise Error("expected an index and its range", place, help="write `where r in 0:3, s in 0:3`")
            if match[1] in ranges:
                raise Error(f"`{match[1]}` has a range already", place)
            if int(match[2]) > int(match[3]):
                raise Error("this range ends before it starts", place)
            ranges[match[1]] = range(int(match[2]), int(match[3])), place
        return ranges

    def expression(self, node: ast.expr) -> Expression:
        place = self._place(node)
        match node:
            case ast.Constant(int() | float() | complex() as number):
                return Literal(number, place)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return Literal(-number, place)
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.expression(operand)
            case ast.Name(name):
                return Access(name, (), place, is_bare=True)
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                function, arguments = _OPERATORS[type(sign)], [operand]
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if type(sign) in _OPERATORS:
                function, arguments = _OPERATORS[type(sign)], [left, right]
            case ast.IfExp(condition, chosen, otherwise):
                function, arguments = "if", [condition, chosen, otherwise]
            case ast.Call(ast.Name(function), arguments, []) if function in FUNCTIONS:
                if len(arguments) != FUNCTIONS[function]:
                    raise Error(f"`{function}` takes {counted(FUNCTIONS[function], 'argument')}", place)
            case ast.Call(ast.Name(name) as callee, arguments, []):
                if any(isinstance(argument, ast.Call) for argument in arguments):
                    fix = did_you_mean(name, FUNCTIONS) or "a subscript cannot be read from a tensor"
                    raise Error(f"there is no function `{name}`", self._place(callee), help=fix)
                return Access(name, tuple(map(self._subscript, arguments)), place)
            case _:
                fix = "it may hold operands, numbers, arithmetic, one comparison at a time, and `a if c else b`"
                raise Error("a comprehension cannot compute this", place, help=fix)
        return Application(function, tuple(map(self.expression, arguments)), place)

    def _subscript(self, node: ast.expr) -> Subscript:
        if isinstance(node, ast.Constant) and node.value is ...:
            return Subscript(((ANY_RANK, 1),), 0, self._place(node))
        sum_ = self._linear(node)
        if any(abs(number) > LARGEST_INDEX for number in sum_.values()):
            raise Error(f"a number in a subscript may be {LARGEST_INDEX} at most", self._place(node))
        offset = sum_.pop("", 0)
        return Subscript(tuple(term for term in sum_.items() if term[1]), offset, self._place(node))

    def _linear(self, node: ast.expr) -> dict[str, int]:
        """The coefficient of each index. The constant has the empty name."""
        match node:
            case ast.Name(name):
                return {name: 1}
            case ast.Constant(int(number)):
                return {"": int(number)}
            case ast.UnaryOp(ast.USub(), operand):
                return {name: -number for name, number in self._linear(operand).items()}
            case ast.BinOp(left, ast.Add() | ast.Sub() as operator, right):
                one, other, sign = self._linear(left), self._linear(right), 1 if isinstance(operator, ast.Add) else -1
                return {name: one.get(name, 0) + sign * other.get(name, 0) for name in one | other}
            case ast.BinOp(left, ast.Mult(), right):
                factor, scaled = sorted([self._linear(left), self._linear(right)], key=any)
                if not any(factor):
                    return {name: number * factor[""] for name, number in scaled.items()}
        fix = "add indices, and multiply them by whole numbers, as in `2 * h + r`"
        raise Error("this subscript is not affine", self._place(node), help=fix)

    def _place(self, node: ast.expr) -> Span:
        return self.span(max(node.col_offset - 1, 0), min((node.end_col_offset or 0) - 1, len(self._text)))


def _depth(tree: ast.AST) -> int:
    depth, level = 0, [tree]
    while level:
        depth, level = depth + 1, [child for node in level for child in ast.iter_child_nodes(node)]
    return depth


def _accesses(expression: Expression) -> Iterator[Access]:
    """In the order of the text."""
    if isinstance(expression, Access):
        yield expression
    elif isinstance(expression, Application):
        for argument in sorted(expression.arguments, key=lambda each: each.span.column):
            yield from _accesses(argument)


def _check_names(parsed: Comprehension) -> None:
    indices = parsed.indices
    for access in (parsed.output, *_accesses(parsed.expression)):
        if access.name in indices and not access.is_bare:
            raise Error(f"`{access.name}` is both an operand and an index", access.span)
        if access.indices.count(ANY_RANK) > 1:
            raise Error("an operand may have one `...` at most", access.span)
    for access in parsed.inputs:
        if access.name == "out":
            raise Error("`out` names the destination, so no operand can have that name", access.span)
    mentioned = {name for access in _accesses(parsed.expression) for name in (access.name, *access.indices)}
    for index, (_, place) in parsed.ranges.items():
        if index not in mentioned and index not in parsed.output.indices:
            raise Error(f"the comprehension does not use `{index}`", place)


def _check_indices(parsed: Comprehension) -> None:
    kept = parsed.output.indices
    for subscript in parsed.output.subscripts:
        if subscript.index is None or kept.count(subscript.index) > 1:
            raise Error("each subscript on the left must be one index, and a different one", subscript.span)
        if subscript.index in parsed.ranges and parsed.ranges[subscript.index][0].start:
            raise Error("the range of an index on the left must start at 0", parsed.ranges[subscript.index][1])
    if parsed.reduction is None and (reduced := [index for index in parsed.indices if index not in kept]):
        message = f"`{reduced[0]}` is only on the right, so it is reduced, and `=` does not say how"
        raise Error(message, parsed.assignment, help="write `+=!`, `*=!`, `max=!` or `min=!`")
