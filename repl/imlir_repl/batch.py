"""Scripts and programs, run without a prompt."""

from __future__ import annotations

import functools
import sys
import traceback
from pathlib import Path
from typing import Any

import numpy as np

import imlir
from imlir import Error, Session
from imlir.core import files
from imlir.session.session import interpreter_of
from imlir.views import contents


def run_program(session: Session, path: Path, entry: str) -> None:
    session.load(path)
    returned = session[entry if entry.startswith("@") else f"@{entry}"]()
    for result in () if returned is None else returned if isinstance(returned, tuple) else (returned,):
        print(contents.one_line(np.asarray(result), limit=sys.maxsize))


def run_script(session: Session, path: Path | None, first_cell: str = "") -> int:
    """Without a path, the script is standard input."""
    source = str(path or "<stdin>")
    interpreter = interpreter_of(session)
    interpreter.display = lambda shown: shown.print(sys.stdout)
    if first_cell:
        interpreter.run(first_cell, "<command line>")
    script = files.read(path) if path else files.decoded(sys.stdin.buffer.read(), source)
    if isinstance(script, bytes):
        raise Error(f"`{path}` is bytecode, not a script", help=f"write `imlir run {path}`")
    sys.path.insert(0, str(path.resolve().parent) if path else "")
    _offer_ipython(session)
    try:
        interpreter.run(script, source)
    except (Error, BrokenPipeError):
        raise
    except Exception as error:
        _print_traceback(error)
        return 1
    return 0


def _offer_ipython(session: Session) -> None:
    """IPython is started only for a script that uses a magic or a shell escape."""
    interpreter = interpreter_of(session)

    @functools.cache
    def start() -> Any:
        from IPython.core.interactiveshell import InteractiveShell
        from traitlets.config import Config

        from imlir.ipython.shell import Host

        config = Config({"HistoryManager": {"enabled": False}})
        shell = InteractiveShell.instance(user_ns=session.namespace, config=config)
        Host(shell, session).read_mixed_cells()
        return interpreter

    # `Host` replaces both.
    interpreter.with_escapes = lambda python: start().with_escapes(python)
    interpreter.magic = lambda name: start().magic(name)


def _print_traceback(error: Exception) -> None:
    """The user's frames only, unless the fault is imlir's."""
    report = traceback.TracebackException.from_exception(error)
    own = (str(Path(imlir.__file__).parent), str(Path(__file__).parent))
    is_ours = report.stack[-1].filename.startswith(own) and not isinstance(error, SyntaxError)
    frames = [frame for frame in report.stack if is_ours or not frame.filename.startswith(own)]
    for frame in frames:
        # The columns are those of the translated line.
        if "%" in (frame.line or "") or "$" in (frame.line or ""):
            frame.colno = frame.end_colno = None
    report.stack = traceback.StackSummary.from_list(frames)
    sys.stdout.flush()
    print("".join(report.format()), end="", file=sys.stderr)
