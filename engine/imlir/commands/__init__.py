"""The `:commands`. One table feeds their dispatch, `:help` and completion."""

from imlir.commands import editing, hunting, looking, rendering, revising, running, transforming, walking  # noqa: F401  (they fill the table)
from imlir.commands.table import COMMANDS, Console

__all__ = ["COMMANDS", "Console"]
