"""Mistakes that only running finds."""

import numpy as np
import pytest

import imlir

HEAD = "func.func @f(%m: memref<?xf32>, %t: tensor<?xf32>, %i: index, %n: i32) {"


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("%r = memref.load %m[%i]", "index 5 in dimension 0, whose size is 4"),
        ("%r = tensor.extract %t[%i]", "index 5 in dimension 0, whose size is 3"),
        ("%r = affine.load %m[symbol(%i) - 6]", "index -1 in dimension 0, whose size is 4"),
        ("%r = vector.load %m[%i] :: vector<2xf32>", "dimension 0, whose size is 4"),
        ("%r = tensor.extract_slice %t[1] [%i] [1]", "out-of-bounds slice"),
        ("%r = tensor.cast %t :: tensor<7xf32>", "has the size 3, where 7 is needed"),
        ("%r = arith.divsi %n, %n", "division by zero"),
        ("%r = arith.remui %n, %n", "division by zero"),
    ],
)
def test_a_check_names_the_line_and_the_numbers(session, statement, message):
    session.execute(f"{HEAD}\n  {statement}\n  return %r\n}}")
    with pytest.raises(imlir.Error) as raised:
        session["@f"](np.zeros(4, np.float32), np.zeros(3, np.float32), 5, 0)
    assert message in str(raised.value) and f":2 | {statement}" in str(raised.value)


def test_operands_whose_sizes_disagree(session):
    session.execute("func.func @f(%a: tensor<?xf32>, %b: tensor<?xf32>) {\n%c = arith.addf %a, %b\nreturn %c\n}")
    with pytest.raises(imlir.Error, match=r"sizes disagree.* is 3, but .* has 2"):
        session["@f"]([1, 2], [1, 2, 3])


def test_a_failed_assertion(session):
    session.execute('func.func @f(%ok: i1) {\n  cf.assert %ok, "needs {care}"\n  return\n}')
    assert session["@f"](True) is None
    with pytest.raises(imlir.Error, match=r"needs \{care\}\n.*:2 \| cf.assert"):
        session["@f"](False)


def test_checks_can_be_turned_off(session):
    session.execute(
        """
func.func @past_the_view(%m: memref<4xf32>, %i: index) {
  %half = memref.subview %m[0] [2] [1]
  %x = memref.load %half[%i]
  return %x
}"""
    )
    with pytest.raises(imlir.Error, match="out-of-bounds"):
        session["@past_the_view"](np.float32([1, 2, 3, 4]), 3)
    session.execute(":set checks off")
    assert session["@past_the_view"](np.float32([1, 2, 3, 4]), 3) == 4
