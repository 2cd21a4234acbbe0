"""Just enough of Python's lexical structure to find where a logical line ends, and where `%x` is a value."""

from __future__ import annotations

import itertools
import keyword
import re
from collections.abc import Iterator
from typing import NamedTuple

_TOKEN = re.compile(
    r"""[ \t\f]*+(?:\\\n[ \t\f]*+)*+
    (?: (?P<string>[rRbBuUfF]{0,2}
          (?: '''(?:[^'\\]|\\.|'(?!''))*+(?:'''|\\?\Z)
            | \"\"\"(?:[^"\\]|\\.|"(?!""))*+(?:\"\"\"|\\?\Z)
            | '(?:[^'\\\n]|\\.)*+'?
            | "(?:[^"\\\n]|\\.)*+"? ))
      | (?P<word>\d[\w.]*+|\w++)
      | (?P<comment>\#[^\n]*+)
      | (?P<mark>\.\.\.|[!=<>]=|.)
    )?""",
    re.VERBOSE | re.DOTALL,
)
_VALUE = re.compile(r"%\w+(?:#\d+)?", re.ASCII)
_KEYWORDS = frozenset(keyword.kwlist) - {"True", "False", "None"}
_COMPOUND = re.compile(r"(?:if|elif|else|for|while|try|except|finally|with|def|class|async)\b")
# What makes `name = %word ...` one of IPython's assignments from a magic: an argument that continues no expression.
_ESCAPE = re.compile(r"!(?!=)|%[A-Za-z]\w*[ \t]+(?!(?:if|and|or|in|is|not)\b)(?:[\w'\"]|-+\w)")


class LogicalLine(NamedTuple):
    end: int
    """The offset of the line break that ends it, or the length of the text."""
    values: list[tuple[int, int]]
    """Where each `%x` that stands for a value starts and ends."""
    opens_block: bool
    has_escape: bool
    """Whether it uses syntax that only IPython knows."""


def _tokens(text: str, start: int) -> Iterator[tuple[str, int, int, int]]:
    """The kind, start, end and bracket depth of each token."""
    depth = 0
    expects_operand = True
    while (match := _TOKEN.match(text, start)) and (kind := match.lastgroup):
        begin, start = match.span(kind)
        token = match[kind]
        if token == "%" and expects_operand and (value := _VALUE.match(text, begin)):
            kind, start = "value", value.end()
        depth -= token in (")", "]", "}")
        yield kind, begin, start, depth
        depth += token in ("(", "[", "{")
        if kind != "comment" and token != "\n":
            expects_operand = token in _KEYWORDS or (kind == "mark" and token not in (")", "]", "}", "..."))


def end_of_line(text: str, start: int) -> int:
    """The end of the physical line, or of the last one joined to it by backslashes."""
    end = text.find("\n", start)
    while end > 0 and text[end - 1] == "\\":
        end = text.find("\n", end + 1)
    return len(text) if end < 0 else end


def logical_line(text: str, start: int) -> LogicalLine:
    values: list[tuple[int, int]] = []
    last = ""
    for kind, begin, end, depth in _tokens(text, start):
        if depth <= 0 and text[begin] == "\n":
            return LogicalLine(begin, values, last == ":", last == "?")
        if depth == 0 and last == "=" and _ESCAPE.match(text, begin):
            return LogicalLine(end_of_line(text, begin), values, False, True)
        if kind == "value":
            values.append((begin, end))
        elif kind == "string" and re.match(r"[rR]?[fF]", text[begin : begin + 2]):
            values += _values_in_f_string(text, begin, end)
        if kind != "comment":
            last = text[begin:end]
    return LogicalLine(len(text), values, last == ":", last == "?")


def statement_starts(line: str) -> list[int]:
    """Where each statement of a logical line starts. After `if x:` or the like, a `;` belongs to that statement."""
    tokens = () if _COMPOUND.match(line) else _tokens(line, 0)
    return [0, *(begin for (_, at, _, _), (_, begin, _, _) in itertools.pairwise(tokens) if line[at] == ";")]


def _values_in_f_string(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    body = text[:end]
    while field := re.compile(r"\{\{|\{").search(body, start):
        start = field.end()
        if field[0] == "{":
            for kind, begin, start, depth in _tokens(body, field.end()):
                if depth < 0 or (depth == 0 and body[begin] == ":"):
                    break
                if kind == "value":
                    yield begin, start


def end_of_braces(text: str, start: int) -> int:
    """The offset just past the `}` that ends the expression at `start`, or the length of the text."""
    return next((end for _, _, end, depth in _tokens(text, start) if depth < 0), len(text))


def values_in(expression: str) -> list[tuple[int, int]]:
    return [(begin - 1, end - 1) for begin, end in logical_line(f"({expression}\n)", 0).values]
