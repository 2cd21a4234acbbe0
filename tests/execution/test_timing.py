"""`:time` and `Session.time`. What is tested is what they count and leave alone, never how long anything takes."""

import numpy as np
import pytest

from imlir.execution import timing

PRODUCT = """
func.func @product(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>, %c: tensor<?x?xf32>) {
  %m = linalg.matmul ins(%a, %b) outs(%c)
  return %m
}
matrices = [np.ones(shape, np.float32) for shape in ((2, 3), (3, 5), (2, 5))]"""


@pytest.fixture(autouse=True)
def _few_runs(monkeypatch):
    monkeypatch.setattr(timing, "_MOST_RUNS", 4)


def test_operations_are_counted_for_the_sizes_given(session):
    session.execute(PRODUCT)
    timed = session.time("@product", *session.namespace["matrices"])
    assert (timed.flops, timed.served_by) == (2 * 2 * 3 * 5, "cpu")
    assert min(timed.samples) <= timed.kernel <= max(timed.samples) and timed.gflops == 60 / timed.kernel / 1e9


@pytest.mark.parametrize(
    ("loop", "flops"),
    [
        ("affine.for %i = 0 to 10 step 2", 5 * 8),
        ("scf.for %i = %c1 to %c4 step %c1", 3 * 8),
        ("scf.for %i = %c1 to %n step %c1", None),
    ],
)
def test_loops_count_if_their_bounds_are_constants(session, loop, flops):
    session.execute(
        f"""
func.func @f(%v: vector<4xf32>, %n: index) {{
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %r = {loop} iter_args(%sum = %v) {{
    %next = vector.fma %v, %v, %sum
    {loop.partition(".")[0]}.yield %next
  }}
  return %r
}}"""
    )
    assert session.time("@f", np.ones(4, np.float32), 3).flops == flops


def test_timing_has_no_effects(session, capsys):
    session.execute(
        """
memref.global "private" @last : memref<i32> = dense<0>
func.func @swap(%m: memref<i32>, %x: i32) {
  %cell = memref.get_global @last
  %old = memref.load %cell[]
  memref.store %x, %cell[]
  memref.store %x, %m[]
  vector.print %x
  return %old
}"""
    )
    buffer = np.array(0, np.int32)
    session.time("@swap", buffer, 7)
    assert (buffer, capsys.readouterr().out, session["@swap"](buffer.copy(), 1)) == (0, "", 0)


def test_back_ends_side_by_side(shown):
    shown(PRODUCT)
    head, *rows = (line.split() for line in shown(":time @product(*matrices) on cpu xla").split("\n"))
    assert head == ["on", "compile", "kernel", "spread", "runs", "transfers", "whole", "call", "GFLOP/s", "speed-up"]
    assert [row[:2] for row in rows] == [["@product", "cpu"], ["@product", "xla"]] and rows[0][-1] == "1.00x"


def test_stages_side_by_side(shown):
    shown(f"{PRODUCT}\n:lower @product to loops")
    for stages, names in (("", ["input", "convert-linalg-to-loops"]), ("1 0", ["one-shot-bufferize", "input"])):
        assert [row.split()[1] for row in shown(f":time (*matrices) {stages}").split("\n")[1:]] == names
    assert "a function or stages, not both" in shown(":time @product(*matrices) 1")
