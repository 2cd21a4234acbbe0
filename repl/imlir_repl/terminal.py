"""The prompt: IPython's terminal shell, reading mixed cells."""

from __future__ import annotations

import os
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

from IPython.core.profiledir import ProfileDir
from IPython.terminal.interactiveshell import TerminalInteractiveShell
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.lexers import PygmentsLexer
from traitlets.config import Config

from imlir import Session, assistance
from imlir.hosting.shell import Host, display_in_terminal
from imlir_highlighting import ImlirLexer


class _Shell(TerminalInteractiveShell):
    def _extra_prompt_options(self) -> dict[str, Any]:
        return {**super()._extra_prompt_options(), "lexer": PygmentsLexer(ImlirLexer)}


def state_folder() -> Path:
    """Where the history is kept, apart from IPython's own."""
    folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "imlir")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def interact(session: Session) -> None:
    settings = {"confirm_exit": False, "term_title": False, "enable_tip": False, "auto_match": False}
    if os.environ.get("NO_COLOR"):
        settings["colors"] = "nocolor"  # type: ignore[assignment]
    folder = state_folder()
    profile = ProfileDir.create_profile_dir(str(folder))
    shell = _Shell.instance(
        config=Config({"TerminalInteractiveShell": settings}), profile_dir=profile, ipython_dir=str(folder)
    )
    host = Host(shell, session, display_in_terminal)
    host.read_mixed_cells()
    host.report_errors(lambda error, shown: shown.print(sys.stderr))
    if shell.pt_app:
        _dedent_closing_braces(shell.pt_app, session)
    if "" not in sys.path:
        sys.path.insert(0, "")
    print(f"imlir {metadata.version('imlir')}: type MLIR or Python. `:help` lists the commands; Ctrl-D leaves.")
    shell.mainloop()


def _dedent_closing_braces(prompt: Any, session: Session) -> None:
    buffer = prompt.default_buffer

    def closes_region() -> bool:
        is_line_start = buffer.document.current_line_before_cursor.isspace()
        return (
            is_line_start
            and assistance.open_indent(session._interpreter.scan(buffer.document.text_before_cursor)) is not None
        )

    @prompt.key_bindings.add("}", filter=has_focus(buffer) & Condition(closes_region))  # type: ignore[untyped-decorator]
    def close(event: Any) -> None:
        buffer.delete_before_cursor(min(assistance.INDENT, len(buffer.document.current_line_before_cursor)))
        buffer.insert_text("}")
