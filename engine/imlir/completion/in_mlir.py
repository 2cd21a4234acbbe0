"""Completion inside an MLIR statement."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

from imlir.completion import vocabulary
from imlir.completion.choices import Completions, intrinsics, ops, plain, typed_symbols, typed_values
from imlir.completion.cursor import Place, locate
from imlir.completion.vocabulary import Words
from imlir.core.core import Core
from imlir.language.cells.colours import KEYWORDS

_FRAGMENT = re.compile(r"(?:@[\w.$]+::)*[%@#!^$]?(?:[\w.]|(?<=\w)[#$-](?!\{))*+$")
_BEFORE_TYPE = (":", "::", "->", "to", "into")
_RECENT_TYPES = 20


def complete(core: Core, before: str, start: int, types_after: Callable[[str], Words]) -> Completions:
    """The cell's last run of MLIR begins at `start`. `types_after` gives the values that a text leaves in scope."""
    line = before.rpartition("\n")[2]
    if "//" in re.sub(r'"[^"]*"', "", line):
        return Completions()
    if python := re.search(r"\$\{([^}]*)$|\$(\w+\.[\w.]*)$", line[-200:]):
        return Completions(python=python[1] or python[2] or "")
    found = _FRAGMENT.search(line[-200:])
    fragment = found[0] if found else ""
    place = locate(before.removesuffix(fragment), start)
    match fragment[:1]:
        case "%":
            known = _values(core, place, types_after(before[: place.start]))
        case "@":
            known = plain(re.findall(r"@[\w.$]+", before.removesuffix(fragment))) | typed_symbols(core.store.symbols)
        case "^":
            known = plain(re.findall(r"\^[\w.$]+", before.removesuffix(fragment)), "block")
        case "#" | "!":
            known = _aliases(core, before) | vocabulary.DIALECT_TYPES | _enum_attributes(place, fragment)
        case "$":
            known = _python_names(core.namespace)
        case _:
            return _word(core, place, fragment)
    return Completions.among(known, fragment)


def _values(core: Core, place: Place, built: Words) -> Words:
    names, sees_session = place.visible()
    known = built | {name: "" for name in names if name not in built and f"{name}#0" not in built}
    session = typed_values(core.store.names)
    outside = {name: type_ for name, type_ in session.items() if not known.get(name)} if sees_session else {}
    return known | outside


def _aliases(core: Core, before: str) -> Words:
    typed = re.findall(r"(?m)^\s*([#!][\w$-]+) *= *(.*)\n", before)
    return {name: vocabulary.shortened(text) for name, text in [*core.store.aliases.items(), *typed]}


def _enum_attributes(place: Place, fragment: str) -> Words:
    dialect = (fragment[1:] if "." in fragment else place.op).partition(".")[0]
    return {enum.opening: ", ".join(enum.cases[:4]) for enum in vocabulary.enums_of(dialect).values() if enum.opening}


def _python_names(variables: Mapping[str, object]) -> Words:
    """Intrinsics first."""
    first = intrinsics(variables)
    others = {name: type(value).__name__ for name, value in variables.items() if name not in first and name[:1] != "_"}
    return {f"${name}": remark for name, remark in (first | others).items()}


def _word(core: Core, place: Place, fragment: str) -> Completions:
    bracket, owner = (place.brackets.open[-1], place.owners[-1]) if place.brackets.open else ("", "")
    if place.expects_op:
        known = ops(core.store, fragment) | (
            {"return": "leaves the function"} if place.outer and not place.words else {}
        )
    elif bracket == "<" and f"{owner}<" in vocabulary.SHAPED_TYPES | vocabulary.SCALAR_TYPES:
        fragment = re.sub(r"^(?:\d*x)+", "", fragment)
        known = vocabulary.SCALAR_TYPES if place.last != "," else {"strided<": "layout", "affine_map<": "layout"}
    elif place.last in _BEFORE_TYPE or (place.last in ("(", ",") and _is_among_types(place)):
        known = _types_in_use(core) | vocabulary.SCALAR_TYPES | vocabulary.SHAPED_TYPES
    elif bracket == "<" and (cases := _cases_after(place, owner)):
        known = cases
    elif bracket == "{" and place.last in ("{", ","):
        known = {name: _kind_name(kind) for name, kind in vocabulary.attributes_of(place.op).items()}
    elif place.last in ("=", '"') or bracket == "[":
        known = _attribute_values(place)
    else:
        is_constant = place.last.endswith(".constant")
        known = vocabulary.ATTRIBUTE_VALUES if is_constant else _keywords(place, fragment)
    return Completions.among(known, fragment)


def _is_among_types(place: Place) -> bool:
    """Whether the nearest mark that tells says so. In `(%a: f32, ` a name comes next."""
    marks = (word for word in reversed(place.words) if word in (":", "::", "->", "=", "{") or word[0] == "%")
    return next(marks, "") in (":", "::", "->") and not any(owner[:1] in ("@", "^") for owner in place.owners)


def _types_in_use(core: Core) -> Words:
    recent = list(core.store.names.items())[-_RECENT_TYPES:]
    return {slot.type: f"as %{name}" for name, slots in recent for slot in slots if slot.type and "<" in slot.type}


def _enums(op: str) -> dict[str, vocabulary.Enum]:
    return {name: enum for name, kind in vocabulary.attributes_of(op).items() if (enum := vocabulary.enum_of(op, kind))}


def _cases_after(place: Place, owner: str) -> Words:
    """Inside `fastmath<`, `#gpu.address_space<`, or the bare `<` of `vector.reduction <add>`."""
    if owner.startswith("#"):
        enums = [e for e in vocabulary.enums_of(owner[1:].partition(".")[0]).values() if e.opening == f"{owner}<"]
    else:
        own = list(_enums(place.op).values())
        enums = [enum for enum in own if enum.opening.endswith(f".{owner}<")] or own * (owner in (place.op, ","))
    return plain(case for enum in enums for case in enum.cases)


def _attribute_values(place: Place) -> Words:
    pairs = zip(reversed(place.words[:-1]), reversed(place.words[1:]), strict=True)
    name = next((word for word, following in pairs if following == "="), "")
    enum = _enums(place.op).get(name)
    if enum is None:
        return vocabulary.ATTRIBUTE_VALUES if place.last != '"' else {}
    if enum.opening and place.last != '"' and "{" in place.brackets.open:
        return plain((f"{enum.opening}{case}>" for case in enum.cases), name)
    return plain(enum.cases, name)


def _keywords(place: Place, fragment: str) -> Words:
    """An op's own syntax is known only to its parser, so this offers its enums, and words that many ops share."""
    known: Words = {}
    for name, enum in _enums(place.op).items():
        is_flags = "none" in enum.cases and enum.opening
        if not is_flags:
            known |= plain(enum.cases, name)
        elif place.last != place.op:
            known[enum.opening.rpartition(".")[2]] = name
    is_served = not fragment or any(word.startswith(fragment) for word in known)
    return known if is_served else plain(sorted(KEYWORDS), "keyword")


def _kind_name(kind: str) -> str:
    return re.sub(r"^.*[._]|Attr$", "", kind) if not kind.startswith("anonymous") else "attribute"
