"""Traces that share a stage hold the same object, and an error holds a public trace."""

import pytest

import imlir

NEGATE = "func.func @f(%x: f32) {\n  %y = arith.negf %x\n  return %y\n}"


def test_going_on_shares_the_stages_above(session):
    session.execute(NEGATE)
    first = session.apply("cse", "@f")
    second = first.stages[1].apply("canonicalize")
    assert [stage in first.stages for stage in second.stages] == [True, True, False]
    assert second.stages[1] is first.stages[1]


@pytest.mark.parametrize("cell", [":pass @f cse, broken", "session.apply('cse, broken', '@f')"])
def test_a_failed_pass_leaves_a_trace_in_its_error(fresh_session, cell):
    fresh_session.execute(NEGATE)
    fresh_session.define_pass("broken")(lambda module: 1 / 0)
    with pytest.raises(imlir.Error) as raised:
        fresh_session.execute(cell)
    assert isinstance(raised.value.trace, imlir.Trace)
    assert [stage.name for stage in raised.value.trace.stages] == ["input", "cse"]
