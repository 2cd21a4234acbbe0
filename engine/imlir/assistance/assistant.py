"""Completion, inspection and the preview of a line, for one session."""

from __future__ import annotations

import builtins
import contextlib
import functools
import re
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING

from pygments.token import Name

from imlir.assistance import in_commands, in_mlir, vocabulary
from imlir.assistance.choices import Completions, typed_values
from imlir.assistance.place import locate
from imlir.assistance.rehearsal import Outcome, Rehearsal
from imlir.commands import COMMANDS, looking
from imlir.errors import Crash, Error
from imlir.lowering import catalog
from imlir.syntax.cell import Piece, scan
from imlir.syntax.python_text import values_in
from imlir.views import contents, view
from imlir.views.view import ERROR, FAINT, STRONG, View

if TYPE_CHECKING:
    from imlir.session import Session

WINDOW = 12_000
"""How many characters before the cursor are read. It bounds the time that any help takes."""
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

    def scan(self, cell: str) -> list[Piece]:
        return scan(cell, self._session.namespace, vocabulary.is_op)

    def warm_up(self) -> None:
        """Start the worker that tries text out, and have it load what it needs."""
        self._background.submit(self._rehearse, _WARM_UP)

    def forget(self) -> None:
        """Call this when the session may have changed."""
        self._rehearse.cache_clear()

    def close(self) -> None:
        self._background.shutdown(wait=False, cancel_futures=True)
        self._rehearsal.worker.close()

    def complete(self, before: str) -> Completions:
        """`before` is the cell up to the cursor."""
        if len(before) > WINDOW:
            before = before[-WINDOW:].partition("\n")[2] or before[-WINDOW:]
        line = before.rpartition("\n")[2].lstrip()
        pieces = self.scan(before)
        last = pieces[-1] if pieces and (pieces[-1].end == len(before) or pieces[-1].unfinished) else None
        if last and last.kind == "mlir":
            types_after = functools.partial(self._types_after, patience=_WAIT_TO_COMPLETE)
            return in_mlir.complete(self._core, self._session.namespace, before, _run_start(pieces), types_after)
        if line == ":" or (last and last.kind == "command" and line.startswith(":")):
            return in_commands.complete(self._core, self._session.namespace, line)
        python = _python_of(before, pieces)
        if re.fullmatch(r'"?[a-z][\w.]*', line):
            return Completions.among(in_mlir.ops(line.lstrip('"')), line.lstrip('"'), python)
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
                return View.of((Name.Variable, name), " : ", view.code(type_))
            names = [*(subject for subject in [name] if subject[:1] in ("%", "@", "$")), place.op]
        for subject in filter(None, names):
            with contextlib.suppress(Error):
                return looking.described(self._session, subject)
        return None

    def knows(self, name: str) -> bool:
        """Whether `name?` is imlir's to answer, and not IPython's."""
        if name[0] in "%@$":
            return name[0] != "%" or name[1:].partition("#")[0] in self._core.store.names
        dialect = name.partition(".")[0]
        is_pass = name in catalog.summaries() or name in self._core.toolbox.passes
        return (is_pass or f"{dialect}." in vocabulary.dialects()) and not self._is_python(name)

    def preview(self, cell: str, cursor: int) -> Future[View]:
        """One line on the line at the cursor: the types that it would give, or what is wrong with it."""
        return self._background.submit(self._preview, cell[:cursor] + cell[cursor:].partition("\n")[0])

    def _preview(self, text: str) -> View:
        line, number = text.rpartition("\n")[2].strip(), text.count("\n") + 1
        pieces = self.scan(text) if line and len(text) <= WINDOW else []
        if pieces and pieces[-1].kind == "command" and (row := COMMANDS.get(line[1:].partition(" ")[0])):
            return View.of((STRONG, row.usage), (FAINT, f"   {row.summary}"))
        if pieces and pieces[-1].kind == "value" and (type_ := typed_values(self._core.store.names).get(line)):
            return View.of((Name.Variable, line), " : ", view.code(type_))
        if not pieces or pieces[-1].kind != "mlir" or not locate(text, pieces[-1].start).may_end():
            return View()
        outcome = self._rehearse(text.rstrip())
        error = outcome.error
        if pieces[-1].depth and not error and not line.endswith(("{", ":")):
            error = self._rehearse(text.rstrip(), verify=True).error
            # The rest of the region is yet to come, so only this line can be at fault.
            error = error if error and _line_of(error) == number and "terminator" not in str(error) else None
        return (
            _complaint(error, number) if error else _definitions(outcome, number, text.count("\n", 0, pieces[-1].start))
        )

    def _rehearsed(self, text: str, verify: bool = False) -> Outcome:
        return self._rehearsal.of(text, self.scan(text), self._session.namespace, verify)

    def _types_after(self, text: str, patience: float) -> dict[str, str]:
        """Nothing, if that takes too long. The work goes on, so that the next request has the answer."""
        if not text.strip():
            return {}
        outcome = self._background.submit(self._rehearse, text.rstrip())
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


def _line_of(error: Error) -> int | None:
    return error.diagnostic.span and error.diagnostic.span.line


def _complaint(error: Error, number: int) -> View:
    said, line = error.diagnostic, _line_of(error)
    if isinstance(error, Crash):
        return View.of((ERROR, "error: "), "MLIR crashes on this")
    label = f"line {line}: " if line and line < number else "error: "
    return View.of((ERROR, label), said.message.partition("\n")[0], (FAINT, f"   {said.help}" if said.help else ""))


def _definitions(outcome: Outcome, number: int, lines_above: int) -> View:
    """What the line `number` defines. Its statement has `lines_above` it, and may end on it."""
    starts = (number, lines_above + 1)
    defined = {
        name: slots
        for name, slots in outcome.values.items()
        if slots[0].span and slots[0].span.line in (starts[:1] if slots[0].block else range(starts[1], number + 1))
    }
    parts = [contents.signature(symbol) for symbol in outcome.symbols if symbol.span and symbol.span.line > lines_above]
    for name, type_ in reversed(typed_values(defined).items()):
        parts.append(
            View.of((Name.Variable, name), " : ", view.code(type_) if type_ else (FAINT, "known once it runs"))
        )
    return View.of(*(View.of("   " if at else "", part) for at, part in enumerate(parts)))
