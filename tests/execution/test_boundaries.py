"""Values that cross between Python, units and compiled code, at their edges."""

import numpy as np
import pytest
import scipy.sparse

import imlir

COUNT = """
#csr = #sparse_tensor.encoding<{map = (i, j) -> (i : dense, j : compressed), posWidth = 8, crdWidth = 8}>
func.func @count(%a: tensor<?x?xf64, #csr>) {
  %n = sparse_tensor.number_of_entries %a
  return %n
}"""


def test_a_sparse_argument_with_no_entries(session):
    session.execute(COUNT)
    assert session["@count"](np.zeros((2, 4))) == session["@count"](scipy.sparse.csr_array((3, 3))) == 0


def test_a_sparse_argument_must_fit_the_widths_of_its_encoding(session):
    session.execute(COUNT)
    assert session["@count"](np.eye(300, 2, -298)) == 2
    with pytest.raises(imlir.Error, match="299 as a coordinate, which is too large for `crdWidth = 8`"):
        session["@count"](np.eye(1, 300, 299))
    with pytest.raises(imlir.Error, match="400 entries, which is too large for `posWidth = 8`"):
        session["@count"](np.ones((20, 20)))


def test_an_external_function_gets_one_buffer_twice(fresh_session):
    fresh_session.execute("""
func.func private @poke(memref<2xf32>, memref<2xf32>)
@session.define_external("poke")
def poke(a, b):
    a[0] = 5
    b[1] = b[0] + 1
%m = memref.alloc() : memref<2xf32>
func.call @poke(%m, %m)""")
    assert np.asarray(fresh_session["m"]).tolist() == [5, 6]


def test_a_buffer_that_no_array_can_hold_serves_its_own_unit(session, capsys):
    session.execute("""
%m = memref.alloc() : memref<2xvector<3xf32>>
%v = arith.constant dense<1.0> : vector<3xf32>
memref.store %v, %m[0]
%back = memref.load %m[0]
vector.print %back""")
    assert capsys.readouterr().out == "( 1, 1, 1 )\n"


def test_a_buffer_of_buffers_is_refused_in_a_later_unit(session):
    session.execute("%inner = memref.alloc() : memref<2xi32>\n%outer = memref.alloc() : memref<1xmemref<2xi32>>")
    with pytest.raises(imlir.Error, match=r"`memref\.store` cannot run: .* cannot be kept"):
        session.execute("memref.store %inner, %outer[0]")


def test_an_integer_that_no_float_holds(session):
    session.execute("func.func @same(%x: f64) { return %x }")
    with pytest.raises(imlir.Error, match="too large for `f64`"):
        session["@same"](10**400)
