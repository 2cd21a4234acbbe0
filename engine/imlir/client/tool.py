"""The user's own `opt` tool: find it, learn what it has, and run it so that it never outlives its caller."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from imlir.client.deadline import Overdue
from imlir.client.progress import TICK, Progress
from imlir.shared import memory_files
from imlir.shared.errors import Crash, Error, Interrupted, Note
from imlir.shared.syntax import tool_output
from imlir.shared.syntax.tool_output import STDIN, Help

BUNDLED = "bundled"
VARIABLE = "IMLIR_OPT"
GENERIC = ("--mlir-print-op-generic", "--mlir-print-debuginfo", "--mlir-print-local-scope")
"""The form in which IR goes between two builds of MLIR. An alias inside an unknown attribute would not survive."""
_SECONDS_FOR_HELP = 20.0
_LAST_WORDS = 1500
_helps: dict[str, tuple[Hashable, Help]] = {}
"""By path, each with the build that gave it."""


def spelled(value: str) -> str:
    """A path no longer depends on the working directory; a name is looked up on the `PATH`."""
    return os.path.abspath(os.path.expanduser(value)) if os.sep in value else value


@dataclass(frozen=True)
class Ending:
    """How a run ended."""

    status: int | None
    """`None` if it was ended for taking too long."""
    output: bytes
    said: str


@dataclass(frozen=True)
class Tool:
    program: str
    timeout: float | None = None
    """The seconds that one pass may take."""
    unregistered: bool = False
    progress: Progress = field(default_factory=Progress, compare=False)

    @property
    def name(self) -> str:
        return os.path.basename(self.program)

    @property
    def path(self) -> str:
        if found := shutil.which(self.program):
            return found
        if os.sep not in self.program:
            fix = f"write `./{self.program}`" if os.path.isfile(self.program) else "`:set opt` also takes a path"
            raise Error(f"there is no program `{self.program}` on the `PATH`", help=fix)
        if not os.path.exists(self.program):
            raise Error(f"the tool `{self.program}` does not exist", help="build it, or write `:set opt bundled`")
        raise Error(f"`{self.program}` is " + ("a folder" if os.path.isdir(self.program) else "not executable"))

    @property
    def build(self) -> Hashable:
        """Another once the file has been written again."""
        file = os.stat(self.path)
        return file.st_ino, file.st_size, file.st_mtime_ns

    @property
    def help(self) -> Help:
        path, state = self.path, self.build
        if path not in _helps or _helps[path][0] != state:
            ending = replace(self, timeout=_SECONDS_FOR_HELP).run(["--help"], b"", lambda: f"starting `{self.name}`")
            found = tool_output.read_help(ending.output.decode(errors="replace"))
            if not {"pass-pipeline", "split-input-file"} <= found.flags:
                why = "its `--help` lacks `--pass-pipeline` or `--split-input-file`"
                raise Error(
                    f"`{self.program}` is no `opt` tool: {'it does not answer' if ending.status is None else why}",
                    notes=_quoted(ending.said),
                    help="name a program that is built on `MlirOptMain`, such as `mlir-opt`",
                )
            _helps[path] = state, found
        return _helps[path][1]

    def reread(self) -> Help:
        """A script, or a program whose passes lie in a library, changes while its own file does not."""
        _helps.pop(self.path, None)
        return self.help

    def dialects(self) -> list[str]:
        ending = self.run(["--show-dialects"], b"", lambda: f"starting `{self.name}`")
        return re.findall(r"\w+", ending.output.decode(errors="replace").partition(":")[2])

    @property
    def flags(self) -> list[str]:
        """For every run on IR."""
        return ["--mlir-print-op-on-diagnostic=false", *["--allow-unregistered-dialect"] * self.unregistered]

    def convert(self, source: bytes, flags: Sequence[str], doing: str) -> str:
        """`source`, verified, and printed as `flags` say."""
        _ = self.help  # Refuses a program that is no tool.
        ending = self.run([*self.flags, *flags], source, lambda: doing)
        if ending.status != 0:
            raise self.error(ending, doing)
        return ending.output.decode(errors="replace")

    def generic(self, source: bytes, doing: str) -> str:
        """Ops without a location of their own are in the file `-`, as they are for the bindings."""
        return self.convert(source, GENERIC, doing).replace(f'loc("{STDIN}":', 'loc("-":')

    def run(
        self, flags: Sequence[str], source: bytes, doing: Callable[[], str], advance: Callable[[], int] = lambda: 0
    ) -> Ending:
        """The time limit starts again whenever `advance` gives another number."""
        try:
            with self.progress.during(doing()), _started([self.path, *flags], source) as process:
                reached, since = 0, time.monotonic()
                while self.timeout is None or time.monotonic() - since < self.timeout:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        output, said = process.communicate(timeout=TICK)
                        return Ending(process.returncode, output, said.decode(errors="replace"))
                    if (now := advance()) != reached:
                        reached, since = now, time.monotonic()
                    self.progress.tick(doing)
                os.killpg(process.pid, signal.SIGKILL)
                output, said = process.communicate()
                return Ending(None, output, said.decode(errors="replace"))
        except KeyboardInterrupt:
            raise Interrupted(f"interrupted while {doing()}") from None
        except OSError as error:
            raise Error(f"cannot run `{self.program}`: {error.strerror}") from None

    def error(self, ending: Ending, doing: str) -> Error:
        """In the tool's own words. A position in what it was given is in the file `STDIN`."""
        text, backtrace = tool_output.without_backtrace(ending.said)
        if ending.status is None:
            message = f"`{self.name}` was still {doing} after {self.timeout:g} s, and was ended"
            return Overdue(message, notes=_quoted(text), help="`:set timeout SECONDS` waits longer, and `off` for ever")
        # A shell or a Python script passes on a signal as 128 + N or 256 - N.
        number = next((n for n in (-ending.status, ending.status - 128, 256 - ending.status) if 0 < n < 32), None)
        if (number and ending.status != 255) or "Stack dump" in ending.said:
            cause = f" ({signal.strsignal(number)})".lower() if number else ""
            last = re.findall(r"Assertion .*|LLVM ERROR: .*|UNREACHABLE .*", text)
            message = f"`{self.name}` crashed{cause} while {doing}" + "".join(f": {line}" for line in last[-1:])
            return Crash(message, notes=[*(_quoted(text) if [text.strip()] != last else []), *backtrace])
        before, said = tool_output.diagnostics(text)
        errors = [at for at, each in enumerate(said) if each.severity == "error" and each.message]
        if not errors:
            return Error(f"`{self.name}` exited with status {ending.status} while {doing}", notes=_quoted(before))
        first, *others = said[errors[0] :][:6]
        notes = [Note(each.message, each.span) for each in others if not each.message.startswith("Available dialects")]
        return Error(first.message, first.span, notes=[*notes, *_quoted(before)])


def _quoted(said: str) -> list[Note]:
    return [Note(f"it said: {said.strip()[-_LAST_WORDS:]}")] if said.strip() else []


@contextlib.contextmanager
def _started(command: Sequence[str], source: bytes) -> Iterator[subprocess.Popen[bytes]]:
    """In a process group of its own, as a tool may be a script that starts the real one."""
    with contextlib.ExitStack() as stack:
        given = stack.enter_context(open(memory_files.create(), "w+b"))
        given.write(source)
        given.seek(0)
        lifeline, kept_end = os.pipe()
        for end in (lifeline, kept_end):
            stack.callback(os.close, end)
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            command, stdin=given, stdout=pipe, stderr=pipe, pass_fds=[lifeline], start_new_session=True
        )
        stack.enter_context(process)
        try:
            # The kernel ends the group with SIGIO when `kept_end` closes, even if this process is killed.
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -process.pid)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
