"""A loop does not grow the stack, whatever allocates in it."""

import numpy as np
import pytest

# Each sets `%x` to 1 by way of the stack. `%k` is 0, which LLVM does not know.
BODIES = {
    "a transfer of two dimensions": """%v = vector.transfer_read %m[%k, %k], %zero : memref<64x64xf32>, vector<32x8xf32>
        vector.transfer_write %v, %m[%k, %c8] : vector<32x8xf32>, memref<64x64xf32>
        %x = memref.load %m[%c0, %c8] : memref<64x64xf32>""",
    "a static buffer": """%s = memref.alloca() : memref<4096xf32>
        memref.store %one, %s[%k] : memref<4096xf32>
        %x = memref.load %s[%c0] : memref<4096xf32>""",
    "a dynamic buffer": """%s = memref.alloca(%n) : memref<?xf32>
        memref.store %one, %s[%k] : memref<?xf32>
        %x = memref.load %s[%c0] : memref<?xf32>""",
    "a dynamic buffer in a branch": """%is_first = arith.cmpi eq, %k, %c0 : index
        %x = scf.if %is_first -> f32 {
          %s = memref.alloca(%n) : memref<?xf32>
          memref.store %one, %s[%k] : memref<?xf32>
          %y = memref.load %s[%c0] : memref<?xf32>
          scf.yield %y : f32
        } else {
          scf.yield %zero : f32
        }""",
    "a cast to an unranked buffer": """%s = memref.alloca() : memref<4096xf32>
        memref.store %one, %s[%k] : memref<4096xf32>
        %u = memref.cast %s : memref<4096xf32> to memref<*xf32>
        %x = func.call @first(%u) : (memref<*xf32>) -> f32""",
    "an unranked result": """%u = func.call @unranked(%m) : (memref<64x64xf32>) -> memref<*xf32>
        %x = func.call @first(%u) : (memref<*xf32>) -> f32""",
}
HELPERS = """func.func @first(%u: memref<*xf32>) -> f32 {
  %s = memref.reinterpret_cast %u to offset: [0], sizes: [], strides: [] : memref<*xf32> to memref<f32>
  %x = memref.load %s[] : memref<f32>
  return %x : f32
}
func.func @unranked(%m: memref<64x64xf32>) -> memref<*xf32> {
  %u = memref.cast %m : memref<64x64xf32> to memref<*xf32>
  return %u : memref<*xf32>
}"""


@pytest.mark.parametrize("body", BODIES)
def test_a_long_loop_that_allocates(session, body):
    session.execute(f"""{HELPERS}
func.func @f(%m: memref<64x64xf32>, %k: index, %n: index) -> f32 {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %sum = scf.for %i = %c0 to %n step %c1 iter_args(%before = %zero) -> f32 {{
    {BODIES[body]}
    %after = arith.addf %before, %x : f32
    scf.yield %after : f32
  }}
  return %sum : f32
}}""")
    assert session["@f"](np.ones((64, 64), np.float32), 0, 300_000) == 300_000


@pytest.mark.parametrize(("size", "type_"), [("", "memref<1xi64>"), ("%c1", "memref<?xi64>")])
def test_memory_that_the_next_iteration_reads_stays_apart(session, size, type_):
    session.execute(f"""func.func @f(%c1: index, %n: i64) -> i64 {{
  %c0 = arith.constant 0 : index
  %one = arith.constant 1 : i64
  %start = memref.alloca({size}) : {type_}
  memref.store %one, %start[%c0] : {type_}
  %last = scf.while (%old = %start) : ({type_}) -> {type_} {{
    %new = memref.alloca({size}) : {type_}
    memref.store %n, %new[%c0] : {type_}
    %seen = memref.load %old[%c0] : {type_}
    %next = arith.addi %seen, %seen : i64
    memref.store %next, %new[%c0] : {type_}
    %goes_on = arith.cmpi slt, %next, %n : i64
    scf.condition(%goes_on) %new : {type_}
  }} do {{
  ^bb0(%kept: {type_}):
    scf.yield %kept : {type_}
  }}
  %result = memref.load %last[%c0] : {type_}
  return %result : i64
}}""")
    assert session["@f"](1, 100) == 128


@pytest.mark.parametrize(
    "link",
    ["llvm.store %node, %head : !llvm.ptr, !llvm.ptr", "func.call @link(%node, %head) : (!llvm.ptr, !llvm.ptr) -> ()"],
)
def test_a_list_on_the_stack_keeps_its_nodes(session, link):
    session.execute(f"""func.func @link(%node: !llvm.ptr, %head: !llvm.ptr) {{
  llvm.store %node, %head : !llvm.ptr, !llvm.ptr
  return
}}
func.func @f() -> i1 {{
  %one = llvm.mlir.constant(1 : i64) : i64
  %head = llvm.alloca %one x !llvm.ptr : (i64) -> !llvm.ptr
  llvm.store %head, %head : !llvm.ptr, !llvm.ptr
  cf.br ^again(%one : i64)
^again(%count: i64):
  %node = llvm.alloca %one x !llvm.ptr : (i64) -> !llvm.ptr
  %previous = llvm.load %head : !llvm.ptr -> !llvm.ptr
  llvm.store %previous, %node : !llvm.ptr, !llvm.ptr
  {link}
  %is_first = arith.cmpi eq, %count, %one : i64
  %next = arith.addi %count, %one : i64
  cf.cond_br %is_first, ^again(%next : i64), ^done
^done:
  %last = llvm.load %head : !llvm.ptr -> !llvm.ptr
  %first = llvm.load %last : !llvm.ptr -> !llvm.ptr
  %differ = llvm.icmp "ne" %first, %last : !llvm.ptr
  return %differ : i1
}}""")
    assert session["@f"]()
