"""The names and the origins of the ops that passes make."""

import re

import pytest

LAYER = """
func.func @f(%a: tensor<8x8xf32>, %c: tensor<8x8xf32>) {
  %m = linalg.matmul ins(%a, %a) outs(%c)
  %two = arith.constant dense<2.0> : tensor<8x8xf32>
  %t = arith.mulf %m, %two
  %r = arith.addf %t, %m
  return %r
}"""
LOOPS = """
func.func @f(%x: memref<?xf32>, %n: index, %b: i1) {
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1 : index
  %total = scf.for %i = %one to %n step %one iter_args(%sum = %zero) -> f32 {
    %v = memref.load %x[%i]
    %next = arith.addf %sum, %v
    scf.yield %next
  }
  linalg.fill ins(%total : f32) outs(%x : memref<?xf32>)
  %chosen = scf.if %b -> f32 {
    scf.yield %total
  } else {
    scf.yield %zero
  }
  return %chosen
}"""
HLO = """
func.func @f(%a: tensor<4x8xf32>, %w: tensor<8x4xf32>) {
  %d = stablehlo.dot_general %a, %w, contracting_dims = [1] x [0] : (tensor<4x8xf32>, tensor<8x4xf32>) -> tensor<4x4xf32>
  %e = stablehlo.exponential %d : tensor<4x4xf32>
  return %e, %d
}"""  # noqa: E501
VECTORS = """
func.func @f(%m: memref<2x4xf32>, %p: f32) {
  %c0 = arith.constant 0 : index
  %v = vector.transfer_read %m[%c0, %c0], %p : memref<2x4xf32>, vector<2x4xf32>
  %s = vector.multi_reduction <add>, %v, %p [0, 1] : vector<2x4xf32> to f32
  return %s
}"""


def definers(text, name):
    return re.findall(rf"%{name}(?:_\d+)? = ([\w.]+)", text)


@pytest.mark.parametrize(
    ("program", "level", "name", "op"),
    [
        (LAYER, "linalg", "t", "linalg.generic"),
        (LAYER, "linalg", "two", "arith.constant"),
        (LAYER, "loops", "t", "memref.alloc"),
        (LAYER, "loops", "m", None),
        (LAYER, "llvm", "a", "llvm.insertvalue"),
        (LOOPS, "cf", "total", None),
        (LOOPS, "llvm", "v", "llvm.load"),
        (HLO, "linalg", "d", "linalg.matmul"),
        (HLO, "loops", "d", "memref.alloc"),
        (VECTORS, "cf", "v", "memref.load"),
        (VECTORS, "cf", "s", "vector.reduction"),
    ],
    ids=lambda value: "" if "func.func" in str(value) else str(value),
)
def test_a_name_stays_with_the_value_that_replaces_the_users(session, program, level, name, op):
    session.execute(program)
    assert definers(session.lower("@f", level).stages[-1].text, name) == [op] * bool(op)


def test_new_values_get_plain_names(session):
    session.execute(LAYER)
    text = session.lower("@f", "loops").stages[-1].text
    assert re.findall(r"scf.for (%\w+) = %c0 to %c8 step %c1", text)[:3] == ["%i", "%j", "%k"]
    assert re.search(r"%\d = memref.load %a\[%i, %k\]", text)
    assert "(%a_allocated: !llvm.ptr, %a_aligned: !llvm.ptr, %a_offset: i64, %a_size0: i64" in (
        session.lower("@f").stages[-1].text
    )


def test_a_new_counter_leaves_the_users_names_alone(session):
    session.execute(LOOPS)
    assert re.findall(r"scf.for (%\w+)", session.lower("@f", "loops").stages[-1].text) == ["%i", "%j"]
    text = session.lower("@f", "cf").stages[-1].text
    assert re.findall(r"\^bb\d+\((.*)\):", text) == ["%i: index, %sum: f32", "%j: index", "%chosen: f32"]


def test_a_cast_does_not_take_the_name_of_what_it_casts(session):
    session.execute(LOOPS)
    assert definers(session.apply("convert-arith-to-llvm", "@f").stages[-1].text, "one") == ["llvm.mlir.constant"]


@pytest.mark.parametrize(
    ("program", "fast"),
    [(LAYER, False), (LAYER, True), (LOOPS, False), (HLO, False), (VECTORS, False)],
    ids=["linalg", "tuned", "scf", "stablehlo", "vector"],
)
def test_every_op_has_an_origin_and_the_input_reads_as_it_was_typed(session, program, fast):
    session.execute(program)
    stages = session.lower("@f", fast=fast).stages
    assert stages[0].text == session.text("@f")
    for stage in stages[-1:] if fast else stages:
        lost = [text for text, places in stage.origins() if not places]
        assert [text for text in lost if not text.strip().startswith(("}", "^", "#"))] == []


def test_the_arithmetic_of_a_named_op_comes_from_its_line(session):
    session.execute(LAYER.lstrip())
    origins = session.lower("@f", "loops").stages[-1].origins()
    lines = [[line for _, line in places] for text, places in origins if re.search(r"arith\.(mul|add)f", text)]
    assert lines == [[2], [2], [4], [5]]
