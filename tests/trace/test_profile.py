"""`:profile`: which rows there are, and what they count. The benchmark `profiling` looks at the times."""

import random
import re
from dataclasses import replace

import numpy as np
import pytest

import imlir
from imlir.execution import profiling
from imlir.session.session import interpreter_of
from imlir.shared.protocol import requests
from imlir.shared.protocol.profiles import MOST_TIMED_VISITS, Reading, Timers
from imlir.trace import profile
from imlir.trace.stages import snapshot_of

LAYER = """func.func @layer(%a: tensor<64x64xf32>, %c: tensor<64x64xf32>) {
  %m = linalg.matmul ins(%a, %a) outs(%c)
  %b = linalg.add ins(%m, %a : tensor<64x64xf32>, tensor<64x64xf32>) outs(%m : tensor<64x64xf32>) -> tensor<64x64xf32>
  %t = math.absf %b
  return %t
}"""
LOOPS = """func.func @square(%x: f32) -> f32 {
  %y = arith.mulf %x, %x
  return %y
}
func.func @total(%m: memref<64xf32>) -> f32 {
  %zero = arith.constant 0.0 : f32
  %r = affine.for %i = 0 to 64 iter_args(%s = %zero) -> f32 {
    %v = memref.load %m[%i]
    %q = func.call @square(%v)
    %n = arith.addf %s, %q
    affine.yield %n : f32
  }
  return %r
}
func.func @main(%m: memref<64xf32>) -> f32 {
  affine.for %i = 0 to 32 {
    %v = memref.load %m[%i]
    %e = math.sin %v
    memref.store %e, %m[%i]
  }
  %u = func.call @total(%m)
  return %u
}"""
SQUARE = np.ones((64, 64), np.float32)


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(profiling, "_SECONDS", 0)
    monkeypatch.setattr(profiling, "_MOST_OVERHEAD", 0)


def rows(session, target, *arguments):
    """By line: the op, the lines that share its row, and their arithmetic."""
    entries, _ = profile.measured(interpreter_of(session).core, target, arguments)
    return {e.op.span.line: (e.op.name, [op.span.line for op in e.others], e.flops) for e in entries}


def test_fused_ops_share_a_row(session):
    session.execute(LAYER)
    found = rows(session, "@layer", SQUARE, SQUARE)
    assert (found[2], found[4]) == (("linalg.matmul", [], 2 * 64**3), ("math.absf", [3], 2 * 64**2))
    assert found.keys() == {1, 2, 4}


@pytest.mark.parametrize("level", ["loops", "llvm"])
def test_the_time_of_a_stage_goes_to_the_ops_that_it_came_from(session, level):
    session.execute(LAYER)
    found = rows(session, snapshot_of(session.lower("@layer", level).stages[-1]), SQUARE, SQUARE)
    assert [found[line] for line in (2, 3, 4)] == [
        ("linalg.matmul", [], 2 * 64**3),
        ("linalg.add", [], 64**2),
        ("math.absf", [], 64**2),
    ]


def test_loops_and_callees_have_rows_and_the_arguments_are_left_alone(session):
    session.execute(LOOPS)
    data = np.ones(64, np.float32)
    found = rows(session, "@main", data)
    assert found[16] == ("affine.for", [17, 18, 19], 32)
    assert found[7] == ("affine.for", [2, 8, 10], 128)
    assert (data == 1).all()


def test_work_on_a_sparse_tensor_is_not_counted_as_dense(session):
    session.execute("""#csr = #sparse_tensor.encoding<{map = (i, j) -> (i : dense, j : compressed)}>
    func.func @f(%a: tensor<4x4xf32, #csr>, %b: tensor<4x4xf32>) {
      %m = linalg.matmul ins(%a, %b) outs(%b)
      return %m
    }""")
    assert rows(session, "@f", *np.ones((2, 4, 4), np.float32))[3] == ("linalg.matmul", [], None)


