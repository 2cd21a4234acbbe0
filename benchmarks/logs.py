"""How long a real compiler's log takes to open, and how much memory a huge one needs."""

from __future__ import annotations

import io
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import imlir
from benchmarks.measuring import medians, report, seconds
from imlir.session.session import interpreter_of

ROUNDS = 3
HUGE_LOG = 500_000_000
MOST_MEMORY = 200_000_000
DENSE = """
func.func @dense(%x: tensor<4x8xf32>, %w: tensor<8x16xf32>, %b: tensor<4x16xf32>) -> tensor<4x16xf32> {
  %y = linalg.matmul ins(%x, %w : tensor<4x8xf32>, tensor<8x16xf32>) outs(%b : tensor<4x16xf32>) -> tensor<4x16xf32>
  %zero = arith.constant dense<0.0> : tensor<4x16xf32>
  %r = arith.maximumf %y, %zero : tensor<4x16xf32>
  return %r : tensor<4x16xf32>
}
"""
FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=generic",
    "--mlir-print-ir-after-all",
]
# A child's `ru_maxrss` starts at its parent's, so it reads its own peak.
PEAK = """
:open $path
print(*[line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")])
"""


def write_log(compiler: str, log: Path) -> None:
    with log.open("wb") as stream:
        command = [compiler, "-", *FLAGS, "-o", str(log.with_suffix(".vmfb"))]
        subprocess.run(command, input=DENSE.encode(), stderr=stream, check=True)


def peak_memory(log: Path) -> int:
    """Of a session that opens it, in bytes."""
    script = f"path = {str(log)!r}{PEAK}"
    done = subprocess.run(
        [sys.executable, "-m", "imlir_repl"], input=script, capture_output=True, text=True, check=True
    )
    return int(done.stdout.split()[-1]) * 1024


def main() -> None:
    compiler = shutil.which("iree-compile")
    if compiler is None:
        raise SystemExit("`iree-compile` is not on PATH: install PyPI's iree-base-compiler")
    with tempfile.TemporaryDirectory() as folder, imlir.Session() as session:
        log, huge = Path(folder, "dense.log"), Path(folder, "huge.log")
        interpreter = interpreter_of(session)
        interpreter.display = lambda shown: shown.print(io.StringIO())
        written, opened, searched = medians(
            lambda: seconds(lambda: write_log(compiler, log)),
            lambda: seconds(lambda: interpreter.run(f":open {log}", "benchmark")),
            lambda: seconds(lambda: session.open(log).find(r"vector\.contract")),
            rounds=ROUNDS,
        )
        report(f":open, {len(session.open(log).stages)} dumps", opened, "writing them", written, most=1)
        report("open and find in all of them", searched, "writing them", written)

        text = log.read_bytes()
        weights = b'// -----// IR Dump After CSE (cse) //----- //\nmodule {\n  my.weights dense<"0x%s">\n}\n\n\n'
        for kind, unit in (("small", text), ("50 MB", weights % (b"00" * 25_000_000))):
            with huge.open("wb") as stream:
                stream.writelines(unit for _ in range(-(-HUGE_LOG // len(unit))))
            work = f":open, {huge.stat().st_size / 1e6:.0f} MB of {kind} dumps"
            report(work, peak_memory(huge), "the limit", MOST_MEMORY, most=1, unit="MB")
