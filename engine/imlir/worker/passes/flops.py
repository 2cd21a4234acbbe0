"""Count the floating-point operations of one call, where the IR alone tells."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Iterator, Sequence

from imlir.shared.bindings import ir, linalg
from imlir.shared.errors import Error
from imlir.shared.ir_types import Native, Operation
from imlir.shared.protocol.programs import Program
from imlir.shared.queries import as_affine, callee_of, dim_position, ops_of, static, trip_count
from imlir.shared.syntax.pipelines import Step
from imlir.shared.syntax.types import function_type, shaped
from imlir.worker.ir import editing
from imlir.worker.passes import planner
from imlir.worker.passes.instrument import source_ops
from imlir.worker.passes.pipeline import PipelineRun

_ARITHMETIC = re.compile(r"arith\.(add|sub|mul|div|rem|neg|max\w+|min\w+)f|math\.\w+")
_UNKNOWN_WORK = re.compile(
    r"cf\.\w*br|.*\.call|llvm\..*|linalg\.(softmax|wino.*)|vector\.(contract|outerproduct|\w*reduction)"
)
_Count = tuple[Operation, int | None]
"""An op, and its operations in one call."""


class _Uncountable(Exception):
    pass


def count_flops(program: Program, shapes: Sequence[tuple[int, ...]]) -> int | None:
    """A fused multiply-add is two operations, and any other op on a float is one."""
    run, total = PipelineRun.of(program), 0
    try:
        for _, count in _counts(run, program, shapes):
            total += _static(count)
    except (Error, _Uncountable):
        return None
    return total or None


def count_by_source_op(program: Program, shapes: Sequence[tuple[int, ...]]) -> dict[int, int | None]:
    """By the numbers that `source_ops.tag` gives. An op with no arithmetic is left out."""
    run = PipelineRun.of(program)
    source_ops.tag(run.module)
    totals: dict[int, int | None] = {}
    with contextlib.suppress(Error):
        for op, count in _counts(run, program, shapes):
            # What a pass has put in the body of a linalg op may have no location.
            for number in (source_ops.numbers_of(op) or source_ops.numbers_of(op.parent))[:1]:
                earlier = totals.get(number, 0)
                totals[number] = None if count is None or earlier is None else earlier + count
    return totals


def _counts(run: PipelineRun, program: Program, shapes: Sequence[tuple[int, ...]]) -> Iterator[_Count]:
    planner.lower(run, "linalg")
    name = editing.unused_name(run.module, "counted")
    editing.append_text(run.module, _static_caller(name, program, shapes))
    for step in ("inline", "linalg-generalize-named-ops", "canonicalize"):
        run.apply(Step(step))
    functions = editing.top_level(run.module, "func.func")
    unknown: set[str] = set()

    def called(callee: str, times: int | None, callers: tuple[str, ...]) -> Iterator[_Count]:
        """The inliner leaves recursive functions, and some in affine loops."""
        if times is None or callee in callers:
            if callee in unknown:
                return
            times = None
            unknown.add(callee)
        for op, count in _inside(functions[callee], times):
            if (inner := callee_of(op)) is None:
                yield op, count
            elif inner in functions and functions[inner].regions[0].blocks:
                yield from called(inner, count, (*callers, callee))
            else:
                yield op, None

    return called(name, 1, ())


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


def _inside(holder: Operation, times: int | None) -> Iterator[_Count]:
    """A call comes with the number of times that it is made."""
    for region in holder.regions:
        times = times if len(region.blocks) < 2 else None
        for op in (op for block in region for op in ops_of(block)):
            if op.name == "func.call":
                yield op, times
            elif _UNKNOWN_WORK.fullmatch(op.name):
                yield op, None
            elif op.name == "vector.fma" or _ARITHMETIC.fullmatch(op.name):
                yield op, _times(times, _lanes, op)
            elif op.regions:
                yield from _inside(op, _times(times, _repeats, op))


def _times(times: int | None, factor: Callable[[Operation], int], op: Operation) -> int | None:
    try:
        return _static(times) * factor(op)
    except _Uncountable:
        return None


def _lanes(op: Operation) -> int:
    return (1 + op.name.endswith("fma")) * math.prod(map(_static, static(getattr(op.results[0].type, "shape", ()))))


def _repeats(op: Operation) -> int:
    if op.name == "scf.for":
        return _static(trip_count(op.operands[:3]))
    if op.name == "affine.for":
        start, stop = (_constant(op.attributes[f"{end}BoundMap"].value) for end in ("lower", "upper"))
        return len(range(start, stop, op.attributes["step"].value))
    if not op.name.startswith("linalg."):
        raise _Uncountable
    is_sparse = any(getattr(value.type, "encoding", None) is not None for value in op.operands)
    if is_sparse or not (maps := linalg.get_indexing_maps(op)):
        raise _Uncountable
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
