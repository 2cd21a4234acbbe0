"""The way that the IR takes through the pipes and files of the RUN lines, and its trace."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from imlir.core import files
from imlir.core.core import Core
from imlir.shared.errors import Error
from imlir.trace.lit import shell
from imlir.trace.lit.script import Command, Run, Script
from imlir.trace.snapshots import Branch, Snapshot

_NOT_FOR_A_TRACE = re.compile(r"--?(split-input|verify-|allow-unregistered|emit-bytecode$|mlir-[^=]*$|mlir-elide)")


@dataclass(frozen=True)
class Flow:
    source: str
    """`%s`, or another file."""
    commands: tuple[Command, ...] = ()
    """The runs of the tool, without their files."""

    @property
    def marker(self) -> str | None:
        return self.commands[0].marker if self.commands and self.source == "%s" else None


def flows(core: Core, script: Script) -> list[Flow | None]:
    """For each RUN line, the last output of the tool that it makes or checks."""
    written: dict[str, Flow | None] = {}
    return [_flow(core, run, written) for run in script.runs]


def _flow(core: Core, run: Run, written: dict[str, Flow | None]) -> Flow | None:
    def held_by(file: str) -> Flow | None:
        return written.get(file, None if file.startswith(("%t", "%T")) else Flow(file))

    last = None
    for _, pipe in run.pipes:
        flow = None
        for command in pipe:
            source, target, rest = command.apart()
            if not shell.is_tool(core, command):
                source = command.option("input-file") or (source if source in written else None)
            source = source or next((file for operator, file in command.redirections if operator == "<"), None)
            flow = held_by(source) if source else flow
            if flow and shell.is_tool(core, command):
                flow = replace(flow, commands=(*flow.commands, rest))
            last = flow if flow and flow.commands else last
            flow = flow if shell.is_tool(core, command) else None
            targets = [target, *(file for operator, file in command.redirections if operator != "<")]
            written |= dict.fromkeys(filter(None, targets), flow)
    return last


def traced(core: Core, script: Script, flow: Flow, split: range, say: Callable[[str], None]) -> Branch:
    """It raises if the split does not parse. A pass that fails ends the trace, which then holds its error.

    `say` is told of the flags that are not acted on.
    """
    path, text = script.path, script.only([split])
    if flow.source != "%s":
        path = Path(_expanded(script, flow.source))
        if not isinstance(held := files.read(path), str):
            raise Error(f"cannot trace `{path}`, which is bytecode", help="`:load` it, and give `:pass` the RUN line")
        text = held
    words = [word for command in flow.commands for word in command.words[1:]]
    flags = [_expanded(script, word) for word in words if not _NOT_FOR_A_TRACE.match(word)]
    settings, earlier = core.settings, core.settings.unregistered
    settings.unregistered = Command(["", *words]).option("allow-unregistered-dialect") is not None
    try:
        first = Snapshot.of_text(core, text, str(path))
        try:
            return first.apply(str(Command(["mlir-opt", *flags])), say)
        except Error as error:
            return error.trace or Branch([first], error)
    finally:
        settings.unregistered = earlier


def _expanded(script: Script, word: str) -> str:
    return shell.expanded(word, script.path, script.path, Path())
