"""The pass `privatize-callees`, and which code is the host's: that of the public functions, outside their kernels."""

from __future__ import annotations

from typing import Any

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.errors import Error
from imlir.worker.ir import editing
from imlir.worker.passes.gpu.building import is_within


def run(module: Any) -> None:
    functions = editing.top_level(module, "func.func")
    for name, function in functions.items():
        for callee in functions.keys() & {callee_of(op) or name for op in queries.operations(function)} - {name}:
            functions[callee].attributes["sym_visibility"] = ir.StringAttr.get("private")


def callee_of(op: Any) -> str | None:
    return op.attributes["callee"].value if op.name == "func.call" else None


def host_functions(module: Any) -> list[Any]:
    """Once calls have been inlined, a function that is still called runs on the device."""
    called = {callee_of(op): op for op in queries.operations(module)}
    functions = {name: op for name, op in editing.top_level(module, "func.func").items() if len(op.regions[0].blocks)}
    for name, op in functions.items():
        is_public = "sym_visibility" not in op.attributes or op.attributes["sym_visibility"].value == "public"
        if is_public and name in called:
            raise Error(
                f"`@{name}` calls itself, and so cannot be the one that launches kernels",
                queries.span_of(called[name].location),
                help="call it from another function, and run that",
            )
    return [op for name, op in functions.items() if name not in called]


def host_ops(module: Any) -> list[Any]:
    """Outer ones first."""
    everything = (op for function in host_functions(module) for op in queries.operations(function)[1:])
    return [op for op in everything if not is_within(op, ["gpu.launch"])]
