"""What must work with any build of the bindings. `.ci/other-bindings` runs this with LLVM 19's."""

import numpy as np
import pytest

import imlir
from imlir.shared import bindings

PRODUCT = """
func.func @product(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>, %c: tensor<?x?xf32>) {
  %m = linalg.matmul ins(%a, %b) outs(%c)
  %r = math.sqrt %m
  return %r
}"""
only_others = pytest.mark.skipif(bindings.are_default(), reason="the default bindings lack nothing")


def test_building_and_inference(session, shown):
    assert shown("%a = ${np.float32([1, 2])}\n%b = tosa.add %a, %a").endswith("= [2, 4]   (type inferred)")
    assert "did you mean `arith.addf`?" in shown("%c = arith.adf %a, %a")
    assert list(map(str, session.infer("arith.cmpi", ["i8", "i8"], {"predicate": "0 : i64"}))) == ["i1"]


def test_passes_and_stepping(session, shown):
    session.execute(PRODUCT)
    assert "one-shot-bufferize" in shown(":lower @product")
    assert "linalg.generic" in shown(":step 1")
    assert "%r = math.sqrt %m" in shown(":origin")
    passes = "convert-elementwise-to-linalg,one-shot-bufferize{bufferize-function-boundaries},convert-linalg-to-loops"
    assert "scf.for" in shown(f":pass @product {passes}")


def test_runs_with_their_checks(session):
    session.execute(PRODUCT)
    ones = np.ones((4, 4), np.float32)
    np.testing.assert_array_equal(session["@product"](ones, ones, 0 * ones), 2 * ones)
    with pytest.raises(imlir.Error, match="sizes disagree"):
        session["@product"](ones, ones[:3], ones)


def test_bisecting_a_python_pass(fresh_session):
    @fresh_session.define_pass("swap")
    def swap(module):
        subtraction = module.body.operations[0].regions[0].blocks[0].operations[0]
        subtraction.operands[0], subtraction.operands[1] = subtraction.operands[1], subtraction.operands[0]

    fresh_session.execute("func.func @f(%a: i32, %b: i32) {\n%d = arith.subi %a, %b\nreturn %d\n}")
    assert fresh_session.apply("cse,swap,canonicalize", "@f").bisect(5, 3).name == "swap"


@only_others
@pytest.mark.parametrize(
    ("cell", "lacked"),
    [
        ("%c = stablehlo.constant dense<1> : tensor<i32>", "the dialect `stablehlo`"),
        ("irdl.dialect @toy {\n  irdl.type @token\n}", "IRDL"),
        (":pass @product affine-expand-index-ops-as-affine", "the pass `affine-expand-index-ops-as-affine`"),
        (":emit @product llvm", "translate_module_to_llvmir"),
        (":lower @product fast", "tuned path"),
    ],
)
def test_what_they_lack_is_said(session, refusal, cell, lacked):
    session.execute(PRODUCT)
    said = refusal(cell)
    assert "lack" in said and lacked in said
