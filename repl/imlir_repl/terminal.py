"""The prompt: IPython's terminal shell, reading mixed cells."""

from __future__ import annotations

import contextlib
import os
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

from IPython.core.profiledir import ProfileDir
from IPython.terminal.interactiveshell import TerminalInteractiveShell
from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.filters import Condition, has_completions, has_focus
from prompt_toolkit.lexers import PygmentsLexer
from prompt_toolkit.styles import Style, merge_styles
from traitlets import Dict
from traitlets.config import Config

from imlir import Session, assistance
from imlir.hosting.screens import Terminal
from imlir.hosting.shell import Host
from imlir_highlighting import ImlirLexer
from imlir_repl import walker
from imlir_repl.journals import Journal
from imlir_repl.toolbar import Toolbar

_SETTINGS = {
    "confirm_exit": False,
    "term_title": False,
    "enable_tip": False,
    "auto_match": False,
    "display_completions": "column",
    "space_for_menu": 8,
}
# The colours of imlir's output, which read on light and dark terminals.
_COLOURS = {
    "pygments.name.variable": "#0087ff",
    "pygments.name.builtin": "ansigreen",
    "pygments.name.function": "ansiyellow bold",
    "pygments.name.decorator": "ansimagenta",
    "pygments.name.label": "ansiyellow",
    "pygments.keyword": "ansimagenta nobold",
    "pygments.keyword.type": "ansicyan",
    "pygments.literal.number": "ansiyellow",
    "pygments.literal.string": "ansired",
    "pygments.comment": "#888888",
    "pygments.comment.single": "#888888",
    "pygments.operator": "ansidefault",
    "completion-menu": "bg:#d0d0d0 #000000",
    "completion-menu.meta.completion": "bg:#e4e4e4 #444444",
}


class _Shell(TerminalInteractiveShell):
    prompt_options = Dict()

    def _extra_prompt_options(self) -> dict[str, Any]:
        return super()._extra_prompt_options() | self.prompt_options


def state_folder() -> Path:
    """Where the history is kept, apart from IPython's own."""
    folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "imlir")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def interact(session: Session, resume: bool) -> None:
    settings = _SETTINGS | ({"colors": "nocolor"} if os.environ.get("NO_COLOR") else {})
    folder = state_folder()
    profile = ProfileDir.create_profile_dir(str(folder))
    shell = _Shell.instance(
        config=Config({"TerminalInteractiveShell": settings}), profile_dir=profile, ipython_dir=str(folder)
    )
    host = Host(shell, session)
    host.draw_on(Terminal())
    host.read_mixed_cells()
    host.assist()
    if shell.pt_app:
        _equip_prompt(host)
    if "" not in sys.path:
        sys.path.insert(0, "")
    print(f"imlir {metadata.version('imlir')}: type MLIR or Python. `:help` lists the commands; Ctrl-D leaves.")
    journal = Journal(folder / "journals", session, shell)
    with contextlib.closing(host):
        if resume:
            journal.resume()
        shell.mainloop()


def _equip_prompt(host: Host) -> None:
    prompt = host.shell.pt_app
    lexer = PygmentsLexer(ImlirLexer)
    lexer.pygments_lexer = ImlirLexer(host.assistant.scan, **lexer.pygments_lexer.options)
    host.shell.prompt_options = {"lexer": lexer, "bottom_toolbar": Toolbar(host.assistant, prompt.default_buffer)}
    colours = {} if os.environ.get("NO_COLOR") else _COLOURS
    prompt.style = merge_styles([prompt.style, Style.from_dict({"bottom-toolbar": "noreverse", **colours})])
    host.session._interpreter.runtime._console.browse = walker.browse
    _bind_keys(host)


def _bind_keys(host: Host) -> None:
    prompt = host.shell.pt_app
    buffer = prompt.default_buffer

    def closes_region() -> bool:
        document = buffer.document
        return document.current_line_before_cursor.isspace() and (
            assistance.open_indent(host.assistant.scan(document.text_before_cursor)) is not None
        )

    def close_region(event: Any) -> None:
        buffer.delete_before_cursor(min(assistance.INDENT, len(buffer.document.current_line_before_cursor)))
        buffer.insert_text("}")

    def describe(event: Any) -> None:
        if shown := host.assistant.inspect(buffer.text, buffer.cursor_position):
            run_in_terminal(lambda: Terminal().show(shown))

    prompt.key_bindings.add("}", filter=has_focus(buffer) & Condition(closes_region))(close_region)
    prompt.key_bindings.add("s-tab", filter=has_focus(buffer) & ~has_completions)(describe)
