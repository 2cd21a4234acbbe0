"""Split a greedy pass of the user's own `opt` tool.

The tool logs each pattern that it tries, but not whether that matched. Its debug counter skips all tries after the
Nth, so halving finds the tries that change the result.
"""

from __future__ import annotations

import functools
import re
import tempfile
from dataclasses import replace
from pathlib import Path

from imlir.client.tool import GENERIC, Tool
from imlir.passes.tool import record_of
from imlir.shared import actions, recorder
from imlir.shared.errors import Error
from imlir.shared.protocol.passes import StageRecord
from imlir.shared.protocol.rewrites import Part, Window
from imlir.shared.syntax.tool_output import STDIN

MOST_RUNS = 100
"""The tries that are left then share stages, which can be split in turn."""
_TRY = re.compile(rf'Action `{actions.PATTERN} pattern: (.*?) \((?:%.*? = )?"?([\w.]+)')


def split(tool: Tool, given: bytes, whole: StageRecord, window: Window) -> list[Part]:
    """`whole` is what the pass made of `given`. The `rewrites` of a window are tries here."""
    doing = f"splitting `{whole.name}`"
    flags = [*GENERIC, "--mlir-disable-threading", f"--pass-pipeline=builtin.module({whole.pipeline})"]
    tries = _tries(tool, given, flags, whole.name)

    @functools.cache
    def after(count: int) -> str | None:
        """`None` if the pass fails without the other tries."""
        counter = f"--mlir-debug-counter={actions.PATTERN}-skip=0,{actions.PATTERN}-count={count}"
        ending = tool.run([*tool.flags, *flags, counter], given, lambda: doing)
        return None if ending.status != 0 else ending.output.decode().replace(f'loc("{STDIN}":', 'loc("-":')

    def part(name: str, why: str, count: int, rest: range | None = None) -> Part:
        record = replace(record_of(after(count) or "", name), why=why, changed=True)
        return Part(record, window=Window(rewrites=rest) if rest else None)

    if record_of(after(len(tries)) or "").ops != whole.ops:
        raise Error(f"`{whole.name}` gave other IR when it ran again", help="if the tool is new, `:rerun` the trace")
    parts, pending = [], [window.rewrites or range(len(tries))]
    if after(pending[0].start) is None:
        raise Error(f"`{whole.name}` cannot be split, as it fails unless its patterns are applied")
    if window.rewrites is None and after(0) != tool.generic(given, doing):
        parts.append(part("fold", "what the pass does without its patterns, such as folding", 0))
    while pending:
        span = pending.pop()
        middle = span.start + len(span) // 2
        if after(span.start) == after(span.stop):
            continue
        if len(span) == 1:
            pattern, root = tries[span.start]
            parts.append(part(recorder.short_name(pattern) or root, f"rewrites `{root}`, and folds", span.stop))
        elif after.cache_info().currsize >= MOST_RUNS:
            parts.append(part("rewrites", "too many for a stage each; `:step into` splits these", span.stop, span))
        elif after(middle) is None:
            parts.append(part("rewrites", "several, between which the IR does not verify", span.stop))
        else:
            pending += [range(middle, span.stop), range(span.start, middle)]
    return parts


def _tries(tool: Tool, given: bytes, flags: list[str], name: str) -> list[tuple[str, str]]:
    """The name of each pattern, and of the op that it is tried on."""
    if not {"log-actions-to", "mlir-debug-counter"} <= tool.help.flags:
        raise Error(f"`{name}` cannot be split, as `{tool.name}` lacks `--log-actions-to` or `--mlir-debug-counter`")
    with tempfile.TemporaryDirectory(prefix="imlir-") as folder:
        tool.convert(given, [*flags, f"--log-actions-to={folder}/log"], f"splitting `{name}`")
        log = Path(folder, "log").read_text(errors="replace")
    if f"Action {actions.CONVERSION}" in log or f"Action {actions.SWEEP}" not in log:
        raise Error(f"`{name}` cannot be split, as it is no greedy pass", help="`:diff` shows all it did")
    lines = [line for line in log.split("\n") if f"Action `{actions.PATTERN} " in line]
    return [(found[1], found[2]) if (found := _TRY.search(line)) else ("", "an op") for line in lines]
