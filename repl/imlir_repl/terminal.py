"""The prompt: IPython's terminal shell, which is drawn before the engine is loaded."""

from __future__ import annotations

import atexit
import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from IPython.core.profiledir import ProfileDir
from IPython.terminal.interactiveshell import TerminalInteractiveShell
from prompt_toolkit.application import Application
from prompt_toolkit.styles import Style, merge_styles
from traitlets import Dict
from traitlets.config import Config

import imlir
from imlir.shared.errors import printable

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

    def _extra_prompt_options(self) -> dict[str, object]:
        return super()._extra_prompt_options() | self.prompt_options


def state_folder() -> Path:
    """Where the history is kept, apart from IPython's own."""
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "imlir")


def _profile(folder: Path) -> ProfileDir:
    """In `folder`, or in a temporary one if that cannot be written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            return ProfileDir.create_profile_dir(str(folder))
    except OSError as error:
        problem = f"cannot write `{printable(str(folder))}`: {str(error.strerror).lower()}"
        print(f"warning: {problem}\n help: set `XDG_STATE_HOME` to keep the history and the journal", file=sys.stderr)
    temporary = tempfile.mkdtemp(prefix="imlir-")
    atexit.register(_remove, temporary, os.getpid())
    return ProfileDir.create_profile_dir(temporary)


def _remove(folder: str, owner: int) -> None:
    # A fork inherits what is to run at exit.
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def interact(new_session: Callable[[], imlir.Session], resume: bool, first_cell: str = "") -> int:
    """If `first_cell` fails, there is no prompt."""
    has_colour = not os.environ.get("NO_COLOR")
    folder = state_folder()
    profile = _profile(folder)
    shell = _Shell.instance(
        config=Config({"TerminalInteractiveShell": _SETTINGS | ({} if has_colour else {"colors": "nocolor"})}),
        profile_dir=profile,
        ipython_dir=profile.location,
    )
    if prompt := shell.pt_app:
        colours = {"bottom-toolbar": "noreverse", **(_COLOURS if has_colour else {})}
        prompt.style = merge_styles([prompt.style, Style.from_dict(colours)])
    print(f"imlir {metadata.version('imlir')}: type MLIR or Python. `:help` lists the commands; Ctrl-D leaves.")
    with contextlib.ExitStack() as ending:

        def load_engine() -> None:
            from imlir_repl.prompt import attach

            ending.callback(attach(shell, ending.enter_context(new_session()), folder, resume).close)

        if prompt and not (resume or first_cell):
            _once_drawn(prompt.app, load_engine)
        else:
            load_engine()
        if first_cell and not shell.run_cell(first_cell, store_history=True).success:
            return 1
        shell.mainloop()
    return 0


def _once_drawn(app: Application[str], action: Callable[[], None]) -> None:
    """No key is read until `action` has returned, so none is lost or reaches a shell that is half ready."""

    def act(_: object) -> None:
        app.after_render.remove_handler(act)
        try:
            action()
        except Exception as error:
            app.exit(exception=error)
        app.invalidate()

    app.after_render.add_handler(act)
