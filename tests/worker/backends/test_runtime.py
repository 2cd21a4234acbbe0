"""The functions that programs expect of a runner, and those that users supply."""

import re
import time

import ml_dtypes
import numpy as np
import pytest

import imlir


def test_printing_a_memref(session, capsys):
    session.execute(
        """
func.func private @printMemrefF32(memref<*xf32>)
%m = ${np.float32([[1, 2.5], [-3, 1e7]])} :: memref<2x2xf32>
%u = memref.cast %m :: memref<*xf32>
func.call @printMemrefF32(%u)"""
    )
    assert re.sub(r"0x\w+", "ADDRESS", capsys.readouterr().out) == (
        "Unranked Memref base@ = ADDRESS rank = 2 offset = 0 sizes = [2, 2] strides = [2, 1] data = \n"
        "[[1,   2.5], \n [-3,   1e+07]]\n"
    )


def test_output_of_every_kind_comes_in_order(fresh_session, capsys):
    fresh_session.define_external("say")(lambda n: print(f"python {n}"))
    fresh_session.execute(
        """
func.func private @say(i64)
func.func private @printI64(i64)
func.func private @printNewline()
func.func private @putchar(i32) -> i32
func.func @main() {
  %n = arith.constant 65 : i64
  %v = arith.constant dense<[0.5, 2.0]> : vector<2xbf16>
  %a = arith.trunci %n :: i32
  vector.print %v
  %r = func.call @putchar(%a)
  func.call @say(%n)
  func.call @printI64(%n)
  func.call @printNewline()
  return
}
print("first")
session["@main"]()
print("last")"""
    )
    assert capsys.readouterr().out == "first\n( 0.5, 2 )\nApython 65\n65\nlast\n"


def test_copying_between_strided_buffers(session):
    session.execute(
        """
func.func @spread(%from: memref<2xi16>, %to: memref<4xi16>) {
  %odd = memref.subview %to[1] [2] [2]
  memref.copy %from, %odd
  return
}"""
    )
    target = np.zeros(4, np.int16)
    session["@spread"](np.int16([5, 6]), target)
    assert target.tolist() == [0, 5, 0, 6]


def test_the_clock_and_the_verifier(session, capsys):
    session.execute(
        """
func.func private @rtclock() -> f64
func.func private @verifyMemRefI32(memref<*xi32>, memref<*xi32>) -> i64
func.func @f(%a: memref<*xi32>, %b: memref<*xi32>) {
  %now = func.call @rtclock()
  %wrong = func.call @verifyMemRefI32(%a, %b)
  return %now, %wrong
}"""
    )
    before = time.time()
    now, wrong = session["@f"](np.int32([1, 2, 3]), np.int32([1, 0, 0]))
    assert before <= now <= time.time() and wrong == 2
    assert "2 != 0" in capsys.readouterr().err


def test_the_helpers_that_the_jit_lacks(session):
    session.execute(
        """
func.func @f(%x: f64, %a: i128, %b: i128) {
  %half = arith.truncf %x :: f16
  %brain = arith.truncf %x :: bf16
  %quotient = arith.divsi %a, %b
  %float = arith.sitofp %a :: f64
  return %half, %brain, %quotient, %float
}"""
    )
    assert session["@f"](0.1, -(7**40), 7**20) == (np.float16(0.1), ml_dtypes.bfloat16(0.1), -(7**20), float(-(7**40)))


def test_async_tasks(session):
    session.execute(
        """
func.func @f(%x: f32) -> f32 {
  %first, %a = async.execute -> !async.value<f32> {
    %y = arith.addf %x, %x : f32
    async.yield %y : f32
  }
  %second, %b = async.execute [%first] (%a as %z: !async.value<f32>) -> !async.value<f32> {
    %w = arith.mulf %z, %z : f32
    async.yield %w : f32
  }
  %r = async.await %b : !async.value<f32>
  return %r : f32
}"""
    )
    assert session["@f"](3) == 36


