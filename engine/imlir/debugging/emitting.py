"""The LLVM IR and the machine code of what would run."""

from __future__ import annotations

import contextlib
import re
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from imlir import bindings
from imlir.bindings import execution_engine, ir
from imlir.building.hints import reworded
from imlir.debugging.subject import Subject
from imlir.errors import Error, did_you_mean
from imlir.lowering import census
from imlir.lowering.pipeline_run import StageRecord
from imlir.running import compiling, gpu, llvm_edits, xla
from imlir.running.program import Program
from imlir.worker import workspace

FORMS = ("llvm", "asm", "ptx", "hlo")


def emit(subject: Subject, record: StageRecord, form: str) -> str:
    if form not in FORMS:
        raise Error(
            f"cannot emit `{form}`", help=did_you_mean(str(form), FORMS) or "write `llvm`, `asm`, `ptx` or `hlo`"
        )
    core = subject.core
    functions = list(subject.functions(record))
    if not functions:
        raise Error("there is no function to emit")
    entry = subject.selection.entry if subject.selection.entry in functions else None
    # Nothing is called, so the signature plays no part.
    program = core.runner.program(subject.callee(record, entry or functions[0], "() -> ()"))
    if form == "ptx":
        return core.worker.call("compiling", gpu.ptx_of, program, entry is None, services=core.toolbox.services)
    if form == "hlo":
        named = replace(program, entry=subject.entry(record)[0])
        return core.worker.call("compiling with XLA", xla.optimized_hlo, named)
    if form == "llvm":
        return core.worker.call("translating to LLVM IR", _llvm_ir, program, services=core.toolbox.services)
    call = (program, entry is not None)
    return _disassembled(core.worker.call("compiling", _object_code, *call, services=core.toolbox.services))


def _llvm_ir(program: Program) -> str:
    module, _, _ = compiling.lowered(program)
    try:
        return bindings.llvm.translate_module_to_llvmir(module.operation)
    except ir.MLIRError as error:
        said = workspace.diagnostic_of(error)
        raise Error(f"cannot translate to LLVM IR: {reworded(said.message)}", said.span) from None


def _object_code(program: Program, has_one_entry: bool) -> bytes:
    module, entry, _ = compiling.lowered(program)
    if has_one_entry:
        llvm_edits.hide_all_but(module, {entry})
    # The engine compiles at the first look-up. It then fails to link, and says so, since it has no runtime here.
    with census.diverted_stderr(), tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "code.o")
        with contextlib.suppress(RuntimeError):
            engine = execution_engine.ExecutionEngine(module, opt_level=2, enable_object_dump=True)
            engine.raw_lookup(entry)
            engine.dump_to_object_file(str(path))
        if not path.exists() or not path.stat().st_size:
            raise Error(f"LLVM could not compile `@{program.entry}`", program.span)
        return path.read_bytes()


def _disassembled(code: bytes) -> str:
    """The bindings can write an object file, but neither write assembly nor read it back."""
    tool = shutil.which("objdump") or shutil.which("llvm-objdump")
    if tool is None:
        raise Error("showing assembly needs `objdump` or `llvm-objdump`", help="install binutils")
    with tempfile.NamedTemporaryFile(suffix=".o") as file:
        Path(file.name).write_bytes(code)
        done = subprocess.run([tool, "-dr", "--no-show-raw-insn", file.name], capture_output=True, text=True)
    if done.returncode:
        raise Error(f"`{tool}` failed: {done.stderr.strip()}")
    functions = re.findall(r"(?m)^[0-9a-f]+ <(.+)>:\n((?:.+\n)*)", done.stdout)
    # The engine adds an `_mlir_` wrapper for each function, which unpacks its arguments.
    wrappers = {f"_mlir_{name}" for name, _ in functions}
    return "\n".join(f"{name}:\n{_with_symbols(body)}" for name, body in functions if name not in wrappers)


def _with_symbols(body: str) -> str:
    """A relocation becomes a comment on its instruction."""
    return re.sub(r"\n\s+[0-9a-f]+:\s+R_\w+\s+(.*)", r"  # \1", body).expandtabs()
