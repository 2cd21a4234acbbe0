"""The words of MLIR that no session defines: dialects, ops, attributes, enums and types, each with a remark."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import NamedTuple

from imlir.language import op_docs
from imlir.shared import bindings

Words = dict[str, str]

_SUMMARY_WIDTH = 72
_OP_CLASS = "(_ods_ir.OpView):\n"
_NO_SUMMARY = ("Example", "Syntax", "```", "Numeric casting", "No numeric casting", "The shapes and element")
_BUILDER = re.compile(r"AttrBuilder\.get\('([\w.]+)'\)")
# The bindings have no tables of these dialects' enums.
_UNLISTED_ENUMS = {
    "comparisondirection": "EQ NE GE GT LE LT",
    "comparisontype": "FLOAT TOTALORDER SIGNED UNSIGNED",
    "ffttype": "FFT IFFT RFFT IRFFT",
    "precisionconfig": "DEFAULT HIGH HIGHEST",
    "rngalgorithm": "DEFAULT THREE_FRY PHILOX",
    "rngdistribution": "UNIFORM NORMAL",
    "nanpropagationmode": "PROPAGATE IGNORE",
    "resizemode": "NEAREST_NEIGHBOR BILINEAR",
}

SCALAR_TYPES: Words = {
    "f32": "32-bit float",
    "f64": "64-bit float",
    "f16": "16-bit float",
    "bf16": "16-bit float with the range of f32",
    "f8E4M3FN": "8-bit float, 3 bits of mantissa",
    "f8E5M2": "8-bit float, 2 bits of mantissa",
    "index": "sizes and indices",
    "i1": "boolean",
    **{f"i{bits}": f"{bits}-bit integer" for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": f"{bits}-bit unsigned integer" for bits in (8, 16, 32, 64)},
    "complex<": "complex number",
}
SHAPED_TYPES: Words = {
    "tensor<": "array that never changes",
    "memref<": "buffer in memory",
    "vector<": "SIMD value of a fixed shape",
}
DIALECT_TYPES: Words = {
    "!llvm.ptr": "raw pointer",
    "!llvm.struct<": "LLVM aggregate",
    "!llvm.array<": "LLVM array",
    "!transform.any_op": "handle to ops",
    "!async.token": "completion of a task",
    "!async.value<": "result of a task",
    "!gpu.async.token": "completion of GPU work",
    "!shape.shape": "shape that may be invalid",
}
ATTRIBUTE_VALUES: Words = {
    "dense<": "elements of a tensor or a vector",
    "affine_map<": "map from indices to indices",
    "affine_set<": "set of indices",
    "array<": "array of integers or floats",
    "true": "",
    "false": "",
}


class Enum(NamedTuple):
    cases: tuple[str, ...]
    opening: str = ""
    """Such as `#arith.fastmath<`, if it is an attribute of its own."""


@functools.cache
def _own_summaries() -> Words:
    """Of the dialects, and of the common ops whose descriptions start with something else."""
    lines = Path(__file__).with_name("summaries.tsv").read_text(encoding="utf-8").splitlines()
    return dict(line.split("\t") for line in lines)


@functools.cache
def dialects() -> Words:
    return {f"{name}.": _own_summaries().get(f"{name}.", "dialect") for name in op_docs.dialects()}


@functools.cache
def _classes(dialect: str) -> dict[str, str]:
    """The source of each op's class. A dialect is split in one pass, as some have hundreds of ops."""
    sources = op_docs.source_of(dialect).split(_OP_CLASS)[1:]
    return {source.partition('OPERATION_NAME = "')[2].partition('"')[0]: source for source in sources}


def _class_of(op: str) -> str:
    dialect = op.partition(".")[0]
    return _classes(dialect).get(op, "") if f"{dialect}." in dialects() else ""


def is_op(name: str) -> bool:
    """It needs no MLIR context, whose loading would stall a keystroke."""
    return bool(_class_of(name))


def ops_of(dialect: str) -> Words:
    return _summaries(dialect) if f"{dialect}." in dialects() else {}


@functools.cache
def _summaries(dialect: str) -> Words:
    return {name: _own_summaries().get(name) or _summary(source) for name, source in sorted(_classes(dialect).items())}


def _summary(source: str) -> str:
    """The start of the description's first sentence, less the op's own name; or else its operands."""
    opening = source[:400].partition('r"""')[2].partition('"""')[0].strip().partition("\n  \n")[0]
    sentence = " ".join(opening.split()).partition(". ")[0].rstrip(".:")
    sentence = re.sub(r"""^(?:(?:The )?[`'"][\w.]+[`'"] (?:op(?:eration)? )?|This op(?:eration)? )""", "", sentence)
    if not sentence or sentence.startswith(_NO_SUMMARY):
        operands = ", ".join(re.findall(r"operands\.append\((\w+)\)", source))
        return shortened(f"takes {operands}") if operands else ""
    sentence = sentence.replace("`", "")
    return shortened(sentence[0].lower() + sentence[1:] if sentence[1:2].islower() else sentence)


def shortened(remark: str) -> str:
    return remark if len(remark) <= _SUMMARY_WIDTH else remark[: _SUMMARY_WIDTH - 4].rpartition(" ")[0] + " ..."


def has_regions(op: str) -> bool:
    source = _class_of(op)
    return "_ODS_REGIONS = (0, True)" not in source and bool(source)


def attributes_of(op: str) -> dict[str, str]:
    """The name of each attribute of an op, with the name of its kind."""
    assignments = (text.partition('"]') for text in _class_of(op).split('attributes["')[1:])
    return {name: kind[1] for name, _, rest in assignments if (kind := _BUILDER.search(rest))}


def enum_of(op: str, kind: str) -> Enum | None:
    """The enum behind a kind of attribute. Several dialects borrow arith's."""
    key = _enum_key(kind)
    if key in _UNLISTED_ENUMS:
        return Enum(tuple(_UNLISTED_ENUMS[key].split()))
    return enums_of(op.partition(".")[0]).get(key) or (enums_of("arith").get(key) if "Tosa" not in kind else None)


def enums_of(dialect: str) -> dict[str, Enum]:
    return _enums(dialect) if f"{dialect}." in dialects() else {}


@functools.cache
def _enums(dialect: str) -> dict[str, Enum]:
    path = bindings.dialect_folder() / f"_{dialect}_enum_gen.py"
    source = path.read_text(encoding="utf-8") if path.exists() else ""
    attributes = re.findall(r"""builder\("([\w.]+)"\)\n.*\n.*parse\(f'(#[\w.]+<)\{""", source)
    openings = {_enum_key(kind): opening for kind, opening in attributes}
    classes = {_enum_key(text.partition("(")[0]): text for text in source.split("\nclass ")[1:]}
    return {
        key: Enum(tuple(re.findall(r'return "(\w+)"', text)), openings.get(key, "")) for key, text in classes.items()
    }


def _enum_key(name: str) -> str:
    """`arith.Arith_FastMathAttr` and `FastMathFlags` are one enum, and only their names say so."""
    return re.sub(r"^.*[._]|(?:Array|Attr|Enum|Flags)+$", "", name).lower()
