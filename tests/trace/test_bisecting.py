import numpy as np
import pytest

import imlir
from imlir import ir
from imlir.client import deadline

PROGRAMS = {
    "elementwise": """
func.func @f(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
  %e = math.exp %a : tensor<4xf32>
  %r = arith.divf %e, %b : tensor<4xf32>
  return %r : tensor<4xf32>
}""",
    "stablehlo": """
func.func @f(%a: tensor<2x3xf32>, %b: tensor<3x2xf32>) -> tensor<2x2xf32> {
  %m = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] :: tensor<2x2xf32>
  %e = stablehlo.tanh %m
  %r = stablehlo.divide %e, %m
  return %r
}""",
    "in place": """
func.func @f(%m: memref<?xf64>, %s: f64) {
  %c0 = arith.constant 0 : index
  %n = memref.dim %m, %c0
  affine.for %i = 0 to %n {
    %x = affine.load %m[%i] : memref<?xf64>
    %y = arith.divf %x, %s
    affine.store %y, %m[%i] : memref<?xf64>
  }
  return
}""",
}
RATIO = "func.func @f(%a: f32, %b: f32) -> f32 {\n  %r = arith.divf %a, %b : f32\n  return %r : f32\n}\n"


@pytest.mark.parametrize("depth", [0, 0.3, 0.6, 1])
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_planted_miscompile_is_named_at_any_depth(session, swap, program, depth):
    session.execute(PROGRAMS[program])
    sound = session.lower("@f")
    at = round(depth * (len(sound.stages) - 1))
    broken = sound.stages[at].apply("swap").stages[-1].lower()
    assert broken.bisect() is broken.stages[at + 1]
    assert broken.stages[at + 1].name == "swap"


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_sound_lowering_has_no_culprit(session, program):
    session.execute(PROGRAMS[program])
    assert session.lower("@f").bisect() is None


def test_a_later_pass_cannot_hide_the_first(session, swap):
    session.execute(RATIO)
    trace = session.apply("cse, swap, swap", "@f")
    assert trace.bisect(1.0, 2.0) is trace.stages[2]


def test_the_report_has_the_worst_element_and_the_diff(session, swap, shown):
    session.execute(PROGRAMS["elementwise"] + "\n:pass @f swap, convert-elementwise-to-linalg")
    report = shown(":bisect (np.zeros(4, np.float32), np.float32([1, 2, 8, 1]))")
    assert "stage 1, `swap`, is the first that differs" in report
    assert "result 1 at [2] is 8.0, where the input gives 0.125; 2 of 4 elements differ" in report
    assert "+   %r = arith.divf %b, %e" in report
    assert "> 1 swap" in shown(":trace")


def test_arguments_are_left_as_they_were(session, swap, shown):
    session.execute(PROGRAMS["in place"] + "\nm = np.full(3, 8.0)\n:pass @f swap")
    assert "argument 1 at [0] is 0.25, where the input gives 4.0" in shown(":bisect (m, 2.0)")
    assert session.namespace["m"].tolist() == [8, 8, 8]


def test_printed_output_is_compared_and_not_shown(session, swap, shown, capsys):
    session.execute("func.func @f(%a: f32, %b: f32) {\n %r = arith.divf %a, %b\n vector.print %r\n return\n}")
    report = shown(":pass @f swap\n:bisect (1.0, 2.0)")
    assert "line 1 of the printed output is `2`, where the input prints `0.5`" in report
    assert capsys.readouterr().out == ""


def test_globals_are_compared_and_left_alone(session, swap):
    session.execute("""
memref.global "private" @g : memref<f32> = dense<8.0>
func.func @f(%a: f32) {
  %g = memref.get_global @g : memref<f32>
  %x = memref.load %g[] : memref<f32>
  %y = arith.divf %x, %a
  memref.store %y, %g[] : memref<f32>
  return
}""")
    assert session.apply("swap", "@f").bisect(2.0).name == "swap"
    assert session.lower("@f").bisect(2.0) is None
    session.execute("%g = memref.get_global @g : memref<f32>")
    assert np.asarray(session["g"]) == 8


def test_nans_are_equal_and_tolerances_follow_the_dtype(session, swap):
    session.execute(RATIO + RATIO.replace("@f", "@wide").replace("f32", "f64"))
    narrow, wide = session.apply("swap", "@f"), session.apply("swap", "@wide")
    assert narrow.bisect(np.nan, 1.0) is None
    assert narrow.bisect(1.0, 1.000001) is None
    assert wide.bisect(1.0, 1.000001).name == "swap"
    assert wide.bisect(1.0, 1.000001, rtol=1e-3) is None
    assert narrow.bisect(1.0, 1.000001, rtol=0, atol=0).name == "swap"


