"""NumPy in and out."""

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse

import imlir

ELEMENTS = {
    "i1": np.bool_,
    "i4": ml_dtypes.int4,
    "i8": np.int8,
    "i16": np.int16,
    "i64": np.int64,
    "ui8": np.uint8,
    "ui64": np.uint64,
    "index": np.int64,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f64": np.float64,
    "complex<f32>": np.complex64,
    "complex<f64>": np.complex128,
}


def identity(session, type_):
    session.execute(f"func.func @same(%x: {type_}) {{ return %x }}")
    return session["@same"]


@pytest.mark.parametrize(("element", "dtype"), ELEMENTS.items())
def test_every_element_type(session, element, dtype):
    session.execute(f"""
func.func @f(%t: tensor<?x{element}>, %x: {element}) {{
  %u = tensor.insert %x into %t[0]
  %y = tensor.extract %t[1]
  return %u, %y
}}""")
    array = np.array([0, -3 if np.dtype(dtype).kind != "u" else 3, 2]).astype(dtype)
    changed, item = session["@f"](array, array[2])
    assert changed.dtype == item.dtype == dtype
    assert changed.tobytes() == array[[2, 1, 2]].tobytes() and item == array[1]


@pytest.mark.parametrize(
    ("type_", "array"),
    [
        ("tensor<f32>", np.array(2, np.float32)),
        ("tensor<?x3xf32>", np.zeros((0, 3), np.float32)),
        ("tensor<*xi64>", np.arange(8).reshape(2, 2, 2)),
        ("tensor<?x?xi64>", np.arange(24).reshape(4, 6)[::-2, 1::2].T),
        ("tensor<2x2xi64>", np.broadcast_to(np.arange(2), (2, 2))),
        ("tensor<?xf64>", np.arange(100_000.0)),
        ("tensor<2xi32>", np.array([1, 2], ">i4")),
        ("vector<2x3xf32>", np.arange(6, dtype=np.float32).reshape(2, 3)),
        ("vector<3xi1>", np.array([True, False, True])),
    ],
)
def test_every_shape_and_layout(session, type_, array):
    result = identity(session, type_)(array)
    assert result.shape == array.shape
    np.testing.assert_array_equal(result, array)


def test_other_array_protocols(session):
    class Packed:
        def __dlpack__(self, **options):
            return np.float32([1, 2]).__dlpack__(**options)

        def __dlpack_device__(self):
            return 1, 0

    same = identity(session, "tensor<2xf32>")
    session["v"] = np.float32([1, 2])
    assert [same(given).tolist() for given in (Packed(), session["v"], [1, 2])] == [[1, 2]] * 3


def test_signless_integers_come_back_signed(session):
    assert identity(session, "i8")(255) == -1
    assert identity(session, "i128")(-(2**100)) == -(2**100)


def test_a_memref_is_changed_in_place_and_a_tensor_is_not(session):
    session.execute(
        """
func.func @fill(%m: memref<?xf32>, %t: tensor<?xf32>, %x: f32) {
  linalg.fill ins(%x) outs(%m)
  %u = linalg.fill ins(%x) outs(%t)
  return %u
}"""
    )
    buffer, tensor = np.zeros(4, np.float32), np.zeros(2, np.float32)
    assert session["@fill"](buffer[::2], tensor, 7).tolist() == [7, 7]
    assert (buffer.tolist(), tensor.tolist()) == ([7, 0, 7, 0], [0, 0])
    buffer.flags.writeable = False
    with pytest.raises(imlir.Error, match="wrote to argument 1 of `@fill`, which is a read-only array"):
        session["@fill"](buffer, tensor, 1)


def test_a_scipy_matrix_is_a_sparse_argument(session):
    session.execute(
        """
#csr = #sparse_tensor.encoding<{map = (i, j) -> (i : dense, j : compressed)}>
func.func @times(%a: tensor<?x?xf64, #csr>, %x: tensor<?xf64>, %y: tensor<?xf64>) {
  %r = linalg.matvec ins(%a, %x) outs(%y)
  return %r
}"""
    )
    matrix, vector = scipy.sparse.random(5, 7, density=0.3, rng=1), np.arange(7.0)
    np.testing.assert_allclose(session["@times"](matrix, vector, np.zeros(5)), matrix @ vector)


@pytest.mark.parametrize(
    ("type_", "arguments", "message"),
    [
        ("tensor<2xf32>", [np.zeros(3, np.float32)], "must be `tensor<2xf32>`, but is `tensor<3xf32>`"),
        ("tensor<2xf32>", [np.zeros(2)], "must be `tensor<2xf32>`, but is `tensor<2xf64>`"),
        ("tensor<2xf32>", [[[1], [1, 2]]], "its rows differ in length"),
        ("tensor<2xf32>", [["a", "b"]], "not made of numbers"),
        ("i8", [256], "holds 256, which does not fit in `i8`"),
        ("i8", [0.5], "0.5 is not a whole number"),
        ("f16", [1e9], "too large for `f16`"),
        ("f32", [], "takes 1 argument, but 0 were given"),
    ],
)
def test_what_does_not_fit_is_refused(session, type_, arguments, message):
    with pytest.raises(imlir.Error) as raised:
        identity(session, type_)(*arguments)
    assert message in str(raised.value)
