"""The command that shows what each value held during a call."""

from __future__ import annotations

import re

from imlir.commands.table import SYMBOL, VALUE, Request, command
from imlir.trace import probe
from imlir.trace.recordings import Call
from imlir.trace.views import probes
from imlir.views.view import View

_NAME = rf"(?:{SYMBOL}:)?{VALUE}(?:/\d+)?"


@command("Run", ":probe [@f](ARGS) [%x ... | all]", "show what each value held during a call", "<target> all")
def _probe(request: Request) -> View | None:
    pattern = rf"({SYMBOL})?\s*(?:\((.*)\))?((?:[\s,]*{_NAME})*)(\s*\ball)?"
    function, arguments, values, whole = request.match(pattern).groups()
    target, names = function or request.walk().stage, re.findall(_NAME, values)
    recording = probe.record(Call.of(request.core, target, request.arguments(arguments)), names)
    request.console.show(probes.shown(recording, bool(names), bool(whole)))
    if recording.failure:
        raise recording.failure
    return None
