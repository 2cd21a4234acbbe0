"""Interactive MLIR. The names in `__all__` are the public API; every submodule is private."""

from typing import Any as _Any

from imlir.bindings import ir
from imlir.errors import Error, MissingResultType
from imlir.session import Session, op
from imlir.trace import Stage, Trace
from imlir.typespec import Typespec
from imlir.values import Function, Value

__all__ = [
    "Error",
    "Function",
    "MissingResultType",
    "Session",
    "Stage",
    "Trace",
    "Typespec",
    "Value",
    "ir",
    "load_ipython_extension",
    "op",
]


def load_ipython_extension(shell: _Any) -> None:
    """`%load_ext imlir` gives a plain IPython `%%mlir` cells."""
    from imlir.hosting.extension import add_cell_magic

    add_cell_magic(shell)
