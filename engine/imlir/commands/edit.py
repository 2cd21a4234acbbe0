"""Commands that put a hand-made stage into a trace, or a stage into the session."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from imlir.commands.passes import extend
from imlir.commands.step import GROUP
from imlir.commands.table import Request, command
from imlir.commands.walk import Walk
from imlir.core import files
from imlir.shared.errors import Error
from imlir.shared.syntax.generic import without_outer_module
from imlir.trace.keep import keep
from imlir.trace.views import diffs
from imlir.views import contents, view
from imlir.views.view import FAINT, View


@command(GROUP, ":edit [{ IR }]", "edit the current stage, in $EDITOR or a new cell, and go on from the result")
def _edit(request: Request) -> View:
    inline = request.match(r"(?:\{(.*)\})?")[1]
    walk = request.walk()
    text = without_outer_module(walk.stage.text)
    if inline is not None:
        # The padding gives each line the number that it has in the cell.
        padded = "\n" * (request.span.line - 1) + inline
        listing = extend(request, walk, lambda stage: stage.edit(padded, request.span.source))
    elif request.console.new_cell:
        request.console.new_cell(f":edit {{\n{text.rstrip()}\n}}")
        return View.of((FAINT, f"stage {walk.position} is in a new cell: change it there, and run it"))
    elif (edited := _in_editor(walk.draft or text)) == text:
        walk.draft = None
        return View.of((FAINT, "nothing was changed"))
    else:
        listing = _go_on_from(request, walk, edited)
    changes = diffs.between(walk.trace.stages[-2], walk.stage)
    return View.lines([listing, view.folded(changes, "`:diff all` shows them")])


def _go_on_from(request: Request, walk: Walk, edited: str) -> View:
    walk.draft = edited
    try:
        return extend(request, walk, lambda stage: stage.edit(edited))
    except Error:
        request.console.show(View.of((FAINT, "your text is kept: `:edit` opens it again")))
        raise


def _in_editor(text: str) -> str:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or (sys.stdin.isatty() and "vi")
    if not editor:
        raise Error("no editor is set", help="set `os.environ['EDITOR']`, or give the IR as in `:edit { ... }`")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "stage.mlir")
        path.write_text(text, encoding="utf-8")
        # As for git, the variable holds a shell command.
        if status := subprocess.run(f"{editor} {shlex.quote(str(path))}", shell=True).returncode:
            raise Error(f"the editor `{editor}` ended with status {status}", help="`$EDITOR` names the editor")
        return files.decoded(path.read_bytes(), path.name)


@command(GROUP, ":keep", "adopt the current stage, as a redefinition would")
def _keep(request: Request) -> View:
    request.match("")
    walk, store = request.walk(), request.core.store
    before = set(store.symbols.values())
    keep(walk.stage)
    request.console.walk = None
    kept = [contents.signature(symbol) for symbol in store.symbols.values() if symbol not in before]
    return View.lines([*kept, View.of((FAINT, f"kept stage {walk.position}; `:undo` takes that back"))])
