"""The command that runs a function under the sanitizer."""

from __future__ import annotations

from imlir.commands.table import SYMBOL, Request, command
from imlir.trace import sanitize
from imlir.views.view import View


@command(
    "Run",
    ":check [@f](ARGS)",
    "call a function or the current stage, and find NaNs, unset memory, poison, faults of memory and races",
    "<target>",
)
def _check(request: Request) -> View:
    name, arguments = request.match(rf"({SYMBOL})?\s*(?:\((.*)\))?").groups()
    target = name or request.walk().stage
    return sanitize.shown(sanitize.check(request.core, target, request.arguments(arguments)))
