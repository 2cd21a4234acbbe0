"""Types that are left out, and literal indices."""

import re
from pathlib import Path

import numpy as np
import pytest

import imlir

TYPED = Path(__file__).with_name("every_dialect.mlir").read_text()


def without_types(line):
    if not line.startswith("  "):
        return re.sub(r" -> .* \{$", " {", line)
    line = re.sub(r" -> \(\w+\) \{$| : \(f32\) -> f32 \{$", " {", line)
    line = re.sub(r"((?:ins|outs|\^done)\([^:()]*) : [^()]*\)", r"\1)", line)
    return re.sub(r"(?:\) -> tensor\S*$)", ")", re.sub(r" : (?![^{]*\}).*", "", line))


def test_deleting_the_types_builds_the_same_ir(session):
    session.execute(TYPED)
    expected = session.text()
    session.reset()
    short = "\n".join(line if "global " in line[:15] else without_types(line) for line in TYPED.split("\n"))
    assert not re.search(r"(?m)^  (?!\^).*(f32|i1)\b", short)
    session.execute(short)
    assert session.text() == expected


def test_the_short_text_reads_back_to_the_same_ir(session):
    session.execute(TYPED)
    expected, short = session.text(), session.text(short=True)
    assert "%sum = arith.addf %a, %a\n" in short and "linalg.fill ins(%x) outs(%c)\n" in short
    session.reset()
    session.execute(short)
    assert session.text() == expected


@pytest.mark.parametrize(
    ("statement", "type_"),
    [
        ('%r = "stablehlo.transpose"(%t) {permutation = array<i64: 1, 0>}', "tensor<3x2xf32>"),
        ('%r = "arith.cmpi"(%n, %n) <{predicate = 2}>', "i1"),
        ("%r = arith.extsi %n :: i64", "i64"),
        ('%r = "arith.sitofp"(%n) :: f16', "f16"),
        ("%r = tensor.cast %t :: tensor<?x?xf32>", "tensor<?x?xf32>"),
        ("%r = stablehlo.reshape %t :: tensor<6xf32>", "tensor<6xf32>"),
        ("%r = vector.broadcast %n :: vector<4xi32>", "vector<4xi32>"),
        ("%r = tensor.from_elements %n, %n :: tensor<2xi32>", "tensor<2xi32>"),
        ("%r = tensor.extract %t[1, 2]", "f32"),
    ],
)
def test_a_form_holds_at_top_level_and_in_regions(session, statement, type_):
    session.execute(f"%t : tensor<2x3xf32>\n%n : i32\n{statement}")
    inner = f"%out = scf.execute_region {{\n{statement}\nscf.yield %r\n}}"
    session.execute(f"func.func @f(%t: tensor<2x3xf32>, %n: i32) {{\n{inner}\nreturn %out\n}}")
    assert str(session["r"].type) == str(session["@f"].type.results[0]) == type_


def test_a_function_may_call_one_below_it(session):
    session.execute("func.func @f(%x: f32) {\n%y = func.call @g(%x)\nreturn %y\n}\nfunc.func @g(%x: f32) { return %x }")
    assert session["@f"](2) == 2


@pytest.mark.parametrize(
    ("cell", "fix"),
    [
        ("%w = arith.extsi %n", "write `%w = arith.extsi %n :: <type>`"),
        ("func.func @f(%n: i32) {\n  %w = arith.sitofp %n\n  return\n}", "write `%w = arith.sitofp %n :: <type>`"),
        ("%e = tensor.empty()", "write `%e = tensor.empty() :: <type>`"),
        ("func.func @f(%n: i32) {\n  %r = func.call @f(%n)\n  return %r\n}", "write `-> <type>` after its arguments"),
    ],
)
def test_a_type_that_does_not_follow_is_never_guessed(session, refusal, cell, fix):
    session.execute("%n : i32")
    assert fix in refusal(cell, imlir.MissingResultType)


def test_a_given_type_must_fit(session, refusal):
    session.execute("%n : i32")
    assert "i32" in refusal("%s = arith.addi %n, %n :: i64")
    assert "`i6x` is not a type" in refusal("%s = arith.extsi %n :: i6x")
    assert "has 1 result here, but 2 names are given" in refusal("%s, %t = arith.addi %n, %n")


def test_literal_indices_mix_with_values(session):
    session.execute(
        """
%t = ${np.arange(6).reshape(2, 3)}
%m = ${np.zeros((2, 2), int)} :: memref<2x2xi64>
%i = arith.constant 1 : index
%e = tensor.extract %t[%i, 2]
%u = tensor.insert %e into %t[0, %i]
memref.store %e, %m[1, 0]
%back = memref.load %m[%i, 0]
"""
    )
    assert (int(session["back"]), np.asarray(session["u"])[0].tolist()) == (5, [0, 5, 2])


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        ("0, 3", "index 3 is out of bounds for dimension 1 of `%t`, whose size is 3"),
        ("-1, 0", "index -1 is out of bounds for dimension 0"),
        ("0", "1 index is given: dimension 1 has none"),
        ("0, 0, 0", "there is no dimension 2"),
    ],
)
def test_wrong_literal_indices(session, refusal, indices, message):
    session.execute("%t : tensor<?x3xf32>")
    assert message in refusal(f"%e = tensor.extract %t[{indices}]")


def test_a_function_holds_one_constant_for_each_index(session):
    extracts = "\n".join(f"%e{n} = tensor.extract %t[{n % 5}]" for n in range(50))
    session.execute(f"func.func @f(%t: tensor<?xf32>, %c: i1) {{\nscf.if %c {{\n{extracts}\n}}\n{extracts}\nreturn\n}}")
    assert session.text().count("arith.constant") == 5
    assert "tensor.extract %t[4]" in session.text(short=True)


def test_extracts_canonicalize(session):
    session.execute(
        """
func.func @f(%t: tensor<?x?xf32>) {
  %table = arith.constant dense<[10, 20]> : tensor<2xi32>
  %item = tensor.extract %table[1]
  %shape = shape.shape_of %t
  %size = tensor.extract %shape[1]
  return %item, %size
}"""
    )
    text = session.apply("canonicalize", "@f").stages[-1].text
    assert "arith.constant 20 : i32" in text and "tensor.dim %t" in text and "tensor.extract" not in text
