"""MLIR's tokens, plus `$` insertions. Each token remembers where the user typed it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from imlir.shared.errors import Span
from imlir.shared.syntax.python_text import end_of_braces

STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_SUFFIX = r"(?:[\w.-]|\$(?!\{))++"
_BARE = r"[A-Za-z_](?:[\w.]|\$(?!\{))*+"
# `# ` is never MLIR, so it can be a Python comment even after an op.
COMMENT = r"//[^\n]*|\#(?:[ \t][^\n]*|(?=\n|\Z))"

_TOKEN = re.compile(
    rf"""(?:\s++|{COMMENT})*+
    (?: (?P<value>%{_SUFFIX}(?:\#\d+)?)
      | (?P<elements>dense<[^<>$%/\#]*+>)
      | (?P<word>{_BARE})
      | (?P<number>0x[0-9a-fA-F]++|\d++(?:\.\d*+(?:[eE][-+]?\d++)?)?)
      | (?P<string>{STRING})
      | (?P<symbol>@(?:{_BARE}|{STRING}))
      | (?P<attribute>\#{_SUFFIX})
      | (?P<type>!{_SUFFIX})
      | (?P<label>\^{_SUFFIX})
      | (?P<insertion>\$[A-Za-z_]\w*+(?:(?:\.\w++)++(?=\())?|\$\{{)
      | (?P<resources>\{{-\#.*?(?:\#-\}}|\Z))
      | (?P<mark>->|::|(?<=\s)[<>]=|.)
    )?""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)

_OPENER_OF = {")": "(", "]": "[", "}": "{", ">": "<"}
_BRACKETS = frozenset("()[]{}<>")


class Brackets:
    """The brackets that are open. A slip inside a pair does not keep that pair from closing."""

    def __init__(self) -> None:
        self.open: list[str] = []

    def see(self, text: str) -> None:
        if text not in _BRACKETS:
            return
        if text not in _OPENER_OF:
            self.open.append(text)
        elif _OPENER_OF[text] in self.open[-1 if text == ">" else -3 :]:
            while self.open.pop() != _OPENER_OF[text]:
                pass


class Token(NamedTuple):
    kind: str
    """The name of a group of `_TOKEN`."""
    text: str
    space: str
    """What precedes it: nothing, a blank, or a line break."""
    span: Span
    held: Any = None
    """What it stands for: the Python of an insertion, or the slot of a value."""


def lex(text: str, start: int = 0) -> Iterator[tuple[str, int, int]]:
    """The kind, start and end of each token. It accepts any text."""
    while (match := _TOKEN.match(text, start)) and (kind := match.lastgroup):
        begin, start = match.span(kind)
        if kind == "insertion" and text[start - 1] == "{":
            start = end_of_braces(text, start)
        yield kind, begin, start


def tokenize(text: str, source: str, first_line: int = 1) -> list[Token]:
    lines = text.split("\n")
    tokens: list[Token] = []
    row = line_start = previous_start = previous_end = 0
    for kind, start, end in lex(text):
        if breaks := text.count("\n", previous_start, start):
            row += breaks
            line_start = text.rfind("\n", 0, start) + 1
        space = "\n" if line_start > previous_end or not tokens else " " if start > previous_end else ""
        span = Span(source, first_line + row, start - line_start + 1, end - start, lines[row])
        tokens.append(Token(kind, text[start:end], space, span))
        previous_start, previous_end = start, end
    return tokens


def generated(text: str, span: Span, space: str = " ") -> list[Token]:
    """The tokens of text that imlir wrote, blamed on `span`."""
    tokens: list[Token] = []
    previous_end = 0
    for kind, start, end in lex(text):
        gap = text[previous_end:start]
        tokens.append(Token(kind, text[start:end], (gap and ("\n" if "\n" in gap else " ")) if tokens else space, span))
        previous_end = end
    return tokens


def verbatim(text: str, span: Span, space: str = " ") -> Token:
    """Generated text that nothing needs to look into."""
    return Token("verbatim", text, space, span)


def spell(tokens: Iterable[Token]) -> str:
    """The tokens as one line."""
    return "".join(" " + token.text if token.space else token.text for token in tokens).lstrip()


def covering(tokens: Sequence[Token]) -> Span:
    """The span of as many of the tokens as stand on the first one's line."""
    first = tokens[0].span
    end = max(t.span.column + t.span.width for t in tokens if t.span[:2] == first[:2])
    return first._replace(width=end - first.column)


def outermost(tokens: Sequence[Token], start: int = 0) -> Iterator[int]:
    """The indices of the tokens that no bracket encloses, from `start` on. Brackets at that level count."""
    brackets = Brackets()
    for index in range(start, len(tokens)):
        was_inside = bool(brackets.open)
        brackets.see(tokens[index].text)
        if not (was_inside and brackets.open):
            yield index


def closer(tokens: Sequence[Token], opener: int) -> int:
    """The index of the bracket that closes the one at `opener`, or the length if none does."""
    level = outermost(tokens, opener)
    next(level)
    return next(level, len(tokens))


def split_commas(tokens: Sequence[Token]) -> list[list[Token]]:
    cuts = [index for index in outermost(tokens) if tokens[index].text == ","]
    bounds = zip([-1, *cuts], [*cuts, len(tokens)], strict=True)
    return [list(tokens[after + 1 : before]) for after, before in bounds] if tokens else []


def find(tokens: Sequence[Token], text: str, start: int = 0) -> int | None:
    """The first token spelled `text` that no bracket encloses."""
    return next((index for index in outermost(tokens, start) if tokens[index].text == text), None)


def text_at(tokens: Sequence[Token], index: int) -> str:
    return tokens[index].text if 0 <= index < len(tokens) else ""


def quoted(text: str) -> str:
    """`text` as an MLIR string literal."""
    escaped = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}" for byte in text.encode())
    return f'"{"".join(escaped)}"'


def unquoted(literal: str) -> str:
    """The inverse of `quoted`. Text that is no string literal is returned as it is."""
    if not literal.startswith('"'):
        return literal
    named = {b"n": b"\n", b"t": b"\t", b'"': b'"', b"\\": b"\\"}
    raw = re.sub(
        rb'\\([0-9a-fA-F]{2}|[nt"\\])',
        lambda escape: named.get(escape[1]) or bytes.fromhex(escape[1].decode()),
        literal[1:-1].encode(),
    )
    return raw.decode(errors="replace")


def without_strings(text: str) -> str:
    """`text` with each string literal emptied, so that a search finds only IR."""
    return re.sub(STRING, '""', text)


def symbol_reference(name: str) -> str:
    return "@" + (name if re.fullmatch(_BARE, name, re.ASCII) else quoted(name))
