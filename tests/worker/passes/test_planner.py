"""Lowering with no pipeline typed."""

import re

import numpy as np
import pytest
import scipy.special

import imlir
from imlir.shared import catalog
from imlir.shared.protocol import requests
from imlir.shared.syntax import pipelines
from imlir.worker.passes import rules

X = np.float32([[1, -2, 3, 0.5], [4, 0, -1, 2]])
T = "tensor<2x4xf32>"

# The body of a function of %x, which defines %r, and what NumPy makes of X.
PROGRAMS = {
    "math": ("%e = math.erf %x\n%r = math.expm1 %e", np.expm1(scipy.special.erf(X))),
    "complex": (
        "%a = tensor.extract %x[0, 0]\n%z = complex.create %a, %a\n%e = complex.exp %z\n%r = complex.re %e",
        np.exp(1 + 1j).real,
    ),
    "index and ub": (
        "%p = ub.poison : index\n%n = index.constant 7\n%k = index.constant 2\n%r = index.ceildivs %n, %k",
        4,
    ),
    "shape": ("%s = shape.shape_of %x\n%r = shape.num_elements %s : tensor<2xindex> -> index", 8),
    "softmax": (
        f"%r = linalg.softmax dimension(1) ins(%x : {T}) outs(%x : {T}) -> {T}",
        scipy.special.softmax(X, axis=1),
    ),
    "pack": (
        "%e = tensor.empty() : tensor<2x2x2xf32>\n%r = linalg.pack %x inner_dims_pos = [1] inner_tiles = [2] into %e",
        X.reshape(2, 2, 2),
    ),
    "forall": (
        """%r = scf.forall (%i) in (2) shared_outs(%out = %x) {
             %row = tensor.extract_slice %x[%i, 0] [1, 4] [1, 1]
             %negated = arith.negf %row
             scf.forall.in_parallel {
               tensor.parallel_insert_slice %negated into %out[%i, 0] [1, 4] [1, 1]
             }
           }""",
        -X,
    ),
    "parallel": (
        """%0 = arith.constant 0 : index
           %1 = arith.constant 1 : index
           %4 = arith.constant 4 : index
           %zero = arith.constant 0.0 : f32
           %r = scf.parallel (%i) = (%0) to (%4) step (%1) init (%zero) {
             %e = tensor.extract %x[1, %i]
             scf.reduce(%e) {
             ^bb0(%a, %b):
               %s = arith.addf %a, %b
               scf.reduce.return %s
             }
           }""",
        X[1].sum(),
    ),
    "a tensor carried by a loop": (
        "%r = affine.for %i = 0 to 3 iter_args(%t = %x) {\n%n = stablehlo.add %t, %x\naffine.yield %n\n}",
        4 * X,
    ),
    "vector": (
        """%0 = arith.constant 0 : index
           %pad = arith.constant 0.0 : f32
           %v = vector.transfer_read %x[%0, %0], %pad :: vector<2x4xf32>
           %r = vector.transpose %v, [1, 0]""",
        X.T,
    ),
    "tosa with stablehlo and chlo": (
        "%a = tosa.abs %x\n%b = stablehlo.sqrt %a\n%r = chlo.broadcast_add %b, %x",
        np.sqrt(abs(X)) + X,
    ),
    "sparse": (
        f"""%s = sparse_tensor.convert %x
                 : {T} to tensor<2x4xf32, #sparse_tensor.encoding<{{map = (i, j) -> (i : dense, j : compressed)}}>>
            %r = sparse_tensor.number_of_entries %s""",
        7,
    ),
    "small floats": (f"%s = arith.truncf %x :: tensor<2x4xf8E5M2>\n%r = arith.extf %s :: {T}", X),
    "stablehlo while": (
        """%limit = stablehlo.constant dense<20.0> : tensor<f32>
           %one = stablehlo.constant dense<1.0> : tensor<f32>
           %r = stablehlo.while(%v = %one) cond {
             %less = stablehlo.compare LT, %v, %limit
             stablehlo.return %less
           } do {
             %twice = stablehlo.add %v, %v
             stablehlo.return %twice
           }""",
        32,
    ),
}


