"""A set of bundles with which to try a GPU."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

import numpy as np

import imlir_runner
from imlir.core.values import Function
from imlir.session.session import Session
from imlir.shared.arrays import Array
from imlir.shared.errors import Error
from imlir.shared.typespec import dtype_of, typespec_of

__all__ = ["write_bundles"]

SOURCE = Path(__file__).with_name("gpu.mlir")
NAMES: list[str] = re.findall(r"(?m)^func\.func @(\w+)", SOURCE.read_text(encoding="utf-8"))
_SIZES = {1: 1 << 20, 2: 256}
"""Of a dynamic dimension, by rank."""


def arguments_for(function: Function, size: int | None = None) -> list[Array]:
    """The same ones each time."""
    random = np.random.default_rng(0)
    arguments = []
    for spec in (typespec_of(str(type_)) for type_ in function.type.inputs):
        assert spec.shape is not None
        shape = [known or size or _SIZES[len(spec.shape)] for known in spec.shape]
        data = random.integers(0, 100, shape) if spec.dtype.startswith("i") else random.uniform(-0.5, 1, shape)
        arguments.append(np.asarray(data, dtype_of(spec.dtype)))
    return arguments


def write_bundles(folder: Path, size: int | None = None) -> list[Path]:
    """With a copy of the runner, so that the folder is all that the GPU's host needs."""
    try:
        runner = Path(imlir_runner.__file__).parent
        shutil.copytree(runner, folder / runner.name, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
    except OSError as error:
        raise Error(f"cannot write to `{folder}`: {str(error.strerror or error).lower()}") from None
    paths = [folder / f"{name}.bundle" for name in NAMES]
    with Session() as session:
        session.load(SOURCE)
        for path in paths:
            function = session[f"@{path.stem}"]
            function.export(path, example=arguments_for(function, size), backend="gpu")
    return paths
