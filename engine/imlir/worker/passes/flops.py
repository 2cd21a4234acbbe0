"""Count the floating-point operations of one call, where the IR alone tells."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

from imlir.shared.bindings import ir, linalg
from imlir.shared.errors import Error
from imlir.shared.protocol.programs import Program
from imlir.shared.syntax.pipelines import Step
from imlir.shared.syntax.types import function_type, shaped
from imlir.worker.ir import context, editing
from imlir.worker.passes import planner
from imlir.worker.passes.pipeline import PipelineRun

_ARITHMETIC = re.compile(r"arith\.(add|sub|mul|div|rem|neg|max\w+|min\w+)f|math\.\w+")
_UNKNOWN_WORK = re.compile(
    r"cf\.\w*br|.*\.call|llvm\..*|linalg\.(softmax|wino.*)|vector\.(contract|outerproduct|\w*reduction)"
)


class _Uncountable(Exception):
    pass


def count_flops(program: Program, shapes: Sequence[tuple[int, ...]]) -> int | None:
    """A fused multiply-add is two operations, and any other op on a float is one."""
    run = PipelineRun(context.load(program.source), program.extensions)
    try:
        planner.lower(run, "linalg")
        name = editing.unused_name(run.module, "counted")
        editing.append_text(run.module, _static_caller(name, program, shapes))
        for step in ("inline", "linalg-generalize-named-ops", "canonicalize"):
            run.apply(Step(step))
        return _inside(editing.top_level(run.module, "func.func")[name]) or None
    except (Error, _Uncountable):
        return None


def _static_caller(name: str, program: Program, shapes: Sequence[tuple[int, ...]]) -> str:
    """Inlined into this, dynamic sizes fold to those of the arguments."""
    parameters, casts = [], []
    for at, (text, shape) in enumerate(zip(program.inputs, shapes, strict=True)):
        type_ = shaped(text)
        static = type_.but(shape=shape) if type_ and type_.kind != "vector" else text
        parameters.append(f"%given{at}: {static}")
        cast = f"{type_.kind}.cast" if type_ and type_.kind != "vector" else "builtin.unrealized_conversion_cast"
        casts.append(f"%{at} = {cast} %given{at} : {static} to {text}")
    operands = ", ".join(f"%{at}" for at in range(len(casts)))
    results, types = ", ".join(f"%r{at}" for at in range(len(program.results))), ", ".join(program.results)
    entry, type_text = f'@"{program.entry}"', function_type(program.inputs, program.results)
    return f"""
    func.func private {entry}{type_text}
    func.func @{name}({", ".join(parameters)}) -> ({types}) {{
      {" ".join(casts)}
      {results}{" =" if results else ""} call {entry}({operands}) : {type_text}
      "func.return"({results}) : ({types}) -> ()
    }}"""


def _inside(op: Any) -> int:
    return sum(_of(member.operation) for region in op.regions for block in region for member in block)


def _of(op: Any) -> int:
    if _UNKNOWN_WORK.fullmatch(op.name):
        raise _Uncountable
    if op.name in ("math.fma", "vector.fma") or _ARITHMETIC.fullmatch(op.name):
        type_ = shaped(str(op.results[0].type))
        return (1 + op.name.endswith("fma")) * math.prod(map(_static, type_.sizes if type_ else ()))
    each = _inside(op)
    return each and each * _repeats(op)


def _repeats(op: Any) -> int:
    if op.name == "scf.for":
        return len(range(*map(_constant, op.operands[:3])))
    if op.name == "affine.for":
        bounds = (
            re.fullmatch(r"\(\) -> \((-?\d+)\)", str(op.attributes[f"{end}BoundMap"].value))
            for end in ("lower", "upper")
        )
        start, stop = (_static(bound and int(bound[1])) for bound in bounds)
        return len(range(start, stop, op.attributes["step"].value))
    if not op.name.startswith("linalg."):
        raise _Uncountable
    maps = linalg.get_indexing_maps(op)
    extents = {
        str(subscript): size
        for value, indexing in zip(op.operands, maps, strict=True)
        for subscript, size in zip(indexing.value.results, getattr(value.type, "shape", ()), strict=False)
        if size >= 0
    }
    return math.prod(_static(extents.get(f"d{loop}")) for loop in range(maps[0].value.n_dims))


def _constant(value: Any) -> int:
    if not (isinstance(value, ir.OpResult) and value.owner.operation.name == "arith.constant"):
        raise _Uncountable
    return value.owner.attributes["value"].value


def _static(size: Any) -> int:
    if size is None:
        raise _Uncountable
    return size
