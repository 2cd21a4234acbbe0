"""The LLVM IR and the machine code of what would run."""

from __future__ import annotations

import re
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from imlir.shared.errors import Error, did_you_mean
from imlir.shared.protocol import requests
from imlir.shared.protocol.passes import StageRecord
from imlir.trace.subject import Subject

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
        return core.worker.call("compiling", requests.ptx_of(program, entry is None), core.passes.services)
    if form == "hlo":
        named = replace(program, entry=subject.entry(record)[0])
        return core.worker.call("compiling with XLA", requests.optimized_hlo(named))
    if form == "llvm":
        return core.worker.call("translating to LLVM IR", requests.llvm_ir(program), core.passes.services)
    call = (program, entry is not None)
    return _disassembled(core.worker.call("compiling", requests.object_code(*call), core.passes.services))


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
