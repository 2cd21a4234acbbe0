"""Turn files and other tools' objects into IR. Each kind is a module with `load(source)`, and a row of `IMPORTERS`."""

import importlib
from collections.abc import Callable
from typing import NamedTuple

from imlir.importers.dumps.index import is_log
from imlir.importers.source import Source
from imlir.shared.errors import Error

__all__ = ["Importer", "Source", "dumps", "find", "log"]


class Importer(NamedTuple):
    module: str
    """It is imported only once it is chosen, so it may import a large library."""
    accepts: Callable[[Source], bool]
    what: str = "a file's path"
    """What the user passes, for the error that lists the choices."""
    shows_results: bool = False
    """If not, `:load` lists what is new."""

    def load(self, source: Source) -> None:
        importlib.import_module(f"{__name__}.{self.module}").load(source)


# The first that accepts a source gets it. A row for another binary format goes above those that read `content`.
IMPORTERS = [
    Importer("log", lambda source: source.path is not None and is_log(source.path)),
    Importer("bytecode", lambda source: isinstance(source.content, bytes)),
    Importer("script", lambda source: source.has_suffix(".imlir"), shows_results=True),
    Importer("text", lambda source: source.path is not None),
    Importer("jax", lambda source: hasattr(source.given, "compiler_ir"), "what `jax.jit(f).lower(x)` gives"),
]


def find(source: Source) -> Importer:
    if found := next((importer for importer in IMPORTERS if importer.accepts(source)), None):
        return found
    choices = ", or ".join(dict.fromkeys(importer.what for importer in IMPORTERS))
    raise Error(f"cannot load a `{type(source.given).__name__}`", help=f"pass {choices}")
