import importlib.util
import re
import traceback

import numpy as np
import pytest

import imlir
from imlir import intrinsic, library

SQUARE = '''
@intrinsic
def square(x):
    """The product of a float with itself."""
    %t = arith.mulf $x, $x
    return %t
'''


@pytest.fixture
def with_library(session):
    session.execute("from imlir.library import *")


def test_names_inside_do_not_clash_with_the_callers(session):
    session.execute(SQUARE)
    session.execute("""
%t = arith.constant 3.0 : f32
%nine = $square(%t)
func.func @f(%t: f32) {
  %a = $square(%t)
  %b = $square($square(%a))
  %sum = arith.addf %b, %t
  return %sum
}""")
    assert (float(session["t"]), float(session["nine"])) == (3, 9)
    assert session["@f"](2) == 258


def test_arguments_arrive_as_types_values_and_literals(session):
    session.execute("""
@intrinsic
def spy(*given, **named):
    seen.extend([*given, named])
seen = []
%x : i8
$spy(f32, %x, 2, -0.5, "text", [1, 2], flag=true)""")
    assert session.namespace["seen"][1:] == [session["x"], 2, -0.5, "text", [1, 2], {"flag": True}]
    assert isinstance(session.namespace["seen"][0], imlir.ir.F32Type)


def test_another_arity_overloads_and_the_same_one_replaces(session, refusal):
    session.execute("""
@intrinsic
def pick(a): return None
@intrinsic
def pick(a, b, c=None): return c or b
@intrinsic
def pick(a): return a
x, y, z = (imlir.op("arith.constant", [], {"value": n}) for n in range(3))
%one = $pick($x)
%two = $pick($x, $y)
%three = $pick($x, c=$z, b=$y)""")
    assert [int(session[name]) for name in ("one", "two", "three")] == [0, 1, 2]
    assert repr(session.namespace["pick"]) == "<intrinsic pick(a, b, c=None) or pick(a)>"
    assert "cannot call `pick`: no overload takes these arguments" in refusal("$pick()")


def test_a_wrong_call_names_the_signature(session, refusal):
    session.execute(SQUARE)
    assert "missing a required argument: 'x'" in refusal("%y = $square()")
    assert "help: write `square(x)`" in refusal("%y = $square()")


def test_only_a_function_can_be_one():
    with pytest.raises(imlir.Error, match="takes a function, not a `str`"):
        intrinsic("name")


def test_it_can_ask_where_it_is(session):
    sites = []

    @intrinsic
    def where():
        sites.append((intrinsic.site(), imlir.ir.IntegerType.get_signless(7)))

    session.namespace["where"] = where
    session.execute("$where()\nfunc.func @f(%n: index) {\n  scf.for %i = %n to %n step %n {\n $where()\n }\n return\n}")
    (top, type_), (inner, _) = sites
    assert top.block is None
    assert type_.context is top.context
    assert (inner.block.owner, inner.block.parent.owner) == ("scf.for", "func.func")
    assert [str(argument.type) for argument in inner.block.arguments] == ["index"]
    assert inner.location.start_line == 4
    with pytest.raises(imlir.Error, match="only while an intrinsic runs"):
        intrinsic.site()


MODULE = """
import imlir

@imlir.intrinsic
def double(x):
    return imlir.op("arith.addf", [x, x])

@imlir.intrinsic
def repeat(count, x):
    zero, one = (imlir.op("arith.constant", [], {"value": f"{n} : index"}) for n in (0, 1))
    return imlir.op("scf.for", [zero, count, one, x], regions=[lambda i, carried: double(carried)])
"""


@pytest.fixture
def module(tmp_path):
    (tmp_path / "mine.py").write_text(MODULE)
    spec = importlib.util.spec_from_file_location("mine", tmp_path / "mine.py")
    spec.loader.exec_module(loaded := importlib.util.module_from_spec(spec))
    return loaded


def test_one_from_a_module_builds_a_loop_and_calls_another(session, module):
    session.namespace["mine"] = module
    session.execute("func.func @f(%n: index, %x: f32) {\n %r = $mine.repeat(%n, %x)\n return %r\n}")
    assert session["@f"](4, 1.5) == 24


def test_outside_a_session_it_raises_an_error_that_names_it(module, monkeypatch):
    with imlir.Session() as closed:
        pass
    monkeypatch.setattr(imlir.core.core.Core, "active", [])
    with pytest.raises(imlir.Error, match="the intrinsic `double` was called where no IR is being built"):
        module.double(np.float32(1))
    del closed


@pytest.mark.parametrize(
    "cell",
    [
        "%n = arith.constant 1 : index\n%r = $mine.repeat(%n, %n)",
        "func.func @f(%n: index) {\n %r = $mine.repeat(%n, %n)\n return\n}",
        "%n = arith.constant 1 : index\n%r = $mine.double(%n)",
    ],
)
def test_a_bad_op_shows_the_use_and_the_python_line(session, refusal, module, cell):
    session.namespace["mine"] = module
    message = refusal(cell)
    assert "%r = $mine." in message
    assert 'mine.py:6 | return imlir.op("arith.addf", [x, x])' in message


def test_a_use_from_python_is_shown_too(session, refusal):
    session.execute(SQUARE)
    assert "| square(np.int32(1))" in refusal("square(np.int32(1))")


