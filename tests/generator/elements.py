"""Element types, and scalar ops on them in NumPy. An integer of any width is held as its signed value, in `int64`."""

import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np


class Unsuitable(Exception):
    """The program has no single right answer, or NumPy would take too long to find it."""


@dataclass(frozen=True)
class Element:
    name: str
    kind: str
    """`i`, `f` or `c`."""
    bits: int
    dtype: type

    def __str__(self):
        return self.name

    def held(self, numbers):
        if self.kind != "i":
            return np.asarray(numbers).astype(self.dtype)
        spare = 64 - self.bits
        return np.asarray(np.asarray(numbers).astype(np.int64) << spare >> spare)

    def unsigned(self, held):
        return held.astype(np.uint64) & np.uint64((1 << self.bits) - 1)

    def literal(self, number):
        return {"i": str(int(self.held(number))), "f": f"{float(number)}"}[self.kind]


ELEMENTS = {
    element.name: element
    for element in [
        Element("i1", "i", 1, np.bool_),
        Element("i4", "i", 4, ml_dtypes.int4),
        Element("i8", "i", 8, np.int8),
        Element("i16", "i", 16, np.int16),
        Element("i24", "i", 24, np.int32),
        Element("i32", "i", 32, np.int32),
        Element("i64", "i", 64, np.int64),
        Element("index", "i", 64, np.int64),
        Element("f8E5M2", "f", 8, ml_dtypes.float8_e5m2),
        Element("f8E4M3FN", "f", 8, ml_dtypes.float8_e4m3fn),
        Element("f16", "f", 16, np.float16),
        Element("bf16", "f", 16, ml_dtypes.bfloat16),
        Element("f32", "f", 32, np.float32),
        Element("f64", "f", 64, np.float64),
        Element("complex<f32>", "c", 64, np.complex64),
        Element("complex<f64>", "c", 128, np.complex128),
    ]
}
I1, I32, INDEX, F32, F64 = (ELEMENTS[name] for name in ("i1", "i32", "index", "f32", "f64"))


def _unsigned_choice(is_first):
    return lambda element, x, y: np.where(is_first(element.unsigned(x), element.unsigned(y)), x, y)


UFUNCS = {
    "i": {
        "arith.addi": np.add,
        "arith.subi": np.subtract,
        "arith.muli": np.multiply,
        "arith.maxsi": np.maximum,
        "arith.minsi": np.minimum,
        "arith.andi": np.bitwise_and,
        "arith.ori": np.bitwise_or,
        "arith.xori": np.bitwise_xor,
    },
    "f": {
        "arith.addf": np.add,
        "arith.subf": np.subtract,
        "arith.mulf": np.multiply,
        "arith.maximumf": np.maximum,
        "arith.minimumf": np.minimum,
        "arith.maxnumf": np.fmax,
        "arith.minnumf": np.fmin,
    },
    "c": {"complex.add": np.add, "complex.sub": np.subtract, "complex.mul": np.multiply},
}
_OTHERS = {"arith.maxui": _unsigned_choice(np.greater), "arith.minui": _unsigned_choice(np.less)}
BINARY = {"i": [*UFUNCS["i"], *_OTHERS], "f": list(UFUNCS["f"]), "c": list(UFUNCS["c"])}
ADD = {"i": "arith.addi", "f": "arith.addf", "c": "complex.add"}
MULTIPLY = {"i": "arith.muli", "f": "arith.mulf", "c": "complex.mul"}
UNARY = {
    "i": {"math.absi": np.abs},
    "f": {"arith.negf": np.negative, "math.absf": np.abs, "math.floor": np.floor, "math.roundeven": np.rint},
    "c": {"complex.neg": np.negative, "complex.conj": np.conj},
}
INEXACT = {
    "math.exp": np.exp,
    "math.log": np.log,
    "math.tanh": np.tanh,
    "math.sqrt": np.sqrt,
    "math.sin": np.sin,
    "math.atan": np.arctan,
    "math.erf": np.vectorize(math.erf, otypes=[float]),
}
PREDICATES = {
    "i": {"eq": np.equal, "ne": np.not_equal, "slt": np.less, "sge": np.greater_equal},
    "f": {"oeq": np.equal, "une": np.not_equal, "olt": np.less, "ogt": np.greater, "oge": np.greater_equal},
}


def binary(name, element, x, y):
    if name in _OTHERS:
        return _OTHERS[name](element, x, y)
    if element.kind == "f" and element.bits < 32:
        # Rounding first to `f64` is harmless, as it has more than twice the digits.
        x, y = x.astype(np.float64), y.astype(np.float64)
    result = element.held(UFUNCS[element.kind][name](x, y))
    if element.kind == "c" and not (np.abs(result) < 2000).all():
        raise Unsuitable("complex products round as they like")
    return result


def conversion(source, target, is_signed=True):
    """The op that converts directly, and what it computes; or `None`."""

    def number(x):
        return x if is_signed else source.unsigned(x)

    sign = "s" if is_signed else "u"
    if "index" in (source.name, target.name):
        is_direct = source.kind == target.kind
        return ("arith.index_cast", target.held) if is_direct else None
    if source.kind == target.kind == "i":
        name = f"arith.ext{sign}i" if source.bits < target.bits else "arith.trunci"
        return name, lambda x: target.held(number(x))
    if source.kind == target.kind == "f" and source.bits != target.bits:
        return "arith.extf" if source.bits < target.bits else "arith.truncf", lambda x: _rounded(x, target)
    if (source.kind, target.kind) == ("i", "f"):
        return f"arith.{sign}itofp", lambda x: _rounded(number(x), target)
    if (source.kind, target.kind) == ("f", "i"):
        return "arith.fptosi", lambda x: _truncated(x, target)
    return None


def _rounded(x, target):
    wide = x.astype(np.float64)
    if target.bits < 64 and not np.array_equal(wide, wide.astype(np.float32), equal_nan=True):
        raise Unsuitable("NumPy may round twice")
    return target.held(wide) if target.bits < 64 else target.held(x)


def _truncated(x, target):
    whole = np.trunc(x.astype(np.float64))
    if not (np.abs(whole) < 2.0 ** (target.bits - 1)).all():
        raise Unsuitable("poison")
    return target.held(whole)
