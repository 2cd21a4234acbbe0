"""Run generated programs on the tuned path, for each processor's vectors."""

from dataclasses import replace

from generator import generate
from imlir.shared.protocol.channel import Message
from imlir.worker.passes.tuned import costs, target

UNITS = {"AVX-512": target.AVX512, "AVX2": target.AVX2, "NEON": target.NEON, "SSE": target.SSE}


def configure(session, unit, worthwhile=1):
    """The session's worker then tunes work from that size on, for that unit's vectors and three threads."""
    code = "from imlir.worker.passes.tuned import costs, target\n"
    code += f"costs.WORTHWHILE, target.host = {worthwhile}, target.Target(*{UNITS[unit]}, 3)"
    session._core.worker.call("preparing a test", Message("builtins", "exec", (code, {})))
    session._core.passes.invalidate()


def compile_for(session, processor):
    """Compile the tuned `@main` for a processor that this machine need not have. Nothing is run."""
    configure(session, "AVX-512")
    code = f"""
from imlir.shared.bindings import execution_engine, ir
from imlir.worker.backends.llvm import compiler
from imlir.worker.ir import editing
module, entry, executable = compiler.lowered(program)
assert not executable.tuning_failure
for function in editing.top_level(module, "llvm.func").values():
    function.attributes["target_cpu"] = ir.StringAttr.get("{processor}")
    function.attributes["target_features"] = ir.Attribute.parse('#llvm.target_features<["+avx512f"]>')
execution_engine.ExecutionEngine(module, opt_level=2).raw_lookup(entry)"""
    program = session._core.runner.program(session._core.callee("@main"))
    session._core.worker.call(
        "compiling", Message("builtins", "exec", (code, {"program": replace(program, dynamic_size=1 << 20)}))
    )


def check(session, seed):
    """Returns who served it."""
    program = generate(seed)
    configure(session, list(UNITS)[seed % len(UNITS)], costs.WORTHWHILE if program.is_large else 1)
    session.reset()
    session.execute(program.source)
    program.check(session["@main"])
    served_by = session._core.runner.last_call.served_by
    # Tuning that fails falls back on the plain path, which would hide the failure.
    assert served_by in ("cpu, tuned", "cpu"), served_by
    return served_by
