"""Ops whose lowering upstream is missing or wrong, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
import scipy.special

import imlir

M = np.arange(12, dtype=np.float32).reshape(3, 4) - 5
ODD = np.float32([[np.nan, np.inf, -np.inf], [1e-40, -1e-40, 2.5]])
BYTES = np.uint8([[200, 255], [3, 128]])
V, ODD_V = "vector<3x4xf32>", "vector<2x3xf32>"
MEMREF = "memref<3x4xf32>"


def changed(array, place, value):
    copy = array.copy()
    copy[place] = value
    return copy


# The parameters, a body that defines %r, the arguments, and the result.
CASES = {
    "isinf": (f"%v: {ODD_V}", "%r = math.isinf %v", [ODD], np.isinf(ODD)),
    "isnan": (f"%v: {ODD_V}", "%r = math.isnan %v", [ODD], np.isnan(ODD)),
    "isnormal": ("%t: tensor<2x3xf32>", "%r = math.isnormal %t", [ODD], ODD == 2.5),
    "isinf of bf16": ("%x: bf16", "%r = math.isinf %x", [ml_dtypes.finfo(ml_dtypes.bfloat16).max], False),
    "flush_denormals": (f"%v: {ODD_V}", "%r = arith.flush_denormals %v", [ODD], changed(ODD, (1, slice(2)), 0)),
    "sincos": (f"%v: {V}", "%s, %r = math.sincos %v", [M], np.cos(M)),
    "the high half of a product": (
        "%v: vector<2x2xi8>",
        "%low, %r = arith.mului_extended %v, %v",
        [BYTES],
        (BYTES.astype(int) ** 2 >> 8).astype(np.int8),
    ),
    "a power with a wide exponent": ("%x: f32, %n: i64", "%r = math.fpowi %x, %n : f32, i64", [2, -3], 0.125),
    "powers of a vector": (
        f"%v: {V}, %n: vector<3x4xi8>",
        f"%r = math.fpowi %v, %n : {V}, vector<3x4xi8>",
        [M, np.full((3, 4), 3, np.int8)],
        M**3,
    ),
    "the bits of a complex number, and back": (
        "%z: complex<f32>",
        """%bits = complex.bitcast %z : complex<f32> to i64
           %sign = arith.constant 0x80000000 : i64
           %flipped = arith.xori %bits, %sign
           %r = complex.bitcast %flipped : i64 to complex<f32>""",
        [1 + 2j],
        -1 + 2j,
    ),
    "tensor.bitcast": ("%t: tensor<?x4xf32>", "%r = tensor.bitcast %t :: tensor<?x4xui32>", [M], M.view(np.uint32)),
    "a gather of columns": (
        "%t: tensor<?x4xf32>, %i: tensor<2x1xi32>",
        "%r = tensor.gather %t[%i] gather_dims([1]) :: tensor<2x?xf32>",
        [M, [[3], [0]]],
        M[:, [3, 0]].T,
    ),
    "a gather of elements": (
        "%t: tensor<3x4xf32>, %i: tensor<?x2xindex>",
        "%r = tensor.gather %t[%i] gather_dims([0, 1])",
        [M, [[2, 1], [0, 3]]],
        M[[2, 0], [1, 3]].reshape(2, 1, 1),
    ),
    "a scatter of rows": (
        "%u: tensor<2x1x4xf32>, %t: tensor<3x4xf32>, %i: tensor<2x1xindex>",
        "%r = tensor.scatter %u into %t[%i] scatter_dims([0]) unique",
        [-M[:2, None], M, [[2], [0]]],
        changed(M, [2, 0], -M[:2]),
    ),
    "a scan": (
        f"%v: {V}, %z: vector<3xf32>",
        "%r, %last = vector.scan <add>, %v, %z {inclusive = true, reduction_dim = 1}",
        [M, [0, 0, 0]],
        M.cumsum(1),
    ),
    "a masked reduction": (
        "%v: vector<4xf32>, %k: vector<4xi1>",
        "%r = vector.mask %k { vector.reduction <add>, %v : vector<4xf32> into f32 } : vector<4xi1> -> f32",
        [M[2], [1, 0, 0, 1]],
        9,
    ),
    "a row that is chosen at run time": (
        f"%v: {V}, %i: index",
        f"%r = vector.extract %v[%i] : vector<4xf32> from {V}",
        [M, 2],
        M[2],
    ),
    "a lane that is set at run time": (
        f"%v: {V}, %i: index, %x: f32",
        f"%r = vector.insert %x, %v[%i, 3] : f32 into {V}",
        [M, 1, 99],
        changed(M, (1, 3), 99),
    ),
    "a load and a store of a square": (
        f"%r: {MEMREF}, %i: index, %j: index",
        f"""%v = vector.load %r[%j, %i] : {MEMREF}, vector<2x2xf32>
            vector.store %v, %r[%i, %j] : {MEMREF}, vector<2x2xf32>""",
        [M, 1, 0],
        changed(M, np.s_[1:, :2], M[:2, 1:3]),
    ),
    "an atomic product": (
        f"%r: {MEMREF}, %i: index, %x: f32",
        "%old = memref.atomic_rmw mulf %x, %r[%i, %i]",
        [M, 2, 3],
        changed(M, (2, 2), 15),
    ),
    "a loop in a scope of stack memory, in a loop that would overflow the stack": (
        "%x: f32",
        """%r = affine.for %i = 0 to 1000 iter_args(%sum = %x) {
             %next = memref.alloca_scope -> f32 {
               %a = memref.alloca() : memref<100000xf32>
               linalg.fill ins(%x) outs(%a)
               %last = memref.load %a[99999]
               %more = arith.addf %sum, %last
               memref.alloca_scope.return %more : f32
             }
             affine.yield %next
           }""",
        [2],
        2002,
    ),
    "a layout map": (
        "%x: f32",
        """%a = memref.alloc() : memref<8xf32, affine_map<(i) -> (i floordiv 2, i mod 2)>>
           affine.store %x, %a[5]
           %r = affine.load %a[5]""",
        [7],
        7,
    ),
    "softmax in place": (
        f"%r: {MEMREF}",
        f"linalg.softmax dimension(0) ins(%r : {MEMREF}) outs(%r : {MEMREF})",
        [M],
        scipy.special.softmax(M, 0),
    ),
    "a pack of buffers": (
        f"%m: {MEMREF}, %r: memref<2x3x2xf32>",
        f"""linalg.pack %m outer_dims_perm = [1, 0] inner_dims_pos = [1] inner_tiles = [2] into %r
              : {MEMREF} -> memref<2x3x2xf32>""",
        [M, np.zeros((2, 3, 2), np.float32)],
        M.reshape(3, 2, 2).transpose(1, 0, 2),
    ),
    "a product of unsigned bytes": (
        "%t: tensor<2x2xui8>",
        "%r = stablehlo.dot_general %t, %t, contracting_dims = [1] x [0] :: tensor<2x2xui32>",
        [BYTES],
        BYTES.astype(int) @ BYTES,
    ),
    "a long sum of bf16": (
        "%t: tensor<1024xbf16>",
        "%r = stablehlo.dot %t, %t",
        [np.ones(1024, ml_dtypes.bfloat16)],
        1024,
    ),
    "floats that no byte holds": (
        "%t: tensor<?xf32>",
        "%r = stablehlo.convert %t :: tensor<?xui8>",
        [[-3, 300, np.nan, 254.9]],
        [0, 255, 0, 254],
    ),
    "halves that no i32 holds": (
        "%t: tensor<3xf16>",
        "%r = stablehlo.convert %t :: tensor<3xi32>",
        [[np.inf, -np.inf, -65504]],
        [2**31 - 1, -(2**31), -65504],
    ),
}


def define(session, name):
    parameters, body, *_ = CASES[name]
    session.execute(f"func.func @f({parameters}) {{\n{body}\nreturn %r\n}}")


@pytest.mark.parametrize("name", CASES)
def test_an_op_runs(session, name):
    define(session, name)
    *_, arguments, expected = CASES[name]
    result = np.asarray(session["@f"](*(a.copy() if isinstance(a, np.ndarray) else a for a in arguments)))
    is_exact = result.dtype.kind in "biu"
    np.testing.assert_allclose(result.astype(complex), expected, rtol=0 if is_exact else 1e-6)


def test_a_gather_is_checked(session):
    define(session, "a gather of columns")
    with pytest.raises(imlir.Error, match=r"(?s)index 4 in dimension 1, whose size is 4.*tensor\.gather"):
        session["@f"](M, [[4], [0]])
