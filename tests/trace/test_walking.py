import sys

import numpy as np
import pytest

import imlir
from imlir.session.session import interpreter_of

LINALG = "convert-elementwise-to-linalg"


def test_the_overview_has_each_pass_with_its_purpose_and_effect(gap, shown):
    first, purpose, *_ = shown(":lower @gap to loops").split("\n")
    assert first.split() == ["1", LINALG, first.split()[2], "ms", "linalg", "0", "->", "4"]
    assert "linalg.generic" in purpose


def test_an_idle_pass_says_so_and_why(gap, shown):
    lines = shown(":pass @gap cse, gpu.module(cse)").split("\n")
    assert lines[0].endswith("no change")
    assert lines[2].endswith("no change: it is nested under `gpu.module`, which matches nothing")


def test_stepping_begins_at_the_first_new_stage(gap, shown):
    gap.execute(":lower @gap to loops")
    assert shown(":step").startswith(f" 1 {LINALG}")
    assert shown(":step").startswith(" 2 one-shot-bufferize")
    assert "-   %d = arith.subf %a, %b : tensor<4xf32>" in shown(":back")
    assert shown(":back 9").startswith(" 0 input")
    assert shown(":step one-shot-bufferize").startswith(" 2 ")
    assert shown(":step last\n:step").endswith("stage 3 is the last")


def test_a_pass_from_an_earlier_stage_keeps_the_old_branch(gap, shown):
    gap.execute(":lower @gap to loops\n:name loops\n:step 1")
    assert "a new branch; `:diff b1`" in shown(":pass linalg-fuse-elementwise-ops")
    listing = shown(":trace")
    assert "> 2 linalg-fuse-elementwise-ops" in listing
    assert "b1 from stage 1: one-shot-bufferize, convert-linalg-to-loops [loops]" in listing
    assert shown(":diff loops").startswith("--- b1.3 convert-linalg-to-loops\n+++ 2 linalg-fuse-elementwise-ops")
    assert shown(":step b1.2").startswith(" 2 one-shot-bufferize")
    assert shown(":step").startswith(" 3 convert-linalg-to-loops")


def test_going_on_from_the_end_makes_no_branch(gap, shown):
    gap.execute(":lower @gap to linalg\n:canonicalize\n:lower to memref")
    assert "branch" not in shown(":trace")


def test_passes_leave_the_definitions_alone_until_a_stage_is_kept(gap, shown):
    before = gap.text()
    gap.execute(":lower @gap to linalg")
    assert gap.text() == before
    assert "kept stage 1" in shown(":keep")
    assert "linalg.generic" in gap.text("@gap")
    assert gap["@gap"](np.float32([1, 2, 3, 4]), np.float32([4, 4, 4, 4])).tolist() == [3, 2, 1, 0]
    gap.undo()
    assert gap.text() == before


def test_a_kept_value_is_rebound(session):
    session.execute("%two = arith.constant 2 : i32\n%four = arith.muli %two, %two\n:canonicalize %four\n:keep")
    assert "muli" not in session.text("%four")
    assert np.asarray(session["four"]) == 4


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("func.func @g(%t: tensor<4xf32>) {\n %r = func.call @gap(%t, %t)\n return %r\n}\n:lower @gap", "@g"),
        ("%x = arith.constant 1 : i32\n:lower %x", "once their function is lowered"),
        ("%x = arith.constant 1 : i32\n%y = arith.addi %x, %x\nvector.print %y\n:canonicalize", "a second time"),
        ("%t = arith.constant dense<1> : tensor<2xi32>\n:lower %t to memref", "cannot be kept"),
        (
            "module @m { func.func @f() { return } }\nmodule @n {}\n:pass @m::@f cse",
            "cannot be replaced by itself",
        ),
    ],
)
def test_what_cannot_be_kept(gap, refusal, cell, message):
    gap.execute(cell)
    assert message in refusal(":keep")


def test_editing_the_start_ends_the_trace(gap, refusal):
    stage = gap.lower("@gap").stages[1]
    gap.execute(":lower @gap\nfunc.func @other() {\n return\n}\n:step 1\nfunc.func @gap() {\n return\n}")
    assert "the trace has ended" in refusal(":step")
    with pytest.raises(imlir.Error, match="has been edited since"):
        stage.keep()


def test_a_failing_pass_leaves_the_trace_at_its_input(gap, shown):
    report = shown(f":pass @gap {LINALG}, convert-linalg-to-std, cse")
    assert "2 convert-linalg-to-std" in report
    assert "failed\nerror: the pass `convert-linalg-to-std` failed" in report
    assert "linalg.generic" in shown(":stage")
    assert "what came next failed" in shown(":step last\n:step")


def test_a_misspelt_pass_costs_no_trace(gap, shown):
    gap.execute(":lower @gap")
    assert "did you mean `cse`?" in shown(":pass @gap canonicalize, csee")
    assert "no such option" in shown(":pass @gap cse{deep}")
    assert "reconcile-unrealized-casts" in shown(":trace")


def editor(tmp_path, monkeypatch, old, new):
    script = tmp_path / "editor.py"
    script.write_text(
        f"import pathlib, sys\np = pathlib.Path(sys.argv[1])\np.write_text(p.read_text().replace({old!r}, {new!r}))"
    )
    monkeypatch.setenv("VISUAL", f"{sys.executable} -S {script}")


