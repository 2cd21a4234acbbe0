"""What summaries of all values cost, against a call on the plain path. Both are compiled by then."""

from __future__ import annotations

import functools

import numpy as np

import imlir
from benchmarks.measuring import medians, report, seconds

ROUNDS = 7
SOURCE = """
func.func @chain(%a: tensor<1024x1024xf32>, %b: tensor<1024x1024xf32>) {
  %s = arith.addf %a, %b
  %p = arith.mulf %s, %a
  %d = arith.subf %p, %b
  %r = arith.maximumf %d, %s
  return %r
}
func.func @layer(%x: tensor<256x256xf32>, %w: tensor<256x256xf32>) {
  %m = linalg.matmul ins(%x, %w) outs(%w)
  %t = math.tanh %m
  return %t
}
func.func @softmax(%x: tensor<1024x1024xf32>, %zeros: tensor<1024xf32>) {
  %e = math.exp %x
  %sum = linalg.reduce ins(%e : tensor<1024x1024xf32>) outs(%zeros : tensor<1024xf32>) dimensions = [1]
    (%term: f32, %so_far: f32) {
      %next = arith.addf %term, %so_far
      linalg.yield %next
    }
  %wide = linalg.broadcast ins(%sum : tensor<1024xf32>) outs(%x : tensor<1024x1024xf32>) dimensions = [1]
  %p = arith.divf %e, %wide
  return %p
}
func.func @generic(%a: tensor<1024x1024xf32>, %b: tensor<1024x1024xf32>) {
  %r = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]} ins(%a : tensor<1024x1024xf32>) outs(%b : tensor<1024x1024xf32>) {
  ^bb0(%x: f32, %y: f32):
    %square = arith.mulf %x, %x
    %sum = arith.addf %square, %y
    linalg.yield %sum
  } -> tensor<1024x1024xf32>
  return %r
}
"""


def main() -> None:
    large = np.random.default_rng(0).standard_normal((2, 1024, 1024), np.float32)
    calls = {
        "chain": large,
        "layer": large[:, :256, :256].copy(),
        "softmax": (large[0], np.zeros(1024, np.float32)),
        "generic": large,
    }
    with imlir.Session() as session:
        session.execute(SOURCE)
        session.set("fast", False)
        for name, arguments in calls.items():
            actions = (
                functools.partial(lambda *call: repr(session.probe(*call)), f"@{name}", *arguments),
                functools.partial(session[f"@{name}"], *arguments),
            )
            probed, plain = medians(*(functools.partial(seconds, action) for action in actions), rounds=ROUNDS)
            report(f":probe of all values, {name}", probed, "the plain path", plain, most=2)
