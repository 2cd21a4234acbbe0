"""What a command is, and how a line reaches one."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from imlir.commands.walk import Walk
from imlir.language.scope import Scope
from imlir.shared.errors import Error, Span, did_you_mean, pointing_at
from imlir.shared.syntax.tokens import STRING
from imlir.store.definitions import Slot
from imlir.views.view import View

if TYPE_CHECKING:
    from imlir.session.session import Session

SYMBOL = rf"@(?:[\w$.]+|{STRING})(?:::@(?:[\w$.]+|{STRING}))*"
VALUE = r"%[\w$.-]+(?:#\d+)?"


@dataclass(frozen=True)
class Request:
    """One use of a command."""

    command: Command
    text: str
    """What follows its name."""
    span: Span
    console: Console
    scope: Scope
    evaluate: Callable[[str], Any]
    """Gives the value of a Python expression, where the command stands."""

    @property
    def session(self) -> Session:
        return self.console.session

    def match(self, pattern: str) -> re.Match[str]:
        """All of the arguments. A comment may follow them."""
        found = re.fullmatch(rf"(?:{pattern})(?:\s*(?<!\S)(?:#\s|//).*)?", self.text, re.DOTALL)
        if found is None:
            raise Error(f"cannot read the arguments of `:{self.command.name}`", help=f"write `{self.command.usage}`")
        return found

    def target(self, text: str | None) -> str | Slot | None:
        """A value that is local to a Python function has no name in the session."""
        is_local = text and text.startswith("%") and self.scope.parent
        return self.scope.require(str(text)) if is_local else text or None


Handler = Callable[[Request], View | None]
TARGET = rf"(?:({SYMBOL}|{VALUE})(?:\s+|$))?"


@dataclass(frozen=True)
class Command:
    group: str
    usage: str
    summary: str
    handler: Handler
    completes: tuple[str, ...]
    """Words, and the kinds `<target>`, `<pass>`, `<op>`, `<intrinsic>`, `<path>`, `<setting>` and `<command>`."""

    @property
    def name(self) -> str:
        return self.usage[1:].partition(" ")[0]


COMMANDS: dict[str, Command] = {}


def command(group: str, usage: str, summary: str, completes: str = "") -> Callable[[Handler], Handler]:
    def add(handler: Handler) -> Handler:
        row = Command(group, usage, summary, handler, tuple(completes.split()))
        COMMANDS[row.name] = row
        return handler

    return add


def find(name: str) -> Command:
    if name not in COMMANDS:
        near = did_you_mean(f":{name}", (f":{known}" for known in COMMANDS))
        raise Error(f"unknown command `:{name}`", help=near or "`:help` lists the commands")
    return COMMANDS[name]


class Console:
    """What commands share: the session, and the trace that is being walked."""

    def __init__(self, session: Session, show: Callable[[View | None], None]) -> None:
        self.session = session
        self.show = show
        self.walk: Walk | None = None
        self.new_cell: Callable[[str], None] | None = None
        """Set by a notebook: offers text as the next cell."""
        self.browse: Callable[[Walk], None] | None = None
        """Set by the terminal: lets the user move through a trace, full screen."""

    def run(self, line: str, place: tuple[str, int], scope: Scope, evaluate: Callable[[str], Any]) -> None:
        first = line.partition("\n")[0].rstrip()
        span = Span(*place, len(first) - len(first.lstrip()) + 1, len(first.lstrip()), first)
        line = line.strip()
        if line.endswith("?"):
            line = f":{'help' if line.startswith(':') else 'doc'} {line.rstrip('?')}"
        name, text = re.split(r"(?![\w-])", line[1:], maxsplit=1)
        with pointing_at(span), self.session._core.worker.progress.during(f"running `:{name}`"):
            row = find(name)
            self.show(row.handler(Request(row, text.strip(), span, self, scope, evaluate)))
