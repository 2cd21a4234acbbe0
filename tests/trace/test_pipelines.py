import pytest

import imlir
from imlir.shared.syntax import pipelines
from imlir.shared.syntax.pipelines import Step

TILE = """
func.func @mm(%a: tensor<8x8xf32>, %b: tensor<8x8xf32>, %c: tensor<8x8xf32>) {
  %m = linalg.matmul ins(%a, %b) outs(%c)
  return %m
}
module attributes {transform.with_named_sequence} {
  transform.named_sequence @tile(%root: !transform.any_op {transform.readonly}) {
    %m = transform.structured.match ops{["linalg.matmul"]} in %root : (!transform.any_op) -> !transform.any_op
    %t, %l = transform.structured.tile_using_for %m tile_sizes [4]
      : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    transform.yield
  }
}
""".lstrip()


@pytest.mark.parametrize(
    "text",
    [
        "canonicalize{top-down=false}, cse",
        "canonicalize{top-down=false} cse",
        '--canonicalize="top-down=false" -cse',
        "builtin.module(canonicalize{top-down=false},cse)",
        "--pass-pipeline='builtin.module(canonicalize{top-down=false}, cse)'",
        "// RUN: mlir-opt %s -split-input-file --canonicalize=top-down=false \\\n// RUN: -cse | FileCheck %s --dump",
        "// RUN: mlir-opt-22 %s -canonicalize=top-down=false | mlir-opt -cse -o %t | mlir-runner -e main",
    ],
)
def test_a_pipeline_may_be_written_in_many_ways(text):
    assert pipelines.parse(text) == [Step("canonicalize", "top-down=false"), Step("cse")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("func.func(cse", "lacks the `\\)` of `func.func\\(`"),
        ("cse{a", "lack their `}`"),
        ("cse, !", "expected the name of a pass at `!`"),
        ("--cse='a", "no closing quotation"),
        ("any(" * 40, "32 deep at most"),
    ],
)
def test_a_pipeline_that_cannot_be_read(text, message):
    with pytest.raises(imlir.Error, match=message):
        pipelines.parse(text)


def test_a_pasted_run_line_keeps_its_later_lines(gap, shown):
    report = shown(":pass @gap // RUN: mlir-opt %s -cse \\\n// RUN:   -convert-elementwise-to-linalg | FileCheck %s")
    assert "2 convert-elementwise-to-linalg" in report


def test_a_traces_pipeline_repeats_it(gap):
    trace = gap.apply("linalg-fold-unit-extent-dims, convert-elementwise-to-linalg, sparsifier", "@gap")
    assert gap.apply(trace.pipeline, "@gap").stages[-1].text == trace.stages[-1].text
    assert "llvm.func @gap" in trace.stages[-1].text


def test_a_sequence_is_a_stage(session, shown):
    session.execute(TILE)
    assert "applies `@tile`" in shown(":transform @mm @tile")
    assert "tensor<4x8xf32>" in shown(":stage")
    trace = session.stage("@mm").transform("@tile")
    assert trace.bisect() is None
    assert session.apply(trace.pipeline, "@mm").stages[-1].text == trace.stages[-1].text


def test_lowering_drops_the_scripts(session):
    session.execute(TILE)
    trace = session.apply("transform-interpreter{entry-point=tile}").stages[-1].lower()
    assert "transform.named_sequence" not in trace.stages[-1].text
    assert trace.bisect() is None


def test_a_failing_sequence_points_at_its_line(session, shown):
    session.execute(TILE.replace('"linalg.matmul"', '"func.return"'))
    report = shown(":transform @mm @tile")
    assert "the sequence `@tile` failed" in report
    assert "]:8 | %t, %l = transform.structured.tile_using_for" in report
    assert "did you mean `@tile`?" in shown(":transform @mm @tilt")


def test_suggestions_are_the_passes_that_change_something(gap, swap, shown):
    found = gap.stage("@gap").suggest()
    assert found["convert-elementwise-to-linalg"] == "linalg 0 -> 4"
    assert not {"cse", "swap", "lower-affine"} & found.keys()
    assert "convert-linalg-to-loops" in shown(":lower @gap to memref\n:suggest")


def test_suggesting_for_a_target_starts_a_trace(gap, shown):
    gap.execute("func.func @other() {\n return\n}\n:suggest @gap")
    assert "@other" not in shown(":canonicalize")


