"""Tie the terminal's shell to a session: mixed cells, highlighting, the toolbar, keys and the journal."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.filters import Condition, has_completions, has_focus
from prompt_toolkit.lexers import PygmentsLexer

from imlir import Session, completion
from imlir.ipython.screens import Terminal
from imlir.ipython.shell import Host
from imlir_highlighting import ImlirLexer
from imlir_repl import walker
from imlir_repl.journals import Journal
from imlir_repl.toolbar import Toolbar


def equip(shell: Any, session: Session, folder: Path, resume: bool) -> Host:
    host = Host(shell, session)
    host.draw_on(Terminal())
    host.read_mixed_cells()
    host.assist()
    if shell.pt_app:
        _equip_prompt(host)
    if "" not in sys.path:
        sys.path.insert(0, "")
    journal = Journal(folder / "journals", session, shell)
    if resume:
        journal.resume()
    host.warm_up()
    return host


def _equip_prompt(host: Host) -> None:
    prompt = host.shell.pt_app
    lexer = PygmentsLexer(ImlirLexer)
    lexer.pygments_lexer = ImlirLexer(host.assistant.scan, **lexer.pygments_lexer.options)
    host.shell.prompt_options = {"lexer": lexer, "bottom_toolbar": Toolbar(host.assistant, prompt.default_buffer)}
    # The first prompt is already open.
    for name, value in host.shell.prompt_options.items():
        setattr(prompt, name, value)
    host.session._interpreter.runtime._console.browse = walker.browse
    _bind_keys(host)


def _bind_keys(host: Host) -> None:
    prompt = host.shell.pt_app
    buffer = prompt.default_buffer

    def closes_region() -> bool:
        document = buffer.document
        return document.current_line_before_cursor.isspace() and (
            completion.open_indent(host.assistant.scan(document.text_before_cursor)) is not None
        )

    def close_region(event: Any) -> None:
        buffer.delete_before_cursor(min(completion.INDENT, len(buffer.document.current_line_before_cursor)))
        buffer.insert_text("}")

    def describe(event: Any) -> None:
        if shown := host.assistant.inspect(buffer.text, buffer.cursor_position):
            run_in_terminal(lambda: Terminal().show(shown))

    prompt.key_bindings.add("}", filter=has_focus(buffer) & Condition(closes_region))(close_region)
    prompt.key_bindings.add("s-tab", filter=has_focus(buffer) & ~has_completions)(describe)
