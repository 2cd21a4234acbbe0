"""In the worker: run one pass, nested where it belongs."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
from pathlib import Path
from typing import Any

from imlir import bindings
from imlir.bindings import ir, passmanager
from imlir.building import old_syntax
from imlir.building.hints import reworded
from imlir.errors import Error, Note, did_you_mean
from imlir.lowering import catalog, census
from imlir.lowering.pipelines import Step, nested
from imlir.worker import serve, workspace

SEQUENCES = Path(__file__).with_name("sequences.mlir")
_SEQUENCE_PASSES = ("decompose-softmax", "lower-pack-unpack", "lower-vector-scan")
_FUNCTIONS = ("func.func", "llvm.func", "gpu.func")
_PRELOAD = "transform-preload-library"


def run(module: Any, step: Step, verifies: bool = True) -> str:
    """Change `module` in place. Returns what does the same inside `builtin.module(...)` of a textual pipeline.

    Without `verifies`, the caller must call `verify` if the module has changed.
    """
    serve.announce(f"running the pass `{step.name}`")
    if step.name in catalog.OWN:
        _failing_as(step, importlib.import_module(f"imlir.lowering.{catalog.OWN[step.name][0]}").run, module)
        verify(module, step)
        return step.name
    if step.name in _SEQUENCE_PASSES:
        preload = Step(_PRELOAD, f"transform-library-paths={{{SEQUENCES}}}")
        interpret = Step("transform-interpreter", f"entry-point=imlir_{step.name.replace('-', '_')}")
        return f"{run(module, preload)},{run(module, interpret)}"
    if step.name == _PRELOAD and str(SEQUENCES) in step.options:
        if str(SEQUENCES) in workspace.preloaded:
            return str(step)
        workspace.preloaded.add(str(SEQUENCES))
    try:
        return _run_under(module, step, step.nest, verifies)
    except _Misplaced as misplaced:
        return ",".join(_run_under(module, step, path, verifies) for path in misplaced.paths_in(module))


def verify(module: Any, step: Step) -> None:
    _failing_as(step, module.operation.verify)


def is_upstream(name: str) -> bool:
    """False for the passes that imlir adds."""
    return name not in catalog.OWN and name not in _SEQUENCE_PASSES


def check(step: Step) -> None:
    """Refuse an unknown pass, or bad options, without running anything."""
    if not is_upstream(step.name):
        if step.options:
            raise Error(f"the pass `{step.name}` takes no options, but was given `{step.options}`")
        return
    # LLVM's option parser says why only there.
    with census.diverted_stderr() if step.options else contextlib.nullcontext() as report:
        _manager(step, f"any({step})", report)


def placed(step: Step, source: str | bytes = "module {}") -> str:
    """What `run` would have returned for a pass that failed. Where a pass belongs shows on an empty module too."""
    paths = [step.nest]
    try:
        _run_under(workspace.load("module {}"), step, step.nest, verifies=False)
    except _Misplaced as misplaced:
        paths = misplaced.paths_in(workspace.load(source))
    except Error:
        pass
    return ",".join(nested(str(step), path) for path in paths)


def options_of(name: str) -> str:
    """The pass or pipeline as MLIR prints it, with its options and their defaults."""
    if not is_upstream(name):
        return name
    return str(_manager(Step(name), f"any({name})")).removeprefix("any(").removesuffix(")")


class _Misplaced(Exception):
    def __init__(self, anchors: tuple[str, ...]) -> None:
        self._anchors = anchors

    def paths_in(self, module: Any) -> list[tuple[str, ...]]:
        if self._anchors == ("builtin.module",):
            return [()]
        return _paths_to(module, self._anchors) or [self._anchors[:1]]


def _run_under(module: Any, step: Step, path: tuple[str, ...], verifies: bool) -> str:
    element = nested(str(step), path)
    manager = _manager(step, f"builtin.module({element})")
    # The passes of a named pipeline rely on the verifier between them.
    manager.enable_verifier(verifies or not re.search(rf"\({re.escape(step.name)}[{{)]", str(manager)))
    _failing_as(step, manager.run, module.operation, may_move=not path)
    return element


def _manager(step: Step, pipeline: str, report: int | None = None) -> Any:
    try:
        return passmanager.PassManager.parse(pipeline)
    except ValueError as error:
        said = str(error)
    if anchor := re.search(r"restricted to '([\w.]+)'", said):
        raise _Misplaced((anchor[1],))
    if "does not refer to a registered pass" in said:
        if step.name in catalog.names():
            raise bindings.lack(f"the pass `{step.name}`")
        fix = old_syntax.replacement(step.name) or did_you_mean(step.name, catalog.names())
        if step.name.startswith("test-"):
            fix = "upstream's `test-*` passes are not part of its Python bindings"
        raise Error(f"unknown pass `{step.name}`", help=fix)
    written = os.pread(report, 1000, 0).decode(errors="replace").strip(": !\n") if report else ""
    reason = written or said.strip().split("\n")[0].rpartition(">: ")[2].rpartition("error: ")[2]
    raise Error(f"bad options for the pass `{step.name}`: {reworded(reason)}", help=f"`:doc {step.name}` lists them")


def _failing_as(step: Step, action: Any, *arguments: object, may_move: bool = False) -> None:
    try:
        action(*arguments)
    except ir.MLIRError as error:
        said = workspace.diagnostic_of(error)
        if may_move and "unable to schedule pass" in said.message:
            raise _Misplaced(_FUNCTIONS) from None
        reason = f": {reworded(said.message)}" if error.error_diagnostics else ", and gave no reason"
        notes = [Note(reworded(note.message), note.span) for note in said.notes]
        raise Error(f"the pass `{step.name}` failed{reason}", said.span, notes=notes) from None


def _paths_to(container: Any, anchors: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Each chain of op names that leads through modules to one of `anchors`."""
    paths: dict[tuple[str, ...], None] = {}
    for op in container.operation.regions[0].blocks[0].operations:
        name = op.operation.name
        if name in anchors:
            paths[name,] = None
        elif name.endswith(".module"):
            paths.update(dict.fromkeys((name, *path) for path in _paths_to(op, anchors)))
    return list(paths)
