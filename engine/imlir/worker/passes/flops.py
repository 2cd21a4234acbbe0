"""Count the floating-point operations of one call, where the IR alone tells."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from imlir.shared.bindings import ir, linalg
from imlir.shared.errors import Error
from imlir.shared.ir_types import Native, Operation
from imlir.shared.protocol.programs import Program
from imlir.shared.queries import as_affine, dim_position, static, trip_count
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


def _inside(op: Operation) -> int:
    return sum(_of(member.operation) for region in op.regions for block in region for member in block)


def _of(op: Operation) -> int:
    if _UNKNOWN_WORK.fullmatch(op.name):
        raise _Uncountable
    if op.name in ("math.fma", "vector.fma") or _ARITHMETIC.fullmatch(op.name):
        return (1 + op.name.endswith("fma")) * math.prod(map(_static, static(getattr(op.result.type, "shape", ()))))
    each = _inside(op)
    return each and each * _repeats(op)


def _repeats(op: Operation) -> int:
    if op.name == "scf.for":
        return _static(trip_count(op.operands[:3]))
    if op.name == "affine.for":
        start, stop = (_constant(op.attributes[f"{end}BoundMap"].value) for end in ("lower", "upper"))
        return len(range(start, stop, op.attributes["step"].value))
    if not op.name.startswith("linalg."):
        raise _Uncountable
    maps = linalg.get_indexing_maps(op)
    extents = {
        dim_position(subscript): size
        for value, indexing in zip(op.operands, maps, strict=True)
        for subscript, size in zip(indexing.value.results, getattr(value.type, "shape", ()), strict=False)
        if size >= 0
    }
    return math.prod(_static(extents.get(loop)) for loop in range(maps[0].value.n_dims))


def _constant(map_: Native) -> int:
    constant = None if map_.n_inputs or len(map_.results) != 1 else as_affine(ir.AffineConstantExpr, map_.results[0])
    return _static(None if constant is None else constant.value)


def _static(size: int | None) -> int:
    if size is None:
        raise _Uncountable
    return size
