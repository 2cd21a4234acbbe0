"""A function that JAX has lowered, as StableHLO that a session can take."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from imlir import bindings
from imlir.core import Core
from imlir.errors import Error
from imlir.lowering import editing
from imlir.worker import workspace


def text_of(core: Core, lowered: Any) -> str:
    """Its entry is `@main`. Its helpers take new names where theirs are in use, so that they replace nothing."""
    if not hasattr(lowered, "compiler_ir"):
        fix = "pass a file's path, or what `jax.jit(f).lower(x)` gives"
        raise Error(f"cannot load a `{type(lowered).__name__}`", help=fix)
    generic = lowered.compiler_ir("stablehlo").operation.get_asm(print_generic_op_form=True)
    return core.worker.call("reading what JAX lowered", _plain, generic, set(core.store.symbols) - {"main"})


def _plain(generic: str, taken: Collection[str]) -> str:
    """Without what says how to spread it over devices, which is in a dialect that MLIR's bindings lack."""
    module = workspace.load(generic)
    for op in workspace.operations(module):
        if op.name in ("sdy.mesh", "sdy.sharding_constraint"):
            editing.replace(op, list(op.operands))
            continue
        for name in list(op.attributes):
            if name.startswith(("sdy.", "mhlo.sharding")) or name in ("arg_attrs", "res_attrs") or op.parent is None:
                del op.attributes[name]
    functions = editing.top_level(module, "func.func")
    for name in sorted(functions.keys() & taken):
        numbered = (f"{name}_{number}" for number in range(1, 1 << 30))
        editing.rename(
            module, functions[name], next(new for new in numbered if new not in taken and new not in functions)
        )
    return bindings.printed(module.operation)
