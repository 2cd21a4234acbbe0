"""Read what a program built on `MlirOptMain` says: its `--help`, its diagnostics and its crash report."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from imlir.shared.errors import Note, Span

STDIN = "<stdin>"
_ROW = re.compile(r"( *)--?([\w.-]+)(?:[= ]<([^>]*)>|\[=<[^>]*>\])? +- +(.*)")
_CHOICE = re.compile(r" *=(\S+) +- .*")
_SNIPPET = re.compile(r"(?m)^.*\n[ \t~]*\^~* *(?:\n|\Z)")
_HEAD = re.compile(r"(?m)^(?:(.*?):(\d+):(\d+): |<unknown>:0: |)(error|warning|remark|note): ")
_FRAME = re.compile(r"(?m)^ *#?\d+ +(?:\S+ +)?0x[0-9a-f]+ ?(.*)\n?")
_BOILERPLATE = re.compile(r"(?m)^(?:PLEASE submit a bug|Stack dump|\d+\.\tProgram arguments).*\n?")
_SIGNAL_HANDLING = re.compile(r"\(|llvm::sys::|SignalHandler|_*(pthread_kill|raise|abort|assert|restore|GI_)|$")
_SHOWN_FRAMES = 5


@dataclass
class Option:
    summary: str
    type: str
    """Empty for a switch."""
    choices: list[str] = field(default_factory=list)


@dataclass
class PassHelp:
    summary: str
    is_pipeline: bool
    options: dict[str, Option] = field(default_factory=dict)


@dataclass(frozen=True)
class Help:
    flags: frozenset[str]
    """Those that are no pass."""
    passes: Mapping[str, PassHelp]


def read_help(text: str) -> Help:
    """A pass is indented by 6, and its options by 8."""
    flags: set[str] = set()
    passes: dict[str, PassHelp] = {}
    options: dict[str, Option] = {}
    is_pipeline, option = False, None
    for line in text.splitlines():
        is_pipeline |= line.strip() == "Pass Pipelines:"
        if (choice := _CHOICE.fullmatch(line)) and option:
            option.choices.append(choice[1])
        elif row := _ROW.fullmatch(line):
            indent, name, type_, summary = row.groups("")
            option = None
            if len(indent) == 6:
                options = passes.setdefault(name, PassHelp(summary.strip(), is_pipeline)).options
            elif len(indent) == 8:
                option = options[name] = Option(summary.strip(), type_)
            else:
                flags.add(name)
    return Help(frozenset(flags), passes)


def resources(printed: str) -> str:
    """The section with the blobs, which follows the ops."""
    _, opening, rest = printed.partition("\n{-#\n")
    return opening + rest


@dataclass(frozen=True)
class Said:
    severity: str
    message: str
    span: Span | None


def diagnostics(text: str) -> tuple[str, list[Said]]:
    """What comes before the first diagnostic, and each of them, without the source lines that they quote."""
    before, *fields = _HEAD.split(_SNIPPET.sub("", text))
    return before, [
        Said(severity, message.strip(), Span(file, int(line), int(column)) if file and int(line) else None)
        for file, line, column, severity, message in zip(*[iter(fields)] * 5, strict=True)
    ]


def without_backtrace(text: str) -> tuple[str, list[Note]]:
    """The rest of the text, and a note of the innermost functions that are not those of the signal handler."""
    functions = [re.sub(r"\(anonymous namespace\)::", "", frame) for frame in _FRAME.findall(text)]
    shown = [name.partition("(")[0].strip() for name in functions if not _SIGNAL_HANDLING.match(name)][:_SHOWN_FRAMES]
    notes = [Note("its backtrace starts:" + "".join(f"\n   {name}" for name in shown))] if shown else []
    return _BOILERPLATE.sub("", _FRAME.sub("", text)), notes
