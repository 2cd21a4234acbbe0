"""The `:commands`. One table feeds their dispatch, `:help` and completion."""

from imlir.commands import (  # noqa: F401  (they fill the table)
    editing,
    hunting,
    looking,
    rendering,
    revising,
    running,
    timing,
    transforming,
    walking,
)
from imlir.commands.table import COMMANDS, Console

__all__ = ["COMMANDS", "Console"]
