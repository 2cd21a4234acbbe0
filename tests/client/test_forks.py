"""A fork has a copy of the session, and cannot change the parent's."""

import multiprocessing

import numpy as np
import pytest

import imlir
from imlir.shared import arena

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
WORK = """
%m = ${np.int32([3, 4])} :: memref<2xi32>
func.func @double(%x: tensor<10000xi32>) {
  %r = arith.addi %x, %x
  return %r
}
"""


def in_fork(job, meanwhile=lambda: None):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: (theirs.recv(), theirs.send(job())))
    child.start()
    theirs.close()
    meanwhile()
    ours.send("go")
    answer = ours.recv()
    child.join()
    return answer


def test_a_fork_and_its_parent_do_not_see_each_other(session):
    session.execute(WORK)
    result, worker = session["@double"](np.ones(10000, np.int32)), session._core.worker.pid

    def job():
        seen = int(result[0]), np.asarray(session["m"]).tolist()
        result[:] = -1
        session.execute("%n = arith.constant 9 : i32\nmemref.store %n, %m[0]")
        doubled = int(session["@double"](np.full(10000, 21, np.int32))[-1])
        answer = seen, doubled, np.asarray(session["m"]).tolist()
        session.close()
        return answer

    def meanwhile():
        result[0] = 7
        session.execute("%n = arith.constant 5 : i32\nmemref.store %n, %m[1]")

    assert in_fork(job, meanwhile) == ((2, [3, 4]), 42, [9, 4])
    assert (result[:2].tolist(), np.asarray(session["m"]).tolist()) == ([7, 2], [3, 5])
    assert session._core.worker.pid == worker


def test_a_fork_of_a_large_session_is_refused(session, monkeypatch):
    session.execute(WORK)
    result = session["@double"](np.ones(10000, np.int32))
    monkeypatch.setattr(arena, "FORKED_BYTES", 1000)

    def job():
        result[1:] = -1
        with pytest.raises(imlir.Error) as raised:
            session["@double"](np.ones(10000, np.int32))
        return int(result[0]), str(raised.value)

    first, said = in_fork(job)
    assert first == 2 and "this fork cannot use the session" in said and (result == 2).all()
