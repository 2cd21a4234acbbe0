"""Passes and patterns in Python. Each run is in a fork of the session: it sees the user's variables and may crash."""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import inspect
import io
import os
import pickle
import re
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from imlir.language.call_sites import python_caller
from imlir.shared import bindings, queries
from imlir.shared.bindings import ir, rewrite
from imlir.shared.errors import Crash, Error, Note, Span, printable
from imlir.shared.ir_types import Module, Native, Operation
from imlir.shared.protocol.rewrites import Log, Plan
from imlir.shared.syntax.names import reworded
from imlir.shared.syntax.pipelines import Step

T = TypeVar("T")
PythonPass = Callable[..., object]
Pattern = Callable[..., object]
"""Given an op and a rewriter."""

_MOST_REWRITES = 200
"""In one sweep, besides 20 for each op. MLIR gives up after ten sweeps."""


def warn(note: str) -> None:
    """A note for a caller in Python, at the caller's own line. It is given each time."""
    place = python_caller()
    warnings.warn_explicit(printable(note), UserWarning, place.source, place.line)


class Patterns:
    """A pass that applies patterns until none matches. It folds nothing, so each change is the user's own."""

    def __init__(self, patterns: Mapping[tuple[str, str], Pattern] = {}) -> None:
        self._patterns = patterns
        self.matched: list[str] = []
        """The name of the pattern of each rewrite so far, which MLIR does not know."""
        self.__doc__ = next((function.__doc__ for function in patterns.values() if function.__doc__), None)

    def including(self, op_name: str, function: Pattern) -> Patterns:
        """A function replaces an earlier one of its name, as when a cell is run again."""
        name = getattr(function, "__name__", "")
        if name in ("", "_", "<lambda>") and (op_name, name) in self._patterns:
            warn(f"this replaces the earlier unnamed pattern for `{op_name}`; to keep both, give each a name")
        return Patterns({**self._patterns, (op_name, name): function})

    def __call__(self, module: Module) -> None:
        patterns, config = rewrite.RewritePatternSet(), rewrite.GreedyRewriteConfig()
        failures: list[Exception] = []
        for (op_name, _), function in self._patterns.items():
            patterns.add(op_name, functools.partial(_attempt, function, failures, self.matched))
        config.enable_folding = config.enable_constant_cse = False
        config.region_simplification_level = rewrite.GreedySimplifyRegionLevel.DISABLED
        config.max_num_rewrites = _MOST_REWRITES + 20 * len(queries.operations(module))
        try:
            rewrite.apply_patterns_and_fold_greedily(module, patterns.freeze(), config)
        except RuntimeError:
            failures.append(Error("its patterns never settle", help="a pattern must not match what it builds"))
        if failures:
            raise failures[0]


def _attempt(function: Pattern, failures: list[Exception], matched: list[str], op: Native, rewriter: Native) -> bool:
    """An exception must not unwind through native frames. As MLIR has it, true means that there was no match."""
    if failures:
        return True
    watched = _Rewriter(rewriter)
    try:
        with rewriter.ip, op.location:
            returned = function(op, watched)
        _require_run(returned)
        if not watched.is_used and isinstance(returned, ir.Value | ir.Operation | ir.OpView | list | tuple):
            fix = "call `rewriter.replace_op(op, replacement)`"
            raise Error("a pattern returned a replacement, which replaces nothing", help=fix)
    except Exception as error:
        failures.append(error)
    if watched.is_used:
        matched.append(getattr(function, "__name__", ""))
    return not watched.is_used


def _require_run(returned: object) -> None:
    if inspect.isgenerator(returned) or inspect.iscoroutine(returned):
        returned.close()
        raise Error("its body did not run, as it has `yield` or is `async`", help="write a plain function")


class _Rewriter:
    """A pattern has matched if it has used this, whatever it returns."""

    def __init__(self, rewriter: Native) -> None:
        self.ip = rewriter.ip
        self.is_used = False
        self._rewriter = rewriter

    def replace_op(self, op: Operation, replacement: Any) -> None:
        """`replacement` is an op, a value or a list of values."""
        values = [replacement] if isinstance(replacement, ir.Value) else getattr(replacement, "results", replacement)
        if len(values) != len(op.results):
            raise ValueError(f"`{op.name}` has {len(op.results)} results, and {len(values)} were given")
        self._rewriter.replace_op(op, list(values))
        self.is_used = True

    def erase_op(self, op: Operation) -> None:
        if any(next(iter(result.uses), None) for result in op.results):
            raise ValueError(f"the results of `{op.name}` are still used")
        self._rewriter.erase_op(op)
        self.is_used = True


def run(step: Step, function: PythonPass, bytecode: bytes, dialects: Iterable[str]) -> bytes:
    """`dialects` are the session's own, as IRDL."""
    return _in_fork(step, dialects, lambda: _outcome(step.name, function, ir.Module.parse(bytecode)))


