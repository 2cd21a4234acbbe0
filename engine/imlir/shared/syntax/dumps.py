"""The text that `--mlir-print-ir-*` writes. No parser here may know its dialects, so the printer's layout is read."""

from __future__ import annotations

import functools
import re
import sys
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from imlir.shared.syntax.tokens import STRING

MARK = " IR Dump "
MODULE = "builtin.module"
COLOUR = r"\x1b(?:\[[\d;?]*[A-Za-z]|\(B)"
_HEADER = re.compile(
    r"""(?P<margin>(?:(?!//).)*)//\ (?:-----//|\*\*\*)\ IR\ Dump\ (?P<when>Before|After)\ (?P<type>.+?)
        (?P<failed>\ Failed)?
        (?:\ \((?P<flag>[\w.-]*)\) | :\ (?:unknown<.*>|(?P<name>[\w.-]*))(?:\{(?P<options>.*)\})?)?
        (?:\ \('(?P<op>[^']+)'\ operation(?::\ (?P<symbol>@.*))?\))?
        \ (?://-----\ //|\*\*\*)\s*""",
    re.VERBOSE,
)
_SYMBOL = rf"@(?:[\w$.-]+|{STRING})"
_OP = re.compile(r' *(?:%[^=\n]*= )?(?P<quote>"?)(?P<name>[A-Za-z_]\w*\.[\w.$]+|module|func)(?=["\s(<]|\Z)')
_COUNTED_OP = re.compile(r'\n *+(?:%[^=\n]*+= )?"?([A-Za-z_]\w*+\.[\w.$]++|module\b|return\b|call\b)(?! = )')
_UNPREFIXED = {"module": MODULE, "func": "func.func", "return": "func.return", "call": "func.call"}
_ALIAS = r"([#!][\w$.-]+) = (.*)"
_ALIASES = re.compile(rf"(?:(?:{_ALIAS}|[ \t]*)\n)*+")
_TRAILER = re.compile(r"(?:\n[#!][\w$.-]+ = .*)*+(?:\n+\{-#(?s:.*?)\n#-\})?")
_ALIAS_USE = re.compile(rf"{STRING}|([#!][\w$.-]++)(?!<)")
_LOCATION = re.compile(rf'{STRING}| loc\(((?:{STRING}|[^"()\n]++)*+)')
_BRACKET = re.compile(rf"{STRING}|[()\n]")
_LONGEST_ALIAS = 1 << 16


class Header(NamedTuple):
    name: str
    """The pass's flag, or its class where it has none."""
    options: str
    is_before: bool
    has_failed: bool
    scope: str | None
    """With `--mlir-print-ir-module-scope`, the symbol of the op that the pass ran on, which may be empty."""
    scope_op: str
    margin: str
    """What stands before it on its line, such as a time stamp."""


class Key(NamedTuple):
    """What tells one op's dumps from another's."""

    op: str
    symbol: str

    def __str__(self) -> str:
        return self.symbol or self.op


class Body(NamedTuple):
    """What follows a header."""

    aliases: str
    op: str
    trailer: str
    """The aliases of locations, and the resources."""
    rest: str
    """What the tool or the build printed next."""
    is_cut: bool

    @property
    def text(self) -> str:
        return f"{self.aliases}{self.op}{self.trailer}\n"

    @property
    def is_outermost(self) -> bool:
        """Only an op that has no parent is printed with aliases, and with one more empty line after it."""
        return bool(self.aliases or self.trailer) or self.rest.startswith("\n\n\n")


@functools.lru_cache(4096)
def header(line: str) -> Header | None:
    if MARK not in line or not (found := _HEADER.fullmatch(line)):
        return None
    name = found["flag"] or found["name"] or found["type"].rpartition("::")[2]
    scope = found["op"] and (found["symbol"] or "")
    options = (found["options"] or "").strip()
    return Header(name, options, found["when"] == "Before", bool(found["failed"]), scope, found["op"], found["margin"])


def without_margin(text: str, margin: str) -> str:
    """If the lines start as their header does. A time stamp's digits differ from line to line."""
    if not margin:
        return text
    full, bare = (re.sub(r"\d+", r"\\d+", re.escape(part)) for part in (margin, margin.rstrip()))
    return re.sub(rf"(?m)^(?:{full}|{bare}$)", "", text) if re.match(full, text) else text


def key_of(line: str) -> Key | None:
    """For the first line of an op."""
    if not (op := _OP.match(line)):
        return None
    name = sys.intern(_UNPREFIXED.get(op["name"], op["name"]))
    if op["quote"]:
        found = re.search(rf"\bsym_name = ({STRING})", line)
        symbol = f"@{found[1]}" if found else ""
    else:
        found = re.compile(rf"(?: +(?:[\w.]+(?:\(\w*\)|<[\w ,]*>)?|{STRING}))*? +({_SYMBOL})").match(line, op.end())
        symbol = found[1] if found else ""
    return Key(name, re.sub(r'^@"([\w$.-]+)"$', r"@\1", symbol))


def has_aliases(text: str) -> bool:
    return re.match(rf"\s*{_ALIAS}", text) is not None


