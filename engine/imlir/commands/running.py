"""Commands that run code."""

from __future__ import annotations

import numpy as np

from imlir.commands.table import SYMBOL, Request, command
from imlir.settings import BACKENDS
from imlir.syntax.types import signature
from imlir.views import contents, view
from imlir.views.view import FAINT, View


@command("Run", ":run @f(ARGS) [on BACKEND]", "compile and call a function", f"<target> on {' '.join(BACKENDS)}")
def _run(request: Request) -> View:
    name, arguments, backend = request.match(rf"({SYMBOL})\s*(?:\((.*)\))?(?:\s+on\s+(\w+))?").groups()
    core = request.session._core
    callee = core.callee(name)
    results = core.call(callee, request.evaluate(f"[{arguments or ''}\n]"), backend)
    lines = [
        View.of(view.code(type_), contents.assigned(np.asarray(result), type_, len(type_)))
        for result, type_ in zip(results, signature(callee.type)[1], strict=True)
    ]
    assert core.runner.last_call
    served_by = core.runner.last_call.served_by
    return View.lines(
        [*lines, View() if served_by == (backend or core.settings.backend) else View.of((FAINT, f"ran on {served_by}"))]
    )
