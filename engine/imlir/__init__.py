"""Interactive MLIR. The names in `__all__` are the public API; every submodule but `library` is private."""

from typing import Any as _Any

from imlir.bindings import ir
from imlir.errors import Error, MissingResultType
from imlir.extending.intrinsics import Intrinsic as intrinsic
from imlir.extending.named_ops import named_op
from imlir.running.timing import Timing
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
    "Timing",
    "Trace",
    "Typespec",
    "Value",
    "intrinsic",
    "ir",
    "load_ipython_extension",
    "named_op",
    "op",
]


def load_ipython_extension(shell: _Any) -> None:
    """`%load_ext imlir` gives a plain IPython `%%mlir` cells."""
    from imlir.hosting.extension import add_cell_magic

    add_cell_magic(shell)
