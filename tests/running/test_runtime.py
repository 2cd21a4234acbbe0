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
