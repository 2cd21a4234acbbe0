import pytest

import imlir
from imlir.lowering import pipelines
from imlir.lowering.pipelines import Step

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