def test_an_upstream_pass_that_leaves_invalid_ir_fails(session):
    session.execute("func.func @f(%t: tensor<6xi32>) {\n %m = arith.muli %t, %t\n return %m\n}")
    with pytest.raises(imlir.Error, match=r"the pass `convert-arith-to-spirv` failed: `spirv\.IMul`") as raised:
        session.apply("cse, convert-arith-to-spirv", "@f")
    assert [stage.name for stage in raised.value.trace.stages] == ["input", "cse"]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("./build/bin/mlir-opt in.mlir --cse -o out.mlir", ["in.mlir", "-o out.mlir"]),
        ("$ mlir-opt-22 --cse --mlir-print-ir-after canonicalize", ["--mlir-print-ir-after canonicalize"]),
        ("--cse -split-input-file --verify-diagnostics=all", ["-split-input-file", "--verify-diagnostics=all"]),
        ("--cse top-down=false > out.txt", ["top-down=false", "out.txt"]),
        ("// RUN: mlir-opt %s -cse 2>&1|FileCheck %s --check-prefix=A", []),
        ("// RUN: mlir-opt %s -cse | mlir-runner -e main | FileCheck %s", ["mlir-runner -e main"]),
        ("// RUN: mlir-opt %s -cse | FileCheck %s\r\n// RUN: mlir-opt %s -inline", ["mlir-opt %s -inline"]),
        ("// RUN: mlir-opt %s -cse && mlir-opt %s -inline | mlir-opt -sccp", ["mlir-opt %s -inline", "mlir-opt -sccp"]),
        ("// RUN: mlir-opt %s -o %t\n// RUN: mlir-opt %t -cse", ["-o %t"]),
        ("// RUN: not mlir-opt %s -cse\n// CHECK: func", ["// CHECK: func", "not"]),
    ],
)
def test_what_is_not_acted_on_is_named(text, named):
    reading = pipelines.read(text)
    assert reading.steps == [Step("cse")]
    assert [note.split("`")[1] for note in reading.notes] == named


@pytest.mark.parametrize(
    ("text", "program"),
    [
        ("// RUN: heir-opt %s --cse | FileCheck %s", "heir-opt"),
        ("torch-mlir-opt --cse", "torch-mlir-opt"),
        ("/opt/mlir-opt/bin/mine --cse", "/opt/mlir-opt/bin/mine"),
        ("iree-compile model.mlir --cse", "iree-compile"),
        ("mlir-opt --cse | circt-opt --cse", "circt-opt"),
        ("// RUN: mlir-opt %s --cse | sed s/a/b/ | mlir-opt --inline", "sed"),
        ("// RUN: mlir-opt %s --cse\n// RUN: %my-opt %s", "%my-opt"),
        ("// RUN: mlir-translate %s --import-llvm | mlir-opt --cse", "mlir-translate"),
    ],
)
def test_another_program_is_not_taken_for_ours(gap, text, program):
    with pytest.raises(imlir.Error, match=f"this command runs `{program}`"):
        gap.apply(text, "@gap")


def test_notes_reach_commands_and_python(gap, shown):
    assert "note: `--mlir-timing` is not acted on\n" in shown(":pass @gap mlir-opt --cse --mlir-timing")
    with pytest.warns(UserWarning, match="`--mlir-timing` is not acted on") as said:
        gap.apply("mlir-opt --cse --mlir-timing", "@gap")
    assert said[0].filename == __file__


@pytest.mark.parametrize("name", ["verify-shapes", "mlir-mine", "my-opt", "My_pass"])
def test_a_pass_may_be_named_like_a_flag_or_a_program(gap, define_pass, name):
    define_pass(name, [], print)
    for text in (f"{name} cse", f"--{name} --cse", f"mlir-opt {name} cse"):
        assert [stage.name for stage in gap.apply(text, "@gap").stages] == ["input", name, "cse"]


def test_nesting_that_cannot_be_followed_is_named(gap, define_pass, shown):
    define_pass("mine", [], print)
    assert "note: `mine` cannot be nested under `gpu.module`" in shown(":pass @gap gpu.module(mine)")
    with pytest.warns(UserWarning, match=r"`one-shot-bufferize` cannot be nested under `func\.func`"):
        trace = gap.apply("convert-elementwise-to-linalg, func.func(one-shot-bufferize)", "@gap")
    assert "memref.alloc" in trace.stages[-1].text


def test_options_for_a_pass_that_has_none_are_refused(gap):
    with pytest.raises(imlir.Error, match="`rank-specialize` takes no options, but was given `most=2`"):
        gap.apply("rank-specialize{most=2}", "@gap")


@pytest.mark.parametrize("subject", ["%m", "%root"])
def test_the_headline_of_a_failed_transform_op_is_its_reason(session, shown, subject):
    remark = f'transform.debug.emit_remark_at {subject}, "here" : !transform.any_op\n'
    session.execute(TILE.replace('"linalg.matmul"', '"func.return"').replace("%t, %l", f"{remark}%t, %l"))
    report = shown(":transform @mm @tile")
    assert "the sequence `@tile` failed: only ops implementing TilingInterface are supported" in report
    assert "note: target op" in report


def test_the_remarks_of_a_pass_are_shown(session, shown):
    remark = 'transform.debug.emit_remark_at %m, "here" : !transform.any_op\n'
    session.execute(TILE.replace("%t, %l", f"{remark}%t, %l"))
    assert ":2: here" in shown(":pass transform-interpreter{entry-point=tile disable-expensive-checks}")
