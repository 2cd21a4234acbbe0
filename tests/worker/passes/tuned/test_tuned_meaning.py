"""The tuned path means what the plain one does: its checks, its aliasing, its empty and unusual cases."""

import numpy as np
import pytest

import imlir

MATRIX = "tensor<?x?xf32>"


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def message(paths, *arguments, fast):
    with pytest.raises(imlir.Error) as raised:
        paths.call(*arguments, fast=fast)
    return str(raised.value)


def test_sizes_that_disagree_in_a_product_are_reported(paths):
    paths.define(f"""func.func @main(%a: {MATRIX}, %b: {MATRIX}, %c: {MATRIX}) {{
      %r = linalg.matmul ins(%a, %b) outs(%c)
      return %r
    }}""")
    paths.call(numbers(90, 80), numbers(80, 70), numbers(90, 70))
    wrong = numbers(90, 80), numbers(81, 70), numbers(90, 70)
    said = message(paths, *wrong, fast=True)
    assert "dimension 0 of operand #1 is 81, but operand #0 has 80" in said
    assert said == message(paths, *wrong, fast=False)


def test_sizes_that_disagree_are_reported_at_the_op_that_was_fused_away(paths):
    paths.define(f"""func.func @main(%a: {MATRIX}, %b: {MATRIX}) {{
      %sum = arith.addf %a, %b
      %r = math.exp %sum
      return %r
    }}""")
    wrong = numbers(90, 80), numbers(90, 79)
    said = message(paths, *wrong, fast=True)
    assert "sizes disagree" in said and "arith.addf" in said
    assert said == message(paths, *wrong, fast=False)


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [
        ("%unused = tensor.extract %b[%at]", "out-of-bounds read: index 9000"),
        ("%unused = tensor.extract_slice %b[%at] [4] [1] : tensor<?xi32> to tensor<4xi32>", "out-of-bounds slice"),
        ("%unused = arith.divsi %a, %b", "division by zero"),
    ],
)
def test_faults_between_fused_ops_are_still_reported(paths, statement, complaint):
    paths.define(f"""func.func @main(%a: tensor<?xi32>, %at: index) {{
      %b = arith.muli %a, %a
      {statement}
      %r = arith.addi %b, %a
      return %r
    }}""")
    assert paths.call(np.full(9000, 2, np.int32), 0)[0][-1] == 6
    assert complaint in message(paths, np.zeros(9000, np.int32), 9000, fast=True)


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_product_into_one_of_its_own_factors_runs_in_order(paths, is_shared):
    paths.define("""func.func @main(%a: memref<20x20xi32>, %b: memref<20x20xi32>, %c: memref<20x20xi32>) {
      linalg.matmul ins(%a, %b) outs(%c)
      return
    }""")
    outcomes = []
    for fast in (False, True):
        a, b = numbers(20, 20, dtype=np.int32), numbers(20, 20, dtype=np.int32).T.copy()
        outcomes.append(b if is_shared else a.copy())
        paths.call(a, b, outcomes[-1], fast=fast)
    np.testing.assert_array_equal(*outcomes)


@pytest.mark.parametrize("shift", [1, 500])
def test_views_that_overlap_see_each_others_writes(paths, shift):
    paths.define("""func.func @main(%m: memref<1000xf32>, %shift: index) {
      %from = memref.subview %m[0] [500] [1] : memref<1000xf32> to memref<500xf32, strided<[1]>>
      %to = memref.subview %m[%shift] [500] [1] : memref<1000xf32> to memref<500xf32, strided<[1], offset: ?>>
      linalg.add ins(%from, %to) outs(%to)
      return
    }""")
    buffer, expected = numbers(1000), numbers(1000)
    paths.call(buffer, shift)
    for at in range(500):
        expected[at + shift] += expected[at]
    np.testing.assert_array_equal(buffer, expected)


def test_a_product_on_strided_views_writes_only_its_view(each_width):
    each_width.define("""func.func @main(%a: memref<60x90xf32>, %c: memref<60x90xf32>) {
      %left = memref.subview %a[1, 2] [13, 21] [2, 3]
        : memref<60x90xf32> to memref<13x21xf32, strided<[180, 3], offset: 92>>
      %right = memref.subview %a[5, 0] [21, 37] [1, 2]
        : memref<60x90xf32> to memref<21x37xf32, strided<[90, 2], offset: 450>>
      %to = memref.subview %c[3, 4] [13, 37] [1, 1]
        : memref<60x90xf32> to memref<13x37xf32, strided<[90, 1], offset: 274>>
      linalg.matmul ins(%left, %right) outs(%to)
      return
    }""")
    a, c, expected = numbers(60, 90), np.ones((60, 90), np.float32), np.ones((60, 90), np.float32)
    expected[3:16, 4:41] += a[1:27:2, 2:65:3] @ a[5:26, 0:74:2]
    each_width.call(a, c)
    np.testing.assert_array_equal(c, expected)


