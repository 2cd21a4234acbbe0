"""A function that JAX has lowered, as StableHLO that a session can take."""

from __future__ import annotations

from typing import Any

from imlir.core.core import Core
from imlir.shared.errors import Error
from imlir.shared.protocol import requests


def text_of(core: Core, lowered: Any) -> str:
    """Its entry is `@main`. Its helpers take new names where theirs are in use, so that they replace nothing."""
    if not hasattr(lowered, "compiler_ir"):
        fix = "pass a file's path, or what `jax.jit(f).lower(x)` gives"
        raise Error(f"cannot load a `{type(lowered).__name__}`", help=fix)
    generic = lowered.compiler_ir("stablehlo").operation.get_asm(print_generic_op_form=True)
    return core.worker.call(
        "reading what JAX lowered", requests.plain_stablehlo(generic, set(core.store.symbols) - {"main"})
    )
