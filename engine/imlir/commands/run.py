"""Commands that run code."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from imlir.commands.definitions import path_argument
from imlir.commands.table import SYMBOL, Request, command
from imlir.shared.syntax.types import signature
from imlir.store.settings import BACKENDS
from imlir.views import contents, view
from imlir.views.view import ADDED, FAINT, STRONG, View


@command("Run", ":run @f(ARGS) [on BACKEND]", "compile and call a function", f"<target> on {' '.join(BACKENDS)}")
def _run(request: Request) -> View:
    name, arguments, backend = request.match(rf"({SYMBOL})\s*(?:\((.*)\))?(?:\s+on\s+(\w+))?").groups()
    core = request.session._core
    callee = core.callee(name)
    results = core.call(callee, request.evaluate(f"[{arguments or ''}\n]"), backend)
    lines = [
        contents.holding(view.code(type_), np.asarray(result), type_)
        for result, type_ in zip(results, signature(callee.type)[1], strict=True)
    ]
    assert core.runner.last_call
    served_by = core.runner.last_call.served_by
    return View.lines(
        [*lines, View() if served_by == (backend or core.settings.backend) else View.of((FAINT, f"ran on {served_by}"))]
    )


@command("Run", ":devices", "list the back ends, and say what is missing from any that cannot be used")
def _devices(request: Request) -> View:
    request.match("")
    rows: list[list[View | str]] = []
    for device in request.session._core.runner.devices():
        state = (ADDED, "usable") if device.is_usable else (FAINT, "not usable")
        rows.append([View.of((STRONG, device.backend)), View.of(state), device.description])
        rows += [["", "", View.of((FAINT, f"help: {device.help}"))]] if device.help else []
    return view.table(rows)


def export_bundle(request: Request) -> View:
    """The form of `:export` that names a function."""
    name, arguments, file, backend = request.match(rf"({SYMBOL})\s*(?:\((.*)\))?\s+(.+?)(?:\s+on\s+(\w+))?").groups()
    path = path_argument(replace(request, text=file))
    example = None if arguments is None else request.evaluate(f"[{arguments}\n]")
    request.session[name].export(path, backend=backend or "gpu", example=example)
    return View.of((FAINT, f"wrote {path}"))
