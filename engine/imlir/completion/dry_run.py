"""Build half-typed MLIR on a copy of the session's names, to learn its types or its mistakes.

It has a worker of its own: some slips crash MLIR's parser, and the session's worker may hold raw pointers.
"""

from __future__ import annotations

import contextlib
import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from imlir.client.process import Worker
from imlir.client.tool import BUNDLED
from imlir.core.core import Core
from imlir.language.builder import Builder
from imlir.language.cells.scan import Piece
from imlir.language.cells.translate import insertion_code
from imlir.language.scope import Names, Scope
from imlir.language.statements import Statement
from imlir.shared.errors import Error
from imlir.shared.protocol.modules import Symbol
from imlir.shared.syntax.tokens import Brackets, Token, tokenize
from imlir.shared.typespec import Typespec
from imlir.store.definitions import Slot
from imlir.store.settings import Settings
from imlir.store.store import Store

SOURCE = "the cell"
_CURSOR = "imlir.cursor"
_CLOSER_OF = {"(": ")", "[": "]", "{": "}", "<": ">"}
_UNKNOWN = object()
_LARGEST_ARRAY = 1 << 20


@dataclass
class Outcome:
    """What the text leaves in scope at its end."""

    values: Names = field(default_factory=dict)
    """Those that the text itself defines, outermost first. A type that waits for Python is `None`."""
    symbols: list[Symbol] = field(default_factory=list)
    error: Error | None = None
    """The last statement's."""


class _Arrived(Exception):
    """Ends a dry run, and with it the transaction that holds all that it has built."""


class DryRun(Builder):
    def __init__(self, core: Core) -> None:
        self.worker = Worker(lambda span: span, arena_bytes=64 * _LARGEST_ARRAY)
        # The user's tool takes too long to start for a keystroke.
        self._settings = Settings(opt=BUNDLED)
        super().__init__(Store(), self.worker, self._settings, core.wrap)
        self._core = core
        self._outcome = Outcome()
        self._is_sure = True

    def of(self, text: str, pieces: Sequence[Piece], verify: bool = False) -> Outcome:
        """Regions that `text` leaves open are verified only with `verify`, which tells the error and nothing else."""
        self._copy_session(text)
        self._outcome, variables = Outcome(), self._core.namespace
        python = "\n".join(text[piece.start : piece.end] for piece in pieces if piece.kind not in ("mlir", "comment"))
        mentioned = set(re.findall(r"\w+", python))
        known = {
            name: variables[name] for name in re.findall(r"\$\{?(\w+)", text) if name in variables.keys() - mentioned
        }
        # A command or a call may define anything.
        knows_names = "session" not in mentioned and all(piece.kind != "command" for piece in pieces)
        statements = [piece for piece in pieces if piece.kind == "mlir"]
        with contextlib.suppress(_Arrived), self.store.transaction():
            for piece in statements:
                first_line = text.count("\n", 0, piece.start) + 1
                tokens = tokenize(piece.indent + text[piece.start : piece.end], SOURCE, first_line)
                if piece is statements[-1]:
                    tokens += _ending(tokens, with_cursor=not verify)
                self._try([_with_python(token, known) for token in tokens])
                knows_names &= piece is statements[-1] or (self._is_sure and not self._outcome.error)
            raise _Arrived
        error = self._outcome.error
        is_doubtful = not self._is_sure or (not knows_names and "undefined" in str(error and error.diagnostic.message))
        return replace(self._outcome, error=None) if is_doubtful else self._outcome

    def _copy_session(self, text: str) -> None:
        session, copy = self._core.store, self.store
        self._settings.unregistered = self._core.settings.unregistered
        for table in ("names", "symbols", "aliases", "dialects", "module"):
            getattr(copy, table).clear()
            getattr(copy, table).update(getattr(session, table))
        for name in copy.names.keys() & re.findall(r"%([\w.$-]+)", text):
            copy.names[name] = tuple(replace(slot, owner=copy) for slot in copy.names[name])
        self.inference.user_rules = self._core.builder.inference.user_rules

    def _try(self, tokens: list[Token]) -> None:
        # What the bindings refuse, a tool may accept.
        self._outcome.error, self._is_sure = None, self._core.tool is None
        try:
            self.unit(tokens, self.scope)
        except Error as error:
            self._outcome.error = error

    def add(self, statement: Statement, scope: Scope) -> list[Slot]:
        """A statement that fails, or waits for Python, still defines its names."""
        if statement.name == _CURSOR:
            self._record(scope)
            raise _Arrived
        if all(_is_known(token, scope) for token in statement.tokens):
            try:
                return super().add(statement, scope)
            except Error as error:
                self._outcome.error = error
        else:
            self._is_sure = False
        slots = [
            Slot(token.text[1:], None, token.span, block=self.block, owner=self.store)
            for token, size in statement.results
            for _ in range(min(size, 100))
        ]
        scope.define(statement.results, slots)
        return slots

    def _record(self, scope: Scope) -> None:
        blocks = list(self.block.visible()) if self.block else []
        sees_top_level = not (self.block and self.block.function)
        for level in reversed(list(scope.chain())):
            for name, slots in level.names.items():
                is_new = slots and slots[0].span and slots[0].span.source == SOURCE
                if is_new and (slots[0].block in blocks if slots[0].block else sees_top_level):
                    self._outcome.values[name] = slots
        self._outcome.symbols = [s for s in self.store.symbols.values() if s.span and s.span.source == SOURCE]


def _ending(tokens: Sequence[Token], with_cursor: bool) -> list[Token]:
    """What closes the brackets that are open, after a statement that marks the place."""
    brackets = Brackets()
    for token in tokens:
        brackets.see(token.text)
    closers = "".join(_CLOSER_OF[bracket] for bracket in reversed(brackets.open))
    inner, brace, outer = closers.partition("}")
    cursor = f"%$cursor = {_CURSOR}" if with_cursor else ""
    return tokenize(f"{inner}\n{cursor}\n{brace}{outer}", SOURCE, tokens[-1].span.line + 1)


def _with_python(token: Token, variables: Mapping[str, object]) -> Token:
    """Only plain data is inserted: anything else would run the user's code."""
    if token.kind != "insertion":
        return token
    value = variables.get(insertion_code(token.text))
    return token._replace(held=lambda: value) if _is_data(value) else token._replace(kind="string", held=_UNKNOWN)


def _is_data(value: object) -> bool:
    if type(value) is list or type(value) is tuple:
        return len(value) < 1000 and all(isinstance(item, numbers.Number | str) for item in value)
    if type(value) is np.ndarray:
        return value.size <= _LARGEST_ARRAY
    return isinstance(value, numbers.Number | np.generic | str | Typespec)


def _is_known(token: Token, scope: Scope) -> bool:
    slots = scope.group(token.text[1:].partition("#")[0]) if token.kind == "value" else None
    return token.held is not _UNKNOWN and all(slot.type for slot in slots or ())
