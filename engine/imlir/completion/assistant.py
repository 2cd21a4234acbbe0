"""Completion, inspection and the preview of a line, for one session."""

from __future__ import annotations

import builtins
import contextlib
import functools
import re
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING

from imlir.commands import show
from imlir.completion import in_commands, in_mlir, preview, vocabulary
from imlir.completion.choices import Completions, ops, plain, typed_values
from imlir.completion.cursor import locate
from imlir.completion.dry_run import Outcome, Rehearsal
from imlir.language.cells.scan import Piece, scan
from imlir.shared import catalog
from imlir.shared.errors import Error
from imlir.shared.syntax.python_text import values_in
from imlir.views.view import View

if TYPE_CHECKING:
    from imlir.session.session import Session

# These bound the time that help takes: characters that are read for a completion, and that are built for their types.
_LONGEST_READ, _LONGEST_BUILT = 4_000, 40_000
_WAIT_TO_COMPLETE, _WAIT_TO_INSPECT = 0.015, 2.0
_WARM_UP = "func.func @f(%x: f32) {\n  %y = arith.negf %x"
_MEMBERS = {"type": "its MLIR type", "typespec": "its dtype and shape"}
_SUBJECT = re.compile(r"[%@$][\w.$-]+(?:#\d+)?|^\s*:[\w-]+|[A-Za-z_][\w.-]*")


class Assistant:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._core = session._core
        self._rehearsal = Rehearsal(self._core)
        self._background = ThreadPoolExecutor(1)
        self._rehearse = functools.lru_cache(64)(self._rehearsed)
        self._begin = functools.lru_cache(64)(functools.partial(self._background.submit, self._rehearse))

    def scan(self, cell: str) -> list[Piece]:
        return scan(cell, self._session.namespace, vocabulary.is_op)

    def warm_up(self) -> None:
        """Start the worker that tries text out, and have it load what it needs."""
        self._background.submit(self._rehearse, _WARM_UP)

    def forget(self) -> None:
        """Call this when the session may have changed."""
        self._rehearse.cache_clear()
        self._begin.cache_clear()

    def close(self) -> None:
        self._background.shutdown(wait=False, cancel_futures=True)
        self._rehearsal.worker.close()

    def complete(self, before: str) -> Completions:
        """`before` is the cell up to the cursor."""
        deadline = time.monotonic() + _WAIT_TO_COMPLETE
        cut = max(len(before) - _LONGEST_READ, 0)
        cut = cut and (before.find("\n", cut) + 1 or cut)
        unread, before = before[:cut], before[cut:]

        def types_after(text: str) -> dict[str, str]:
            # So long a text cannot be built in time.
            types = self._types_after(unread + text, 0 if unread else max(deadline - time.monotonic(), 0))
            return types or plain(re.findall(r"%[\w.$-]+", unread[-_LONGEST_BUILT:]))

        line = before.rpartition("\n")[2].lstrip()
        pieces = self.scan(before)
        last = pieces[-1] if pieces and (pieces[-1].end == len(before) or pieces[-1].unfinished) else None
        if last and last.kind == "mlir":
            return in_mlir.complete(self._core, self._session.namespace, before, _run_start(pieces), types_after)
        if line == ":" or (last and last.kind == "command" and line.startswith(":")):
            return in_commands.complete(self._core, self._session.namespace, line)
        python = _python_of(before, pieces)
        if re.fullmatch(r'"?[a-z][\w.]*', line):
            return Completions.among(ops(self._core.store, line.lstrip('"')), line.lstrip('"'), python)
        if (value := re.search(r"%[\w#]*$", line[-200:])) and _ends_in_value(f"{line}0"):
            # At the start of a line it may be a magic.
            return Completions.among(typed_values(self._core.store.names), value[0], python * (line == value[0]))
        if member := re.search(r"(?<![\w)\]])%(\w+)\.(\w*)$", line[-200:]):
            return Completions.among(_MEMBERS if member[1] in self._core.store.names else {}, member[2])
        return Completions(python=python)

    def inspect(self, cell: str, cursor: int) -> View | None:
        """A description of the op, pass, value, symbol or command at the cursor. Python is left to IPython."""
        start = cell.rfind("\n", 0, cursor) + 1
        line = cell[start:].partition("\n")[0]
        word = next((m for m in _SUBJECT.finditer(line) if m.start() <= cursor - start <= m.end()), None)
        name, before = (word[0].strip(), cell[: start + word.end()]) if word else ("", cell[:cursor])
        pieces = self.scan(cell[:start] + line)
        kind = pieces[-1].kind if pieces else "python"
        names = [name] if name and (name[0] == ":" or self.knows(name)) else []
        if kind == "command":
            names += re.findall(r"^\s*(:[\w-]+)", line)
        elif kind == "mlir":
            place = locate(before, _run_start(pieces))
            above = before[: place.start] if place.op else cell[:start] + line
            if name[:1] == "%" and (type_ := self._types_after(above, _WAIT_TO_INSPECT).get(name)):
                return preview.typed(name, type_)
            names = [name, place.op] if name[:1] in ("%", "@", "$") else [place.op]
        for subject in filter(None, names):
            with contextlib.suppress(Error):
                return show.described(self._session, subject)
        return None

    def knows(self, name: str) -> bool:
        """Whether `name?` is imlir's to answer, and not IPython's."""
        if name[0] in "%@$":
            return name[0] != "%" or name[1:].partition("#")[0] in self._core.store.names
        dialect = name.partition(".")[0]
        is_pass = name in catalog.bundled() or name in self._core.passes.functions
        return (is_pass or f"{dialect}." in vocabulary.dialects()) and not self._is_python(name)

    def preview(self, cell: str, cursor: int) -> Future[View]:
        """One line on the line at the cursor: the types that it would give, or what is wrong with it."""
        return self._background.submit(self._preview, cell[:cursor] + cell[cursor:].partition("\n")[0])

    def _preview(self, text: str) -> View:
        pieces = self.scan(text) if text.rpartition("\n")[2].strip() and len(text) <= _LONGEST_BUILT else []
        return preview.of(text.rstrip(), pieces[-1], self._core.store.names, self._rehearse) if pieces else View()

    def _rehearsed(self, text: str, verify: bool = False) -> Outcome:
        return self._rehearsal.of(text, self.scan(text), self._session.namespace, verify)

    def _types_after(self, text: str, patience: float) -> dict[str, str]:
        """Nothing, if that takes too long. The work goes on, so that the next request has the answer."""
        if not text.strip() or len(text) > _LONGEST_BUILT:
            return {}
        outcome = self._begin(text.rstrip())
        return typed_values(outcome.result().values) if wait([outcome], patience).done else {}

    def _is_python(self, name: str) -> bool:
        first = name.partition(".")[0]
        return first in self._session.namespace or name in vars(builtins)


def _ends_in_value(python: str) -> bool:
    """As opposed to the right side of a modulo."""
    return any(end == len(python) for _, end in values_in(python))


def _python_of(before: str, pieces: list[Piece]) -> str:
    """IPython learns types from the lines above the cursor, if they are all Python."""
    for piece in reversed(pieces):
        if piece.kind not in ("python", "escape"):
            before = f"{before[: piece.start]}pass{before[piece.end :]}" if piece.end < len(before) else before
    return before


def _run_start(pieces: list[Piece]) -> int:
    """Where the MLIR statements that end the cell begin."""
    start = pieces[-1].start
    for piece in reversed(pieces):
        if piece.kind != "mlir":
            break
        start = piece.start
    return start
