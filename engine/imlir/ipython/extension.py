"""`%load_ext imlir`: `%%mlir` cells in a shell whose other cells stay plain Python."""

from __future__ import annotations

from typing import Any

from imlir.ipython.screens import Notebook, Terminal
from imlir.ipython.shell import Host
from imlir.language.cells.translate import RUNTIME
from imlir.session.session import Session


def add_cell_magic(shell: Any) -> None:
    if RUNTIME not in shell.user_ns:
        host = Host(shell, Session())
        host.draw_on(Notebook(shell) if hasattr(shell, "kernel") else Terminal())
        host.assist(only_after="%%mlir\n")

    def mlir(line: str, cell: str) -> None:
        """A cell of MLIR mixed with Python. The session is `session`."""
        interpreter = shell.user_ns[RUNTIME].session._interpreter
        # The magic's own line is the cell's first.
        interpreter.run(f"\n{cell}", f"In[{len(shell.history_manager.input_hist_raw) - 1}]")

    shell.register_magic_function(mlir, "cell")
