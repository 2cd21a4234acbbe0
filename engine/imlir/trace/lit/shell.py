"""Carry out a RUN line with no shell. The only program that it starts is the tool in use."""

from __future__ import annotations

import contextlib
import os
import re
import signal
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from imlir.client.tool import Tool
from imlir.core.core import Core
from imlir.shared.errors import Diagnostic, Error, pointing_at
from imlir.shared.syntax import tool_output
from imlir.trace.lit import bundled
from imlir.trace.lit.outcome import Exit, Failure
from imlir.trace.lit.script import Command, Run, Script
from imlir.views import view
from imlir.views.view import View

_SHOWN_LINES = 24
_PIPE, _LOG = "|", "&"
_SUBSTITUTION = re.compile(r"%(?:%|/?[tT]|/?[sSp](?![A-Za-z])|\{[^{}]*\}|(?!arg\d)[A-Za-z_]\w*)")


def is_tool(core: Core, command: Command) -> bool:
    tool = core.tool
    return bool(re.fullmatch(r"mlir-opt(-\d+)?", command.program) or (tool and command.program == tool.name))


def is_filecheck(command: Command) -> bool:
    return bool(re.fullmatch(r"%?(FileCheck|filecheck)(-\d+)?", command.program))


def refuse_others(core: Core, run: Run) -> None:
    for command in run.commands:
        if not (is_tool(core, command) or is_filecheck(command)):
            raise Error(
                f"this RUN line runs `{command.words[0]}`, and imlir runs only the `opt` tool in use and `FileCheck`",
                run.span,
                help=f"if it is an `opt` tool, write `:set opt {command.words[0]}`",
            )
        for flag in ("load-pass-plugin", "load-dialect-plugin"):
            if command.option(flag) is not None:
                raise Error(
                    f"`--{flag}` would run code that the file names",
                    run.span,
                    help="take it out, and give `:set opt` a script that adds it",
                )


def expanded(word: str, test: Path, source: Path, scratch: Path) -> str:
    """`source` is what `%s` means: the test, or a copy of it."""
    folder = test.absolute().parent
    known = {"%": "%", "s": source, "S": folder, "p": folder, "t": scratch / f"{test.name}.tmp", "T": scratch}
    known |= {"{pathsep}": os.pathsep, "basename_s": test.name, "basename_t": test.name}

    def value(match: re.Match[str]) -> str:
        name = match[0][1:].removeprefix("/")
        if name not in known:
            raise Error(f"unknown substitution `{match[0]}`", help="those that `lit.cfg.py` adds are not read")
        return str(known[name])

    return _SUBSTITUTION.sub(value, word)


def _run_tool(tool: Tool, arguments: list[str], piped: bytes) -> Exit:
    doing = "running the test"
    ending = tool.run(arguments, piped, lambda: doing)
    if ending.status is None:
        return Exit(-signal.SIGKILL, failure=Failure(view.diagnostic(tool.error(ending, doing).diagnostic)))
    return Exit(ending.status, ending.output, ending.said.encode())


@contextlib.contextmanager
def opened(core: Core, script: Script, splits: list[range] | None = None) -> Iterator[Shell]:
    """With `splits`, the test holds only those."""
    with TemporaryDirectory(prefix="imlir-lit-") as folder:
        scratch, source = Path(folder, "Output").resolve(), script.path.absolute()
        scratch.mkdir()
        data = (script.only(splits) if splits else script.text).encode()
        if not source.is_file() or source.read_bytes() != data:
            source = Path(folder, "test", source.name)
            source.parent.mkdir()
            source.write_bytes(data)
        yield Shell(core, script, source, scratch, splits is not None)


