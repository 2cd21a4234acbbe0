"""Read a pipeline however it is written: pass names, `mlir-opt` flags, a textual pipeline or a `// RUN:` line."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass

from imlir.errors import Error

_DEEPEST = 32
_NAME = re.compile(r"[\s,]*([\w.-]+)\s*")
_TOOL_FLAGS = re.compile(r"mlir-.*|split-input-file|verify-.*|allow-unregistered-dialect|debug.*|emit-bytecode|o")


@dataclass(frozen=True)
class Step:
    """One pass, or one named pipeline."""

    name: str
    options: str = ""
    nest: tuple[str, ...] = ()
    """The ops under which it was told to run, inside the outer module. Without any, it is nested where it belongs."""
    library: str = ""
    """For the transform interpreter, the module that holds its sequence."""

    def __str__(self) -> str:
        return f"{self.name}{{{self.options}}}" if self.options else self.name


def nested(element: str, path: tuple[str, ...]) -> str:
    return "".join(f"{op}(" for op in path) + element + ")" * len(path)


def parse(text: str) -> list[Step]:
    text = re.sub(r"(?m)\\\s*$|^\s*//\s*RUN:", " ", text.replace("// RUN:", "\n// RUN:")).strip()
    if not re.match(r"-|[\w./-]*-opt(-\d+)?(\s|$)", text) or text.startswith("async-runtime-ref-counting-opt"):
        return _textual(text[1:-1] if text[:1] in ("'", '"') and text[-1] == text[0] else text)
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise Error(f"cannot read the pipeline: {str(error).lower()}") from None
    return _flags(words)


def _flags(words: list[str]) -> list[Step]:
    steps: list[Step] = []
    remaining = iter(words)
    for word in remaining:
        name, has_value, value = word.lstrip("-").partition("=")
        if word in ("|", "&&", ";") and not re.search(r"-opt(-\d+)?$", next(remaining, "")):
            break
        if name in ("pass-pipeline", "p"):
            steps += _textual(value if has_value else next(remaining, ""))
        elif word == "-o":
            next(remaining, None)
        elif word.startswith("-") and name and not _TOOL_FLAGS.fullmatch(name):
            steps += [Step(name, value)] if has_value and "{" not in name else _textual(word.lstrip("-"))
        elif re.fullmatch(r"[a-z][a-z\d-]*(\{.*\})?", word) and not re.search(r"-opt(-\d+)?$", word):
            steps += _textual(word)
    return steps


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
