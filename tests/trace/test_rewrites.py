import random
import re

import pytest

import imlir
from imlir.shared import bindings
from imlir.trace import rewrites, tool_rewrites

SCRIPT = """
func.func @mm(%a: tensor<8x8xf32>, %c: tensor<8x8xf32>) {
  %m = linalg.matmul ins(%a, %a) outs(%c)
  %n = linalg.matmul ins(%m, %a) outs(%c)
  return %n
}
module attributes {transform.with_named_sequence} {
  transform.named_sequence @one(%op: !transform.any_op {transform.consumed}) {
    %t, %l = transform.structured.tile_using_for %op tile_sizes [8]
      : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    transform.yield
  }
  transform.named_sequence @tile(%root: !transform.any_op) {
    %m = transform.structured.match ops{["linalg.matmul"]} in %root : (!transform.any_op) -> !transform.any_op
    transform.foreach %m : !transform.any_op {
    ^bb0(%op: !transform.any_op):
      transform.include @one failures(propagate) (%op) : (!transform.any_op) -> ()
    }
    transform.apply_patterns to %root { transform.apply_patterns.canonicalization } : !transform.any_op
    transform.yield
  }
}
"""


def chain(length):
    """Adds 1 to `%x0` so many times."""
    sums = "".join(f"  %x{n + 1} = arith.addi %x{n}, %one\n" for n in range(length))
    return f"func.func @chain(%x0: i32) {{\n  %one = arith.constant 1 : i32\n{sums}  return %x{length}\n}}"


def names(trace):
    return [stage.name for stage in trace.stages[1:]]


def test_each_rewrite_of_canonicalize_is_a_stage_named_for_its_pattern(session):
    session.execute(chain(4))
    stage = session.apply("canonicalize", "@chain").stages[-1]
    inner = stage.rewrites()
    assert names(inner) == ["AddIAddConstant"] * 3
    assert [step.text.count("arith.addi") for step in inner.stages] == [4, 3, 2, 1]
    assert inner.stages[-1].text == stage.text and inner.pipeline == "builtin.module(canonicalize)"


def test_a_fold_is_not_blamed_on_a_pattern(session):
    session.execute("""func.func @f(%x: i32) {
      %one = arith.constant 1 : i32
      %a = arith.addi %x, %one
      %b = arith.addi %a, %one
      %c = arith.muli %b, %one
      return %c
    }""")
    inner = session.apply("canonicalize", "@f").stages[-1].rewrites()
    assert names(inner) == ["AddIAddConstant", "fold"]
    assert ["arith.muli" in stage.text for stage in inner.stages] == [True, True, False]


def test_any_greedy_pass_is_split(gap):
    stage = gap.apply("convert-elementwise-to-linalg, linalg-fuse-elementwise-ops", "@gap").stages[-1]
    inner = stage.rewrites()
    fused = inner.stages[names(inner).index("FuseElementwiseOps") :][:2]
    assert [each.text.count("linalg.generic") for each in fused] == [2, 1]
    assert inner.stages[-1].text == stage.text


@pytest.mark.parametrize("seed", range(3))
def test_every_stage_of_a_generated_program_computes_what_python_does(session, seed):
    choose, values, lines = random.Random(seed), {"%x": 11}, []
    for number in range(3):
        values[f"%c{number}"] = number
        lines.append(f"%c{number} = arith.constant {number} : i64")
    last = "%x"
    for number in range(8):
        name, other = choose.choice(["addi", "subi", "muli"]), choose.choice(["%c1", "%c2", "%c2", "%x"])
        a, b = values[last], values[other]
        lines.append(f"%v{number} = arith.{name} {last}, {other}")
        values[last := f"%v{number}"] = {"addi": a + b, "subi": a - b, "muli": a * b}[name]
    session.execute("func.func @f(%x: i64) {\n" + "\n".join(lines) + f"\nreturn {last}\n}}")
    inner = session.apply("canonicalize", "@f").stages[-1].rewrites()
    assert len(inner.stages) > 1
    for stage in inner.stages[1:]:
        stage.keep()
        assert session["@f"](11) == values[last]
        session.undo()


