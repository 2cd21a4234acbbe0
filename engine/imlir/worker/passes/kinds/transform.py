"""The user's transform-dialect sequences. The source of each is the module that holds it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from imlir.shared import bindings, queries
from imlir.shared.bindings import ir
from imlir.shared.errors import Error, Note
from imlir.shared.ir_types import Module
from imlir.shared.protocol.passes import HAS_SEQUENCES, entry_of
from imlir.shared.syntax.names import reworded
from imlir.shared.syntax.pipelines import Step
from imlir.worker import serve
from imlir.worker.ir import context, printing
from imlir.worker.passes.kinds import mlir

check = mlir.check


def run(module: Module, step: Step, source: str, verifies: bool) -> tuple[Module, str]:
    """The script stays outside `module`, so that it cannot match itself."""
    apply(module, entry_of(step), context.load(source))
    return module, str(step)


def apply(module: Module, name: str, library: Module) -> None:
    serve.announce(f"running the sequence `@{name}`")
    sequence = ir.SymbolTable(library.operation)[name]
    try:
        interpreter = bindings.load("_mlir_libs._mlirTransformInterpreter")
        interpreter.apply_named_sequence(module.operation, sequence, library.operation)
        module.operation.verify()
    except ir.MLIRError as error:
        said = queries.diagnostic_of(error)
        raise Error(f"`@{name}` left IR that does not verify: {reworded(said.message)}", said.span) from None
    except ValueError as error:
        reason, *notes = _last_diagnostic(str(error)) or [
            Note(str(error).split("\n")[0].lower(), queries.span_of(sequence.location))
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
            found.append(Note(reworded(text.strip()), queries.span_of(place)))
        before = text
    return found


def printed_with(bytecode: bytes, libraries: Sequence[str]) -> str:
    """A module that holds its scripts, as mlir-opt wants it."""
    module = context.load(bytecode)
    for library in map(context.load, libraries):
        module.operation.attributes[HAS_SEQUENCES] = ir.UnitAttr.get()
        for op in list(library.body.operations):
            if queries.symbol_name(op.operation) not in ir.SymbolTable(module.operation):
                module.body.append(op.operation.clone(ip=False))
    return printing.text_of(module)
