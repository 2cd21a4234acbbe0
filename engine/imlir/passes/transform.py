"""Find a transform-dialect sequence among the session's symbols."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from imlir.shared.catalog import Pass
from imlir.shared.errors import Error, did_you_mean
from imlir.shared.protocol.modules import Symbol
from imlir.shared.protocol.passes import ENTRY_POINT, HAS_SEQUENCES, INTERPRETER, entry_of
from imlir.shared.syntax.pipelines import Step
from imlir.shared.syntax.tokens import lex, symbol_reference, unquoted
from imlir.store import linking

_SEQUENCE = "transform.named_sequence"


def step_for(reference: str, symbols: Mapping[str, Symbol]) -> Step:
    """The step that applies `@name` or `@module::@name`."""
    names = [unquoted(reference[start + 1 : end]) for kind, start, end in lex(reference) if kind == "symbol"]
    *modules, name = names or [reference]
    for outer in modules:
        symbols = symbols[outer].members if outer in symbols else {}
    if not re.fullmatch(r"[\w$.]+", name) or not (library := _library(name, symbols)):
        known = [
            symbol_reference(s.name) for table in _tables(symbols) for s in table.values() if s.op_name == _SEQUENCE
        ]
        fix = did_you_mean(symbol_reference(name), known) or f"define it with `{_SEQUENCE}`"
        raise Error(f"there is no transform sequence `{reference}`", help=fix)
    return Step(INTERPRETER, f"entry-point={name}", definition=_pass(name, library))


def with_library(step: Step, symbols: Mapping[str, Symbol]) -> Step:
    """A plain use of the interpreter finds its sequence in the session, which a target does not include."""
    if step.name != INTERPRETER or step.nest or ENTRY_POINT.sub("", step.options).strip():
        return step
    library = _library(entry_of(step), symbols)
    return replace(step, definition=_pass(entry_of(step), library)) if library else step


def _pass(name: str, library: str) -> Pass:
    return Pass(f"applies `@{name}`", "transform", library)


def _tables(symbols: Mapping[str, Symbol]) -> Iterator[Mapping[str, Symbol]]:
    yield symbols
    for symbol in reversed(list(symbols.values())):
        yield from _tables(symbol.members) if symbol.members else ()


def _library(name: str, symbols: Mapping[str, Symbol]) -> str:
    table = next((table for table in _tables(symbols) if name in table and table[name].op_name == _SEQUENCE), None)
    texts = [symbol.text for symbol in linking.closure(table, [name])] if table else []
    return linking.module(texts, {HAS_SEQUENCES: "unit"}) if texts else ""
