"""`#name = ...` and `!name = ...`. Uses are replaced by the text, so earlier users keep an alias that is rebound."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from imlir.building import hints, insertion, parsing
from imlir.building.store import Store
from imlir.errors import Error, pointing_at
from imlir.syntax import statements
from imlir.syntax.tokens import Token, covering, generated, spell, text_at, tokenize
from imlir.worker.process import Worker

LENGTH_LIMIT = 64 << 20


def without_aliases(parts: Iterable[list[Token]], store: Store, worker: Worker) -> Iterator[list[Token]]:
    """Define the aliases among a unit's statements, and yield the others with each use written out."""
    parts = list(parts)
    # Only a location may be used above its definition.
    for part in sorted(parts, key=lambda part: not (_is_definition(part) and text_at(part, 2) == "loc")):
        if not _is_definition(part):
            yield insertion.fill(written_out(part, store.aliases), postpone=lambda token: True)
            continue
        tokens = written_out(insertion.fill(part[2:]), store.aliases)
        text = spell(tokens)
        if "." in part[0].text or len(text) > LENGTH_LIMIT:
            raise Error("an alias has no dot in its name, and stands for 64 MB of text at most", part[0].span)
        check = parsing.canonical_type if part[0].kind == "type" else parsing.canonical_attribute
        with hints.explaining(tokens, store), pointing_at(covering(part[2:] or part)):
            worker.call("parsing an alias", check, text)
        store.set(store.aliases, part[0].text, text.removeprefix("loc(")[:-1] if text.startswith("loc(") else text)


def remember_those_of_file(text: str, store: Store) -> None:
    """Keep the aliases of a file that MLIR has accepted, for later cells."""
    for match in re.finditer(r"(?m)^[#!][\w$-]+\s*=(?!\s*loc\().*(?:\n[ \t>})\]].*)*", text):
        part = next(statements.split(tokenize(match[0], "")))
        store.set(store.aliases, part[0].text, spell(written_out(part[2:], store.aliases)))


def _is_definition(part: Sequence[Token]) -> bool:
    return part[0].kind in ("attribute", "type") and text_at(part, 1) == "="


def written_out(tokens: Sequence[Token], aliases: Mapping[str, str]) -> list[Token]:
    output: list[Token] = []
    for at, token in enumerate(tokens):
        is_use = token.text in aliases and not (text_at(tokens, at + 1) == "<" and not tokens[at + 1].space)
        output += generated(aliases[token.text], token.span, token.space) if is_use else [token]
    return output