class Shell:
    def __init__(self, core: Core, script: Script, source: Path, scratch: Path, is_part: bool) -> None:
        self._core, self._script, self._source, self._scratch, self._is_part = core, script, source, scratch, is_part
        self.output = b""
        """What the last pipe printed."""

    def run(self, run: Run) -> Failure | None:
        refuse_others(self._core, run)
        failure = None
        with pointing_at(run.span):
            for operator, pipe in run.pipes:
                if operator == ";" or (operator == "&&") == (failure is None):
                    failure = self._pipe(pipe)
        return failure

    def _pipe(self, pipe: list[Command]) -> Failure | None:
        """As with lit's `pipefail`, it fails if any of its commands does."""
        self.output = b""
        for command in pipe:
            piped, (out, err) = self.output, self._targets(command)
            try:
                for file in (file for operator, file in command.redirections if operator == "<"):
                    piped = self._read(self._expanded(file))
                ended = self._started(command, piped)
            except OSError as error:
                ended = Exit(2, err=f"{error.filename}: {error.strerror}".encode())
            # LLVM buffers only its standard output, so that comes last.
            streams = {out: ended.err + ended.out} if out == err else {out: ended.out, err: ended.err}
            self.output = streams.pop(_PIPE, b"")
            for file in streams.keys() - {_LOG}:
                self._append(file, streams[file])
            if failure := self._judged(command, ended):
                return failure
        return None

    def _targets(self, command: Command) -> tuple[str, str]:
        targets = {"1": _PIPE, "2": _LOG}
        for operator, file in command.redirections:
            stream = operator[0] if operator[0] in "&0123456789" else "1"
            if stream not in "&12" or (">&" in operator and operator[-1] not in targets):
                raise Error(f"`{operator}` is not supported", help="only the streams 1 and 2 can be redirected")
            if ">&" in operator:
                targets[stream] = targets[operator[-1]]
            elif operator != "<":
                targets |= dict.fromkeys("12" if stream == "&" else stream, self._created(file, ">>" in operator))
        return targets["1"], targets["2"]

    def _created(self, word: str, keeps: bool = False) -> str:
        if word == os.devnull:
            return word
        path = Path(self._expanded(word)).resolve()
        if path.parent != self._scratch:
            raise Error(f"this RUN line writes to `{word}`", help="a test may write only files such as `%t` and `%t.1`")
        try:
            path.open("ab" if keeps else "wb").close()
        except OSError as error:
            raise Error(f"cannot write `{word}`: {str(error.strerror).lower()}") from None
        return str(path)

    def _append(self, file: str, data: bytes) -> None:
        with open(file, "ab") as stream:
            stream.write(data)

    def _expanded(self, word: str) -> str:
        return expanded(word, self._script.path, self._source, self._scratch)

    def _read(self, file: str) -> bytes:
        path = self._source if file == str(self._script.path) else Path(file)
        return path.read_bytes().removeprefix(b"\xef\xbb\xbf")

    def _started(self, command: Command, piped: bytes) -> Exit:
        if is_filecheck(command):
            from imlir.trace.lit import checks

            words = [str(self._script.path) if word == "%s" else self._expanded(word) for word in command.words[1:]]
            return checks.run(words, piped, self._read, self._is_part)
        source, target, rest = command.apart()
        source, target = source and self._expanded(source), target and self._created(target)
        if tool := self._core.tool:
            return _run_tool(tool, [*map(self._expanded, command.words[1:])], piped)
        rest = Command([*map(self._expanded, rest.words)])
        ended = bundled.run(self._core, rest, self._read(source) if source else piped, source or "<stdin>")
        if target:
            self._append(target, ended.out)
        return replace(ended, out=b"") if target else ended

    def _judged(self, command: Command, ended: Exit) -> Failure | None:
        # A shell script reports the signal of its child as a status past 128, and a Python script as one below 256.
        has_crashed = not 0 <= ended.status <= 128
        how = "crash" if has_crashed else "failure" if ended.status else "success"
        is_hung = has_crashed and ended.failure
        # What `not` expects may be the work of another split.
        if not is_hung and (how == command.expects or (self._is_part and how == "success")):
            return None
        if ended.failure:
            return ended.failure
        tool = self._core.tool
        name = "`FileCheck`" if is_filecheck(command) else f"`{tool.name}`" if tool else "the bundled MLIR"
        if how == "success":
            return Failure(view.diagnostic(Diagnostic(f"{name} succeeded, where `not` expects a {command.expects}")))
        text, backtrace = tool_output.without_backtrace(ended.err.decode(errors="replace"))
        text = text.replace(str(self._source), str(self._script.path))
        headline = view.diagnostic(Diagnostic(f"{name} {'crashed' if has_crashed else 'failed'}", None, (*backtrace,)))
        message = view.folded(View.of(text.rstrip()), "the trace of this case has the pass", _SHOWN_LINES)
        return Failure(View.lines([headline, message if text else View()]), None if has_crashed else self._line(text))

    def _line(self, said: str) -> int | None:
        """Of the first error in the test. LLVM may count from the start of a split."""
        found = re.search(rf"{re.escape(str(self._script.path))}:(\d+)(?: offset :(\d+))?:\d+: error", said)
        return int(found[1]) + int(found[2] or 1) - 1 if found else None
