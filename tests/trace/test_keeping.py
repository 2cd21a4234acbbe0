"""`:keep` changes its target, and nothing else that the user can see."""

import numpy as np


def test_two_functions_keep_their_own_constants(session):
    for name, numbers in (("a", [1.0, 2.0]), ("b", [10.0, 20.0])):
        session.execute(f"""
func.func @{name}(%x: tensor<2xf32>) {{
  %k = arith.constant dense<{numbers}> : tensor<2xf32>
  %y = arith.addf %x, %k
  return %y
}}
:lower @{name} to memref
:keep""")
    assert [session[name](np.zeros(2, np.float32)).tolist() for name in ("@a", "@b")] == [[1, 2], [10, 20]]


def test_a_callee_that_was_fitted_to_one_caller_still_serves_the_others(session):
    session.execute("""
func.func private @square(%x: i32) { %y = arith.muli %x, %x  return %y }
func.func private @pass_on(%x: i32) { %y = func.call @square(%x)  return %y }
func.func @nine() { %c = arith.constant 3 : i32  %r = func.call @pass_on(%c)  return %r }
func.func @any(%x: i32) { %r = func.call @pass_on(%x)  return %r }
:pass @nine sccp
:keep""")
    assert "arith.muli" not in session.text("@nine")
    assert (session["@nine"](), session["@any"](5), session["@square"](4)) == (9, 25, 16)


def test_a_global_keeps_its_contents(session, refusal):
    session.execute("""
memref.global "private" @count : memref<1xi32> = dense<1>
func.func @double() {
  %m = memref.get_global @count
  %old = memref.load %m[0]
  %unused = arith.muli %old, %old
  %new = arith.addi %old, %old
  memref.store %new, %m[0]
  return %new
}
%first = func.call @double()
:canonicalize @double
:keep""")
    assert "arith.muli" not in session.text("@double")
    assert (int(session["first"]), session["@double"]()) == (2, 4)
    assert "`@double` cannot be redefined" in refusal(":lower @double\n:keep")
