"""Commands that change nothing."""

from __future__ import annotations

import contextlib
import shutil
import textwrap

from imlir.commands import doc, table
from imlir.commands.table import SYMBOL, TARGET, VALUE, Command, Request, command
from imlir.core.core import Core
from imlir.shared.errors import QUOTE_WIDTH, Error, Span
from imlir.shared.syntax.generic import without_outer_module
from imlir.store.sources import Sources
from imlir.trace.views import traces
from imlir.views import contents, view
from imlir.views.view import ACCENT, FAINT, STRONG, View

_USAGE_WIDTH = 32
_WALKED_OPS = 20_000
_GROUPS = ("Look", "Edit", "Transform", "Walk a trace", "Run", "Your own compiler")


@command(
    "Look",
    ":show [TARGET] [generic|short] [all]",
    "print the IR; `all` prints large constants and long IR whole",
    "<target> generic short all",
)
def _show(request: Request) -> View:
    target, words = request.match(rf"{TARGET}((?:(?:generic|short|all)\b\s*?)*)").groups()
    text = request.core.text(request.target(target), "generic" in words, "short" in words, elide="all" not in words)
    if text.strip() == "module {\n}":
        return View.of((FAINT, "nothing is defined"))
    text = without_outer_module(text)
    return view.code(text) if "all" in words else view.folded_code(text, "add `all` to see them")


@command("Look", ":values [%x]", "list the functions, globals and values; or print all of one value", "<target>")
def _values(request: Request) -> View:
    core = request.core
    if name := request.match(f"({VALUE})?")[1]:
        return contents.in_full(core, request.scope.require(name), name)
    named = {f"%{name}": slot for name, slot in core.slots().items()}
    with contextlib.suppress(Error):  # Each value that is affected says why.
        core.evaluator.compute(named.values())
    return contents.inventory(core, named) if named or core.store.symbols else View.of((FAINT, "nothing is defined"))


@command("Walk a trace", ":walk", "step through the trace: full screen in a terminal, by clicks in a notebook")
def _walk(request: Request) -> View:
    request.match("")
    walk = request.walk()
    if request.console.browse is None:
        return traces.overview(walk.trace, 0, walk.stage, walk.names, _WALKED_OPS)
    walk.go_to(walk.trace.stages[walk.unseen or walk.position])
    request.console.browse(walk)
    return traces.heading(walk.position, walk.stage)


@command("Look", ":type %x", "print the type of a value or a function", "<target>")
def _type(request: Request) -> View:
    name = request.match(f"({VALUE}|{SYMBOL})")[1]
    if name.startswith("@"):
        symbol = request.core.builder.committer.find_symbol(name)
        return view.code(symbol.type or symbol.op_name)
    slot = request.scope.require(name)
    return view.code(", ".join(str(each.type) for each in request.scope.group(name[1:]) or [slot]))


@command(
    "Look",
    ":doc NAME",
    "describe an op, a dialect, a pass, an intrinsic, a %value or a @symbol",
    "<op> <pass> <intrinsic>",
)
def _doc(request: Request) -> View:
    return described(request.core, request.match(r"(\S+)")[1])


def described(core: Core, name: str) -> View:
    """What `:doc`, `name?` and Shift-Tab show."""
    if name.startswith("%"):
        slots = core.named(name)
        return View.lines([contents.described(core, slots, name), _definition(core.sources, slots[0].span)])
    if name.startswith("@"):
        symbol = core.builder.committer.find_symbol(name)
        return View.lines([contents.signature(symbol), _definition(core.sources, symbol.span)])
    return _usage(table.find(name[1:])) if name.startswith(":") else doc.of(core, name)


def _definition(sources: Sources, span: Span | None) -> View:
    text = span and sources.line(span.source, span.line)
    return View.of((FAINT, f" {span} | "), view.code(text.strip()[:QUOTE_WIDTH])) if text else View()


def _usage(row: Command) -> View:
    return View.of((STRONG, row.usage), f"\n  {row.summary}")


@command("Look", ":help [COMMAND]", "list the commands", "<command>")
def _help(request: Request) -> View:
    if name := request.match(r":?([\w-]*)")[1]:
        return _usage(table.find(name))
    width = shutil.get_terminal_size((120, 24)).columns
    lines = []
    for group in _GROUPS:
        lines.append(View.of((ACCENT, group)))
        lines += [_help_row(row, width) for row in table.COMMANDS.values() if row.group == group]
    footer = (
        "TARGET is @function, %value, or nothing for everything. ARGS are Python expressions.",
        "`$x` puts Python into MLIR, and `%x` is a value in Python. `NAME?` describes an op, a pass or a value.",
    )
    return View.lines([*lines, *(View.of((FAINT, textwrap.fill(line, width))) for line in footer)])


def _help_row(row: Command, width: int) -> View:
    """The summary stands beside the usage where both fit, and else below it."""
    margin = _USAGE_WIDTH + 4 if width >= 80 else 6
    summary = textwrap.fill(row.summary, max(width, 20), initial_indent=" " * margin, subsequent_indent=" " * margin)
    is_beside = len(row.usage) + 4 <= margin
    return View.of("  ", (STRONG, row.usage), summary[len(row.usage) + 2 :] if is_beside else f"\n{summary}")
