"""Lower a program all the way, and link it with the runtime."""

from __future__ import annotations

import ctypes
import functools
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from imlir.shared import abi, queries
from imlir.shared.bindings import execution_engine, ir
from imlir.shared.errors import Error, did_you_mean
from imlir.shared.protocol import programs
from imlir.shared.protocol.programs import Program
from imlir.shared.syntax.names import reworded
from imlir.shared.syntax.pipelines import Step
from imlir.worker import serve
from imlir.worker.backends import xla
from imlir.worker.backends.llvm import llvm_edits, runtime
from imlir.worker.backends.llvm.runtime import callbacks, pool
from imlir.worker.ir import context, editing
from imlir.worker.passes import planner
from imlir.worker.passes.checks import Check, Instrumenter
from imlir.worker.passes.pipeline import PipelineRun
from imlir.worker.passes.tuned import costs, plan

# Where a program can hold on to an address, its allocations must outlive the call.
_KEEPS_POINTERS = r"!llvm\.ptr|extract_aligned_pointer|[<x]memref<"
# Bufferization takes cubic time in the length of a chain of elementwise ops, so a long one is fused on any path.
_LONGEST_UNFUSED = 32


@dataclass
class Executable:
    frame: abi.Frame
    checks: list[Check]
    callbacks: list[callbacks.Callback]
    offloaded: list[str]
    """The ops that XLA serves."""
    keeps_allocations: bool
    is_tuned: bool
    tuned_from: float
    """The dynamic size from which tuning is worth while."""
    entry: int = 0
    before: list[int] = field(default_factory=list)
    after: list[int] = field(default_factory=list)
    globals: dict[str, llvm_edits.GlobalCells] = field(default_factory=dict)
    engine: Any = None
    tuning_failure: str = ""


def lowered(program: Program) -> tuple[Any, str, Executable]:
    """The module that would run, in the LLVM dialect, and its entry's name there."""
    run = PipelineRun(context.load(program.source), program.extensions)
    source = queries.generic_text(run.module, large_elements_limit=0)
    entry = llvm_edits.rename_clashes(run.module, program.entry)
    planner.lower(run, "linalg")
    offloads = _offloads(run.module)
    tuned_from = _least_size_to_tune(run, program)
    is_tuned = program.dynamic_size >= tuned_from
    try:
        checks = _lower_linalg(run, program, is_tuned, calls_python=bool(offloads or program.externals))
    except Exception as error:
        if not is_tuned:
            raise
        # Whether it is the program or the tuning that is at fault, the plain path has the last word.
        # `:lower ... fast` shows what went wrong.
        module, entry, plain = lowered(replace(program, fast=False))
        said = error.diagnostic.message if isinstance(error, Error) else repr(error)
        return module, entry, replace(plain, tuning_failure=said)

    implemented = {name: (type_, functools.partial(callbacks.in_session, name)) for name, type_ in program.externals}
    called = llvm_edits.route_to_python(run.module, {**implemented, **offloads})
    keeps = re.search(_KEEPS_POINTERS, source) is not None
    manages_memory = program.libraries or re.search(r'sym_name = "(malloc|free|realloc|aligned_alloc)"', source)
    if not manages_memory:
        llvm_edits.track_allocations(run.module)
    if is_tuned:
        llvm_edits.share_tasks(run.module)
        llvm_edits.allocate_unzeroed(run.module, results_may_be_shared=not keeps)
    if programs.ON_HEAP in source:
        llvm_edits.move_to_heap(run.module)
    ops = sorted({f"stablehlo.{name[4:].rpartition('_')[0]}" for name in offloads})
    frame = abi.Frame(program.inputs, program.results)
    return run.module, entry, Executable(frame, checks, called, ops, keeps, is_tuned, tuned_from)


def _least_size_to_tune(run: PipelineRun, program: Program) -> float:
    is_left_to_user = any(run.survey.matching(rule.removes, rule.where) for rule in program.extensions.rules)
    if not program.fast or is_left_to_user or not plan.applies(run):
        return math.inf
    least = costs.least_worthwhile_size(run.module)
    # Dynamic sizes that no argument brings are taken to be as large as any that the program mentions.
    takes_sizes = re.search(r"[?*]x|^index$", "\n".join(program.inputs), re.MULTILINE)
    mentioned = (
        []
        if takes_sizes
        else re.findall(r"\d+(?= : index|x[\d?a-z])", queries.generic_text(run.module, large_elements_limit=0))
    )
    return 0 if any(int(size) >= least for size in mentioned) else least