def test_a_python_external_takes_and_gives_arrays(fresh_session):
    @fresh_session.define_external("sort")
    def sort(buffer, tensor):
        buffer.sort()
        return np.sort(tensor)

    fresh_session.execute(
        """
func.func private @sort(memref<?xi32>, tensor<?xi32>) -> tensor<?xi32>
func.func @f(%m: memref<?xi32>, %t: tensor<?xi32>) {
  %r = func.call @sort(%m, %t)
  return %r
}"""
    )
    buffer = np.int32([3, 1, 2])
    assert (fresh_session["@f"](buffer, [9, 8]).tolist(), buffer.tolist()) == ([8, 9], [1, 2, 3])
    fresh_session.define_external("sort")(lambda buffer, tensor: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fresh_session["@f"](buffer, [9, 8])


def test_an_external_from_a_library(fresh_session):
    fresh_session.execute(
        """
func.func private @adler32(i64, !llvm.ptr, i32) -> i64
func.func @initial_sum() {
  %none = llvm.mlir.zero : !llvm.ptr
  %zero = arith.constant 0 : i64
  %length = arith.constant 0 : i32
  %sum = func.call @adler32(%zero, %none, %length)
  return %sum
}"""
    )
    with pytest.raises(imlir.Error, match="`@adler32` is declared, but defined nowhere"):
        fresh_session["@initial_sum"]()
    with pytest.raises(imlir.Error, match="cannot load the library"):
        fresh_session.link("libnothing.so")
    fresh_session.link("libz.so.1")
    assert fresh_session["@initial_sum"]() == 1


def test_run_shows_each_result_with_its_type(shown):
    shown("func.func @f(%t: tensor<2xi32>, %x: f32) { return %t, %x }")
    assert shown("n = 4\n:run @f([n, 5], n / 8)") == "tensor<2xi32> = [4, 5]\nf32 = 0.5"


@pytest.mark.parametrize(("element", "near", "far"), [("f32", 5e-7, 2e-6), ("f64", 5e-13, 2e-12)])
def test_the_verifier_has_upstreams_bounds(session, element, near, far):
    name, buffer = f"verifyMemRef{element.upper()}", f"memref<*x{element}>"
    session.execute(f"""func.func private @{name}({buffer}, {buffer}) -> i64
func.func @f(%a: {buffer}, %b: {buffer}) {{
  %wrong = func.call @{name}(%a, %b)
  return %wrong
}}""")
    actual, expected = np.array([[1 + near, 1 + far, np.inf], [1, 1, np.inf]], f"float{element[1:]}")
    assert session["@f"](actual.copy(), expected.copy()) == 2


def test_a_seed_gives_what_it_does_in_upstreams_runner(session):
    """The numbers are those of LLVM 22's `libmlir_c_runner_utils`, with the seed 7."""
    session.execute("""func.func private @rtsrand(i64) -> !llvm.ptr
func.func private @rtrand(!llvm.ptr, i64) -> i64
func.func private @rtdrand(!llvm.ptr)
func.func private @shuffle(memref<?xi64>, !llvm.ptr) attributes {llvm.emit_c_interface}
func.func @shuffled(%seed: i64, %m: memref<?xi64>) {
  %g = func.call @rtsrand(%seed)
  func.call @shuffle(%m, %g)
  func.call @rtdrand(%g)
  return
}
func.func @drawn(%seed: i64, %limits: memref<6xi64>) {
  %g = func.call @rtsrand(%seed)
  affine.for %i = 0 to 6 {
    %most = affine.load %limits[%i] : memref<6xi64>
    %n = func.call @rtrand(%g, %most) : (!llvm.ptr, i64) -> i64
    affine.store %n, %limits[%i] : memref<6xi64>
  }
  return
}""")
    for size, start in [(7, [3, 0, 1, 2, 6, 4, 5]), (8, [2, 7, 6, 4, 1, 5, 3, 0]), (70000, [68737, 37819, 55518])]:
        session["@shuffled"](7, order := np.zeros(size, np.int64))
        assert order[: len(start)].tolist() == start and sorted(order) == list(range(size))
    session["@drawn"](7, limits := np.int64([9, 3 * 2**30, 2**32 - 1, 2**32, 2**40, -1]))
    assert limits.view(np.uint64).tolist() == [
        0,
        2512294291,
        1369975286,
        4201435347,
        796525672039,
        18040722313822465209,
    ]


@pytest.mark.parametrize("element", ["i64", "f32", "f64"])
def test_sorting_the_start_of_a_buffer(session, element):
    name = f"stdSort{element.upper()}"
    session.execute(f"""func.func private @{name}(index, memref<?x{element}>) attributes {{llvm.emit_c_interface}}
func.func @f(%n: index, %m: memref<?x{element}>) {{
  func.call @{name}(%n, %m)
  return
}}""")
    session["@f"](3, values := np.array([3, -1, 2, 0], f"{element[0]}{int(element[1:]) // 8}"))
    assert values.tolist() == [-1, 2, 3, 0]


def test_the_runners_allocators(session):
    session.execute("""func.func private @mlirAlloc(i64) -> !llvm.ptr
func.func private @mlirAlignedAlloc(i64, i64) -> !llvm.ptr
func.func private @mlirFree(!llvm.ptr)
func.func private @mlirAlignedFree(!llvm.ptr)
func.func @f(%size: i64) {
  %plain = func.call @mlirAlloc(%size)
  %aligned = func.call @mlirAlignedAlloc(%size, %size)
  %address = llvm.ptrtoint %aligned : !llvm.ptr to i64
  llvm.store %address, %plain : i64, !llvm.ptr
  %stored = llvm.load %plain : !llvm.ptr -> i64
  func.call @mlirFree(%plain)
  func.call @mlirAlignedFree(%aligned)
  return %stored
}""")
    address = session["@f"](4096)
    assert address and address % 4096 == 0


def test_printing_a_shape_and_a_buffer_of_matrices(session, capsys):
    session.execute("""!matrices = memref<1x1xvector<4x4xf32>>
func.func private @printMemrefShapeF32(memref<*xf32>) attributes {llvm.emit_c_interface}
func.func private @printMemrefVector4x4xf32(!matrices) attributes {llvm.emit_c_interface}
func.func @f(%u: memref<*xf32>, %v: vector<4x4xf32>) {
  func.call @printMemrefShapeF32(%u)
  %m = memref.alloca() : !matrices
  memref.store %v, %m[0, 0]
  func.call @printMemrefVector4x4xf32(%m)
  return
}""")
    session["@f"](np.zeros(3, np.float32), np.arange(16, dtype=np.float32).reshape(4, 4))
    assert re.sub(r"0x\w+", "ADDRESS", capsys.readouterr().out) == (
        "Unranked Memref base@ = ADDRESS rank = 1 offset = 0 sizes = [3] strides = [1]\n"
        "Memref base@ = ADDRESS rank = 2 offset = 0 sizes = [1, 1] strides = [1, 1] data = \n"
        "[[((0, 1, 2, 3),   (4, 5, 6, 7),   (8, 9, 10, 11),  (12, 13, 14, 15))]]\n"
    )
