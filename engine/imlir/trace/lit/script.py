"""Read the RUN lines of a test, and lit's other keywords. It runs nothing."""

from __future__ import annotations

import re
import shlex
import sys
from dataclasses import dataclass, field
from pathlib import Path

from imlir.core import files
from imlir.shared.errors import Error, Span, pointing_at

MARKER = "// -----"
_KEYWORD = re.compile(r"(RUN:|XFAIL:|REQUIRES:|UNSUPPORTED:|REDEFINE:|DEFINE:|END\.(?=\s*$))(.*)")
_TOKEN = re.compile(
    r"""\s*(?:(?P<redirection>\d?>&\d|&>>?|\d?>>?|<)|(?P<operator>\|\||&&|\|&?|[;&])"""
    r"""|(?P<word>(?:[^\s|&;<>'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")++))"""
)
_LONGEST = 100_000
_FEATURES = {"*": True, "true": True} | {
    f"system-{name}": sys.platform.startswith(name[:3]) for name in ("linux", "darwin", "windows")
}


@dataclass
class Command:
    words: list[str] = field(default_factory=list)
    """Without quotes, and with `%s` and `%t` still in them."""
    redirections: list[tuple[str, str]] = field(default_factory=list)
    """Such as `(">", "%t")` and `("2>&1", "")`."""
    expects: str = "success"
    """After `not` it is `failure`, and after `not --crash`, `crash`."""

    def __str__(self) -> str:
        return shlex.join(self.words)

    @property
    def program(self) -> str:
        return self.words[0].rpartition("/")[2]

    def option(self, name: str) -> str | None:
        """The value after `=`, which is empty for a bare flag. `None` without the flag."""
        flags = (word.lstrip("-").partition("=") for word in self.words[1:] if word.startswith("-"))
        return next((value for flag, _, value in flags if flag == name), None)

    @property
    def marker(self) -> str | None:
        """What it splits its input at, if it does."""
        given = self.option("split-input-file")
        return None if given is None else given or MARKER

    def apart(self) -> tuple[str | None, str | None, Command]:
        """For an `opt` tool: the file that it names as its input, the one after `-o`, and the rest."""
        source, target, rest = None, None, Command(self.words[:1])
        words = iter(self.words[1:])
        for word in words:
            if output := re.fullmatch(r"--?o(?:=(.*))?", word):
                target = output[1] or next(words, None)
            elif word == "%s" or ("%s" not in self.words and re.match(r"-$|%/?[sSptT]|[^-].*\.mlir(bc)?$", word)):
                source = word
            else:
                rest.words.append(word)
        return None if source == "-" else source, None if target == "-" else target, rest


@dataclass
class Run:
    """One RUN line, with its continuations."""

    span: Span
    last_line: int
    text: str
    pipes: list[tuple[str, list[Command]]]
    """Each follows a `;`, `&&` or `||`."""

    @property
    def commands(self) -> list[Command]:
        return [command for _, pipe in self.pipes for command in pipe]


@dataclass
class Script:
    path: Path
    text: str
    runs: list[Run] = field(default_factory=list)
    is_expected_to_fail: bool = False
    is_unsupported: bool = False
    notes: list[str] = field(default_factory=list)
    """What may make the verdict differ from lit's, such as a condition that is not acted on."""

    def splits(self, marker: str | None) -> list[range]:
        """The numbers of each one's lines, from 1. A marker is the first line of the split after it."""
        lines = self.text.split("\n")
        starts = [number for number, line in enumerate(lines, 1) if number == 1 or (marker and marker in line)]
        return [range(start, stop) for start, stop in zip(starts, [*starts[1:], len(lines) + 1], strict=True)]

    def only(self, splits: list[range]) -> str:
        """The text with all else blanked, so that lines keep their numbers."""
        kept = {number for split in splits for number in split} - ({splits[0].start} - {1})
        return "\n".join(line if number in kept else "" for number, line in enumerate(self.text.split("\n"), 1))


def load(path: Path) -> Script:
    text = files.read(path)
    if isinstance(text, bytes):
        raise Error(f"`{path}` is bytecode, and so has no RUN line")
    return read(path, text)


def read(path: Path, text: str) -> Script:
    script, defined = Script(path, text), dict[str, str]()
    for keyword, value, span, last_line in _directives(script):
        with pointing_at(span):
            if keyword == "RUN:":
                script.runs.append(Run(span, last_line, value, _pipes(_expanded(value, defined))))
            elif keyword.endswith("DEFINE:"):
                _define(keyword, value, defined)
            else:
                _condition(script, keyword, value)
    if not script.runs:
        raise Error(f"`{path}` has no RUN line", help="start it with `// RUN: mlir-opt %s --cse | FileCheck %s`")
    return script


