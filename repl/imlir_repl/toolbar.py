"""The line under the prompt, which says what the line being typed would give."""

from __future__ import annotations

from concurrent.futures import Future

from prompt_toolkit.application import get_app
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.formatted_text import ANSI, AnyFormattedText

from imlir.completion import Assistant
from imlir.views.view import FAINT, View, wrapped

_MOST_ROWS = 3
_HINT = View.of((FAINT, "Tab completes   Shift-Tab describes   Ctrl-R searches   :help"))


class Toolbar:
    """It never waits. One preview is under way at a time, and the last one stands until the next is ready."""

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
