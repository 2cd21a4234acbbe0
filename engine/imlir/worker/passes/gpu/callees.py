"""The pass `privatize-callees`, and which code is the host's: that of the public functions, outside their kernels."""

from __future__ import annotations

from imlir.shared.bindings import ir
from imlir.shared.errors import Error
from imlir.shared.ir_types import Module, Operation
from imlir.shared.queries import callee_of, is_within, operations, span_of
from imlir.worker.ir import editing


def run(module: Module) -> None:
    functions = editing.top_level(module, "func.func")
    for name, function in functions.items():
        for callee in functions.keys() & {callee_of(op) or name for op in operations(function)} - {name}:
            functions[callee].attributes["sym_visibility"] = ir.StringAttr.get("private")


def host_functions(module: Module) -> list[Operation]:
    """Once calls have been inlined, a function that is still called runs on the device."""
    called = {callee_of(op): op for op in operations(module)}
    functions = {name: op for name, op in editing.top_level(module, "func.func").items() if len(op.regions[0].blocks)}
    for name, op in functions.items():
        is_public = "sym_visibility" not in op.attributes or op.attributes["sym_visibility"].value == "public"
        if is_public and name in called:
            raise Error(
                f"`@{name}` calls itself, and so cannot be the one that launches kernels",
                span_of(called[name].location),
                help="call it from another function, and run that",
            )
    return [op for name, op in functions.items() if name not in called]


def host_ops(module: Module) -> list[Operation]:
    """Outer ones first."""
    everything = (op for function in host_functions(module) for op in operations(function)[1:])
    return [op for op in everything if not is_within(op, ["gpu.launch"])]
