"""The functions and other symbols of a stage."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from imlir.shared.bindings import ir
from imlir.shared.errors import Error
from imlir.shared.ir_types import Module
from imlir.shared.protocol.modules import Header, Parsed
from imlir.shared.protocol.passes import BYTECODE_MAGIC
from imlir.worker.ir import context, editing, parsing, printing


def functions(bytecode: bytes) -> dict[str, Header]:
    try:
        return _functions(context.load(bytecode))
    except Error as refusal:
        # Bisecting then passes over a stage that only its tool can read, as it does any that cannot be compiled.
        with contextlib.suppress(Error), context.without_dialects():
            return _functions(context.load(bytecode))
        raise refusal


def _functions(module: Module) -> dict[str, Header]:
    return {
        name: Header(str(op.attributes["function_type"]) if kind == "func.func" else None, len(blocks[0].arguments))
        for kind in ("func.func", "llvm.func")
        for name, op in editing.top_level(module, kind).items()
        if len(blocks := op.regions[0].blocks)
    }


def parse_renamed(bytecode: bytes, names: Mapping[str, str]) -> Parsed:
    if not names and not bytecode.startswith(BYTECODE_MAGIC):
        # What a tool has printed is kept as it spelled it. A log's text, in the custom form, needs the dialects.
        with contextlib.suppress(Error), context.without_dialects():
            return parsing.parse(bytecode, True)
    module = printing.load_stage(bytecode)
    for old, new in names.items():
        editing.rename(module, ir.SymbolTable(module.operation)[old], new)
    return parsing.parse(printing.bytecode_of(module), True)
