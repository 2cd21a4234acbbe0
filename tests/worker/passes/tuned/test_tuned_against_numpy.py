"""The tuned path on generated programs, and on the kinds of program that it has got wrong."""

import platform

import numpy as np
import pytest
from ml_dtypes import bfloat16

from generator import tuned

ROWS = """linalg.generic {{
    indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i)>],
    iterator_types = ["parallel", "reduction"]}}
    ins(%x : tensor<9x200xf32>) outs(%z, %z : tensor<9xf32>, tensor<9xf32>) {{
  ^bb0(%e: f32, %p: f32, %q: f32):
    %u = {}
    %v = {}
    linalg.yield %u, %v : f32, f32
  }} -> (tensor<9xf32>, tensor<9xf32>)"""


@pytest.mark.parametrize("first", range(0, 144, 12))
def test_generated_programs_agree_with_numpy(paths, first):
    served = [tuned.check(paths.session, seed) for seed in range(first, first + 12)]
    assert served.count("cpu, tuned") > 6


def test_an_elementwise_op_with_complex_numbers_in_its_body_is_tuned(paths):
    paths.define("""func.func @main(%x: tensor<30x50xf32>) {
      %r = linalg.map ins(%x) outs(%x) (%e: f32, %unused: f32) {
        %z = complex.create %e, %e : complex<f32>
        %square = complex.mul %z, %z : complex<f32>
        %part = complex.im %square : complex<f32>
        linalg.yield %part : f32
      }
      return %r
    }""")
    assert (paths.call(np.full((30, 50), 3, np.float32))[0] == 18).all()


@pytest.mark.parametrize("columns", [17, 33, 65])
def test_a_sum_over_two_dimensions_counts_the_element_after_the_last_vector(each_width, columns):
    each_width.define(f"""func.func @main(%x: tensor<50x{columns}xf32>, %z: tensor<f32>) {{
      %r = linalg.reduce {{arith.addf}} ins(%x) outs(%z) dimensions = [0, 1]
      return %r
    }}""")
    assert each_width.call(np.ones((50, columns), np.float32), np.float32(0))[0] == 50 * columns


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("arith.maximumf %e, %p : f32", "arith.minimumf %e, %q : f32", [149, -50]),
        ("arith.addf %e, %p : f32", "arith.addf %one, %q : f32", [9900, 200]),
    ],
)
def test_each_result_of_a_reduction_is_its_own(paths, first, second, expected):
    paths.define(f"""func.func @main(%x: tensor<9x200xf32>, %z: tensor<9xf32>) {{
      %one = arith.constant 1.0 : f32
      %a, %b = {ROWS.format(first, second)}
      return %a, %b
    }}""")
    x = np.tile(np.arange(-50, 150, dtype=np.float32), (9, 1))
    assert [result[8] for result in paths.call(x, np.zeros(9, np.float32))] == expected


def test_a_buffer_whose_indices_share_elements_is_written_in_order(paths):
    paths.define("""func.func @main(%x: memref<40x300xi32>, %m: memref<400xi32>) {
      %view = memref.reinterpret_cast %m to offset: [0], sizes: [40, 300], strides: [1, 1]
        : memref<400xi32> to memref<40x300xi32, strided<[1, 1]>>
      linalg.add ins(%x, %view) outs(%view)
      return
    }""")
    counts = np.zeros(400, np.int32)
    paths.call(np.ones((40, 300), np.int32), counts)
    assert counts[:339].tolist() == np.convolve(np.ones(40), np.ones(300)).tolist()


def test_a_maximum_of_bf16_compiles_where_the_processor_has_that_type(paths):
    paths.define("""func.func @main(%x: tensor<300x9xbf16>, %z: tensor<300xbf16>) {
      %r = linalg.reduce {arith.maximumf} ins(%x) outs(%z) dimensions = [1]
      return %r
    }""")
    assert (paths.call(np.ones((300, 9), bfloat16), np.zeros(300, bfloat16))[0] == 1).all()
    if platform.machine() == "x86_64":
        tuned.compile_for(paths.session, "sapphirerapids")


def test_an_empty_reduction_that_ignores_its_accumulator_gives_its_first_value(paths):
    paths.define("""func.func @main(%x: tensor<50x?xi32>, %first: tensor<50xi32>) {
      %y = arith.addi %x, %x
      %r = linalg.reduce ins(%y) outs(%first) dimensions = [1] (%e: i32, %so_far: i32) { linalg.yield %e }
      return %r
    }""")
    first = np.full(50, 7, np.int32)
    assert (paths.call(np.ones((50, 90), np.int32), first)[0] == 2).all()
    assert (paths.call(np.ones((50, 0), np.int32), first)[0] == 7).all()
