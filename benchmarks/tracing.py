"""What a trace costs against the bare pipeline, and how long `:suggest` takes."""

from __future__ import annotations

import statistics

import imlir
from benchmarks.measuring import seconds
from imlir.shared import bindings
from imlir.shared.bindings import ir, passmanager

FUNCTIONS = 100
OPS_EACH = 100
ROUNDS = 5
PIPELINE = (
    "canonicalize,cse,convert-elementwise-to-linalg,linalg-generalize-named-ops,canonicalize,"
    "one-shot-bufferize{bufferize-function-boundaries},canonicalize,cse,convert-linalg-to-loops,"
    "loop-invariant-code-motion,canonicalize,cse,expand-strided-metadata,lower-affine,sccp,arith-expand,"
    "canonicalize,convert-scf-to-cf,cse,convert-vector-to-llvm,convert-math-to-llvm,finalize-memref-to-llvm,"
    "convert-arith-to-llvm,convert-index-to-llvm,convert-func-to-llvm,convert-cf-to-llvm,"
    "reconcile-unrealized-casts,canonicalize,cse,symbol-dce"
)
SMALL = """
func.func @small(%a: tensor<4x4xf32>, %b: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %m = linalg.matmul ins(%a, %b : tensor<4x4xf32>, tensor<4x4xf32>) outs(%b : tensor<4x4xf32>) -> tensor<4x4xf32>
  %e = math.exp %m : tensor<4x4xf32>
  %r = arith.addf %e, %a : tensor<4x4xf32>
  return %r : tensor<4x4xf32>
}
"""


def function(name: str) -> str:
    """Scalar arithmetic and a loop, around two ops on tensors. It has `OPS_EACH` ops."""
    kinds = ("arith.addf {}, %x", "arith.mulf {}, %y", "math.absf {}", "arith.subf {}, %x")
    count = OPS_EACH - 12
    chain = [f"%v{at + 1} = {kinds[at % len(kinds)].format(f'%v{at}')} : f32" for at in range(count)]
    return f"""
    func.func @{name}(%t: tensor<8xf32>, %x: f32, %y: f32, %n: index) -> tensor<8xf32> {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %square = arith.mulf %t, %t : tensor<8xf32>
      %sum = arith.addf %square, %t : tensor<8xf32>
      %v0 = scf.for %i = %c0 to %n step %c1 iter_args(%total = %x) -> f32 {{
        %e = tensor.extract %sum[%i] : tensor<8xf32>
        %scaled = arith.mulf %e, %y : f32
        %next = arith.addf %total, %scaled : f32
        scf.yield %next : f32
      }}
      {" ".join(chain)}
      %r = tensor.insert %v{count} into %sum[%c0] : tensor<8xf32>
      return %r : tensor<8xf32>
    }}"""


def bare(text: str, pipeline: str) -> None:
    """What `mlir-opt` does, less the printing: parse, and run the pipeline with the verifier on."""
    module = ir.Module.parse(text)
    passmanager.PassManager.parse(pipeline).run(module.operation)


def main() -> None:
    with imlir.Session() as session:
        session.execute("".join(function(f"f{number}") for number in range(FUNCTIONS)).replace("\n    ", "\n"))
        text, first = session.text(), session.apply(PIPELINE)
        with bindings.new_context():
            pairs = [
                (seconds(lambda: session.apply(PIPELINE)), seconds(lambda: bare(text, first.pipeline)))
                for _ in range(ROUNDS)
            ]
        # The best of each, since other work on the machine only ever adds time.
        traced, untraced = map(min, zip(*pairs, strict=True))
        size = f"{len(first.stages) - 1} passes on {FUNCTIONS * OPS_EACH:,} ops"
        print(f"trace of {size}: {traced:.2f} s, bare pipeline {untraced:.2f} s, ratio {traced / untraced:.2f}")

    with imlir.Session() as session:
        session.execute(SMALL)
        times = [seconds(session.stage("@small").suggest) for _ in range(ROUNDS)]
        print(f":suggest on a small function: {times[0]:.2f} s at first, then {statistics.median(times[1:]):.2f} s")
