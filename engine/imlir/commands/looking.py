"""Commands that change nothing."""

from __future__ import annotations

import contextlib
import re
import textwrap

from imlir.commands import table
from imlir.commands.table import SYMBOL, TARGET, VALUE, Request, command
from imlir.errors import Error
from imlir.views import contents, documentation, view
from imlir.views.view import ACCENT, FAINT, STRONG, View

_GROUPS = ("Look", "Edit", "Transform", "Walk a trace", "Run")


@command(
    "Look",
    ":show [TARGET] [generic|short] [all]",
    "print the IR; `all` prints large constants too",
    "<target> generic short all",
)
def _show(request: Request) -> View:
    target, words = request.match(rf"{TARGET}((?:(?:generic|short|all)\b\s*?)*)").groups()
    text = request.session._text(request.target(target), "generic" in words, "short" in words, elide="all" not in words)
    return (
        view.code(without_outer_module(text))
        if text.strip() != "module {\n}"
        else View.of((FAINT, "nothing is defined"))
    )


def without_outer_module(text: str) -> str:
    """Unless it has a name or attributes, it tells nothing."""
    bare = re.fullmatch(r"((?:[#!].*\n)*)module \{\n((?s:.*))\}\n*", text)
    return bare[1] + textwrap.dedent(bare[2]) if bare else text


@command("Look", ":values", "list the functions, globals and values")
def _values(request: Request) -> View:
    request.match("")
    core = request.session._core
    named = {f"%{name}": value._slot for name, value in request.session.values().items()}
    with contextlib.suppress(Error):  # Each value that is affected says why.
        core.evaluator.compute(named.values())
    lines = [
        *map(contents.signature, core.store.symbols.values()),
        *(contents.described(core, [s], n) for n, s in named.items()),
    ]
    return View.lines(lines) if lines else View.of((FAINT, "nothing is defined"))


@command("Look", ":type %x", "print the type of a value or a function", "<target>")
def _type(request: Request) -> View:
    name = request.match(f"({VALUE}|{SYMBOL})")[1]
    if name.startswith("@"):
        symbol = request.session._core.builder.admission.find_symbol(name)
        return view.code(symbol.type or symbol.op_name)
    slot = request.scope.require(name)
    return view.code(", ".join(str(each.type) for each in request.scope.group(name[1:]) or [slot]))


@command("Look", ":doc OP-OR-PASS", "describe an op, a dialect or a pass", "<op> <pass>")
def _doc(request: Request) -> View:
    return documentation.of(request.session._core, request.match(r"(\S+)")[1])


@command("Look", ":help [COMMAND]", "list the commands", "<command>")
def _help(request: Request) -> View:
    if name := request.match(r":?([\w-]*)")[1]:
        row = table.find(name)
        return View.of((STRONG, row.usage), f"\n  {row.summary}")
    rows: list[list[View]] = []
    for group in _GROUPS:
        members = [
            [View.of("  ", (STRONG, row.usage)), View.of(row.summary)]
            for row in table.COMMANDS.values()
            if row.group == group
        ]
        rows += [[View.of((ACCENT, group))], *members] if members else []
    footer = """
TARGET is @function, %value, or nothing for everything. ARGS are Python expressions.
Type MLIR and Python side by side: `$x` puts Python into MLIR, and `%x` is a value in Python."""
    return View.lines([view.table(rows), View.of((FAINT, footer))])