def test_empty_dimensions_give_empty_results_or_the_first_value(paths):
    paths.define(f"""func.func @main(%a: {MATRIX}, %b: {MATRIX}, %c: {MATRIX}) {{
      %seven = arith.constant 7.0 : f32
      %sevens = linalg.fill ins(%seven) outs(%c)
      %product = linalg.matmul ins(%a, %b) outs(%sevens)
      %r = arith.addf %product, %product
      return %r
    }}""")
    for m, k, n in [(100, 100, 100), (0, 5, 6), (4, 0, 6), (4, 5, 0)]:
        a, b = numbers(m, k), numbers(k, n)
        np.testing.assert_array_equal(paths.call(a, b, numbers(m, n))[0], 2 * (a @ b + 7))


def test_a_buffer_that_is_only_added_to_starts_at_zero(paths):
    paths.define("""func.func @main(%a: memref<200x200xf32>) {
      %twice = memref.alloc() : memref<200x200xf32>
      linalg.add ins(%a, %a) outs(%twice)
      memref.dealloc %twice : memref<200x200xf32>
      %c = memref.alloc() : memref<200x200xf32>
      linalg.matmul ins(%a, %a) outs(%c)
      return %c
    }""")
    a = numbers(200, 200)
    np.testing.assert_array_equal(paths.call(a)[0], a @ a)


def test_results_share_no_memory_with_each_other_or_with_later_ones(paths):
    paths.define("func.func @main(%a: tensor<50000xf32>) {\n %r = arith.addf %a, %a\n return %r, %r\n}")
    first, second = paths.call(np.ones(50000, np.float32))
    part = first[10:]
    del first
    second[:] = 5
    paths.call(np.zeros(50000, np.float32))
    assert (part == 2).all() and (second == 5).all()


def test_a_tensor_of_a_buffer_is_read_before_a_loop_overwrites_the_buffer(paths):
    paths.define("""func.func @main(%m: memref<100xf32>) {
      %t = bufferization.to_tensor %m restrict : memref<100xf32> to tensor<100xf32>
      %square = arith.mulf %t, %t
      %zero = arith.constant 0.0 : f32
      affine.for %i = 0 to 100 {
        affine.store %zero, %m[%i] : memref<100xf32>
      }
      %r = arith.addf %square, %square
      return %r
    }""")
    assert (paths.call(np.full(100, 3, np.float32))[0] == 18).all()


def test_a_loop_that_updates_a_tensor_agrees(paths):
    paths.compare(
        """func.func @main(%a: tensor<40x40xi32>) {
          %zero = arith.constant 0 : index
          %one = arith.constant 1 : index
          %five = arith.constant 5 : index
          %r = scf.for %i = %zero to %five step %one iter_args(%x = %a) -> tensor<40x40xi32> {
            %product = linalg.matmul ins(%x, %a) outs(%a)
            %sum = arith.addi %product, %x
            %next = arith.xori %sum, %a
            scf.yield %next
          }
          return %r
        }""",
        [numbers(40, 40, dtype=np.int32)],
    )


def test_ops_that_have_no_vector_form_agree(paths):
    paths.compare(
        """func.func @main(%a: tensor<300x70xf32>, %h: tensor<300x70xf16>, %start: tensor<300xf16>) {
          %angle = math.atan %a
          %flags = arith.cmpf olt, %angle, %a
          %sums = linalg.reduce {arith.addf} ins(%h) outs(%start) dimensions = [1]
          return %angle, %flags, %sums
        }""",
        [numbers(300, 70), numbers(300, 70, dtype=np.float16) / 7, numbers(300, dtype=np.float16)],
    )


def test_ops_on_complex_constants_are_fused_and_agree(paths):
    paths.compare(
        """func.func @main(%a: tensor<2xcomplex<f32>>) {
          %c = stablehlo.constant dense<[(1.0, 2.0), (3.0, -1.0)]> : tensor<2xcomplex<f32>>
          %product = stablehlo.multiply %a, %c
          %r = stablehlo.real %product
          return %r
        }""",
        [np.array([1j, 2], np.complex64)],
    )


def test_softmax_agrees_on_rows_with_infinity_and_nan(each_width):
    x = numbers(70, 333) * 30
    x[1, 5], x[2, 332], x[3, 0], x[4] = np.inf, -np.inf, np.nan, -np.inf
    source = f"func.func @main(%x: {MATRIX}) {{\n %r = linalg.softmax dimension(1) ins(%x) outs(%x)\n return %r\n}}"
    each_width.compare(source, [x], tolerance=1e-6)
