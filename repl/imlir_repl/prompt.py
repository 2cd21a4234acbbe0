"""Tie the terminal's shell to a session: mixed cells, highlighting, the toolbar, keys and the journal."""

from __future__ import annotations

import sys
from concurrent.futures import Future
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell
from prompt_toolkit.application import get_app, run_in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition, has_completions, has_focus
from prompt_toolkit.formatted_text import ANSI, AnyFormattedText
from prompt_toolkit.lexers import PygmentsLexer

from imlir import Session, completion
from imlir.completion import Assistant
from imlir.ipython.screens import Terminal
from imlir.ipython.shell import Host
from imlir.views.view import FAINT, View, wrapped
from imlir_highlighting import ImlirLexer
from imlir_repl import walker
from imlir_repl.journals import Journal

_MOST_ROWS = 3
_HINT = View.of((FAINT, "Tab completes   Shift-Tab describes   Ctrl-R searches   :help"))


def attach(shell: InteractiveShell, session: Session, folder: Path, resume: bool) -> Host:
    host = Host(shell, session)
    host.draw_on(Terminal())
    host.read_mixed_cells()
    host.assist()
    if shell.pt_app:
        _set_up_prompt(host)
    if "" not in sys.path:
        sys.path.insert(0, "")
    journal = Journal(folder / "journals", host)
    if resume:
        journal.resume()
    host.warm_up()
    return host


def _set_up_prompt(host: Host) -> None:
    prompt = host.shell.pt_app
    lexer = PygmentsLexer(ImlirLexer)
    lexer.pygments_lexer = ImlirLexer(host.assistant.scan, **lexer.pygments_lexer.options)
    host.shell.prompt_options = {"lexer": lexer, "bottom_toolbar": Toolbar(host.assistant, prompt.default_buffer)}
    # The first prompt is already open.
    for name, value in host.shell.prompt_options.items():
        setattr(prompt, name, value)
    host.interpreter.console.browse = walker.browse
    _bind_keys(host)


def _bind_keys(host: Host) -> None:
    prompt = host.shell.pt_app
    buffer = prompt.default_buffer

    def closes_region() -> bool:
        document = buffer.document
        return document.current_line_before_cursor.isspace() and (
            completion.open_indent(host.assistant.scan(document.text_before_cursor)) is not None
        )

    def close_region(event: object) -> None:
        buffer.delete_before_cursor(min(completion.INDENT, len(buffer.document.current_line_before_cursor)))
        buffer.insert_text("}")

    def describe(event: object) -> None:
        if shown := host.assistant.inspect(buffer.text, buffer.cursor_position):
            run_in_terminal(lambda: Terminal().show(shown))

    prompt.key_bindings.add("}", filter=has_focus(buffer) & Condition(closes_region))(close_region)
    prompt.key_bindings.add("s-tab", filter=has_focus(buffer) & ~has_completions)(describe)


class Toolbar:
    """The line under the prompt, which says what the line being typed would give.

    It never waits. One preview is under way at a time, and the last one stands until the next is ready.
    """

    def __init__(self, assistant: Assistant, buffer: Buffer) -> None:
        self._buffer = buffer
        self._assistant = assistant
        self._asked: tuple[str, int] | None = None
        self._pending: Future[View] | None = None
        self._shown = View()

    def __call__(self) -> AnyFormattedText:
        app = get_app()
        document = self._buffer.document
        if self._pending and self._pending.done():
            self._shown, self._pending = View() if self._pending.exception() else self._pending.result(), None
        line = (document.text, document.cursor_position_row)
        if self._pending is None and line != self._asked:
            self._asked, self._pending = line, self._assistant.preview(document.text, document.cursor_position)
            self._pending.add_done_callback(lambda _: app.invalidate())
        rows = wrapped(self._shown, app.output.get_size().columns)[:_MOST_ROWS] if document.text else [_HINT]
        return ANSI(View.lines(rows).ansi)