def _lower_linalg(run: PipelineRun, program: Program, is_tuned: bool, calls_python: bool) -> list[Check]:
    """On to LLVM. Each kind of check goes in before the step that would hide the fault."""
    instrumenter = Instrumenter()

    def guard(add_checks: Callable[[Any], None]) -> None:
        if program.checks:
            add_checks(run.module)
            run.edited()

    has_tensors_in_loops = run.survey.matching(["scf.for*", "scf.while", "affine.for"]) and run.survey.matching(
        ["*"], "tensor"
    )
    is_on_tensors = not (
        run.survey.matching(["*"], "memref") or run.survey.matching(["*"], "sparse") or run.survey.matching(["async.*"])
    )
    if is_tuned:
        plan.expose(run)
    if is_tuned or (run.survey.ops["linalg.generic"] > _LONGEST_UNFUSED and plan.applies(run)):
        guard(instrumenter.guard_shapes)
        plan.fuse(run)
    planner.lower(run, "memref")
    planner.emulate_gpu(run)
    if has_tensors_in_loops and is_on_tensors and not calls_python:
        _free_in_loops(run)
    if program.checks and run.survey.matching(["affine.*load", "affine.*store"]):
        run.apply(Step("lower-affine"))
    guard(instrumenter.guard_accesses)
    if is_tuned:
        plan.tune(run)
    planner.lower(run, "cf")
    if "cf.assert" in run.survey.ops:
        guard(instrumenter.guard_assertions)
    planner.lower(run, "llvm")
    return instrumenter.checks


def compile_for_cpu(program: Program) -> Executable:
    module, entry, executable = lowered(program)
    before, after = llvm_edits.take_structors(module)
    shared = llvm_edits.share_globals(module, program.globals)
    llvm_edits.hide_all_but(module, {entry, *before, *after, *(llvm_edits.DESCRIBE + name for name in shared)})
    symbols = _resolved(
        module, program.libraries, {**runtime.symbols(), **(pool.symbols() if executable.is_tuned else {})}
    )
    serve.announce(f"compiling `@{program.entry}`")
    engine = executable.engine = _engine(module)
    for name, address in symbols.items():
        engine.raw_register_runtime(name, ctypes.c_void_p(address))
    executable.entry = engine.raw_lookup(entry)
    if not executable.entry:
        raise Error(f"LLVM could not link `@{program.entry}`", program.span)
    executable.before, executable.after = ([engine.raw_lookup(name) for name in names] for names in (before, after))
    executable.globals = {name: llvm_edits.GlobalCells.found(engine, name) for name in shared}
    return executable


def _engine(module: Any) -> Any:
    said = []

    def listen(diagnostic: Any) -> bool:
        said.append((diagnostic.message, queries.span_of(diagnostic.location)))
        return True

    with ir.Context.current.attach_diagnostic_handler(listen):
        try:
            return execution_engine.ExecutionEngine(module, opt_level=2, enable_object_dump=False)
        except RuntimeError as error:
            message, span = said[0] if said else (str(error), None)
    raise Error(f"cannot translate to LLVM IR: {reworded(message)}", span)


def _free_in_loops(run: PipelineRun) -> None:
    """All is freed when the call ends, which is too late for a long loop. Upstream's analysis refuses some programs."""
    copy = context.load(queries.generic_text(run.module, enable_debug_info=True))
    try:
        run.apply(Step("buffer-deallocation-pipeline"))
    except Error:
        run.module = copy
        run.edited()


def _offloads(module: Any) -> dict[str, tuple[str, Callable[..., Any]]]:
    return {
        name: (
            str(op.attributes["function_type"]),
            xla.Offload(op.attributes[programs.XLA_ATTRIBUTE].value, queries.span_of(op.location)),
        )
        for name, op in editing.top_level(module, "func.func").items()
        if programs.XLA_ATTRIBUTE in op.attributes
    }


def _resolved(module: Any, libraries: tuple[str, ...], symbols: dict[str, int]) -> Mapping[str, int]:
    """An address for each function that is only declared. The engine would say no more than `Unknown function`."""
    loaded = [ctypes.CDLL(path) for path in libraries]
    used = llvm_edits.referenced(module)
    for name, op in editing.top_level(module, "llvm.func").items():
        if len(op.regions[0].blocks) or name not in used or name.startswith("llvm."):
            continue
        if address := _first_address(name, loaded):
            symbols[name] = address
        elif name not in symbols and not _first_address(name, [serve.libc, runtime.libm()]):
            plain = name.removeprefix("_mlir_ciface_")
            fix = did_you_mean(plain, symbols) or "give it a body, or use `session.define_external` or `session.link`"
            raise Error(f"`@{plain}` is declared, but defined nowhere", queries.span_of(op.location), help=fix)
    return symbols


def _first_address(name: str, libraries: list[ctypes.CDLL]) -> int | None:
    for library in libraries:
        try:
            return ctypes.cast(library[name], ctypes.c_void_p).value
        except AttributeError:
            continue
    return None