@pytest.mark.parametrize("cell", ["%n : i32\n%r = $square(%n)", "func.func @f(%n: i32) {\n%r = $square(%n)\nreturn\n}"])
def test_a_bad_statement_shows_its_line_and_the_use(session, refusal, cell):
    session.execute(SQUARE)
    message = refusal(cell)
    assert message.count("%t = arith.mulf $x, $x") == message.count("%r = $square(%n)") == 1


def test_a_python_exception_keeps_its_traceback_and_leaves_no_ops(session):
    session.execute("@intrinsic\ndef broken():\n    %c = arith.constant 1 : i32\n    return 1 / 0")
    for cell in ("%r = $broken()", "broken()"):
        with pytest.raises(ZeroDivisionError) as raised:
            session.execute(cell)
        told = "".join(traceback.format_exception(raised.value))
        assert cell in told
        assert "return 1 / 0" in told
        assert "builder.py" not in told
        assert "arith.constant" not in session.text()


def test_a_failure_that_is_caught_leaves_no_ops_in_a_region(session):
    session.execute("""
@intrinsic
def broken():
    %c = arith.constant 77 : i32
    raise imlir.Error("no")
@intrinsic
def careful():
    try:
        broken()
    except imlir.Error:
        pass
func.func @f() {
  $careful()
  return
}""")
    assert "77" not in session.text("@f")


def test_a_call_from_python_is_undone_as_one_unit(session):
    library.zeros("tensor<2xf32>")
    session.undo()
    assert session.text().split() == ["module", "{", "}"]


def test_doc(session, shown):
    session.execute(SQUARE + "from imlir import library")
    assert shown(":doc square") == "$square(x)\n  The product of a float with itself."
    assert shown(":doc $library.allocate").startswith("$allocate(type, size=1)\n  A pointer")
    assert "there is no intrinsic `$sqare`" in shown(":doc $sqare")
    assert "did you mean `$square`" in shown(":doc $sqare")


@pytest.mark.parametrize(
    ("type_", "ops"), [("i8", ["extsi"]), ("i64", []), ("index", ["index_cast"]), ("ui8", ["extui"])]
)
def test_memory_of_any_integer_size(session, with_library, type_, ops):
    session.execute(f"""
func.func @f(%n: {type_}, %x: f32) {{
  %p = $allocate(f32, %n)
  $store(%x, %p, 2)
  %q = $offset(%p, f32, 2)
  %y = $load(%q, f32)
  return %y
}}""")
    assert session["@f"](3, 1.5) == 1.5
    assert re.findall(r"arith\.(ext\w+|index_cast)", session.text("@f")) == ops


@pytest.mark.parametrize(
    ("value", "target", "op", "expected"),
    [
        (np.int8(-1), "i32", "extsi", np.int32(-1)),
        (np.uint8(255), "f32", "uitofp", np.float32(255)),
        (np.bool_(True), "i8", "extui", np.int8(1)),
        (np.int32(257), "i8", "trunci", np.int8(1)),
        (np.float32(-2.5), "index", "fptosi", np.int64(-2)),
        (np.float32(200), "ui8", "fptoui", np.uint8(200)),
        (np.float16(1.5), "bf16", "truncf", 1.5),
        (np.array([1, 2], np.int32), "f64", "sitofp", np.array([1.0, 2.0])),
        (np.array([1, 200], np.uint8), "f32", "uitofp", np.array([1, 200], np.float32)),
    ],
)
def test_cast_picks_the_op(session, value, target, op, expected):
    session["x"] = value
    result = library.cast(session["x"], target)
    assert f"arith.{op}" in session.text(result)
    np.testing.assert_array_equal(np.asarray(result), expected, strict=target != "bf16")


def test_cast_can_read_signless_integers_as_unsigned(session):
    assert int(library.cast(np.int8(-1), "i32", unsigned=True)) == 255


@pytest.mark.parametrize(
    ("arguments", "shape"),
    [
        ("i1", ()),
        ("complex<f32>", ()),
        ("vector<2x3xf16>", (2, 3)),
        ("tensor<?x2xui8>, 3", (3, 2)),
        ("memref<?xf64>, 2", (2,)),
    ],
)
def test_zeros(session, with_library, arguments, shape):
    session.execute(f"%z = $zeros({arguments})")
    assert str(session["z"].type) == arguments.partition(",")[0]
    np.testing.assert_array_equal(np.asarray(session["z"]), np.zeros(shape))
    assert np.asarray(session["z"]).shape == shape


def test_unroll_carries_values(session, with_library):
    session.execute("""
def step(i, a, b):
    %next = arith.addi $a, $b
    return b, %next
func.func @f(%one: i32) {
  %a, %b = $unroll(5, $step, %one, %one)
  return %b
}""")
    assert session["@f"](1) == 13
    assert session.text("@f").count("arith.addi") == 5


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("%p = $allocate(f32, 1.5)", "must be an integer, not `f64`"),
        ('%z = $zeros("f33")', "`f33` is not a type"),
        ("%z = $zeros(!llvm.ptr)", "`!llvm.ptr` is not a type of number"),
        ("%z = $cast(1.0, complex<f32>)", "no arith op converts `f64` to `complex<f32>`"),
        ("%n : index\n$unroll(%n, $print)", "must know its count"),
    ],
)
def test_the_library_refuses(with_library, refusal, cell, message):
    assert message in refusal(cell)


def test_a_python_pass_is_no_place_for_one(fresh_session):
    fresh_session.define_pass("misplaced")(lambda module: library.zeros("f32"))
    with pytest.raises(imlir.Error, match="the intrinsic `zeros` was called where no IR is being built"):
        fresh_session.apply("misplaced")
