import random

import numpy as np
import pytest

import imlir

T, B = "tensor<*xf32>", "tensor<*xi1>"
LESS = "comparison_direction = #chlo<comparison_direction LT>"


def define(session, body, arguments=f"%x: {T}, %y: {T}", result=T):
    session.execute(f"func.func @f({arguments}) -> {result} {{\n{body}\nreturn %r : {result}\n}}")
    return session["@f"]


def specialized(session):
    return session.apply("rank-specialize", "@f").stages[-1].text


def same(actual, expected):
    np.testing.assert_allclose(actual, np.asarray(expected), rtol=1e-5, strict=True)


def broadcastable(choose, count):
    full = [choose.choice([0, 1, 2, 2, 3, 3]) for _ in range(choose.randint(0, 6))]
    suffixes = (full[choose.choice([0, choose.randint(0, len(full))]) :] for _ in range(count))
    return [[choose.choice([size, size, 1]) for size in suffix] for suffix in suffixes]


@pytest.mark.parametrize(
    ("body", "result", "reference"),
    [
        (f"%r = chlo.broadcast_subtract %x, %y : ({T}, {T}) -> {T}", T, np.subtract),
        (f"%r = tosa.greater %x, %y : ({T}, {T}) -> {B}", B, np.greater),
        (
            f"%c = chlo.broadcast_compare %x, %y {{{LESS}}} : ({T}, {T}) -> {B}\n"
            f"%r = tosa.select %c, %x, %y : ({B}, {T}, {T}) -> {T}",
            T,
            np.minimum,
        ),
    ],
    ids=["binary", "compare", "select"],
)
def test_random_shapes_broadcast_as_in_numpy(session, body, result, reference):
    function, choose, rng = define(session, body, result=result), random.Random(0), np.random.default_rng(0)
    for _ in range(200):
        x, y = (rng.random(shape, np.float32) for shape in broadcastable(choose, 2))
        same(function(x, y), reference(x, y))


def test_a_chain_flattens_once_and_serves_any_rank(session):
    function = define(
        session,
        f"""%a = math.exp %x : {T}
%b = tosa.abs %a : ({T}) -> {T}
%c = chlo.square %b : {T} -> {T}
%less = arith.cmpf olt, %c, %a : {T}
%r = arith.select %less, %c, %x : {B}, {T}""",
        f"%x: {T}",
    )
    text = specialized(session)
    assert text.count("tensor.reshape") == 2
    assert "scf.if" not in text
    for shape in [(), (0, 2), (5,), (1, 2) * 4]:
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        same(function(x), np.where(x < 0, np.exp(x) ** 2, x))


def test_a_scalar_operand_needs_no_dispatch(session):
    function = define(
        session, f"%r = chlo.broadcast_divide %x, %y : (tensor<f32>, {T}) -> {T}", f"%x: tensor<f32>, %y: {T}"
    )
    assert "scf." not in specialized(session)
    y = np.full((2,) * 7, 4, np.float32)
    same(function(np.array(2, np.float32), y), 2 / y)


def test_a_ranked_operand_broadcasts_with_an_unranked_one(session):
    row = "tensor<3xi32>"
    body = f"%r = chlo.broadcast_multiply %x, %y : ({row}, tensor<*xi32>) -> tensor<*xi32>"
    x, y = np.arange(3, dtype=np.int32), np.array([[2], [3]], np.int32)
    same(define(session, body, f"%x: {row}, %y: tensor<*xi32>", "tensor<*xi32>")(x, y), x * y)


def test_a_strided_slice_is_read_as_it_is(session):
    body = f"""%s = tensor.extract_slice %x[0, 1] [2, 2] [1, 1] : tensor<2x3xf32> to tensor<2x2xf32>
%u = tensor.cast %s : tensor<2x2xf32> to {T}
%r = arith.negf %u : {T}"""
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    same(define(session, body, "%x: tensor<2x3xf32>")(x), -x[:, 1:])


def test_the_planner_shows_it_as_a_stage_whose_output_stands_alone(session):
    define(session, f"%r = chlo.broadcast_add %x, %y : ({T}, {T}) -> {T}")
    stage = session.lower("@f", to="linalg").stages[1]
    assert stage.name == "rank-specialize"
    session.execute(stage.text)
    assert "= chlo." not in session.text()


def test_top_level_values(session):
    session.namespace["x"] = x = np.array([[1, 4]], np.float32)
    session.execute(f"%x = $x :: {T}\n%r = math.sqrt %x")
    same(np.asarray(session["r"]), np.sqrt(x))


def test_shapes_that_cannot_be_served_are_errors_when_they_run(session):
    function = define(session, f"%s = chlo.broadcast_add %x, %y : ({T}, {T}) -> {T}\n%r = arith.addf %s, %y : {T}")
    for left, right, message in [
        ((3,), (4,), "the shapes of the operands of `chlo.broadcast_add` do not broadcast"),
        ((2,) * 7, (2,), "up to rank 6, not higher"),
        ((2, 3), (3,), "the operands of `arith.addf` must have the same shape"),
    ]:
        with pytest.raises(imlir.Error, match=message):
            function(np.ones(left, np.float32), np.ones(right, np.float32))
    same(function(*np.ones((2,) * 8, np.float32)), np.full((2,) * 7, 3, np.float32))


def test_broadcast_dimensions_are_refused(session):
    define(session, f"%r = chlo.broadcast_add %x, %y {{broadcast_dimensions = array<i64: 0>}} : ({T}, {T}) -> {T}")
    with pytest.raises(imlir.Error, match="cannot have `broadcast_dimensions` where a rank is unknown"):
        specialized(session)
