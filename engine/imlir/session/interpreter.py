"""Run cells and scripts in a session's Python namespace, with or without IPython."""

from __future__ import annotations

import ast
import itertools
import linecache
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np

from imlir.core import files
from imlir.core.core import Core
from imlir.language import limits
from imlir.language.cells.scan import Piece, scan
from imlir.language.cells.translate import RUNTIME, translate
from imlir.session.cell_runtime import CellRuntime
from imlir.session.transcript import Failure, Transcript, check_format
from imlir.shared import bindings
from imlir.shared.errors import Error, Span
from imlir.views.view import View

if TYPE_CHECKING:
    from imlir.session.session import Session


class Interpreter:
    def __init__(self, session: Session) -> None:
        import imlir

        self.runtime = CellRuntime(session)
        self.transcript = Transcript()
        self.predefined = {
            RUNTIME: self.runtime,
            "session": session,
            "np": np,
            "imlir": imlir,
            "Typespec": imlir.Typespec,
            "intrinsic": imlir.intrinsic,
            "named_op": imlir.named_op,
        }
        self.namespace: dict[str, Any] = {"__name__": "__main__", **self.predefined}
        self.with_escapes: Callable[[str], str] | None = None
        """Set by a front end: translates IPython's `%magic` and `!shell` lines."""
        self._core = session._core
        self._core.on_change = self._note_change
        self._numbers = itertools.count(1)
        self._caller: FrameType | None = None
        """The frame that runs the outermost cell, unless IPython does."""
        self._is_entry = False

    def scan(self, cell: str) -> list[Piece]:
        return scan(cell, self.namespace, lambda name: bindings.local_context().is_registered_operation(name))

    def translate(self, cell: str, source: str) -> str:
        cell = files.with_plain_newlines(cell)
        return translate(cell, self.scan(cell), source)

    def execute(self, cell: str) -> None:
        with self.displaying(None):
            self.run(cell, f"cell[{next(self._numbers)}]")

    def run(self, cell: str, source: str) -> None:
        """Run a cell or a whole script. If anything is being shown, so is the value of each top-level expression."""
        limits.check_size(len(cell), source)
        cell = files.with_plain_newlines(cell).removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}")
        check_format(cell, source)
        pieces = self.scan(cell)
        python = translate(cell, pieces, source)
        if escape := next((piece for piece in pieces if piece.kind == "escape"), None):
            if self.with_escapes is None:
                line = cell.count("\n", 0, escape.start)
                place = Span(source, line + 1, len(escape.indent) + 1, text=cell.split("\n")[line])
                raise Error(
                    "magics and shell escapes need IPython", place, help="run this in the REPL, a notebook or a script"
                )
            python = self.with_escapes(python)
        linecache.cache[source] = (len(cell), None, [f"{line}\n" for line in cell.split("\n")], source)
        self.begin(cell, source, sys._getframe())
        try:
            exec(self._compiled(python, cell, source), self.namespace)
        except BaseException as error:
            self.locate(error, source)
            self.end(error)
            raise
        self.end(None)

    def begin(self, cell: str, source: str, caller: FrameType | None = None) -> None:
        self._core.sources.add(source, 1, cell)
        if self.transcript.is_running:
            self._note_change(is_unit=False)
        else:
            self._caller = caller
        self.transcript.begin(cell)
        Core.active.append(self._core)

    def end(self, error: BaseException | None) -> None:
        if self.transcript.is_running:
            Core.active.pop()
            self.transcript.end(self._failure(error) if error else None)
        if not self.transcript.is_running:
            self._caller = None

    @contextmanager
    def entry(self, line: str) -> Iterator[None]:
        """For a call that stands for one command."""
        outer, self._is_entry = self._is_entry, self._is_entry or not self.transcript.is_running
        self.transcript.begin(line)
        try:
            yield
        except BaseException as error:
            self.transcript.end(Failure(1, isinstance(error, KeyboardInterrupt)))
            raise
        else:
            self.transcript.end()
        finally:
            self._is_entry = outer

    def running_line(self) -> int:
        """The line that the outermost cell has got to."""
        line, frame = 1, None if self._is_entry else sys._getframe()
        while frame and frame is not self._caller:
            line = frame.f_lineno if frame.f_globals is self.namespace else line
            frame = frame.f_back
        return line

    def _note_change(self, is_unit: bool) -> None:
        if self.transcript.is_running:
            self.transcript.note_change(self.running_line(), is_unit)

    def _failure(self, error: BaseException) -> Failure:
        lines, history = self._user_lines(error), self._core.store.history
        unrun = sum(op.has_failed for op in history[-1].ops) if history else 0
        return Failure(lines[0] if lines else 0, isinstance(error, KeyboardInterrupt), len(lines) > 1, unrun)

    def locate(self, error: BaseException, source: str) -> None:
        """Give an error that has no place the line of the cell that raised it."""
        if isinstance(error, Error) and error.diagnostic.span is None and (lines := self._user_lines(error)):
            line = lines[0]
            text = self._core.sources.line(source, line) or ""
            place = Span(source, line, len(text) - len(text.lstrip()) + 1, len(text.strip()), text or None)
            error.diagnostic = replace(error.diagnostic, span=place)

    def _user_lines(self, error: BaseException) -> list[int]:
        """Outermost first."""
        frames = traceback.walk_tb(error.__traceback__)
        return [line for frame, line in frames if frame.f_globals is self.namespace]

    def _compiled(self, python: str, cell: str, source: str) -> Any:
        try:
            tree = ast.parse(python, source)
        except SyntaxError as error:
            typed = cell.split("\n")[(error.lineno or 1) - 1 :][:1]
            if typed and typed[0] != (error.text or "").rstrip("\n"):
                error.text, error.offset, error.end_offset = typed[0], None, None
            raise
        for statement in tree.body if self.runtime.display else ():
            if isinstance(statement, ast.Expr) and not isinstance(statement.value, ast.Constant):
                echo = ast.Attribute(ast.Name(RUNTIME, ast.Load()), "echo", ast.Load())
                call = ast.copy_location(ast.Call(echo, [statement.value], []), statement)
                statement.value = ast.fix_missing_locations(call)
        return compile(tree, source, "exec", dont_inherit=True)

    @contextmanager
    def displaying(self, display: Callable[[View], None] | None) -> Iterator[None]:
        outer, self.runtime.display = self.runtime.display, display
        try:
            yield
        finally:
            self.runtime.display = outer
