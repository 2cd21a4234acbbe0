"""Read a pipeline however it is written: pass names, `mlir-opt` flags, a textual pipeline or a `// RUN:` line."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass, field

from imlir.shared import catalog
from imlir.shared.errors import Error
from imlir.shared.syntax.tool_output import Help

_DEEPEST = 32
_NAME = re.compile(r"[\s,]*([\w.-]+)\s*")
_OURS = re.compile(r"mlir-opt(-\d+)?")
_RUN = re.compile(r"\s*//\s*RUN:(.*)")
_CHECKERS = re.compile(r"(FileCheck|filecheck)(-\d+)?")
_CONSUMERS = re.compile(r"mlir-((cpu-)?runner|translate)(-\d+)?")
_FLAGS_WITH_VALUES = re.compile(
    r"o|debug-only|irdl-file|load-(dialect|pass)-plugin|(log|profile)-actions-to|emit-bytecode-version"
    r"|mlir-(print-ir-(after|before|tree-dir)|.*-if-larger|.*-display|generate-reproducer|.*-crash-reproducer)"
)
_TOOL_FLAGS = re.compile(
    rf"{_FLAGS_WITH_VALUES.pattern}|mlir-.*|split-input-file|output-split-marker|allow-unregistered-dialect|debug|color"
    r"|verify-(diagnostics|each|roundtrip|region-info)|emit-bytecode|no-implicit-module|dump-pass-pipeline|remarks?-.*"
)
_INSTEAD = {
    "allow-unregistered-dialect": "`:set unregistered on` does that",
    "mlir-print-ir-after-all": "`:step` shows each stage",
    "o": "`:export FILE` writes a file",
}


@dataclass(frozen=True)
class Step:
    """One pass, or one named pipeline."""

    name: str
    options: str = ""
    nest: tuple[str, ...] = ()
    """The ops under which it was told to run, inside the outer module. Without any, it is nested where it belongs."""
    definition: catalog.Pass | None = None
    """Set where the name does not say what it is, as for a transform sequence."""

    def __str__(self) -> str:
        return f"{self.name}{{{self.options}}}" if self.options else self.name


def nested(element: str, path: tuple[str, ...]) -> str:
    return "".join(f"{op}(" for op in path) + element + ")" * len(path)


@dataclass
class Reading:
    steps: list[Step] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """One for each part of the text that is not acted on."""


def parse(text: str) -> list[Step]:
    return read(text).steps


def read(text: str, python_passes: Collection[str] = (), tool: tuple[str, Help] | None = None) -> Reading:
    """A pass in `python_passes` is a pass even if its name is like that of a program, or of a flag of `mlir-opt`.

    `tool` is the name of the user's own, which then stands for `mlir-opt`, and what it has.
    """
    name, offered = tool or ("mlir-opt", Help(frozenset(), {}))
    text = re.sub(r"\\[ \t\r]*(\n|\Z)(\s*//\s*RUN:)?", " ", re.sub(r"(?<!\s)//(?=\s*RUN:)", " //", text))
    text = re.sub(r"(?=//\s*RUN:)", "\n", text).strip().removeprefix("$ ")
    shell = _Shell({*python_passes, *catalog.names(), *offered.passes}, name, offered.flags)
    if _RUN.search(text):
        lines = re.split(r"\n(?=[ \t]*//)", text)
        runs = [line.partition("RUN:")[2] if _RUN.match(line) else line for line in lines if not _is_comment(line)]
        comments = [line.split("\n")[0].strip() for line in filter(_is_comment, lines)]
        shell.reading.notes += [f"`{comment}` is not acted on" for comment in comments]
        # A RUN line that starts with a flag or a pipe goes on from the one before.
        return shell.read("".join(f" {run}" if run.lstrip()[:1] in ("-", "|") else f" ; {run}" for run in runs))
    is_command = re.match(r"-|[^\s({,]*/|[\w.-]*-opt(-\d+)?(\s|$)|[\w.-]+\s+(%s|mlir-opt|\S+\.mlir\b)", text)
    if (is_command or text.split()[:1] == [name]) and text.split()[0] not in shell.passes:
        return shell.read(text)
    return Reading(_textual(text[1:-1] if text[:1] in ("'", '"') and text[-1] == text[0] else text))


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("//") and not _RUN.match(line)


class _Shell:
    """Reads a command line. It never runs a program."""

    def __init__(self, passes: Collection[str], tool: str, flags: Collection[str]) -> None:
        self.passes, self._tool, self._flags = passes, tool, flags
        self.reading = Reading()
        self._output: str | None = None
        """Where the passes so far have left the IR: `-` for a pipe, or a file. `None` before the first command."""

    def read(self, text: str) -> Reading:
        lexer = shlex.shlex(re.sub(r"\s\d?>&\d", " ", text), posix=True, punctuation_chars="|&;")
        lexer.whitespace_split, lexer.commenters = True, ""
        commands: list[tuple[bool, list[str]]] = [(False, [])]
        try:
            for word in lexer:
                if word and not word.strip("|&;"):
                    commands.append((word in ("|", "|&"), []))
                else:
                    commands[-1][1].append(word)
        except ValueError as error:
            raise Error(f"cannot read the pipeline: {str(error).lower()}") from None
        is_on_the_way = True
        for is_piped, words in commands:
            if words:
                has_the_ir = is_on_the_way if is_piped else self._output != "-" and self._output in (None, *words)
                is_on_the_way = self._command(words, has_the_ir)
        return self.reading

    def _command(self, words: list[str], has_the_ir: bool) -> bool:
        """Whether its passes are taken. `has_the_ir` is false if it does not read what those before it wrote."""
        if words[0] == "not" and words[1:]:
            self.reading.notes.append("`not` is not acted on")
            words = words[1:]
        program = words[0].rpartition("/")[2]
        is_bare = words[0].startswith("-") or words[0].partition("{")[0] in self.passes
        is_ours = is_bare or program == self._tool or _OURS.fullmatch(program)
        if is_ours and has_the_ir:
            self._arguments(words if is_bare else words[1:])
            return True
        if is_ours:
            self.reading.notes.append(f"`{shlex.join(words)}` is not run, as it does not read the result of the passes")
        elif _CONSUMERS.fullmatch(program) and self._output:
            self.reading.notes.append(f"`{shlex.join(words)}` is not run")
        elif not (_CHECKERS.fullmatch(program) and self._output):
            raise Error(
                f"this command runs `{words[0]}`, and imlir has only the passes of `{self._tool}`",
                help=f"if it is an `opt` tool, write `:set opt {words[0]}` first; or give only the flags of the passes",
            )
        return False

    def _arguments(self, words: list[str]) -> None:
        steps, notes = self.reading.steps, self.reading.notes
        source, self._output = self._output, "-"
        remaining = iter(words)
        for word in remaining:
            name, has_value, value = word.lstrip("-").partition("=")
            is_flag = word.startswith("-") and name
            if is_flag and name in ("pass-pipeline", "p"):
                steps += _textual(value if has_value else next(remaining, ""))
            elif is_flag and name not in self.passes and _TOOL_FLAGS.fullmatch(name):
                if not has_value and _FLAGS_WITH_VALUES.fullmatch(name):
                    value = next(remaining, "")
                    word = f"{word} {value}".strip()
                self._output = value if name == "o" else self._output
                notes.append(f"`{word}` is not acted on" + (f"; {_INSTEAD[name]}" if name in _INSTEAD else ""))
            elif is_flag and name not in self.passes and name in self._flags:
                notes.append(f"`{word}` is not acted on; to pass it on, `:set opt` to a script that adds it")
            elif is_flag:
                steps += [Step(name, value)] if has_value and "{" not in name else _textual(word.lstrip("-"))
            elif redirection := re.fullmatch(r"(\d?)>>?(.*)", word):
                file = redirection[2] or next(remaining, "")
                self._output = self._output if redirection[1] == "2" else file
                notes.append(f"`{file}` is not written")
            elif word in ("%s", "-", "<", source):
                continue
            elif re.fullmatch(r"[A-Za-z][\w-]*(\{.*\})?,?", word):
                steps += _textual(word)
            elif "=" in word:
                notes.append(f'`{word}` is not acted on; a pass takes its options as in `--pass="{word}"`')
            else:
                notes.append(f"`{word}` is not read; the passes run on the session's IR")


def _textual(text: str) -> list[Step]:
    steps: list[Step] = []
    path: list[str] = []
    position = 0
    while rest := text[position:].lstrip(", \t\n"):
        position = len(text) - len(rest)
        if rest[0] == ")" and path:
            path.pop()
            position += 1
            continue
        name = _NAME.match(text, position)
        if name is None:
            raise Error(f"expected the name of a pass at `{rest[:40]}`")
        position = name.end()
        if text.startswith("(", position):
            path.append(name[1])
            position += 1
            if len(path) > _DEEPEST:
                raise Error(f"a pipeline may nest {_DEEPEST} deep at most")
            continue
        end = _end_of_options(text, position)
        inside = tuple(path[1:] if path[:1] in (["builtin.module"], ["any"]) else path)
        steps.append(Step(name[1].lstrip("-"), text[position + 1 : end - 1].strip() if end > position else "", inside))
        position = end
    if path:
        raise Error(f"the pipeline lacks the `)` of `{path[-1]}(`")
    return steps


def _end_of_options(text: str, start: int) -> int:
    if not text.startswith("{", start):
        return start
    depth = 0
    for brace in re.compile(r"""[{}]|"[^"]*"|'[^']*'""").finditer(text, start):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return brace.end()
    raise Error("the options of a pass lack their `}`")