def watch(step: Step, function: PythonPass, bytecode: bytes, dialects: Iterable[str], plan: Plan) -> Log:
    """Run it again, for its rewrites. What it prints has been seen before."""
    from imlir.shared import actions, recorder

    def watched() -> Log:
        module = ir.Module.parse(bytecode)
        watcher = recorder.Recorder(module, plan)
        with actions.handled_by(ir.Context.current, watcher.handle):
            watcher.log.result = _outcome(step.name, function, module)
        if isinstance(function, Patterns):
            names = (name for at, name in zip(watcher.log.matches, function.matched, strict=True) if at in plan.after)
            watcher.log.moments = [
                moment._replace(event=moment.event and moment.event._replace(name=next(names)))
                for moment in watcher.log.moments
            ]
        return watcher.log

    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return _in_fork(step, dialects, watched)


def _in_fork(step: Step, dialects: Iterable[str], work: Callable[[], T]) -> T:
    name = step.name
    if step.options:
        raise Error(f"the pass `{name}` is written in Python, and takes no options")
    bindings.local_context()  # Loads the libraries here, once, and not in every fork.
    reading, writing = os.pipe()
    # Python and JAX warn of any fork beside threads. The child waits on none of them, unless the pass itself does.
    with warnings.catch_warnings(action="ignore"):
        child = os.fork()
    if child == 0:
        _be_the_child(work, dialects, writing)
    os.close(writing)
    try:
        with open(reading, "rb") as pipe:
            report = pipe.read()
    finally:
        os.kill(child, signal.SIGKILL)
        status = os.waitpid(child, 0)[1]
    if not report.startswith(pickle.PROTO):
        raise _crash(name, status, report.decode(errors="replace"))
    printed, complaints, outcome = pickle.loads(report)
    sys.stdout.write(printed)
    sys.stderr.write(complaints)
    if isinstance(outcome, Error):
        raise outcome
    return outcome


def _crash(name: str, status: int, dump: str) -> Crash:
    """`dump` is what `faulthandler` wrote, innermost frame first."""
    cause = signal.strsignal(os.WTERMSIG(status)) if os.WIFSIGNALED(status) else "it exited"
    frames = [Span(file, int(line)) for file, line in re.findall(r'File "(.*)", line (\d+)', dump)]
    place = frames[0] if frames and not frames[0].source.startswith(str(Path(__file__).parents[1])) else None
    fix = "using an op after it has been erased ends the process"
    return Crash(f"the pass `{name}` crashed ({str(cause).lower()})", place, help=fix)


def _be_the_child(work: Callable[[], object], dialects: Iterable[str], pipe: int) -> NoReturn:
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        faulthandler.enable(pipe, all_threads=False)
        with (
            contextlib.redirect_stdout(io.StringIO()) as printed,
            contextlib.redirect_stderr(io.StringIO()) as complaints,
            bindings.new_context(dialects) as context,
            ir.Location.unknown(),
        ):
            context.allow_unregistered_dialects = True
            try:
                outcome = work()
            except Error as error:
                outcome = error
        with open(pipe, "wb") as report:
            pickle.dump((printed.getvalue(), complaints.getvalue(), outcome), report)
    finally:
        os._exit(0)


def _outcome(name: str, function: PythonPass, module: Module) -> bytes:
    _guard_walks()
    try:
        module = _result(name, module, function(module))
    except (Exception, SystemExit) as error:
        raise _explained(name, error) from None
    try:
        module.operation.verify()
    except ir.MLIRError as error:
        said = queries.diagnostic_of(error)
        raise Error(f"the pass `{name}` left IR that does not verify: {reworded(said.message)}", said.span) from None
    return bindings.bytecode(module.operation)


def _result(name: str, module: Module, returned: Any) -> Module:
    """The module that the pass has returned, or else the one that it was given."""
    _require_run(returned)
    is_op = isinstance(returned, ir.Operation | ir.OpView)
    if isinstance(returned, ir.Module) or (is_op and returned.operation.name == "builtin.module"):
        return returned
    kind = type(returned).__name__
    if isinstance(returned, str | bytes) or kind == "Module":
        fix = "return `imlir.ir.Module.parse(text)`, or change the module in place"
        raise Error(f"it returned a `{kind}` that is not an `imlir.ir.Module`", help=fix)
    if returned is not None:
        print(f"note: the pass `{name}` returned a value of the type `{kind}`, which is not used", file=sys.stderr)
    return module


def _guard_walks() -> None:
    """For this fork only. In the bindings, an exception inside `walk` aborts the process."""
    native = ir.Operation.walk

    def walk(self: Operation, callback: Callable[[Operation], object], *arguments: object, **options: object) -> None:
        failures: list[BaseException] = []

        def visit(op: Operation) -> object:
            try:
                result = callback(op)
            except BaseException as error:
                failures.append(error)
                return ir.WalkResult.INTERRUPT
            return result if isinstance(result, ir.WalkResult) else ir.WalkResult.ADVANCE

        native(self, visit, *arguments, **options)
        if failures:
            raise failures[0]

    ir.Operation.walk = ir.OpView.walk = walk


def _explained(name: str, error: BaseException) -> Error:
    if isinstance(error, Error):
        said = error.diagnostic
        return Error(f"the pass `{name}` failed: {said.message}", said.span, notes=said.notes, help=said.help)
    report = traceback.TracebackException.from_exception(error)
    report.stack = traceback.StackSummary.from_list([frame for frame in report.stack if frame.filename != __file__])
    lines = "".join(report.format()).rstrip()
    return Error(f"the pass `{name}` raised {type(error).__name__}: {error}", notes=[Note(lines)])
