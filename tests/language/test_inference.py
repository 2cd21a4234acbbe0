"""`session.infer` and `session.op`."""

import numpy as np
import pytest

import imlir
from imlir import Typespec

DYNAMIC = -(2**63)


def sliced(offsets, sizes, strides, dynamic=0):
    lists = {"static_offsets": offsets, "static_sizes": sizes, "static_strides": strides}
    attributes = {name: f"array<i64: {', '.join(map(str, items))}>" for name, items in lists.items()}
    return attributes | {"operandSegmentSizes": f"array<i32: 1, 0, {dynamic}, 0>"}


CONVOLUTION = {
    "dimension_numbers": "#stablehlo.conv<[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]>",
    "window_strides": "array<i64: 2, 1>",
    "padding": "dense<1> : tensor<2x2xi64>",
    "feature_group_count": "1 : i64",
    "batch_group_count": "1 : i64",
}
BATCHED = "#stablehlo.dot<lhs_batching_dimensions = [0], rhs_batching_dimensions = [0], "
BATCHED += "lhs_contracting_dimensions = [2], rhs_contracting_dimensions = [1]>"


@pytest.mark.parametrize(
    ("name", "operands", "attributes", "results"),
    [
        ("arith.cmpf", ["vector<4xf32>"] * 2, {"predicate": "1 : i64"}, ["vector<4xi1>"]),
        ("tosa.add", ["tensor<2x1xf32>", "tensor<1x3xf32>"], {}, ["tensor<2x3xf32>"]),
        ("tosa.greater", ["tensor<2xf32>"] * 2, {}, ["tensor<2xi1>"]),
        ("linalg.add", ["tensor<?xf32>"] * 3, {"operandSegmentSizes": "array<i32: 2, 1>"}, ["tensor<?xf32>"]),
        ("linalg.add", ["memref<?xf32>"] * 3, {"operandSegmentSizes": "array<i32: 2, 1>"}, []),
        ("memref.store", ["f32", "memref<f32>"], {}, []),
        (
            "memref.subview",
            ["memref<8x6xf32>"],
            sliced([1, 2], [3, 2], [2, 1]),
            ["memref<3x2xf32, strided<[12, 1], offset: 8>>"],
        ),
        ("tensor.extract_slice", ["tensor<9xi8>", "index"], sliced([0], [DYNAMIC], [1], 1), ["tensor<?xi8>"]),
        ("tensor.concat", ["tensor<2x3xf32>", "tensor<?x3xf32>"], {"dim": "0 : i64"}, ["tensor<?x3xf32>"]),
        ("tensor.collapse_shape", ["tensor<2x3x4xf32>"], {"reassociation": "[[0, 1], [2]]"}, ["tensor<6x4xf32>"]),
        ("vector.transpose", ["vector<2x3xf32>"], {"permutation": "array<i64: 1, 0>"}, ["vector<3x2xf32>"]),
        ("vector.reduction", ["vector<4xi32>"], {"kind": "#vector.kind<add>"}, ["i32"]),
        (
            "stablehlo.dot_general",
            ["tensor<5x2x3xf32>", "tensor<5x3x4xf32>"],
            {"dot_dimension_numbers": BATCHED},
            ["tensor<5x2x4xf32>"],
        ),
        ("stablehlo.convolution", ["tensor<1x8x8x3xf32>", "tensor<3x3x3x4xf32>"], CONVOLUTION, ["tensor<1x4x8x4xf32>"]),
    ],
)
def test_types_that_follow(session, name, operands, attributes, results):
    assert list(map(str, session.infer(name, operands, attributes))) == results
    assert session.text().split() == ["module", "{", "}"]


@pytest.mark.parametrize(
    ("name", "operands"),
    [
        ("arith.truncf", ["f64"]),
        ("tensor.cast", ["tensor<2xf32>"]),
        ("memref.alloc", []),
        ("vector.broadcast", ["f32"]),
        ("stablehlo.reshape", ["tensor<6xf32>"]),
        ("stablehlo.convert", ["tensor<6xf32>"]),
        ("tosa.cast", ["tensor<6xf32>"]),
    ],
)
def test_types_that_do_not_follow(session, name, operands):
    with pytest.raises(imlir.MissingResultType, match=name):
        session.infer(name, operands, {})


@pytest.mark.parametrize(
    ("name", "operands", "message"),
    [
        ("arith.adf", ["f32", "f32"], "did you mean `arith.addf`"),
        ("arith.addf", ["f33"], "expected"),
        ("tensor.extract", ["f32"], "tensor.extract"),
        ("stablehlo.transpose", ["tensor<2xf32>"], "permutation"),
    ],
)
def test_questions_that_make_no_sense(session, name, operands, message):
    with pytest.raises(imlir.Error, match=message):
        session.infer(name, operands, {})


def test_a_user_adds_a_rule(fresh_session):
    @fresh_session.define_type_rule("arith.ext?i")
    def twice_as_wide(op):
        return [f"i{2 * int(op.operand_types[0][1:])}"]

    fresh_session.execute("%n = arith.constant 1 : i16\n%w = arith.extsi %n")
    assert str(fresh_session["w"].type) == "i32"


def test_op_gives_a_value_a_tuple_or_nothing(session, capsys):
    one = session.op("arith.constant", [], {"value": "255 : i8"})
    total, carry = session.op("arith.addui_extended", [one, one])
    assert session.op("vector.print", [total]) is None
    assert (np.asarray(carry), capsys.readouterr().out) == (True, "-2\n")


def test_op_takes_objects_and_properties(session):
    data = np.arange(6, dtype=np.float32)
    matrix = session.op("stablehlo.reshape", [data], result_types=[Typespec("f32", (2, 3))])
    turned = imlir.op("stablehlo.transpose", [matrix], properties={"permutation": "array<i64: 1, 0>"})
    product = session.op("linalg.matmul", [matrix, turned, np.zeros((2, 2), np.float32)])
    np.testing.assert_array_equal(product, data.reshape(2, 3) @ data.reshape(2, 3).T)


def test_op_takes_operand_segments(session):
    size = session.op("arith.constant", [], {"value": "3 : index"})
    assert np.asarray(session.op("memref.alloc", [[size], []], result_types=["memref<?xf32>"])).shape == (3,)


@pytest.mark.parametrize(
    "body",
    [
        "^bb0(%i, %acc):\n %next = arith.addi %acc, %i\n scf.yield %next",
        lambda i, acc: imlir.op("arith.addi", [acc, i]),
    ],
)
def test_op_takes_regions_as_text_or_python(session, body):
    zero, five, one = (session.op("arith.constant", [], {"value": f"{n} : index"}) for n in (0, 5, 1))
    assert int(session.op("scf.for", [zero, five, one, zero], regions=[body])) == 10


def test_op_takes_successors(session):
    session.namespace["jump"] = lambda value: imlir.op("cf.br", [value], successors=["^next"])
    session.execute("func.func @f(%x: i32) -> i32 {\n  $jump(%x)\n^next(%y: i32):\n  return %y\n}")
    assert session["@f"](4) == 4


def test_an_error_in_op_points_at_the_python_line(session):
    with pytest.raises(imlir.Error, match=r"a Python `int` has no MLIR type\n.*test_inference.py:\d+ \| session.op"):
        session.op("arith.addi", [1, 2])
