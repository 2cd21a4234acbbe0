"""Commands that give IR another form: a drawing, machine code or a file."""

from __future__ import annotations

from imlir.commands.definitions import path_argument
from imlir.commands.passes import stage_for
from imlir.commands.run import export_bundle
from imlir.commands.step import GROUP, current_walk
from imlir.commands.table import TARGET, Request, command
from imlir.trace.emit import FORMS
from imlir.trace.views import graphs
from imlir.views import view
from imlir.views.view import FAINT, View


@command("Look", ":graph [TARGET]", "draw the dataflow of TARGET, or of the current stage", "<target>")
def _graph(request: Request) -> View:
    nodes = stage_for(request, request.match(TARGET)[1])._nodes()
    return graphs.shown(nodes) if nodes else View.of((FAINT, "there is no op to draw"))


@command(
    "Run",
    f":emit [TARGET] {'|'.join(FORMS)} [all]",
    "print what would run, for TARGET or the current stage",
    f"<target> {' '.join(FORMS)} all",
)
def _emit(request: Request) -> View:
    target, form, whole = request.match(rf"{TARGET}(\w+)(\s+all)?").groups()
    text = View.of(stage_for(request, target).emit(form).rstrip("\n"))
    return text if whole else view.folded(text, "add `all` to see them")


@command(
    GROUP,
    ":export [@f[(ARGS)]] FILE [on BACKEND]",
    "write the trace as a page (.html) or a reproducer (.mlir), or a function as a bundle",
    "<target> <path> on gpu xla",
)
def _export(request: Request) -> View:
    if request.text.startswith("@"):
        return export_bundle(request)
    path = path_argument(request)
    current_walk(request).trace.export(path)
    return View.of((FAINT, f"wrote {path}"))
