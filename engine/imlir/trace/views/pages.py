"""A trace as a file: a page to read, or a reproducer to run."""

from __future__ import annotations

import html
import os
import shlex

from imlir.core import files
from imlir.shared.errors import printable
from imlir.shared.protocol import requests
from imlir.shared.syntax import pipelines
from imlir.shared.syntax.pipelines import Step
from imlir.trace.snapshots import Branch, Snapshot
from imlir.trace.views import sources, traces
from imlir.views import view
from imlir.views.view import FAINT, View

FORMAT = 1
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="generator" content="imlir trace, format {format}">
<meta name="color-scheme" content="light dark">
<meta name="viewport" content="width=device-width">
<title>{title}</title>
<body style="font-family:sans-serif;margin:2em">
<h1 style="font-size:1.3em">{title}</h1>
{body}
</body>
</html>
"""


def export(trace: Branch, path: str | os.PathLike[str]) -> None:
    files.export(path, {".html": lambda _: _page(trace), ".mlir": lambda _: _reproducer(trace)})


def _page(trace: Branch) -> str:
    """It needs no script and no other file."""
    entry = trace.stages[0].subject.selection.entry
    title = html.escape(printable(f"A trace of @{entry}" if entry else "A trace"))
    width = max(len(stage.name) for stage in trace.stages)
    parts = [_section(number, stage, width) for number, stage in enumerate(trace.stages)]
    if trace.error:
        parts.append(f"<p>{view.diagnostic(trace.error.diagnostic).html}</p>")
    parts.append(view.details(View.of((FAINT, "the pipeline")), View.of(trace.pipeline).html))
    return _PAGE.format(format=FORMAT, title=title, body="\n".join(parts))


def _section(number: int, stage: Snapshot, width: int) -> str:
    """One stage, as a fold that holds its diff and its IR."""
    body = View.of((FAINT, stage.summary)).html + traces.contents(stage)
    if (stage.parent is None or stage.record.changed) and stage.record.ops.total() <= traces.LARGEST_LISTING:
        whole = sources.annotated(stage.origins(), stage.core.sources).html
        body += view.details(View.of((FAINT, "all of the IR, with its origins")), whole)
    return view.details(traces.headline(number, stage, width), body, is_open=number < 2)


def _reproducer(trace: Branch) -> str:
    """It starts at the last edit, which no pass could repeat, and ends with the pass that failed, if one did."""
    core = trace.stages[0].core
    first = max(at for at, stage in enumerate(trace.stages) if stage.record.step is None)
    start, *later = trace.stages[first:]
    steps = [stage.record.step for stage in later if stage.record.step]
    elements = [stage.record.pipeline for stage in later]
    notes = []
    if trace.error and (failed := trace.failed):
        steps.append(failed)
        elements.append(core.worker.call("nesting", requests.placed(failed, trace.stages[-1].record.bytecode)))
        notes.append(trace.error.diagnostic.message.split("\n")[0])
    pipeline = f"builtin.module({','.join(elements)})"
    names = dict.fromkeys(step.name for step in pipelines.parse(pipeline))
    foreign = [name for name in names if core.passes.extensions.find(Step(name)).kind != "mlir"]
    notes += [f"mlir-opt lacks {', '.join(foreign)}: in imlir, give `:pass` the line above"] if foreign else []
    has_scripts = any(name.startswith("transform.") for name in start.record.ops)
    libraries = dict.fromkeys(step.definition.source for step in steps if step.definition and not has_scripts)
    body = core.worker.call("printing", requests.printed_with(start.record.bytecode, list(libraries)))
    comments = [
        f"RUN: mlir-opt %s --pass-pipeline={shlex.quote(pipeline)}",
        f"imlir reproducer, format {FORMAT}",
        *notes,
    ]
    return "".join(f"// {' '.join(printable(comment).splitlines())}\n" for comment in comments) + body
