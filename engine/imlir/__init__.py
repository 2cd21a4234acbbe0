"""Interactive MLIR. The names in `__all__` are the public API; every submodule but `library` is private."""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from imlir.bindings import ir
    from imlir.errors import Error, MissingResultType
    from imlir.extending.intrinsics import intrinsic
    from imlir.extending.named_ops import named_op
    from imlir.running.timing import Timing
    from imlir.session import Session, op
    from imlir.trace import Stage, Trace
    from imlir.typespec import Typespec
    from imlir.values import Function, Value

# Loaded on first use, as the worker and the command line import this package long before they need most of it.
_HOMES = {
    "bindings": ["ir"],
    "errors": ["Error", "MissingResultType"],
    "extending.intrinsics": ["intrinsic"],
    "extending.named_ops": ["named_op"],
    "running.timing": ["Timing"],
    "session": ["Session", "op"],
    "trace": ["Stage", "Trace"],
    "typespec": ["Typespec"],
    "values": ["Function", "Value"],
}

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


def __getattr__(name: str) -> _typing.Any:
    home = next((home for home, names in _HOMES.items() if name in names), None)
    if home is None:
        raise AttributeError(f"module 'imlir' has no attribute {name!r}")
    globals()[name] = getattr(_importlib.import_module(f"imlir.{home}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(shell: _typing.Any) -> None:
    """`%load_ext imlir` gives a plain IPython `%%mlir` cells."""
    from imlir.hosting.extension import add_cell_magic

    add_cell_magic(shell)
