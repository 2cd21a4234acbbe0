"""A crash reproducer: its IR, and then its pipeline as far as that runs."""

from __future__ import annotations

import itertools
import re
from dataclasses import replace

from imlir.core.core import Core
from imlir.importers.dumps.index import Log
from imlir.language import limits
from imlir.shared.errors import Error
from imlir.shared.syntax import pipelines
from imlir.shared.syntax.pipelines import Step
from imlir.shared.syntax.tokens import STRING, unquoted
from imlir.trace.logs.stages import TextStage
from imlir.trace.snapshots import Branch, Snapshot

_RESOURCE = re.compile(rf"\bmlir_reproducer: *\{{((?:{STRING}|[^\"{{}}])*+)\}}")
_PIPELINE = re.compile(rf"\bpipeline: *({STRING})")
_OLDER = re.compile(r"\A// configuration: *--?pass-pipeline='(.*)'")
_NAMES_A_FILE = re.compile(r"/|\b(?:toolkit|filename|[\w-]*(?:file|path)s?)=(?![\s}]|\Z)")


def is_one(log: Log) -> bool:
    return bool(_RESOURCE.search(log.ending()) or _OLDER.match(log.beginning()))


def trace_of(core: Core, log: Log) -> Branch:
    """A reproducer is meant to fail, so what stops it is the trace's `error`."""
    limits.check_size(log.size, log.source)
    pipeline, text = _parts(log.whole())
    steps = pipelines.parse(pipeline)
    # A pass such as `gpu-module-to-binary` would run the program that its options name.
    safe = list(itertools.takewhile(lambda step: not _NAMES_A_FILE.search(step.options), steps))
    try:
        start = Snapshot.of_text(core, text, log.source)
    except Error as error:
        return Branch([TextStage(core, text, log.source)], _with_advice(error))
    try:
        trace = start.run(safe)
    except Error as error:
        return error.trace or Branch([start], _with_advice(error))
    return trace if safe == steps else Branch(trace.stages, _held_back(steps[len(safe) :]))


def _parts(text: str) -> tuple[str, str]:
    """The pipeline, and the IR without it."""
    resource = _RESOURCE.search(text)
    if resource is None:
        older = _OLDER.match(text)
        return older[1] if older else "", text
    pipeline = _PIPELINE.search(resource[1])
    before, after = text[: resource.start()], text[resource.end() :]
    # An entry goes with one of the commas beside it, and what it leaves empty goes too.
    for opening, closing in ((r"\bexternal_resources: *\{", r"\}"), (r"\{-#", r"#-\}"), (r"(?!)", "")):
        opened, closed = re.search(rf"{opening}\s*\Z", before[-80:]), re.match(rf"\s*{closing}", after)
        if not (opened and closed):
            break
        before, after = before[: -len(opened[0])], after[closed.end() :]
    before, after = before.rstrip(), after.strip()
    text = f"{before}\n{after[1:]}" if after.startswith(",") else f"{before.removesuffix(',')}\n{after}"
    return unquoted(pipeline[1]) if pipeline else "", text


def _with_advice(error: Error) -> Error:
    advice = "if it is from a compiler of your own, `:set opt PATH` and open it again"
    return Error.of(replace(error.diagnostic, help=advice))


def _held_back(steps: list[Step]) -> Error:
    rest = ",".join(pipelines.nested(str(step), step.nest) for step in steps)
    return Error(f"`{steps[0].name}` was not run, as its options name a file", help=f"if you trust it, `:pass {rest}`")
