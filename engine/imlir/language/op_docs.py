"""What the generated Python classes say about ops. They are read as text, which is quicker than importing them."""

from __future__ import annotations

import ast
import functools
import importlib.util
import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

from imlir.shared import bindings

_DOCSTRING = re.compile(r'r""".*?^  """\n', re.MULTILINE | re.DOTALL)
_NAME = re.compile(r'^  OPERATION_NAME = "(.+)"$', re.MULTILINE)
_PROPERTY = re.compile(r"@builtins\.property\n  def (\w+)\(self\)(?: -> (.*?))?:\n(.*?)\n\n", re.DOTALL)


@dataclass(frozen=True)
class OpDoc:
    name: str
    description: str
    operands: tuple[str, ...]
    attributes: tuple[str, ...]
    results: tuple[str, ...]
    regions: tuple[str, ...]


@functools.cache
def _files() -> dict[str, list[Path]]:
    """The files of each dialect. torch-mlir has no classes for StableHLO and CHLO; jaxlib has."""
    paths = sorted(bindings.dialect_folder().glob("_*_ops_gen.py"))
    jaxlib = importlib.util.find_spec("jaxlib")
    for folder in (jaxlib and jaxlib.submodule_search_locations) or ():
        for name in ("stablehlo", "chlo"):
            paths += Path(folder).glob(f"mlir/dialects/_{name}_ops_gen.py")
    files: dict[str, list[Path]] = {}
    for path in paths:
        stem = path.name.removeprefix("_").removesuffix("_ops_gen.py")
        files.setdefault("transform" if "transform" in stem else stem, []).append(path)
    files.pop("torch", None)
    return files


def dialects() -> list[str]:
    return sorted(_files())


def source_of(dialect: str) -> str:
    return "\n".join(path.read_text(encoding="utf-8") for path in _files().get(dialect, ()))


@functools.cache
def names_in(dialect: str) -> tuple[str, ...]:
    return tuple(sorted(set(_NAME.findall(source_of(dialect)))))


def describe(name: str) -> OpDoc | None:
    marker = f'OPERATION_NAME = "{name}"'
    source = source_of(name.partition(".")[0])
    end = source.find(marker)
    if end < 0:
        return None
    docstring = _DOCSTRING.search(source, source.rfind("(_ods_ir.OpView):\n", 0, end), end)
    description = textwrap.dedent(ast.literal_eval(docstring[0])).strip() if docstring else ""
    rest = re.compile(r"^\S", re.MULTILINE).search(source, end)
    members: dict[str, list[str]] = {"operands": [], "attributes": [], "results": [], "regions": []}
    for member, annotation, body in _PROPERTY.findall(source[end : rest.start() if rest else None] + "\n"):
        kind = next((kind for kind in members if f".{kind}" in body), None)
        spelled = re.search(r'"(\w+)"', body) if kind == "attributes" else None
        remark = " (optional)" if "Optional" in annotation else " (any number)" if "List" in annotation else ""
        if kind:
            members[kind].append((spelled[1] if spelled else member.rstrip("_")) + remark)
    return OpDoc(name, description, *map(tuple, members.values()))
