"""A function that JAX has lowered, as StableHLO."""

from imlir.importers import text
from imlir.importers.source import Source
from imlir.shared.protocol import requests


def load(source: Source) -> None:
    """Its entry is `@main`. Its helpers take new names where theirs are in use, so that they replace nothing."""
    core, taken = source.core, set(source.core.store.symbols) - {"main"}
    generic = source.given.compiler_ir("stablehlo").operation.get_asm(print_generic_op_form=True)
    plain = core.worker.call("reading what JAX lowered", requests.plain_stablehlo(generic, taken))
    with core.building():
        text.add(core, plain, "<jax>")