def test_an_edit_becomes_a_stage(gap, shown, tmp_path, monkeypatch):
    gap.execute(":lower @gap to linalg")
    editor(tmp_path, monkeypatch, "nothing", "")
    assert shown(":edit") == "nothing was changed"
    editor(tmp_path, monkeypatch, "subf", "addf")
    assert "+     %0 = arith.addf" in shown(":edit")
    assert "stage 2, `edit`, is the first that differs" in shown(":lower to memref\n:bisect")


def test_a_refused_edit_is_opened_again(gap, shown, tmp_path, monkeypatch):
    gap.execute(":pass @gap cse")
    editor(tmp_path, monkeypatch, "arith.subf", "arith.mullf")
    report = shown(":edit")
    assert report.startswith("your text is kept")
    assert ":2 | %d = arith.mullf" in report
    editor(tmp_path, monkeypatch, "mullf", "mulf")
    assert "+   %d = arith.mulf" in shown(":edit")
    monkeypatch.setenv("VISUAL", "false")
    assert "the editor `false` ended with status 1" in shown(":edit")
    monkeypatch.delenv("VISUAL")
    monkeypatch.delenv("EDITOR", raising=False)
    assert "no editor is set" in shown(":edit")


def test_a_notebook_edits_in_a_new_cell(gap, shown, monkeypatch):
    cells = []
    monkeypatch.setattr(interpreter_of(gap).console, "new_cell", cells.append)
    gap.execute(":lower @gap to linalg\n:edit")
    assert "In[1]:9 | %r = linalg.generix" in shown(cells[0].replace("%r = linalg.generic", "%r = linalg.generix"))
    assert "2 edit" in shown(cells[0].replace("absf", "exp"))
    assert "In[1]:11 |     %0 = math.exp" in shown(":origin")


def test_origins_go_both_ways(gap, shown, tmp_path):
    (tmp_path / "f.mlir").write_text(
        "func.func @f(%t: f32) -> f32 {\n %e = math.exp %t : f32\n %n = arith.negf %e : f32\n return %n : f32\n}"
    )
    gap.execute(f":load {tmp_path / 'f.mlir'}\n:lower @f")
    [negation] = [line for line in shown(":origin").split("\n") if "llvm.fneg" in line]
    assert "f.mlir:3 | " in negation
    for wanted in ("2", "f.mlir:2", "%e"):
        report = shown(f":origin {wanted}")
        assert "f.mlir:2 | %e = math.exp %t : f32\n" in report
        assert "llvm.intr.exp" in report
        assert "llvm.fneg" not in report


def test_a_line_may_leave_nothing_behind(session, shown):
    shown("func.func @f(%x: f32) {\n %dead = math.exp %x\n return %x\n}\n:canonicalize @f")
    assert shown(":origin 2").endswith("no op of this stage comes from it")


def test_inlined_ops_have_both_places(session):
    session.execute("func.func @g(%x: f32) {\n %e = math.exp %x\n return %e\n}")
    session.execute("func.func @f(%x: f32) {\n\n %r = func.call @g(%x)\n return %r\n}")
    origins = session.apply("inline", "@f").stages[1].origins()
    assert sorted([line for _, line in places] for text, places in origins if "math.exp" in text) == [[2], [2, 3]]


def test_long_ir_is_folded(session, shown):
    chain = "\n".join(f"%v{at + 1} = math.exp %v{at} : f32" for at in range(300))
    session.execute(f"func.func @f(%v0: f32) -> f32 {{\n{chain}\nreturn %v300 : f32\n}}\n:lower @f")
    for command in (":stage", ":diff 0", ":origin", ":emit llvm"):
        assert shown(command).endswith("more lines; add `all` to see them")
        assert "more lines" not in shown(f"{command} all")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (":step 9", "there is no stage 9"),
        (":step b3", "there is no branch `b3`"),
        (":step inptu", "did you mean `input`?"),
        (":name b2", "a stage cannot be named `b2`"),
        (":diff 0 1 2", "cannot read the arguments of `:diff`"),
        (":origin 99", "no op of this trace comes from a line 99"),
        (":origin %nope", "neither this stage nor the input has a `%nope`"),
        (":reset\n:step", "there is no trace"),
    ],
)
def test_mistakes_in_walking(gap, shown, command, message):
    gap.execute(":pass @gap cse")
    assert message in shown(command)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda session: session.stage(3), "a target cannot be a `int`"),
        (lambda session: session.apply(["cse"]), "a pipeline must be a `str`"),
        (lambda session: session.stage().diff(0), "a stage can only be compared with another"),
        (lambda session: session.stage().graph("png"), "cannot draw a graph as `png`"),
    ],
)
def test_mistakes_in_calls(gap, call, message):
    with pytest.raises(imlir.Error, match=message):
        call(gap)


def test_a_fast_lowering_has_tuning_stages(gap, shown):
    assert "fast-" in shown(":lower @gap to loops fast")
    assert "fast-" not in shown(":lower @gap to loops")
    assert gap.lower("@gap", to="loops", fast=True).bisect() is None
