import ml_dtypes
import numpy as np
import pytest

import generator
from imlir.session.session import interpreter_of
from imlir.trace import recordings

ROOTS = """
func.func @root(%x: f32) -> f32 {
  %r = math.sqrt %x : f32
  return %r : f32
}
func.func @total(%m: memref<?xf32>, %n: index) -> f32 {
  %zero = arith.constant 0.0 : f32
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %zero) -> f32 {
    %v = memref.load %m[%i] : memref<?xf32>
    %w = func.call @root(%v) : (f32) -> f32
    memref.store %w, %m[%i] : memref<?xf32>
    %next = arith.addf %sum, %w : f32
    scf.yield %next : f32
  }
  return %r : f32
}
"""
SQUARES = """
func.func @squares(%t: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %r = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      outs(%t : tensor<?x?xf32>) {
  ^bb0(%old: f32):
    %row = linalg.index 0 : index
    %s = math.sqrt %old : f32
    linalg.yield %s : f32
  } -> tensor<?x?xf32>
  return %r : tensor<?x?xf32>
}
"""


def recorded(session, target, *arguments):
    return recordings.Call.of(interpreter_of(session).core, target, arguments).record(None, is_brief=True).series


def test_values_in_loops_and_callees_come_in_order_and_the_argument_stays(session):
    session.execute(ROOTS)
    m = np.float32([1, 4, 9])
    seen = session.probe("@total", m, 3)
    assert (seen["sum"], seen["%w"], seen["i"], seen["r"]) == ([0, 1, 3], [1, 2, 3], [0, 1, 2], [6])
    assert (seen["x"], seen["@root:r"]) == ([1, 4, 9], [1, 2, 3])
    assert [state.tolist() for state in seen["m"]] == [[1, 4, 9], [1, 2, 3]] and m.tolist() == [1, 4, 9]
    assert "<table" in seen._repr_html_() and "<?" not in seen._repr_html_()
    with pytest.raises(KeyError, match="did you mean `next`"):
        seen["nexts"]


def test_the_text_has_each_value_beside_its_line(session, shown):
    session.execute(ROOTS)
    lines = [" ".join(line.split()) for line in shown(":probe @total(-np.arange(-1, 19, dtype='f'), 20)").split("\n")]
    assert "%r = math.sqrt %x : f32 // %r 20 runs: first 1; last nan; 18 NaNs in all" in lines
    assert "%r = math.sqrt %x : f32\n  %r 2 runs: 1, 2" in shown(":probe @total(np.float32([1, 4]), 2) @root:%r")
    assert "did you mean `%next`" in shown(":probe @total(np.float32([1]), 1) %nexts")
    assert "cannot probe a `int`" in shown("session.probe(3)")
    assert "list of names" in shown("session.probe('@root', 1, values=3)")
    assert "takes 2 arguments" in shown(":probe @total(np.float32([1]), 1, 2) @root:%r")


def test_a_call_that_fails_shows_what_came_before(session, shown):
    session.execute(ROOTS)
    with pytest.warns(UserWarning, match="the call failed"):
        seen = session.probe("@total", np.float32([1, 4]), 5)
    assert (seen["i"], seen["w"], seen["r"]) == ([0, 1, 2], [1, 2], [])
    said = shown(":probe @total(np.float32([1, 4]), 5)")
    assert said.index("%r was not reached") < said.index("error: ")


def test_records_outlive_a_crash(shown, crash):
    assert "%address = 0" in shown(crash.replace(":run", ":probe"))


def test_a_call_starts_from_the_globals_and_leaves_them(session):
    session.execute("""
memref.global @count : memref<i32> = dense<0>
func.func @tick() -> i32 {
  %g = memref.get_global @count : memref<i32>
  %old = memref.load %g[] : memref<i32>
  %one = arith.constant 1 : i32
  %new = arith.addi %old, %one : i32
  memref.store %new, %g[] : memref<i32>
  return %new : i32
}""")
    assert session["@tick"]() == 1
    assert [session.probe("@tick", values=["new"])["new"] for _ in range(2)] == [[2], [2]]
    assert session["@tick"]() == 2


def test_a_stage_in_the_llvm_dialect(session):
    session.execute(ROOTS)
    seen = session.probe(session.lower("@total").stages[-1], np.float32([1, 4, 9]), 3, values=["w", "next"])
    assert (seen["w"], seen["next"]) == ([1, 2, 3], [1, 3, 6])


