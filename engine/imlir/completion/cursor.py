"""Where in half-typed MLIR the cursor stands, judged by tokens alone."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from imlir.completion import vocabulary
from imlir.language.cells.scan import Piece, indent_width
from imlir.shared.syntax.tokens import Brackets, lex

INDENT = 2
_BARE_OPS = {"return": "func.return", "call": "func.call", "module": "builtin.module"}
_ASKS_FOR_MORE = (",", ":", "::", "=", "->")


def open_indent(pieces: Sequence[Piece]) -> int | None:
    """If the last statement is MLIR that needs more lines, how far to indent the next."""
    last = next((piece for piece in reversed(pieces) if piece.kind != "comment"), None)
    return indent_width(last.indent) + INDENT * max(last.depth, 1) if last and last.unfinished else None


@dataclass
class Place:
    """The statement that is being typed, in its region."""

    start: int
    """The statement's offset in the text."""
    outer: Place | None = None
    values: list[str] = field(default_factory=list)
    """What the region has defined above the statement."""
    words: list[str] = field(default_factory=list)
    """The statement's tokens so far, less what its regions hold."""
    brackets: Brackets = field(default_factory=Brackets)
    owners: list[str] = field(default_factory=list)
    """The token before each of the open brackets."""

    @property
    def result_words(self) -> int:
        """How many of the words are `%a, %b =`."""
        names_results = self.words and self.words[0].startswith("%") and "=" in self.words
        return self.words.index("=") + 1 if names_results else 0

    @property
    def op(self) -> str:
        name = "".join(self.words[self.result_words :][:1]).strip('"')
        return _BARE_OPS.get(name, name)

    @property
    def expects_op(self) -> bool:
        return self.words[self.result_words :][:2] in ([], ['"'])

    @property
    def last(self) -> str:
        return self.words[-1] if self.words else ""

    def visible(self) -> tuple[list[str], bool]:
        """The values of the enclosing regions, innermost first, and whether the session's can be used too."""
        names: list[str] = []
        place = self
        while place.outer:
            names += reversed(place.values)
            place = place.outer
            if place.op.endswith((".func", ".module", ".named_sequence")):
                return names, False
        return [*names, *reversed(place.values)], True

    def see(self, word: str) -> None:
        self.brackets.see(word)
        self.owners = [*self.owners, self.last][: len(self.brackets.open)]
        self.words.append(word)

    def may_end(self) -> bool:
        return not self.brackets.open and (self.last not in _ASKS_FOR_MORE or self.op.startswith("^"))

    def begin_statement(self, start: int) -> None:
        defining = self.words if self.op[:1] in ("^", "%") else self.words[: self.result_words]
        self.values += [word for word in defining if word.startswith("%")]
        self.start, self.words = start, []

    def open_region(self, start: int) -> Place:
        # Values that the header uses are visible anyway, so they need not be told from those that it declares.
        return Place(start, self, [word for word in self.words[self.result_words :] if word.startswith("%")])


def locate(text: str, start: int) -> Place:
    """The place at the end of `text`, whose MLIR begins at `start`."""
    place = Place(start)
    previous_end = start
    for kind, begin, end in lex(text, start):
        word = text[begin:end]
        if "\n" in text[previous_end:begin] and _may_start(kind, word) and place.may_end():
            place.begin_statement(begin)
        if word == "{" and _opens_region(place, ends_line=bool(_LINE_END.match(text, end))):
            place = place.open_region(end)
        elif word == "}" and place.outer and "{" not in place.brackets.open:
            place = place.outer
            place.words.append(word)
        else:
            place.see(word)
        previous_end = end
    if "\n" in text[previous_end:] and place.may_end():
        place.begin_statement(len(text))
    return place


_LINE_END = re.compile(r"[ \t]*(?:\n|//)")


def _may_start(kind: str, word: str) -> bool:
    return kind in ("value", "label", "string", "insertion") or word in _BARE_OPS or (kind == "word" and "." in word)


def _opens_region(place: Place, ends_line: bool) -> bool:
    """As opposed to a dictionary of attributes."""
    if place.last in ("attributes", "attrs", "linalg.generic", "<", "=", "[") or place.op[:1] in ("#", "!"):
        return False
    if "".join(place.words[place.result_words :][:1]).startswith('"'):
        return place.last in ("(", ",")
    return ends_line or vocabulary.has_regions(place.op)
