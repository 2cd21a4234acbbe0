"""`$` in MLIR, and `%x` in Python."""

import copy
import pickle

import ml_dtypes
import numpy as np
import pytest

import imlir
from imlir import Typespec


@pytest.mark.parametrize(
    ("python", "type_", "expected"),
    [
        ("0.1", "f64", 0.1),
        ("1e-7", "f32", np.float32(1e-7)),
        ("3", "f32", 3.0),
        ("4.0", "i32", 4),
        ("-2**63", "i64", -(2**63)),
        ("True", "i1", True),
        ("float('inf')", "f16", np.inf),
        ("float('nan')", "f32", np.nan),
        ("[1, 2]", "tensor<2xf32>", [1.0, 2.0]),
    ],
)
def test_a_number_is_spelled_for_the_type_that_it_lands_in(session, python, type_, expected):
    session.execute(f"n = {python}\n%x = arith.constant $n : {type_}")
    np.testing.assert_array_equal(session["x"], expected)


def test_a_number_lands_in_an_alias(session):
    session.execute("k = 3\n!real = f32\n!row = tensor<2x!real>\n%x = arith.constant $k : !real")
    session.execute("func.func @f() {\n  %t = arith.constant dense<$k> : !row\n  return %t\n}")
    assert (float(session["x"]), session["@f"]().tolist()) == (3, [3, 3])


def test_a_fraction_is_no_integer(refusal):
    assert "`1.5` is not a whole number" in refusal("%x = arith.constant ${1.5} : i32")


def test_insertions_in_shapes_names_and_types(session):
    session.execute(
        """
n, spec, op = 3, Typespec("i8", (2, None)), "arith.muli"
%e = tensor.empty() : tensor<${n}x${n + 1}xf32>
%input : $spec
for i in range(2):
    %v${i} = arith.constant ${i + 2} : i32
%p = $op %v0, %v1
"""
    )
    assert str(session["e"].type) == "tensor<3x4xf32>"
    assert str(session["input"].type) == "tensor<2x?xi8>"
    assert int(session["p"]) == 6


def test_a_dollar_is_left_alone_in_strings_comments_and_names(session, capsys):
    session.execute('%a$b = arith.constant 1 : i32 // $nothing\nvector.print str "$cost\\n"')
    assert "a$b" in session
    assert capsys.readouterr().out == "$cost\n"


def test_an_array_is_a_snapshot(session):
    array = session.namespace["array"] = np.float32([1, 2])
    session.execute("%t = $array\n%m = $array :: memref<2xf32>\n%s = ${array[1]}")
    array[:] = 0
    assert [str(session[name].type) for name in "tms"] == ["tensor<2xf32>", "memref<2xf32>", "f32"]
    assert [np.asarray(session[name]).tolist() for name in "tms"] == [[1, 2], [1, 2], 2]


def test_a_value_is_an_operand(session):
    session.execute("%a = arith.constant 2 : i32\nheld = %a\n%a = arith.constant 5 : i32\n%b = arith.muli $held, %a")
    assert int(session["b"]) == 10


def test_percent_stays_modulo_and_formatting(session):
    session.execute("%b = arith.constant 1 : i32\nb = 4\nseen = 7 %b, 7%b, '%d' %b, int(%b), [%b][0].typespec.dtype")
    assert session.namespace["seen"] == (3, 3, "4", 1, "i32")


def test_the_results_of_one_name(session):
    session.execute("%x = arith.constant -1 : i8\n%r:2 = arith.addui_extended %x, %x\nboth, carry = %r, %r#1")
    assert [np.asarray(value).item() for value in session.namespace["both"]] == [-2, True]
    assert session.namespace["carry"] == session["r#1"]


def test_names_in_a_python_function_are_local(session):
    session.execute(
        """
%x = arith.constant 3 : i32
%k = arith.constant 10 : i32
def scaled(p):
    %x = arith.muli $p, %k
    return %x
y = scaled(%x)
"""
    )
    assert (int(session.namespace["y"]), int(session["x"])) == (30, 3)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("%x = arith.constant $nobody : i32", "there is no Python variable `nobody`"),
        ("%x = arith.constant ${object()} : i32", "a Python `object` has no MLIR spelling"),
        ("%x = arith.constant ${1 +} : i32", "`1 +` is not a Python expression"),
        ("%x = ${3}", "write `%x = ${3} :: <type>`"),
        ("%x = ${np.zeros(3)} :: tensor<3xf32>", "must be `tensor<3xf32>`, but is `tensor<3xf64>`"),
        ("%x = ${np.array(['a'])}", "no element type"),
        ("print(%nobody)", "undefined value `%nobody`"),
        ("!ls", "magics and shell escapes need IPython"),
    ],
)
def test_bad_insertions(refusal, cell, message):
    said = refusal(cell)
    assert message in said
    assert f":1 | {cell}" in said


def test_python_exceptions_pass_through_and_name_the_typed_line(session):
    with pytest.raises(ZeroDivisionError) as raised:
        session.execute("%a = arith.constant 1 :\n  i32\n1 / 0")
    assert raised.traceback[-1].lineno + 1 == 3
    assert "a" in session


def test_execute_prints_only_what_the_cell_does(session, capsys):
    session.execute("%a = arith.constant 1 : i32\n%a\n:values\nprint('mine')\n2 + 2")
    assert capsys.readouterr().out == "mine\n"


def test_a_typespec_is_a_plain_value():
    spec = Typespec("f32", [2, None])
    assert pickle.loads(pickle.dumps(spec)) == copy.copy(spec) == Typespec(np.float32, (2, None))
    assert len({spec, Typespec("f32", (2, None))}) == 1
    assert [str(Typespec("f32", shape)) for shape in ((2, None), (), None)] == [
        "tensor<2x?xf32>",
        "tensor<f32>",
        "tensor<*xf32>",
    ]
    assert Typespec.of(np.zeros(3, ml_dtypes.bfloat16)) == Typespec("bf16", (3,))
    with pytest.raises(AttributeError):
        spec.dtype = "f64"


@pytest.mark.parametrize(("dtype", "shape", "message"), [("f32", (-1,), "negative"), ("real", (), "element type")])
def test_bad_typespecs(dtype, shape, message):
    with pytest.raises(imlir.Error, match=message):
        Typespec(dtype, shape)


def test_an_array_or_an_infinity_as_an_attribute(session):
    session.execute("""
memref.global @g : memref<2xf32> = ${np.int32([1, 2])}
%m = memref.get_global @g
%c = arith.constant {table = ${np.int8([3, 4])}, most = ${np.inf}} 1 : i32""")
    assert np.asarray(session["m"]).tolist() == [1, 2]
    assert "most = 0x7FF0000000000000 : f64, table = dense<[3, 4]> : tensor<2xi8>" in session.text()


def test_names_and_groups_in_one_list_of_results(shown):
    cell = "%i = arith.constant 1 : i8\n%a, %b:2 = scf.execute_region {\n  scf.yield %i, %i, %i\n}"
    assert [line.split()[0] for line in shown(cell).splitlines()] == ["%i", "%a", "%b#0", "%b#1"]