def test_bisecting_finds_the_python_pattern_at_fault(session, define_pass, shown, capsys):
    session.execute("""func.func @f(%x: i32, %y: i32) {
      %a = arith.muli %x, %y
      %b = arith.subi %a, %y
      %c = arith.muli %b, %x
      return %c
    }""")

    def swapped(op, rewriter):
        if "seen" not in op.attributes:
            print("swapping")
            seen = {"seen": imlir.ir.UnitAttr.get()}
            rewriter.replace_op(op, imlir.ir.Operation.create(op.name, [op.result.type], [*op.operands][::-1], seen))

    @session.define_pattern("mine", "arith.muli")
    def commute(op, rewriter):
        swapped(op, rewriter)

    session.define_pattern("mine", "arith.subi")(swapped)
    listing = shown(":pass @f mine\n:step into")
    assert re.findall(r"\d (commute|swapped)", listing) == ["commute", "swapped", "commute"]
    assert capsys.readouterr().out.count("swapping") == 3
    blame = shown(":bisect (3, 5)")
    assert "stage 2, `swapped`, is the first that differs" in blame and "| %b = arith.subi %a, %y" in blame
    assert "is one step of `mine`, and cannot be split further" in shown(":step into")
    assert shown(":step out").startswith(" 1 mine")


def test_a_pass_that_has_changed_since_is_refused(session, define_pass):
    session.execute(chain(1))
    define_pass("mine", ["arith.addi"], lambda op: op.attributes.__setitem__("old", imlir.ir.UnitAttr.get()))
    stage = session.apply("mine", "@chain").stages[-1]
    with pytest.raises(imlir.Error, match="`mine` cannot be split, as it applies no rewrite patterns"):
        stage.rewrites()
    define_pass("mine", [], print)
    with pytest.raises(imlir.Error, match="`mine` gave other IR when it ran again"):
        stage.rewrites()


def test_a_script_has_a_stage_for_each_op_that_runs(session):
    session.execute(SCRIPT)
    stage = session.stage("@mm").transform("@tile").stages[-1]
    inner = stage.rewrites()
    tile = "transform.structured.tile_using_for"
    assert names(inner) == ["transform.structured.match", tile, tile, "transform.apply_patterns"]
    assert [each.text.count("scf.for") for each in inner.stages] == [0, 0, 1, 2, 0]
    patterns = inner.stages[-1].rewrites()
    assert patterns.stages[0].text == inner.stages[-2].text and patterns.stages[-1].text == stage.text
    assert {each.text.count("scf.for") for each in patterns.stages} == {0, 1, 2}


def test_many_rewrites_share_stages_which_are_split_in_turn(session, monkeypatch):
    monkeypatch.setattr(rewrites, "MOST_STAGES", 8)
    session.execute(chain(62))
    stage = session.apply("canonicalize", "@chain").stages[-1]
    inner = stage.rewrites()
    assert len(inner.stages) == 9 and inner.stages[-1].text == stage.text
    assert names(inner)[:2] == ["rewrites 1-8", "rewrites 9-16"]
    counts = [each.text.count("arith.addi") for each in inner.stages[2].rewrites().stages]
    assert counts == list(range(54, 45, -1))


def test_a_greedy_pass_of_the_users_own_tool(session, monkeypatch):
    session.execute(chain(4))
    session.set("opt", str(bindings.folder() / "_mlir_libs/torch-mlir-opt"))
    stage, other = session.apply("canonicalize, cse", "@chain").stages[1:]
    inner = stage.rewrites()
    assert names(inner) == ["AddIAddConstant"] * 3
    assert [step.text.count("arith.addi") for step in inner.stages] == [4, 3, 2, 1]
    assert inner.stages[-1].text == stage.text
    with pytest.raises(imlir.Error, match="`cse` cannot be split, as it is no greedy pass"):
        other.rewrites()
    monkeypatch.setattr(tool_rewrites, "MOST_RUNS", 2)
    assert names(stage.rewrites()) == ["rewrites"]


def test_what_cannot_be_split_says_so(gap, shown):
    said = shown(":pass @gap convert-elementwise-to-linalg\n:step into")
    assert "it is a dialect conversion" in said and "ConvertAnyElementwiseMappableOpOnRankedTensors (2)" in said
    assert "no pass of this session made the input" in shown(":step 0\n:step into")
    assert "`cse` cannot be split" in shown(":pass @gap cse\n:step into")
    assert shown(":pass @gap canonicalize\n:step into").endswith("`canonicalize` made no rewrite")


def test_a_pass_of_a_log_is_not_split(shown, tmp_path):
    dump = "// -----// IR Dump After CSE (cse) //----- //\nmodule {\n  alien.op\n}\n\n"
    (tmp_path / "passes.log").write_text(dump * 2)
    assert "`cse` ran elsewhere" in shown(f":open {tmp_path / 'passes.log'}\n:step 1\n:step into")
    assert "no pass that ran here" in shown(":why %x")
