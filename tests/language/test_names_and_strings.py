"""Names, strings and numbers are kept as they were written."""

import subprocess
import sys

import numpy as np
import pytest

NAMES = ["a$$b", "a$", "$a", "a$1$b", "$.5", "a$.b", "a$-b", "$$", "$1$x"]


def test_the_first_value_of_a_process_can_be_bound_again():
    script = "%x = ${np.float32([1, 2])}\n%x = arith.addf %x, %x"
    ran = subprocess.run([sys.executable, "-m", "imlir_repl"], input=script, capture_output=True, text=True)
    assert "= [2, 4]" in ran.stdout, ran.stderr


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("suffix", [".mlir", ".mlirbc"])
def test_dollars_in_names(session, shown, tmp_path, name, suffix):
    assert shown(f"%{name} = arith.constant 3 : i8") == f"%{name} : i8 = 3"
    shown(f"%{name}.lo, %{name}.hi = arith.mulsi_extended %{name}, %{name}")
    assert f"%{name}.lo, %{name}.hi = arith.mulsi_extended %{name}, %{name} :" in (text := session.text())
    session.save(tmp_path / f"saved{suffix}")
    if suffix == ".mlirbc" or name != "$1$x":
        session.reset()
        session.load(tmp_path / f"saved{suffix}")
    assert (session.text(), int(session[f"{name}.lo"])) == (text, 9)


def test_dollars_in_a_function(session):
    session.execute("func.func @f(%x$$y: i8) {\n%a$$b = arith.addi %x$$y, %x$$y\nreturn %a$$b\n}")
    assert "%a$$b = arith.addi %x$$y, %x$$y" in session.text()


@pytest.mark.parametrize("suffix", [".mlir", ".mlirbc"])
def test_every_name_of_a_value_is_saved(session, tmp_path, suffix):
    session.execute("%y = arith.constant 1 : i8\n%cp = %y\n%in : f32\n%also = %in\n%y = arith.constant 2 : i8")
    session.execute("%r:2 = arith.mulsi_extended %y, %y\n%low = %r#0")
    names = set(session.values())
    session.save(tmp_path / f"saved{suffix}")
    session.reset()
    session.load(tmp_path / f"saved{suffix}")
    assert set(session.values()) == names and session["also"] == session["in"]
    assert [int(session[name]) for name in ("cp", "y", "low", "r#0")] == [1, 2, 4, 4]


@pytest.mark.parametrize("names", ["3", "{a = [1]}", "{a = []}", '{a = ["x"]}'])
def test_a_table_of_names_that_is_wrong(refusal, names):
    cell = f"func.func @__session__(%x: i8) -> i8 attributes {{imlir.names = {names}}} {{ return %x : i8 }}"
    assert "must give each name a list of positions" in refusal(cell)


def test_a_string_is_not_an_op_or_a_type(session):
    session.execute('%a = arith.constant {note = "gpu.launch_func on a memref<2xi8>"} 1 : i8')
    assert "container_module" not in session.text() and session._core.store.ops[-1].is_pure


def test_a_comment_or_a_string_in_a_file_names_nothing(session, tmp_path):
    (path := tmp_path / "names.mlir").write_text(
        'func.func @__session__(%t: tensor<2xi8, "a loc(b), %c: d">, %u: i8) -> i8 {\n// %old,\n'
        "%a = // one\n arith.constant 1 : i8\nreturn %a : i8\n}"
    )
    session.load(path)
    assert set(session.values()) == {"t", "u", "a"}


def test_an_alloca_with_attributes_outlives_its_unit(session):
    session.execute('%n = arith.constant 1 : i64\n%p = llvm.alloca %n x i64 {note = "}> :"} : (i64) -> !llvm.ptr')
    session.execute("llvm.store %n, %p : i64, !llvm.ptr")
    session.execute("%x = llvm.load %p : !llvm.ptr -> i64")
    assert int(session["x"]) == 1


@pytest.mark.parametrize(("element", "digits"), [("f32", 24), ("bf16", 8), ("f64", 53)])
@pytest.mark.parametrize("exponent", [60, 100])
def test_a_huge_integer_is_rounded_once(session, element, digits, exponent):
    # Just past half way to the next float, by less than an `f64` can hold.
    session.namespace["n"] = 2**exponent + 2 ** (exponent - digits) + 1
    session.execute(f"%a = arith.constant $n : {element}\n%b = $n :: {element}")
    session.execute(f"%c = ${{[n, 0.5]}} :: tensor<2x{element}>")
    found = [float(session["a"]), float(session["b"]), float(np.asarray(session["c"])[0])]
    assert found == [2**exponent + 2 ** (exponent - digits + 1)] * 3
