"""Runs imlir's bundles. It imports NumPy, JAX and cuda-bindings, and nothing of imlir: a copy of this folder will do.

The names in `__all__` are the public API; every submodule is private.
"""

from imlir_runner.errors import Error
from imlir_runner.functions import Function, load

__all__ = ["Error", "Function", "load"]