def test_a_buffer_that_other_blocks_write_is_seen_at_the_return(session):
    session.execute(
        "func.func @f(%x: tensor<2xf32>) {\n  %y = arith.negf %x\n  %z = arith.mulf %x, %y\n  return %y, %z\n}"
    )
    seen = session.probe(session.lower("@f", "cf").stages[-1], np.float32([1, 2]))
    assert {(-1, -2), (-1, -4)} <= {tuple(states[-1]) for states in seen.values() if np.ndim(states) == 2}


def test_a_long_linalg_op_is_counted_and_gives_every_run_when_asked(session):
    session.execute(SQUARES)
    t = np.arange(-7, 20_000 - 7, dtype=np.float32)[::-1].reshape(100, 200).copy()
    roots = np.where(t < 0, np.nan, np.sqrt(np.abs(t))).ravel()
    series = recorded(session, "@squares", t)
    assert (series["s"].runs, series["s"].nans, series["row"].runs) == (20_000, 7, 20_000)
    assert [end.array for name in ("old", "row") for end in series[name].ends] == [19_992, -7, 0, 99]
    assert recorded(session, "@squares", t[:0])["s"].runs == 0
    seen = session.probe("@squares", t)
    t[:] = 0
    np.testing.assert_array_equal(seen["s"], roots)
    np.testing.assert_array_equal(seen["r"][0].ravel(), roots)


def test_a_call_is_not_made_again_on_an_argument_that_has_changed(session):
    session.execute("func.func @f(%x: tensor<?xf32>) {\n  %y = arith.negf %x\n  return %y\n}")
    x = np.arange(300_000, dtype=np.float32)
    seen = session.probe("@f", x)
    np.testing.assert_array_equal(seen["y"], [-x])
    x[[0, 2]] = x[[2, 0]]
    with pytest.warns(UserWarning, match="an argument has changed since"):
        assert seen["x"] == []


def test_what_is_cut_is_said(session, shown, monkeypatch):
    session.execute("""
func.func @count(%t: tensor<?xi64>, %n: index) -> tensor<?xi64> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%part = %t) -> tensor<?xi64> {
    %k = arith.index_cast %i : index to i64
    %more = tensor.insert %k into %part[%i] : tensor<?xi64>
    scf.yield %more : tensor<?xi64>
  }
  return %r : tensor<?xi64>
}""")
    said = shown(":probe @count(np.zeros(20001, int), 20001)")
    assert "last <20001> from 0 to 20000, mean 10000; 19,939 not looked at" in said and "only some runs" in said
    monkeypatch.setattr(recordings, "MOST_BYTES", 3000)
    with pytest.warns(UserWarning, match="only 3 of the 100 runs of `%more` were kept"):
        kept = session.probe("@count", np.zeros(100, int), 100, values=["more"])["more"]
    assert [array.sum() for array in kept] == [0, 1, 3]


def test_summaries_of_each_element_type_and_layout_are_numpys(session):
    dtypes = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f64": float, "i1": bool, "i8": np.int8, "ui16": np.uint16}
    dtypes |= {"complex<f32>": np.complex64, "index": int, "f8E5M2": ml_dtypes.float8_e5m2}
    views = "memref<9x18xf64, strided<[37, 2], offset: 1>>"
    session.execute(f"""func.func @all({", ".join(f"%a{n}: memref<9x37x{e}>" for n, e in enumerate(dtypes))}) {{
  %view = memref.subview %a2[0, 1] [9, 18] [1, 2] : memref<9x37xf64> to {views}
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %lanes = vector.load %a2[%c1, %c0] : memref<9x37xf64>, vector<2x3xf64>
  %flags = arith.cmpf uno, %lanes, %lanes : vector<2x3xf64>
  return
}}""")
    whole = np.random.default_rng(0).integers(-100, 100, (9, 37))
    floats = whole.astype(float)
    floats[1, 1], floats[8, 35], floats[0, 3] = np.nan, np.nan, -np.inf
    arrays = {f"a{n}": (floats if "f" in e else whole).astype(dtype) for n, (e, dtype) in enumerate(dtypes.items())}
    series = recorded(session, "@all", *arrays.values())
    for name, array in (arrays | {"view": floats[:, 1::2], "lanes": floats[1:3, :3]}).items():
        numbers, (got,) = np.abs(array) if array.dtype.kind == "c" else array.astype(float), series[name].ends
        assert (got.shape, got.nans, got.infinities) == (array.shape, np.isnan(numbers).sum(), np.isinf(numbers).sum())
        assert (got.low, got.high) == (np.nanmin(numbers), np.nanmax(numbers)), name
        assert got.mean == pytest.approx(numbers[np.isfinite(numbers)].mean()), name
        assert series[name].held[0].tobytes() == array.tobytes()
    assert series["flags"].held.tolist() == [np.isnan(floats[1:3, :3]).tolist()]


