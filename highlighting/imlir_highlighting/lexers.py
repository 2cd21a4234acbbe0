"""The lexers read text with the engine's own scanner, so they agree with it about each line's language."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pygments.lexer import Lexer
from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Error, Keyword, Name, Text, _TokenType

from imlir.completion import vocabulary
from imlir.language.cells.colours import Styled, colour_mlir
from imlir.language.cells.scan import Piece, scan

Located = tuple[int, _TokenType, str]
Scanner = Callable[[str], list[Piece]]


def _located(pieces: Iterable[Styled]) -> Iterator[Located]:
    position = 0
    for kind, text in pieces:
        if text:
            yield position, kind, text
        position += len(text)


class MlirLexer(Lexer):
    name = "MLIR"
    aliases = ("mlir",)
    filenames = ("*.mlir",)
    mimetypes = ("text/x-mlir",)

    def get_tokens_unprocessed(self, text: str) -> Iterator[Located]:
        return _located(colour_mlir(text))


class ImlirLexer(Lexer):
    name = "imlir"
    aliases = ("imlir",)
    filenames = ("*.imlir",)
    mimetypes = ("text/x-imlir",)

    def __init__(self, scanner: Scanner | None = None, **options: Any) -> None:
        """A prompt passes its session's `scanner`, which knows the Python variables too."""
        super().__init__(**options)
        self._scanner = scanner or functools.partial(scan, is_op=vocabulary.is_op)

    def get_tokens_unprocessed(self, text: str) -> Iterator[Located]:
        return _located(_colour_cell(text, self._scanner))


def _colour_cell(cell: str, scanner: Scanner) -> Iterator[Styled]:
    position = 0
    if magic := re.match(r"%%mlir\b", cell):
        yield Keyword, magic[0]
        cell = cell[magic.end() :]
    for piece in scanner(cell):
        yield Text, cell[position : piece.start]
        text, position = cell[piece.start : piece.end], piece.end
        if piece.kind in ("comment", "separator"):
            yield Comment.Single, text
        elif piece.kind in ("mlir", "value"):
            yield from colour_mlir(text)
        elif piece.kind in ("command", "escape") and (word := re.match(r"[:%!]+[\w-]*", text)):
            yield Keyword, word[0]
            rest = text[word.end() :]
            yield from colour_mlir(rest) if piece.kind == "command" else _colour_python(rest, ())
        else:
            yield from _colour_python(text, _values_of(piece))
    yield Text, cell[position:]


def _values_of(piece: Piece) -> list[tuple[int, int]]:
    return sorted((start - piece.start, end - piece.start) for start, end in piece.values)


def _colour_python(text: str, values: Iterable[tuple[int, int]]) -> Iterator[Styled]:
    """Python's lexer sees a plain name in place of each `%x`."""
    starts = set()
    masked = text
    for start, end in values:
        masked = masked[:start] + "v" * (end - start) + masked[end:]
        starts.add(start)
    for start, kind, token in PythonLexer().get_tokens_unprocessed(masked):
        yield Name.Variable if start in starts else Text if kind is Error else kind, text[start : start + len(token)]
