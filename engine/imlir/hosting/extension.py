"""`%load_ext imlir`: `%%mlir` cells in a shell whose other cells stay plain Python."""

from __future__ import annotations

import sys
from typing import Any

from imlir.hosting.shell import Host, display_in_terminal, display_richly
from imlir.session import Session
from imlir.syntax.translate import RUNTIME
from imlir.views.view import View


def add_cell_magic(shell: Any) -> None:
    in_notebook = hasattr(shell, "kernel")
    if RUNTIME not in shell.user_ns:
        host = Host(shell, Session(), display_richly if in_notebook else display_in_terminal)
        host.report_errors(send_error(shell) if in_notebook else lambda error, shown: shown.print(sys.stderr))

    def mlir(line: str, cell: str) -> None:
        """A cell of MLIR mixed with Python. The session is `session`."""
        interpreter = shell.user_ns[RUNTIME].session._interpreter
        # The magic's own line is the cell's first.
        interpreter.run(f"\n{cell}", f"In[{shell.execution_count - 1}]")

    shell.register_magic_function(mlir, "cell")


def send_error(shell: Any) -> Any:
    """How a kernel reports an error: as an error message, whose traceback is the diagnostic."""

    def send(error: BaseException, shown: View) -> None:
        shell._showtraceback(type(error), error, shown.ansi.split("\n"))

    return send
