"""The `:commands`. One table feeds their dispatch, `:help` and completion."""

from imlir.commands import (  # noqa: F401
    bisect,
    check,
    definitions,
    edit,
    lit,
    logs,
    passes,
    probe,
    profile,
    rewrites,
    run,
    show,
    step,
    tool,
)
from imlir.commands.table import COMMANDS, Console

__all__ = ["COMMANDS", "Console", "doc", "show", "walk"]
