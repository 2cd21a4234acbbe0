import os
import random
import signal

import pytest

import imlir
from imlir.trace.stages import snapshot_of


def long_function(culprit_at, type_="f32", length=200):
    """Ops, most of them live, of which one is a division."""
    choose = random.Random(culprit_at).choice
    values, lines = ["%a", "%b"], []
    for at in range(length - 2):
        name = "divf" if at == culprit_at else choose(["addf", "subf", "maximumf", "minimumf"])
        lines.append(f"%v{at} = arith.{name} {values[-1]}, {choose(values[:-1][-6:])} : {type_}")
        values.append(f"%v{at}")
    results = f"{values[-1]}, %v{culprit_at} : {type_}, {type_}"
    return f"func.func @f(%a: {type_}, %b: {type_}) -> ({type_}, {type_}) {{\n{' '.join(lines)} return {results}\n}}"


def size(trace):
    return snapshot_of(trace.stages[0]).record.ops.total()


def refuse(op):
    raise ValueError("no division")


@pytest.mark.parametrize(("culprit_at", "type_"), [(5, "f32"), (120, "vector<3xf32>")])
def test_a_miscompile_shrinks_to_its_op(session, swap, culprit_at, type_):
    session.execute(long_function(culprit_at, type_))
    trace = session.apply("swap, canonicalize", "@f")
    said = []
    small = trace.reduce(progress=said.append)
    assert (size(trace), said[0]) == (200, "shrinking 200 ops")
    assert size(small) <= 10
    assert "arith.divf" in small.stages[0].text
    assert small.bisect().name == "swap"


@pytest.mark.parametrize("fault", [refuse, lambda op: os.kill(os.getpid(), signal.SIGSEGV)], ids=["raises", "crashes"])
def test_a_failure_shrinks_to_its_op(session, define_pass, fault):
    define_pass("faulty", ["arith.divf"], fault)
    session.execute(long_function(90))
    with pytest.raises(imlir.Error) as raised:
        session.apply("faulty", "@f")
    small = raised.value.trace.reduce()
    assert size(small) <= 10
    assert "arith.divf" in small.stages[0].text


def test_loops_and_calls_give_way(session, swap):
    session.execute("""
func.func @inner(%x: f32, %y: f32) {
  %s = arith.addf %x, %y
  return %s
}
func.func @f(%m: memref<4xf32>, %s: f32) {
  affine.for %i = 0 to 4 {
    %x = memref.load %m[%i]
    %c = func.call @inner(%x, %s)
    %big = arith.cmpf ogt, %c, %s
    scf.if %big {
      %q = arith.divf %c, %s
      %n = arith.negf %q
      memref.store %n, %m[%i]
    }
  }
  return
}""")
    text = session.apply("swap", "@f").reduce().stages[0].text
    assert "arith.divf" in text
    assert not any(word in text for word in ("@inner", "scf.if", "negf"))


def test_the_command_makes_the_small_trace_current(session, swap, shown, tmp_path):
    session.execute(long_function(3) + "\n:pass @f swap\n:bisect (1.5, 2.5)")
    report = shown(":reduce")
    assert report.startswith("shrinking 200 ops")
    assert "`swap` miscompiles these" in report
    session.execute(f":export {tmp_path / 'small.mlir'}")
    assert (tmp_path / "small.mlir").read_text().count("arith.") <= 3
    assert "%v197" in shown(":stage b1.0 all")


def test_a_pass_that_fails_on_anything_ends_with_nothing(gap, define_pass, shown):
    gap.define_pass("hopeless")(refuse)
    shown(":pass @gap hopeless")
    assert "`hopeless` fails on these 0 ops" in shown(":reduce")


def test_what_cannot_be_reduced(gap, shown):
    assert "there is nothing to reduce" in shown(":pass @gap convert-elementwise-to-linalg\n:reduce")
    start = gap.stage("@gap")
    with pytest.raises(imlir.Error, match="the difference comes from the edit at stage 1"):
        start.edit(start.text.replace("subf", "addf")).reduce()


def test_a_failure_that_does_not_repeat_is_reported(gap, define_pass, tmp_path):
    define_pass("once", ["math.absf"], lambda op: (tmp_path / "marker").read_text())
    with pytest.raises(imlir.Error) as raised:
        gap.apply("once", "@gap")
    (tmp_path / "marker").touch()
    with pytest.raises(imlir.Error, match="did not fail again on the same input"):
        raised.value.trace.reduce()


def test_a_difference_that_builds_up_is_reported(session, define_pass):
    def nudge(op):
        op.attributes["value"] = imlir.ir.FloatAttr.get(op.result.type, op.attributes["value"].value + 0.06)

    define_pass("nudge", ["arith.constant"], nudge)
    session.execute("func.func @f() {\n %c = arith.constant 1.0 : f32\n return %c\n}")
    with pytest.raises(imlir.Error, match="`nudge` alone does not show the difference"):
        session.apply("nudge, nudge", "@f").reduce(rtol=0.1, atol=0)


def test_blocks_and_branches_give_way(session, define_pass):
    define_pass("faulty", ["llvm.fdiv"], refuse)
    session.execute(long_function(1, "tensor<3xf32>", length=4))
    with pytest.raises(imlir.Error) as raised:
        session.lower("@f").stages[-1].apply("faulty")
    small = raised.value.trace.reduce()
    assert size(small) <= 10
    assert "llvm.fdiv" in small.stages[0].text