def define(session, name):
    session.execute(f"func.func @f(%x: {T}) {{\n{PROGRAMS[name][0]}\nreturn %r\n}}")


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_runs_and_its_plan_replays(session, name):
    define(session, name)
    np.testing.assert_allclose(session["@f"](X), PROGRAMS[name][1], rtol=1e-5)
    trace = session.lower("@f")
    assert session.apply(trace.pipeline, "@f").stages[-1].text == trace.stages[-1].text
    assert all(a.text != b.text for a, b in zip(trace.stages, trace.stages[1:], strict=False))


@pytest.mark.parametrize(
    ("level", "present", "absent"),
    [
        ("linalg", "linalg.generic", "tosa."),
        ("memref", "linalg.generic", "tensor<"),
        ("loops", "scf.for", "linalg."),
        ("cf", "cf.br", "scf."),
        ("llvm", "llvm.func", "arith."),
    ],
)
def test_each_level(session, level, present, absent):
    define(session, "tosa with stablehlo and chlo")
    before = session.text()
    text = session.lower("@f", to=level).stages[-1].text
    assert present in text and absent not in text
    assert session.text() == before


def test_an_unknown_level(session):
    with pytest.raises(imlir.Error, match="did you mean `loops`"):
        session.lower(to="loop")


def test_a_transform_script_does_not_stop_a_program(session):
    session.execute(
        """
func.func @f(%x: f32) { return %x }
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op) {
    transform.yield
  }
}"""
    )
    assert session["@f"](1) == 1 and "transform" not in session.lower().stages[-1].text


def test_a_global_of_ml_program(session):
    session.execute(
        """
ml_program.global private mutable @total(dense<1> : tensor<i32>) : tensor<i32>
func.func @double() {
  %old = ml_program.global_load @total : tensor<i32>
  %new = arith.addi %old, %old
  ml_program.global_store @total = %new : tensor<i32>
  return %old
}"""
    )
    assert [session["@double"]() for _ in range(3)] == [1, 2, 4]


def test_a_stuck_op_is_named_with_its_line_until_a_rule_removes_it(fresh_session):
    fresh_session.execute(':set unregistered on\nfunc.func @f() {\n  "toy.wait"() : () -> ()\n  return\n}')
    with pytest.raises(imlir.Error) as raised:
        fresh_session.lower("@f")
    assert re.match(r'error: cannot lower `toy.wait` to llvm\n.*:3 \| "toy.wait"', str(raised.value))
    assert "no pass in the planner's table removes it" in str(raised.value)

    @fresh_session.define_pass("drop-waits")
    def drop_waits(module):
        module.body.operations[0].regions[0].blocks[0].operations[0].erase()

    fresh_session.add_lowering_rule("drop-waits", removes=["toy.*"], why="waits for nothing")
    assert fresh_session.lower("@f").stages[1].name == "drop-waits"
    assert fresh_session["@f"]() is None


def test_a_bufferization_failure_is_explained(session):
    session.execute(
        """
func.func @f(%m: memref<2xf32>) {
  %t = bufferization.to_tensor %m : memref<2xf32> to tensor<2xf32>
  %u = arith.negf %t
  return %u
}"""
    )
    with pytest.raises(imlir.Error, match=r"(?s)cannot give tensors buffers.*:3 \| %t.*help: write .* restrict"):
        session.lower("@f")


def test_a_constant_that_a_call_returns_is_never_overwritten(session):
    session.execute(
        """
func.func private @ones() {
  %c = arith.constant dense<1> : tensor<2xi32>
  return %c
}
func.func @f(%x: i32) {
  %t = func.call @ones()
  %old = tensor.extract %t[0]
  %u = tensor.insert %x into %t[0]
  return %old, %u
}"""
    )
    assert [session["@f"](n)[0] for n in (5, 6)] == [1, 1]


def test_the_catalog_and_the_rules_name_real_passes(session):
    steps = [step.name for rule in rules.RULES for step in pipelines.parse(rule.pipeline)]
    assert set(steps) <= set(catalog.names())
    for name in catalog.names():
        assert session._core.worker.call("listing options", requests.options_of(name))


@pytest.mark.parametrize(
    "name", sorted({name for name, row in catalog.bundled().items() if row.kind == "own"} - {"wrap-serial-code"})
)
def test_a_pass_of_our_own_copes_with_ir_that_it_was_not_made_for(session, name):
    define(session, "math")
    stage = session.lower("@f", "linalg").stages[-1].apply(name).stages[-1]
    assert "func.func @f" in stage.text
