"""The sum of the rows of `:profile`, against `:time`."""

from __future__ import annotations

import functools

import numpy as np

import imlir
from benchmarks.measuring import medians

ROUNDS = 3
MOST_ERROR = 0.2
PROGRAMS = """
!square = tensor<512x512xf32>
func.func @layer(%x: !square, %w: !square) -> !square {
  %m = linalg.matmul ins(%x, %w : !square, !square) outs(%x : !square) -> !square
  %b = arith.addf %m, %w : !square
  %t = math.tanh %b : !square
  return %t : !square
}
func.func @attention(%q: !square, %k: !square) -> !square {
  %scores = stablehlo.dot_general %q, %k, contracting_dims = [1] x [1] : (!square, !square) -> !square
  %empty = tensor.empty() : !square
  %weights = linalg.softmax dimension(1) ins(%scores : !square) outs(%empty : !square) -> !square
  %mixed = stablehlo.dot_general %weights, %k, contracting_dims = [1] x [0] : (!square, !square) -> !square
  return %mixed : !square
}
!small = tensor<16x16xf32>
func.func @steps(%x: !small, %w: !small) -> !small {
  %last = affine.for %step = 0 to 20 iter_args(%state = %x) -> !small {
    %m = linalg.matmul ins(%state, %w : !small, !small) outs(%x : !small) -> !small
    %t = math.tanh %m : !small
    affine.yield %t : !small
  }
  return %last : !small
}
!matrix = memref<128x128xf32>
func.func @by_hand(%a: !matrix, %c: !matrix) {
  affine.for %i = 0 to 128 {
    affine.for %j = 0 to 128 {
      affine.for %k = 0 to 128 {
        %x = memref.load %a[%i, %k] : !matrix
        %y = memref.load %a[%k, %j] : !matrix
        %z = memref.load %c[%i, %j] : !matrix
        %product = arith.mulf %x, %y : f32
        %sum = arith.addf %z, %product : f32
        memref.store %sum, %c[%i, %j] : !matrix
      }
    }
  }
  return
}
func.func @fibonacci(%n: i32) -> i32 {
  %one = arith.constant 1 : i32
  %is_small = arith.cmpi sle, %n, %one : i32
  %r = scf.if %is_small -> i32 {
    scf.yield %n : i32
  } else {
    %a = arith.subi %n, %one : i32
    %b = arith.subi %a, %one : i32
    %x = func.call @fibonacci(%a) : (i32) -> i32
    %y = func.call @fibonacci(%b) : (i32) -> i32
    %sum = arith.addi %x, %y : i32
    scf.yield %sum : i32
  }
  return %r : i32
}
"""


def rows_sum(session: imlir.Session, target: str | imlir.Stage, *arguments: object) -> float:
    return sum(row.seconds for row in session.profile(target, *arguments))


def kernel(session: imlir.Session, target: str | imlir.Stage, *arguments: object) -> float:
    return session.time(target, *arguments).kernel


def main() -> None:
    rng = np.random.default_rng(0)
    large, medium, small = (list(rng.random((2, size, size), np.float32) / size) for size in (512, 128, 16))
    with imlir.Session() as session:
        session.execute(PROGRAMS)
        cases: dict[str, tuple[str | imlir.Stage, list[object]]] = {
            "a dense layer, tuned": ("@layer", large),
            "attention from StableHLO, tuned": ("@attention", large),
            "small tensor ops in a loop": ("@steps", small),
            "the same, at its LLVM stage": (session.lower("@steps").stages[-1], small),
            "a matmul in hand-written loops": ("@by_hand", medium),
            "recursive calls": ("@fibonacci", [27]),
        }
        for label, (target, arguments) in cases.items():
            contenders = (functools.partial(each, session, target, *arguments) for each in (rows_sum, kernel))
            rows, whole = medians(*contenders, rounds=ROUNDS)
            verdict = "met" if abs(rows / whole - 1) <= MOST_ERROR else "MISSED"
            print(
                f"{label:<44}{rows * 1e3:>10.3f} ms   {':time':<24}{whole * 1e3:>10.3f} ms"
                f"   ratio {rows / whole:<7.2f} target {1 - MOST_ERROR} to {1 + MOST_ERROR} {verdict}",
                flush=True,
            )


if __name__ == "__main__":
    main()