def test_the_rows_and_their_views(session):
    session.execute(LOOPS)
    found = session.profile("@total", np.ones(64, np.float32))
    assert {(row.op, row.location.rpartition(":")[2]) for row in found} == {("func.func", "5"), ("affine.for", "7")}
    assert [row.seconds for row in found] == sorted((row.seconds for row in found), reverse=True)
    assert re.search(r"the rows add up to .*; without timers, a call takes .* on cpu$", repr(found))
    assert "memref&lt;" in re.sub(r"</?span[^>]*>", "", found._repr_html_())


def test_the_command_takes_a_function_or_a_stage(session, shown):
    session.execute(LOOPS)
    assert "there is nothing to profile" in shown(":profile (2.0)")
    assert "func.func @square(%x: f32)" in shown(":profile @square(2.0)")
    assert "a function or a stage, not both" in shown(":profile @square(2.0) 1")
    assert "takes 1 argument, but 0 were given" in shown(":profile @square")
    shown(":lower @square")
    assert "with 1 op inside: arith.mulf" in shown(":profile (2.0) last")


def test_another_back_end_is_refused(session):
    session.execute(LOOPS)
    session.set("backend", "xla")
    with pytest.raises(imlir.Error, match="calls on `xla` cannot be profiled"):
        session.profile("@square", 2.0)


def test_the_most_frequent_parts_lose_their_timers(monkeypatch):
    monkeypatch.setattr(profiling, "_MOST_OVERHEAD", 0.05)
    visits = [1, 10, 1000, 1000, MOST_TIMED_VISITS + 1]
    readings = {number: Reading(count, 0, 0) for number, count in enumerate(visits)}
    assert [profiling._too_frequent(readings, seconds) for seconds in (1e-6, 1e-3, 100)] == [
        {1, 2, 3, 4},
        {2, 3, 4},
        {4},
    ]


def nest(rng, lines, depth):
    """Adds loops and branches that change `%cell`. Returns them as steps for `interpret`."""
    steps = []
    for _ in range(rng.randint(1, 3)):
        kind, line, number = rng.choice(["for", "if", "add"] if depth else ["add"]), len(lines) + 1, rng.randint(0, 3)
        load = f"%v{line} = memref.load %cell[] : memref<i64> %k{line} = arith.constant {number} : i64"
        if kind == "add":
            lines.append(
                f"{load} %d{line} = arith.muli %v{line}, %three : i64 %s{line} = arith.addi %d{line}, %k{line} : i64"
                f" %r{line} = arith.remui %s{line}, %prime : i64 memref.store %r{line}, %cell[] : memref<i64>"
            )
            steps.append((kind, line, number, []))
            continue
        test = f"{load} %b{line} = arith.trunci %v{line} : i64 to i1 scf.if %b{line} {{"
        lines.append(f"affine.for %i{line} = 0 to {number} {{" if kind == "for" else test)
        steps.append((kind, line, number, nest(rng, lines, depth - 1)))
        lines.append("}")
    return steps


def interpret(steps, value, visits):
    for kind, line, number, body in steps:
        if kind == "add":
            value = (value * 3 + number) % 1009
            continue
        if kind == "for":
            visits[line] = visits.get(line, 0) + 1
        for _ in range(number if kind == "for" else value % 2):
            value = interpret(body, value, visits)
    return value


@pytest.mark.parametrize("seed", range(5))
def test_timers_change_no_result_and_count_each_entry_into_a_loop(session, seed):
    lines = [
        "func.func @f(%cell: memref<i64>) {",
        "%three = arith.constant 3 : i64 %prime = arith.constant 1009 : i64",
    ]
    steps, expected = nest(random.Random(seed), lines, 4), {1: 1}
    session.execute("\n".join([*lines, "return", "}"]))
    core, cell = interpreter_of(session).core, np.array(7)
    callee = core.callee("@f")
    core.call(replace(callee, timers=Timers(f"seed {seed}")), [cell], None)
    readings = core.worker.call("", requests.read_timers(f"seed {seed}"))
    ops, parts = core.worker.call("", requests.timed_parts(f"seed {seed}", core.runner.program(callee), [()]))
    assert cell == interpret(steps, 7, expected)
    assert {ops[p.head].span.line: visits for p in parts if (visits := readings[p.number].visits)} == expected
