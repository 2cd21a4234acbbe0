"""When the tuned path is taken, and what it makes of a program."""

import numpy as np
import pytest

from imlir.shared.protocol.channel import Message


def matmul(size):
    type_ = f"tensor<{size}x{size}xf32>"
    return f"func.func @f(%a: {type_}) {{\n %r = linalg.matmul ins(%a, %a) outs(%a)\n return %r\n}}"


def server(session, size):
    a = np.ones((size, size), np.float32)
    assert (session["@f"](a) == size + 1).all()
    return session._core.runner.last_call.served_by


def stage(session, name):
    return next(stage.text for stage in session.lower("@f", to="loops", fast=True).stages if stage.name == name)


@pytest.mark.parametrize(("size", "expected"), [(63, "cpu"), (64, "cpu, tuned")])
def test_only_large_work_is_tuned(session, size, expected):
    session.execute(matmul(size))
    assert server(session, size) == expected


def test_dynamic_sizes_are_tuned_from_the_first_large_call(session):
    session.execute(matmul("?"))
    assert [server(session, size) for size in (8, 100, 8)] == ["cpu", "cpu, tuned", "cpu, tuned"]


def test_the_setting_turns_it_off(session):
    session.execute(matmul(100) + "\n:set fast off")
    assert server(session, 100) == "cpu"


def test_a_rule_of_the_users_for_a_linalg_op_is_followed(fresh_session):
    fresh_session.execute(matmul(100))
    fresh_session.add_lowering_rule("convert-linalg-to-affine-loops", removes=["linalg.matmul"], level="loops")
    assert server(fresh_session, 100) == "cpu"


def test_plain_lowering_stays_plain(session):
    session.execute(matmul(100))
    assert "vector" not in session.lower("@f", to="loops").stages[-1].text


@pytest.mark.parametrize(
    "statement",
    [
        '%r = ${named_op("C(i, j) +=! A(k, i) * B(j, k)")}(%a, %a)',
        "%r = stablehlo.dot_general %a, %a, contracting_dims = [1] x [0] : (T, T) -> T",
        "%r = linalg.matmul ins(%a, %a) outs(%a)",
    ],
)
def test_a_product_is_known_by_its_structure(session, statement):
    session.execute(f"func.func @f(%a: T) {{\n {statement}\n return %r\n}}".replace("T", "tensor<50x50xf32>"))
    text = stage(session, "fast-pack-products")
    assert "vector.fma" in text and "linalg." not in text


def test_a_softmax_is_one_loop_over_rows_with_no_second_matrix(session):
    session.execute("""func.func @f(%x: tensor<500x300xf32>) {
      %empty = tensor.empty() : tensor<500x300xf32>
      %r = linalg.softmax dimension(1) ins(%x) outs(%empty)
      return %r
    }""")
    text = stage(session, "fast-tile")
    assert text.count("scf.forall") == 1
    assert sum("memref.alloc()" in line and "500x300" in line for line in text.splitlines()) == 1
    assert "linalg." not in stage(session, "fast-vectorize")


def test_work_is_fused_across_calls_but_not_into_a_product(session):
    session.execute(
        """
    func.func private @square(%x: tensor<50x50xf32>) {
      %r = arith.mulf %x, %x
      return %r
    }
    func.func private @f(%a: tensor<50x50xf32>) {
      %squares = func.call @square(%a)
      %powers = math.exp %squares
      %r = ${named_op("C(i, j) +=! A(i, k) * B(k, j)")}(%powers, %a)
      return %r
    }""".replace("\n    ", "\n")
    )
    bodies = stage(session, "fast-fuse").split("linalg.generic")
    assert [("arith.mulf" in body, "arith.addf" in body) for body in bodies if "math.exp" in body] == [(True, False)]


def test_every_stage_runs_and_gives_the_same_result(session):
    session.execute("""func.func @f(%a: tensor<20x20xf32>, %start: tensor<20xf32>) {
      %product = linalg.matmul ins(%a, %a) outs(%a)
      %r = linalg.reduce {arith.addf} ins(%product) outs(%start) dimensions = [1]
      return %r
    }""")
    a = np.arange(400, dtype=np.float32).reshape(20, 20) % 5
    assert session.lower("@f", to="loops", fast=True).bisect(a, a[0]) is None


def test_a_long_chain_is_fused_on_the_plain_path_too(session):
    steps = "\n".join(f"%x{n + 1} = arith.addf %x{n}, %x0" for n in range(40))
    session.execute(f":set fast off\nfunc.func @f(%x0: tensor<?xf32>) {{\n{steps}\nreturn %x40\n}}")
    assert session["@f"](np.ones(3, np.float32)).tolist() == [41, 41, 41]
    assert session.stage("@f").emit("llvm").count("call ptr @imlir_alloc") == 1


@pytest.mark.parametrize("size", [100, "?"])
@pytest.mark.parametrize(("fault", "said"), [("os.abort()", "the worker aborted"), ("1 / 0", "ZeroDivisionError")])
def test_a_failure_while_tuning_falls_back_on_the_plain_path_and_says_so(session, shown, size, fault, said):
    session.execute(matmul(size))
    session._core.passes.invalidate()
    worker = session._core.worker
    session.execute(":run @f(np.ones((2, 2), np.float32))" if size == "?" else "")
    worker.call(
        "planting",
        Message(
            "builtins", "exec", (f"import os, imlir.worker.passes.tuned.tasks as t; t.run = lambda module: {fault}", {})
        ),
    )
    seen = shown(":run @f(np.ones((100, 100), np.float32))")
    worker.stop()
    assert "[[101, 101," in seen and f"ran on cpu, on the plain path, as tuning failed: {said}" in seen
    # A new worker is not asked to tune what has ended one.
    assert ("plain path" in server(session, 100)) == ("abort" in fault)
