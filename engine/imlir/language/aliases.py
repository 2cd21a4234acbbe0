"""`#name = ...` and `!name = ...`. Uses are replaced by the text, so earlier users keep an alias that is rebound."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from imlir.client.process import Worker
from imlir.language import hints, insertion, statements
from imlir.shared.errors import Error, Span, pointing_at
from imlir.shared.protocol import requests
from imlir.shared.syntax.tokens import STRING, Token, covering, generated, spell, text_at, tokenize, verbatim
from imlir.store.store import Store

LENGTH_LIMIT = 64 << 20
REPEAT_LIMIT = 1 << 20
"""The text that an alias may gain by using another more than once, which is how a few lines come to fill memory."""
_NAME = r"[#!][\w$-]++"
_USE = re.compile(rf"{STRING}|//.*|({_NAME})(?![.<])")
# A definition goes on until the next one, or until what only an op can hold.
_DEFINITION = re.compile(
    rf"""{STRING}|//.*|({_NAME})\s*=
        ((?:(?!{_NAME}\s*=|\n\s*(?:module\b|\w+\.\w|"\w+\.\w+"\(\)))(?:{STRING}|//.*|[\w ,.]++|[^%^]))*+)""",
    re.VERBOSE,
)


def without_aliases(parts: Iterable[list[Token]], store: Store, worker: Worker) -> Iterator[list[Token]]:
    """Define the aliases among a unit's statements, and yield the others with each use written out."""
    parts = list(parts)
    lengths = _Lengths(store.aliases)
    for part in filter(_is_definition, parts):
        with pointing_at(part[0].span):
            lengths.add(part[0].text, spell(part[2:]))
    # Only a location may be used above its definition.
    for part in sorted(parts, key=lambda part: not (_is_definition(part) and text_at(part, 2) == "loc")):
        if not _is_definition(part):
            yield insertion.fill(written_out(part, store.aliases), postpone=lambda token: True)
            continue
        if "." in part[0].text:
            raise Error("an alias has no dot in its name", part[0].span)
        filled = insertion.fill(part[2:])
        with pointing_at(part[0].span):
            _Lengths(store.aliases).add(part[0].text, spell(filled))
        tokens = written_out(filled, store.aliases, whole=True)
        text = spell(tokens)
        check = requests.canonical_type if part[0].kind == "type" else requests.canonical_attribute
        with hints.explaining(tokens, store), pointing_at(covering(part[2:] or part)):
            worker.call("parsing an alias", check(text))
        store.set(store.aliases, part[0].text, text.removeprefix("loc(")[:-1] if text.startswith("loc(") else text)


class _Lengths:
    """How long aliases would be if they were written out."""

    def __init__(self, earlier: Mapping[str, str]) -> None:
        self._earlier = earlier
        self._lengths: dict[str, int] = {}

    def add(self, name: str, definition: str) -> None:
        uses = list(filter(None, _USE.findall(definition)))
        lengths = {use: self._lengths.get(use) or len(self._earlier.get(use, "")) for use in uses}
        gained = sum(lengths[use] for use in uses)
        if gained - sum(lengths.values()) > REPEAT_LIMIT:
            raise Error(f"the alias `{name}` repeats over {REPEAT_LIMIT >> 20} MB of the text of other aliases")
        if len(definition) + gained > LENGTH_LIMIT:
            raise Error(f"the alias `{name}` stands for over {LENGTH_LIMIT >> 20} MB of text")
        self._lengths[name] = len(definition) + gained


def check_those_of_file(text: str, source: str) -> None:
    """MLIR reads aliases that double one another at once, but never ends printing them."""
    lengths = _Lengths({})
    for match in _DEFINITION.finditer(text) if re.search(rf"{_NAME}\s*=", text) else ():
        try:
            if match[1]:
                lengths.add(match[1], match[2])
        except Error as error:
            at = match.start()
            place = Span(source, text.count("\n", 0, at) + 1, at - text.rfind("\n", 0, at))
            raise Error(error.diagnostic.message, place) from None


def remember_those_of_file(text: str, store: Store) -> None:
    """Keep the aliases of a file that MLIR has accepted, for later cells."""
    for match in re.finditer(r"(?m)^[#!][\w$-]+\s*=(?!\s*loc\().*(?:\n[ \t>})\]].*)*", text):
        part = next(statements.split(tokenize(match[0], "")))
        store.set(store.aliases, part[0].text, spell(written_out(part[2:], store.aliases, whole=True)))


def _is_definition(part: Sequence[Token]) -> bool:
    return part[0].kind in ("attribute", "type") and text_at(part, 1) == "="


def written_out(tokens: Sequence[Token], aliases: Mapping[str, str], *, whole: bool = False) -> list[Token]:
    """With `whole`, each use becomes one token."""
    output: list[Token] = []
    for at, token in enumerate(tokens):
        is_use = token.text in aliases and not (text_at(tokens, at + 1) == "<" and not tokens[at + 1].space)
        use = aliases.get(token.text, ""), token.span, token.space
        output += [token] if not is_use else [verbatim(*use)] if whole else generated(*use)
    return output
