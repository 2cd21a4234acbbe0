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
        ("%r = affine.vector_load %m[3] :: vector<2xf32>", "the vector ends at 5 in dimension 0, whose size is 4"),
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


def test_a_vector_may_run_into_the_next_row_but_not_past_the_buffer(session):
    session.execute("""
func.func @f(%m: memref<?x4xf32>, %i: index, %j: index) {
  %v = arith.constant dense<7.0> : vector<3xf32>
  vector.store %v, %m[%i, %j]
  return
}""")
    rows = np.zeros((2, 4), np.float32)
    for place in ((0, 2), (1, 1)):
        session["@f"](rows, *place)
    assert rows.tolist() == [[0, 0, 7, 7], [7, 7, 7, 7]]
    with pytest.raises(imlir.Error, match="write: the vector ends at 5 in dimension 1, whose size is 4"):
        session["@f"](rows, 1, 2)


def test_a_write_to_overlapping_arrays_is_refused(session):
    session.execute("func.func @copy(%a: memref<2xi64>, %b: memref<2xi64>) {\nmemref.copy %a, %b\nreturn\n}")
    array = np.arange(4)
    with pytest.raises(imlir.Error, match="wrote to argument 2 of `@copy`, which overlaps another"):
        session["@copy"](array[:2], array[1:3])
    session["@copy"](array[::2], array[1::2])
    assert array.tolist() == [0, 0, 2, 2]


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
