"""The one module that imports the MLIR bindings. Nothing native is loaded until it is used."""

from __future__ import annotations

import functools
import importlib
import importlib.util
from pathlib import Path
from typing import Any

PACKAGE = "torch_mlir"


class _OnFirstUse:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        found = getattr(load(self._name), attribute)
        setattr(self, attribute, found)
        return found


def load(name: str) -> Any:
    return importlib.import_module(f"{PACKAGE}.{name}")


ir: Any = _OnFirstUse("ir")
passmanager: Any = _OnFirstUse("passmanager")
execution_engine: Any = _OnFirstUse("execution_engine")
linalg: Any = _OnFirstUse("_mlir_libs._mlirDialectsLinalg")


def dialect_folder() -> Path:
    """Where the generated op classes lie. They are read as text, for their documentation."""
    spec = importlib.util.find_spec(PACKAGE)
    assert spec is not None and spec.submodule_search_locations
    return Path(next(iter(spec.submodule_search_locations)), "dialects")


@functools.cache
def _stablehlo() -> Any:
    load("_mlir_libs._torchMlir")
    stablehlo = load("_mlir_libs._stablehlo")
    stablehlo.register_stablehlo_passes()
    return stablehlo


def new_context() -> Any:
    """A context with every upstream dialect, StableHLO and CHLO."""
    context = ir.Context()
    _stablehlo().register_dialect(context)
    # CHLO has no registration function; it loads as a dependency of this pass.
    module = ir.Module.parse("func.func @f() { return }", context)
    loader = passmanager.PassManager.parse("builtin.module(func.func(convert-torch-to-stablehlo))", context)
    loader.run(module.operation)
    return context


@functools.cache
def local_context() -> Any:
    """The context of the types that are handed to users. It never holds an op."""
    context = new_context()
    context.allow_unregistered_dialects = True
    return context
