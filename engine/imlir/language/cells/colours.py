"""Pygments token types for MLIR, from the same tokens that the engine reads."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Text, _TokenType

from imlir.shared.syntax.tokens import COMMENT, lex

Styled = tuple[_TokenType, str]

_BY_KIND = {
    "value": Name.Variable,
    "number": Number,
    "string": String,
    "symbol": Name.Function,
    "attribute": Name.Decorator,
    "type": Keyword.Type,
    "label": Name.Label,
    "insertion": String.Interpol,
    "resources": Comment.Preproc,
}
_TYPE = r"(?:[su]?i\d+|b?f\d+\w*|tf32|index|none|tensor|memref|vector|complex|tuple)"
KEYWORDS = frozenset(
    """affine_map affine_set array attributes call ceildiv dense dense_resource do else false floordiv func in ins
    into iter_args loc mod module nested offset outs private public return shared_outs sparse step strided to
    true unit""".split()  # noqa: SIM905
)


def colour_mlir(text: str) -> Iterator[Styled]:
    """Pieces that add up to `text`. It accepts any text."""
    position = 0
    for kind, start, end in lex(text):
        yield from _gap(text[position:start])
        token, position = text[start:end], end
        if kind == "word":
            yield from _word(token, follows_size=start > 0 and text[start - 1] in "0123456789?*]}")
        elif kind == "elements":
            yield from ((Keyword, "dense"), (Punctuation, "<"), (Number, token[6:-1]), (Punctuation, ">"))
        elif kind == "mark":
            yield Operator if token in ("=", "->", "::") else Punctuation, token
        elif kind == "string" and "." in token and text.startswith("(", end):
            yield Name.Builtin, token
        else:
            yield _BY_KIND[kind], token
    yield from _gap(text[position:])


def _gap(text: str) -> Iterator[Styled]:
    for index, part in enumerate(re.split(f"({COMMENT})", text) if text.strip() else [text]):
        if part:
            yield Comment.Single if index % 2 else Text, part


def _word(word: str, follows_size: bool) -> Iterator[Styled]:
    if follows_size and (sizes := re.match(r"x(?:\d+x)*", word)):
        yield Number, sizes[0]
        word = word[sizes.end() :]
    if re.fullmatch(_TYPE, word):
        yield Keyword.Type, word
    elif word:
        yield Keyword if word in KEYWORDS else Name.Builtin if "." in word else Name, word