def test_a_stage_that_fails_when_run_is_named(session, define_pass, shown):
    def overshoot(op):
        op.attributes["value"] = ir.IntegerAttr.get(ir.IndexType.get(), 9)

    define_pass("overshoot", ["arith.constant"], overshoot)
    session.execute("func.func @f(%t: tensor<?xf32>) {\n %x = tensor.extract %t[0]\n return %x\n}")
    assert "`overshoot`, is the first that differs\nit fails: " in shown(":pass @f overshoot\n:bisect")


def test_a_stage_that_never_ends_is_named(session, define_pass, shown, monkeypatch):
    def stall(op):
        op.operands[1] = op.operands[0]

    monkeypatch.setattr(deadline, "_SLOWDOWN", 0)
    monkeypatch.setattr(deadline, "_SLACK", 1.0)
    define_pass("stall", ["arith.cmpi"], stall)
    session.execute("""
func.func @f(%n: i32) -> i32 {
  %one = arith.constant 1 : i32
  %r = scf.while (%i = %one) : (i32) -> i32 {
    %more = arith.cmpi sle, %i, %n : i32
    scf.condition(%more) %i : i32
  } do {
  ^bb0(%j: i32):
    %next = arith.addi %j, %one : i32
    scf.yield %next : i32
  }
  return %r : i32
}""")
    assert "it fails: it was still running after 1 s" in shown(":pass @f stall\n:bisect (3)")


@pytest.mark.parametrize(
    ("pipeline", "why"),
    [
        ("buffer-results-to-out-params{modify-public-functions}", "`@gap` has become"),
        ("convert-func-to-llvm{use-bare-ptr-memref-call-conv}", "`@gap` takes its arguments in another way"),
        ("symbol-privatize, symbol-dce", "it has no `@gap`"),
    ],
)
def test_a_stage_with_another_signature_is_not_blamed(gap, shown, pipeline, why):
    report = shown(f":lower @gap to loops\n:pass {pipeline}\n:bisect")
    assert "no stage of `@gap` differs" in report
    assert f"could not be run: {why}" in report


def test_an_input_that_only_the_users_pass_lowers_has_a_stand_in(session, swap, shown):
    @session.define_pass("lower-mine")
    def lower(module):
        mine = module.body.operations[0].regions[0].blocks[0].operations[0]
        with ir.InsertionPoint(mine):
            mine.result.replace_all_uses_with(
                ir.Operation.create("arith.divf", [mine.result.type], mine.operands).result
            )
        mine.erase()

    session.set("unregistered", "on")
    session.execute(RATIO.replace("arith.divf %a, %b : f32", '"mine.ratio"(%a, %b) : (f32, f32) -> f32'))
    report = shown(":pass @f lower-mine, swap\n:bisect")
    assert "stage 2, `swap`, is the first" in report
    assert "stage 1 stood in for the input" in report


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (":lower @gap\n:bisect (1, 2, 3)", "takes 2 arguments, but 3 were given"),
        (":lower @gap\n:bisect (tol=1)", "`:bisect` has no option `tol`"),
        (":lower @gap\n:bisect (rtol=-1)", "`rtol` must be a number that is not negative"),
        (RATIO + ":lower\n:bisect", "cannot tell which function to run"),
        ("func.func @p(%p: !llvm.ptr) {\n return\n}\n:lower @p\n:bisect", "cannot make up an argument"),
        (
            "#csr = #sparse_tensor.encoding<{map = (i) -> (i: compressed)}>\n"
            "func.func @s(%t: tensor<4xf32, #csr>) {\n return\n}\n:pass @s cse\n:bisect",
            "as it has sparse arguments or results",
        ),
        (
            "func.func private @rand() -> i32\nfunc.func @r() {\n %r = func.call @rand()\n return %r\n}\n"
            ":lower @r\n:bisect",
            "does not do the same twice",
        ),
    ],
)
def test_what_cannot_be_bisected(gap, cell, message):
    with pytest.raises(imlir.Error, match=message):
        gap.execute(cell)


def test_a_gpu_stage_is_not_blamed(gap, shown):
    report = shown(
        ":lower @gap to memref\n:pass convert-linalg-to-parallel-loops gpu-map-parallel-loops\n"
        ":pass convert-parallel-loops-to-gpu\n:bisect"
    )
    assert "no stage of `@gap` differs" in report
    assert "stage 5 could not be run: it is for a GPU" in report
