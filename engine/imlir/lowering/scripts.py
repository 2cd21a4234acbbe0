"""Transform-dialect scripts: find a sequence among the session's symbols, and apply it in the worker."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from imlir import bindings
from imlir.bindings import ir
from imlir.building import linking, printing
from imlir.building.definitions import Symbol
from imlir.building.hints import reworded
from imlir.errors import Error, Note, did_you_mean
from imlir.lowering.pipelines import Step
from imlir.syntax.tokens import lex, symbol_reference, unquoted
from imlir.worker import serve, workspace

INTERPRETER = "transform-interpreter"
ERASE = "erase-transform-scripts"
_SEQUENCE = "transform.named_sequence"
_HAS_SEQUENCES = "transform.with_named_sequence"
_ENTRY = re.compile(r"entry-point=(\S+)")


def step_for(reference: str, symbols: Mapping[str, Symbol]) -> Step:
    """The step that applies `@name` or `@module::@name`."""
    names = [unquoted(reference[start + 1 : end]) for kind, start, end in lex(reference) if kind == "symbol"]
    *modules, name = names or [reference]
    for outer in modules:
        symbols = symbols[outer].members if outer in symbols else {}
    if not re.fullmatch(r"[\w$.]+", name) or not (library := _library(name, symbols)):
        known = [symbol_reference(s.name) for table in _tables(symbols) for s in table.values() if _is_sequence(s)]
        fix = did_you_mean(symbol_reference(name), known) or f"define it with `{_SEQUENCE}`"
        raise Error(f"there is no transform sequence `{reference}`", help=fix)
    return Step(INTERPRETER, f"entry-point={name}", library=library)


def with_library(step: Step, symbols: Mapping[str, Symbol]) -> Step:
    """A plain use of the interpreter finds its sequence in the session, which a target does not include."""
    if step.name != INTERPRETER or step.nest or _ENTRY.sub("", step.options).strip():
        return step
    return replace(step, library=_library(entry_of(step), symbols))


def entry_of(step: Step) -> str:
    return match[1] if (match := _ENTRY.search(step.options)) else "__transform_main"


def _is_sequence(symbol: Symbol) -> bool:
    return symbol.op_name == _SEQUENCE


def _tables(symbols: Mapping[str, Symbol]) -> Iterator[Mapping[str, Symbol]]:
    yield symbols
    for symbol in reversed(list(symbols.values())):
        yield from _tables(symbol.members) if symbol.members else ()


def _library(name: str, symbols: Mapping[str, Symbol]) -> str:
    table = next((table for table in _tables(symbols) if name in table and _is_sequence(table[name])), None)
    texts = [symbol.text for symbol in linking.closure(table, [name])] if table else []
    return linking.module(texts, {_HAS_SEQUENCES: "unit"}) if texts else ""


def interpret(module: Any, step: Step) -> None:
    """In the worker. The script stays outside `module`, so that it cannot match itself."""
    name = entry_of(step)
    serve.announce(f"running the sequence `@{name}`")
    library = workspace.load(step.library)
    sequence = ir.SymbolTable(library.operation)[name]
    try:
        interpreter = bindings.load("_mlir_libs._mlirTransformInterpreter")
        interpreter.apply_named_sequence(module.operation, sequence, library.operation)
        module.operation.verify()
    except ir.MLIRError as error:
        said = workspace.diagnostic_of(error)
        raise Error(f"`@{name}` left IR that does not verify: {reworded(said.message)}", said.span) from None
    except ValueError as error:
        reason, *notes = _last_diagnostic(str(error)) or [
            Note(str(error).split("\n")[0].lower(), workspace.span_of(sequence.location))
        ]
        raise Error(f"the sequence `@{name}` failed: {reason.message}", reason.span, notes=notes) from None


def _last_diagnostic(report: str) -> list[Note]:
    """The error and then its notes. Remarks come before it.

    The bindings flatten each to `at LOCATION: MESSAGE`, and start a new line only for a note.
    """
    found: list[Note] = []
    before, *parts = re.split(r"at (loc\(.*?\)): ", report)
    for place, text in zip(parts[::2], parts[1::2], strict=True):
        # A printed module ends in a newline of its own.
        is_module = re.match(r'see current operation: \s*(module|"builtin\.module")', before)
        if not before.endswith("\n\n" if is_module else "\n"):
            found.clear()
        if not text.startswith("see current operation"):
            found.append(Note(reworded(text.strip()), workspace.span_of(place)))
        before = text
    return found


def printed_with(bytecode: bytes, libraries: Sequence[str]) -> str:
    """In the worker: a module that holds its scripts, as mlir-opt wants it."""
    module = workspace.load(bytecode)
    for library in map(workspace.load, libraries):
        module.operation.attributes[_HAS_SEQUENCES] = ir.UnitAttr.get()
        for op in list(library.body.operations):
            if workspace.symbol_name(op.operation) not in ir.SymbolTable(module.operation):
                module.body.append(op.operation.clone(ip=False))
    return printing.text_of(module)


def run(module: Any) -> None:
    """The pass `erase-transform-scripts`: take out the scripts and dialect definitions, which never run."""
    for op in [op.operation for op in module.body.operations]:
        if _is_script(op):
            op.erase()


def are_among(op_names: Iterable[str]) -> bool:
    return any(name.startswith(("transform.", "irdl.")) for name in op_names)


def _is_script(op: Any) -> bool:
    members = list(op.regions[0].blocks[0].operations) if op.name == "builtin.module" else []
    return are_among([op.name]) or (bool(members) and all(_is_script(m.operation) for m in members))