def body(text: str) -> Body:
    """`text` reaches from the line after a header to the next header."""
    start = _end(_ALIASES, text, 0)
    aliases = text[:start].lstrip("\n")
    if not _OP.match(text, start):
        return Body(aliases, "", "", text[start:], True)
    # The lines of the op that are not indented are its first, its blocks' labels and its closing brackets.
    kept: list[str] = []
    position = cut_at = start
    for line in re.compile(r"\n(?=\S)|\Z").finditer(text, start):
        passage, position = text[position : line.start()], line.end()
        first, _, others = passage.partition("\n")
        if kept and first[0] not in "^}{)]":
            continue
        goes_on = first.startswith("^") or first.rstrip().endswith(("{", "(", "[", ",")) or others.startswith(" ")
        if goes_on and not (first.startswith("}") and first.rstrip()[-1] not in "{([,"):
            kept.append(passage)
            cut_at = line.start()
            continue
        end = line.start() - len(passage) + len(first)
        # A line without an end is whole if it closes a region, or declares a function.
        is_cut = end == len(text) and not kept and not re.fullmatch(r"[^%]* private [^%]*\)[^%(]*", first)
        after = _end(_TRAILER, text, end)
        return Body(aliases, "\n".join([*kept, first]), text[end:after], text[after:], is_cut)
    return Body(aliases, "\n".join(kept).rstrip(), "", text[cut_at:], True)


def _end(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start


def nested_ops(text: str, keys: frozenset[Key]) -> Iterator[tuple[Key, int, int, int]]:
    """The outermost of the ops inside the op `text` that have one of `keys`, with their start, end and indentation."""
    position = 0
    while found := _first_lines(keys).search(text, position):
        key, position = key_of(found[1]), found.end()
        if key in keys:
            indent = len(found[1]) - len(found[1].lstrip(" "))
            position = _end(re.compile(rf"(?:\n+ {{{indent}}}[ }}{{^)\]].*)*+"), text, position)
            yield key, found.start(1), position, indent


@functools.lru_cache(8)
def _first_lines(keys: frozenset[Key]) -> re.Pattern[str]:
    ops = {key.op for key in keys}
    names = [*map(re.escape, ops), *(short for short, name in _UNPREFIXED.items() if name in ops)]
    return re.compile(rf'\n( ++(?:%[^=\n]*= )?"?(?:{"|".join(names) or "(?!)"})\b.*)')


def indented(text: str, width: int) -> str:
    """A negative `width` takes indentation away."""
    if width < 0:
        return text[-width:].replace("\n" + " " * -width, "\n")
    return re.sub(r"\n(?!\n)", "\n" + " " * width, f"\n{text}")[1:] if width else text


def aliases_of(dump: Body) -> dict[str, str]:
    return dict(re.findall(rf"(?m)^{_ALIAS}", f"{dump.aliases}{dump.trailer.partition('{-#')[0]}"))


def spelled_out(aliases: dict[str, str]) -> dict[str, str]:
    """What each alias but a location's stands for, free of other aliases."""
    values: dict[str, str] = {}
    for name, value in aliases.items():
        if not value.startswith("loc(") and len(value := inlined(value, values)) <= _LONGEST_ALIAS:
            values[name] = value
    return values


def inlined(text: str, values: dict[str, str]) -> str:
    return _ALIAS_USE.sub(lambda use: values.get(use[1], use[0]), text) if values else text


def used_aliases(text: str, aliases: dict[str, str]) -> set[str]:
    used = set(_ALIAS_USE.findall(text)) if aliases else set()
    for name in reversed(aliases):
        if name in used:
            used.update(_ALIAS_USE.findall(aliases[name]))
    return used


def without_locations(text: str) -> str:
    if " loc(" not in text:
        return text
    text = re.sub(r"(?m)^#[\w$.-]+ = loc\(.*\n?", "", text)
    parts, position, start = [], 0, 0
    while found := _LOCATION.search(text, position):
        position = found.end()
        if found[1] is None:
            continue
        depth = 1
        for bracket in _BRACKET.finditer(text, position):
            depth += (bracket[0] == "(") - (bracket[0] == ")")
            if not depth:
                parts.append(text[start : found.start()])
                start = position = bracket.end()
            if not depth or bracket[0] == "\n":
                break
    return "".join([*parts, text[start:]])


def are_alike(old: str, new: str) -> bool:
    """In its parent, an op may lose its dialect's prefix; and an attribute that is no alias may lose its name."""
    if old == new:
        return True
    if old.count("\n") != new.count("\n"):
        return False
    optional = re.compile(r"\bbuiltin\.|[#!][\w.]+(?=<)")
    pairs = zip(old.split("\n"), new.split("\n"), strict=True)
    return all(a == b or (optional.sub("", a) == optional.sub("", b) and _differ_in_names(a, b)) for a, b in pairs)


def _differ_in_names(old: str, new: str) -> bool:
    """One has names that the other leaves out, and none is another name."""
    first, second = (Counter(re.findall(r"[#!][\w.]+(?=<)", line)) for line in (old, new))
    return first <= second or second <= first


def count_ops(text: str) -> Counter[str]:
    """By the lines that start one. Modules are not counted."""
    counts = Counter(_COUNTED_OP.findall(f"\n{text}"))
    for short, name in _UNPREFIXED.items():
        counts[name] += counts.pop(short, 0)
    del counts[MODULE]
    return +counts