def test_each_link_of_a_long_chain(session):
    links = "".join(f"%v{at + 1} = arith.addf %v{at}, %v0\n" for at in range(18))
    session.execute(f"func.func @f(%v0: tensor<2xf32>) {{\n{links}return %v18\n}}")
    seen = session.probe("@f", np.float32([1, 2]))
    assert [arrays[0].tolist() for arrays in seen.values()] == [[times, 2 * times] for times in range(1, 20)]


def test_a_tensor_of_any_rank(session):
    session.execute("func.func @f(%x: tensor<*xf32>) {\n  %y = arith.negf %x\n  %z = math.absf %y\n  return %z\n}")
    for x in (np.float32(2), np.arange(6, dtype=np.float32).reshape(1, 3, 1, 2)):
        assert [y.tolist() for y in session.probe("@f", x)["y"]] == [(-x).tolist()]


def test_the_threads_of_an_emulated_kernel(session):
    session.execute("""
func.func @twice(%m: memref<4xi32>) {
  %1 = arith.constant 1 : index
  %4 = arith.constant 4 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %1, %gy = %1, %gz = %1)
      threads(%tx, %ty, %tz) in (%sx = %4, %sy = %1, %sz = %1)
      workgroup(%shared : memref<4xi32, #gpu.address_space<workgroup>>) {
    %v = memref.load %m[%tx] : memref<4xi32>
    memref.store %v, %shared[%tx] : memref<4xi32, #gpu.address_space<workgroup>>
    gpu.barrier
    %other = arith.xori %tx, %1 : index
    %w = memref.load %shared[%other] : memref<4xi32, #gpu.address_space<workgroup>>
    memref.store %w, %m[%tx] : memref<4xi32>
    gpu.terminator
  }
  return
}""")
    for target in ("@twice", session.apply("gpu-kernel-outlining", "@twice").stages[-1]):
        seen = session.probe(target, np.int32([5, 6, 7, 8]))
        assert (seen["v"], seen["w"], seen["m"][-1].tolist()) == ([5, 6, 7, 8], [6, 5, 8, 7], [6, 5, 8, 7])


def test_a_freed_buffer_is_not_read_and_an_empty_tensor_says_so(session, shown):
    session.execute("""
func.func @free(%m: memref<2xf32>) {
  memref.dealloc %m : memref<2xf32>
  return
}
func.func @f(%x: f32) {
  %e = tensor.empty() : tensor<2xf32>
  %b = memref.alloc() : memref<2xf32>
  linalg.fill ins(%x : f32) outs(%b : memref<2xf32>)
  %c = memref.alloc() : memref<2xf32>
  linalg.transpose ins(%b : memref<2xf32>) outs(%c : memref<2xf32>) permutation = [0]
  func.call @free(%b) : (memref<2xf32>) -> ()
  return
}""")
    said = shown(":probe @f(3)")
    assert "%b = [3, 3]" in said and "%e is not shown: it has no contents" in said
    assert "cannot probe `%e`" in shown(":probe @f(3) %e")


@pytest.mark.parametrize("seed", (0, 2))
def test_generated_programs_hold_what_numpy_says(session, seed):
    program = generator.generate(seed)
    session.execute(program.source)
    seen = session.probe("@main", *program.arguments)
    for value in [*program.results, *program.buffers.values()]:
        want, wide = value.array.astype(value.element.dtype), complex if value.element.kind == "c" else float
        got = seen[value.name][-1]
        assert got.dtype == want.dtype
        np.testing.assert_allclose(
            got.astype(wide), want.astype(wide), 0.05 * value.is_inexact, 1e-4 * value.is_inexact
        )


def test_bisect_names_the_value_that_differs_first_in_time(session, shown, swap):
    session.execute("""
func.func @shrink(%x: f32) -> f32 {
  %two = arith.constant 2.0 : f32
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %r = scf.for %i = %c0 to %c3 step %c1 iter_args(%left = %x) -> f32 {
    %more = arith.addf %left, %two : f32
    %half = arith.divf %more, %two : f32
    scf.yield %half : f32
  }
  return %r : f32
}
:pass @shrink swap""")
    said = shown(":bisect (6)")
    assert "first value that differs is `%half`: in run 1 of 3, it is 0.25, where stage 0 has 4.0\n  %half =" in said