def _directives(script: Script) -> list[tuple[str, str, Span, int]]:
    found: list[tuple[str, str, Span, int]] = []
    for number, line in enumerate(script.text.split("\n"), 1):
        if not (match := _KEYWORD.search(line)):
            continue
        keyword, span = match[1], Span(str(script.path), number, match.start() + 1, len(match[1]), line)
        if keyword == "END.":
            break
        value = _with_line(match[2].strip(), number)
        if found and found[-1][1].endswith("\\"):
            if found[-1][0] != keyword:
                break
            _, start, span, _ = found.pop()
            value = f"{start[:-1].rstrip()} {value}"
        found.append((keyword, value, span, number))
    if found and found[-1][1].endswith("\\"):
        raise Error(f"this line ends with `\\`, but no `{found[-1][0]}` line goes on from it", found[-1][2])
    return found


def _with_line(text: str, number: int) -> str:
    return re.sub(r"%\(line *([+-] *\d{1,9})?\)", lambda m: str(number + int((m[1] or "0").replace(" ", ""))), text)


def _define(keyword: str, text: str, defined: dict[str, str]) -> None:
    match = re.fullmatch(r"(%\{[A-Za-z_][\w:-]*\})\s*=\s*(.*)", text)
    if match is None:
        raise Error(f"cannot read this `{keyword}`", help=f"write `{keyword} %{{name}} = VALUE`")
    if (match[1] in defined) != (keyword == "REDEFINE:"):
        raise Error(f"`{match[1]}` is {'already' if match[1] in defined else 'not yet'} defined")
    defined[match[1]] = match[2]


def _expanded(text: str, defined: dict[str, str]) -> str:
    """The newest first, as lit does it, so that a definition may use earlier ones."""
    for name, value in reversed(defined.items()):
        if len(text) + text.count(name) * len(value) > _LONGEST:
            raise Error(f"a RUN line may expand to {_LONGEST:,} characters at most")
        text = text.replace(name, value)
    if re.search(r"(?<!%)%if\s", text):
        raise Error("`%if` is not supported, as the features that it tests come from `lit.cfg.py`")
    return text


def _condition(script: Script, keyword: str, text: str) -> None:
    for item in filter(None, map(str.strip, text.split(","))):
        feature = item.removeprefix("!").strip()
        if feature not in _FEATURES:
            script.notes.append(f"`{keyword} {item}` is not acted on, as features come from `lit.cfg.py`")
            continue
        holds = _FEATURES[feature] != item.startswith("!")
        script.is_expected_to_fail |= keyword == "XFAIL:" and holds
        script.is_unsupported |= (keyword, holds) in (("UNSUPPORTED:", True), ("REQUIRES:", False))


def _pipes(text: str) -> list[tuple[str, list[Command]]]:
    pipes = [(";", [Command()])]
    tokens = iter(_tokens(text))
    for kind, token in tokens:
        pipe = pipes[-1][1]
        if kind == "word":
            pipe[-1].words.append(token)
        elif kind == "redirection":
            kind, file = ("word", "") if ">&" in token else next(tokens, ("", ""))
            if kind != "word":
                raise Error(f"`{token}` lacks its file")
            pipe[-1].redirections.append((token, file))
        elif token == "&":
            raise Error("a RUN line cannot start a job with `&`")
        elif token in ("|", "|&"):
            pipe[-1].redirections += [("2>&1", "")] * (token == "|&")
            pipe.append(Command())
        else:
            pipes.append((token, [Command()]))
    if pipes[-1] == (";", [Command()]):
        pipes.pop()
    for command in (command for _, pipe in pipes for command in pipe):
        _take_not(command)
    return pipes


def _tokens(text: str) -> list[tuple[str, str]]:
    tokens, position = [], 0
    while position < len(text.rstrip()):
        match = _TOKEN.match(text, position)
        if match is None:
            raise Error("this RUN line has a quote that is not closed")
        kind, position = str(match.lastgroup), match.end()
        tokens.append((kind, "".join(shlex.split(match[kind])) if kind == "word" else match[kind]))
    return tokens


def _take_not(command: Command) -> None:
    while command.words[:1] == ["not"]:
        is_crash = command.words[1:2] == ["--crash"]
        command.expects = "crash" if is_crash else "success" if command.expects == "failure" else "failure"
        del command.words[: 1 + is_crash]
    if not command.words:
        raise Error("a command is missing from this RUN line")
