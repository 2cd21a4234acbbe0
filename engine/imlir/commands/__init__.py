"""The `:commands`. One table feeds their dispatch, `:help` and completion."""

from imlir.commands import bisect, definitions, edit, passes, run, show, step  # noqa: F401
from imlir.commands.table import COMMANDS, Console

__all__ = ["COMMANDS", "Console", "doc", "show", "walk"]
