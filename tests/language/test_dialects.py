"""Dialects defined in a cell, with IRDL."""

import pytest

import imlir
from imlir import ir

TOY = """
irdl.dialect @toy {{
  irdl.type @token
  irdl.operation @double {{
    %number = irdl.is {}
    irdl.operands(value: %number)
    irdl.results(doubled: %number)
  }}
}}"""
USER = 'func.func @f(%x: i32) {\n  %y = "toy.double"(%x) :: i32\n  return %y\n}'


def test_a_dialect_is_used_verified_and_lowered(fresh_session):
    session = fresh_session
    session.execute(f"{TOY.format('i32')}\n{USER}\n%token : !toy.token")
    assert str(session["token"].type) == "!toy.token"
    with pytest.raises(imlir.Error, match=r"expected `i32` but got `f32`\n.*:2 \| %z ="):
        session.execute('%real : f32\n%z = "toy.double"(%real) :: i32')
    with pytest.raises(imlir.Error, match=r"unknown op `toy.triple`"):
        session.execute('"toy.triple"() : () -> ()')

    @session.define_pattern("lower-toy", "toy.double")
    def as_sum(op, rewriter):
        rewriter.replace_op(op, ir.Operation.create("arith.addi", [op.result.type], [op.operands[0]] * 2))

    session.add_lowering_rule("lower-toy", removes=["toy.*"])
    assert session["@f"](21) == 42
    session._core.worker.stop()
    session.undo()
    session.execute(f"{TOY.format('i32')}\n{USER}")
    assert "llvm.add" in session.lower().stages[-1].text


def test_a_redefinition_must_fit_what_uses_the_dialect(session, refusal):
    session.execute(f"{TOY.format('i32')}\n{USER}")
    assert "would no longer verify" in refusal(TOY.format("f32"))
    session.execute(USER.replace("@f", "@g"))


def test_undo_removes_a_dialect(session, refusal):
    session.execute(TOY.format("i32"))
    session.execute(f"{USER}\n:undo\n:undo")
    assert "unknown dialect `toy`" in refusal(USER)


@pytest.mark.parametrize("suffix", [".mlir", ".mlirbc"])
def test_a_saved_session_brings_its_dialects(session, tmp_path, suffix):
    session.execute(f"{TOY.format('i32')}\n{USER}")
    expected = session.text()
    session.save(tmp_path / f"toy{suffix}")
    session.reset()
    session.load(tmp_path / f"toy{suffix}")
    assert session.text() == expected


def test_a_dialect_cannot_replace_one_of_mlir(refusal):
    assert "arith" in refusal(TOY.format("i32").replace("@toy", "@arith"))
