"""The stages that `Passes.lower_as_run` records are those of a call."""

import numpy as np
import pytest

import imlir
from imlir.trace import bisect
from imlir.trace.outcomes import Tolerance
from imlir.trace.snapshots import Snapshot

LOAD = """
func.func @f(%m: memref<4xf32>, %i: index) -> f32 {
  %x = memref.load %m[%i] : memref<4xf32>
  return %x : f32
}"""
ADD = """
func.func @f(%a: tensor<SIZExf32>) -> tensor<SIZExf32> {
  %0 = arith.addf %a, %a : tensor<SIZExf32>
  return %0 : tensor<SIZExf32>
}"""
LOOP = """
func.func @f(%a: tensor<4xf32>, %n: index) -> tensor<4xf32> {
  %0 = arith.constant 0 : index
  %1 = arith.constant 1 : index
  %r = scf.for %i = %0 to %n step %1 iter_args(%t = %a) -> tensor<4xf32> {
    %u = arith.addf %t, %a : tensor<4xf32>
    scf.yield %u : tensor<4xf32>
  }
  return %r : tensor<4xf32>
}"""


def as_run(session, source, backend="cpu"):
    session.execute(source)
    core = session._core
    start = Snapshot.of(core, "@f")
    program = core.runner.program(start.subject.callee(start.record, *start.subject.entry(start.record)))
    branch = start.grow(lambda recording: core.passes.lower_as_run(recording, program, backend))
    records = [stage.record for stage in branch.stages]
    assert all(record.why for record in records[1:])
    return branch, records


def names(records):
    return [record.name for record in records]


def test_checks_and_linking_are_stages(session):
    _, records = as_run(session, LOAD)
    assert names(records)[1] == "check-accesses" and names(records)[-2:] == ["link-runtime", "export-entry"]
    assert all(name.startswith("llvm.") for name in records[-1].ops)


def test_it_follows_the_settings(session):
    assert "fast-vectorize" in names(as_run(session, ADD.replace("SIZE", "4194304"))[1])
    session.set("fast", False)
    session.set("checks", False)
    for source in (ADD.replace("SIZE", "4194304"), LOAD):
        assert not [name for name in names(as_run(session, source)[1]) if name.startswith(("fast-", "check-"))]


def test_small_work_is_not_tuned_and_loops_free_their_buffers(session):
    stages = names(as_run(session, LOOP)[1])
    assert "buffer-deallocation-pipeline" in stages and "fast-vectorize" not in stages


@pytest.mark.parametrize(("backend", "op"), [("xla", "stablehlo.add"), ("gpu", "gpu.launch_func")])
def test_other_back_ends_record_their_passes(session, backend, op):
    assert op in as_run(session, ADD.replace("SIZE", "64"), backend)[1][-1].ops


def test_an_unknown_back_end_is_refused(session):
    with pytest.raises(imlir.Error, match="unknown back end `cpy`"):
        as_run(session, LOAD, "cpy")


@pytest.mark.parametrize(("source", "first_skipped"), [(LOAD, "check-accesses"), (LOOP, "link-runtime")])
def test_bisecting_blames_no_stage_of_a_call(session, source, first_skipped):
    session.set("checks", source is LOAD)
    branch, records = as_run(session, source)
    verdict = bisect.bisect(branch, (np.arange(4, dtype=np.float32), 2), Tolerance())
    assert verdict.culprit is None
    assert list(verdict.skipped) == list(range(names(records).index(first_skipped), len(records)))
    assert "cannot be compiled again" in verdict.skipped[len(records) - 1]


def test_the_command_and_the_call_open_the_same_stages(session, shown):
    session.execute(LOAD)
    names = [stage.name for stage in session.lower("@f", as_run=True).stages[1:]]
    listing = shown(":lower @f as run")
    assert "check-accesses" in names and all(name in listing for name in names)
    with pytest.raises(imlir.Error, match="neither a level nor `fast`"):
        session.lower("@f", "loops", as_run=True)
