"""Imports point one way."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ENGINE = ROOT / "engine" / "imlir"
SOURCES = sorted(
    path for folder in ("engine", "repl", "kernel", "highlighting") for path in ROOT.glob(f"{folder}/imlir*/**/*.py")
)
# A part of the engine imports only from the rows above its own.
LAYERS = [
    "errors memory_files",
    "bindings settings sources syntax",
    "limits transcript typespec worker",
    "arrays",
    "building",
    "lowering",
    "running",
    "core",
    "debugging files from_jax",
    "bundling views",
    "trace values",
    "extending",
    "documentation library",
    "commands",
    "cells",
    "interpreter",
    "session",
    "assistance journal samples",
    "hosting",
    "__init__",
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer.split()}
USERS = {
    "torch_mlir|mlir": (),
    "IPython|traitlets": ("engine/imlir/hosting", "repl", "kernel"),
    "prompt_toolkit": ("repl",),
    "ipykernel|zmq": ("kernel",),
    "imlir_repl": ("repl",),
    "imlir_kernel": ("kernel",),
    "imlir": ("engine/imlir/", "repl", "kernel", "highlighting"),
}


def imports(path):
    """As dotted names, but for those that only a type checker sees."""
    tree = ast.parse(path.read_text())
    guards = [node for node in ast.walk(tree) if isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)]
    for node in set(ast.walk(tree)).difference(*map(ast.walk, guards)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (".".join(filter(None, [getattr(node, "module", ""), alias.name])) for alias in node.names)


def test_a_part_of_the_engine_imports_only_from_earlier_layers():
    uses = {
        (path.relative_to(ENGINE).parts[0].removesuffix(".py"), name.split(".")[1])
        for path in ENGINE.rglob("*.py")
        for name in imports(path)
        if name.startswith("imlir.")
    }
    # The library is written as a user's module is, with the public names.
    uses = {(user, used) for user, used in uses if user != used and (user != "library" or used in DEPTH)}
    assert len(uses) > len(DEPTH)
    assert {(user, used) for user, used in uses if DEPTH[used] >= DEPTH[user]} == set()


@pytest.mark.parametrize("packages", USERS)
def test_a_package_is_imported_only_where_it_belongs(packages):
    users = {
        str(path.relative_to(ROOT)) for path in SOURCES for name in imports(path) if re.match(rf"({packages})\b", name)
    }
    assert {user for user in users if not user.startswith(USERS[packages])} == set()
