"""Whatever happens to the worker, the session loses nothing."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import imlir

WORK = """
kept = [1]
%t = ${np.float32([1, 2])}
%m = ${np.int32([3, 4])} :: memref<2xi32>
memref.global "private" @count : memref<i32> = dense<0>
func.func @next() {
  %cell = memref.get_global @count
  %one = arith.constant 1 : i32
  %old = memref.atomic_rmw addi %one, %cell[]
  return %old
}
func.func @deeper(%n: i32) -> i32 {
  %r = func.call @deeper(%n)
  %s = arith.divsi %n, %r
  return %s
}
func.func @allocate(%n: index) {
  %huge = memref.alloc(%n) : memref<?xf64>
  return %huge
}
func.func @spin() {
  cf.br ^again
^again:
  %now = func.call @rtclock()
  cf.br ^again
}
func.func private @rtclock() -> f64
assert session["@next"]() == 0
"""


@pytest.fixture
def work(session):
    session.execute(WORK)
    text = session.text()
    yield session
    assert (session.text(), session.namespace["kept"], session["@next"]()) == (text, [1], 1)
    assert (np.asarray(session["t"]).tolist(), np.asarray(session["m"]).tolist()) == ([1, 2], [3, 4])


def soon(action, *arguments):
    threading.Timer(0.5, action, arguments).start()


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (
            "%e = tensor.extract %t[0]\n%r = linalg.reduce {arith.addf} ins(%t) outs(%e) dimensions = [0]",
            "linalg.reduce",
        ),
        (":run @deeper(1)", "while running `@deeper`"),
        (":run @allocate(2**55)", "out of memory: cannot allocate"),
        (":run @allocate(2**61 + 1)", "out of memory"),
        ("%big = memref.alloc() : memref<100000000000000xf64>", "out of memory"),
    ],
)
def test_a_crash_is_an_error(work, cell, message):
    with pytest.raises(imlir.Error, match=message):
        work.execute(cell)
    if "%big" in cell:
        work.undo()


def test_a_worker_killed_from_outside(work):
    soon(os.kill, work._core.worker.pid, signal.SIGKILL)
    with pytest.raises(imlir.Error, match="the worker was killed while"):
        work["@spin"]()


def test_an_interrupt_stops_an_endless_loop(work):
    soon(signal.pthread_kill, threading.get_ident(), signal.SIGINT)
    with pytest.raises(KeyboardInterrupt, match="interrupted while"):
        work["@spin"]()


def test_a_pointer_is_reported_as_lost(session):
    session.execute("%one = arith.constant 1 : i64\n%p = llvm.alloca %one x i64 : (i64) -> !llvm.ptr")
    session._core.worker.stop()
    with pytest.raises(imlir.Error, match="the pointer `%p` was lost when the worker ended"):
        np.asarray(session["p"])


def test_a_busy_worker_ends_with_a_killed_session():
    script = f"{WORK}\nprint(session._core.worker.pid, flush=True)\n:run @spin()"
    with subprocess.Popen([sys.executable, "-m", "imlir_repl"], stdin=-1, stdout=-1, text=True) as process:
        process.stdin.write(script)
        process.stdin.close()
        status = Path("/proc", next(line.strip() for line in process.stdout if line.strip().isdigit()), "stat")
        time.sleep(0.3)
        process.kill()
    for _ in range(200):
        if not status.exists() or ") Z" in status.read_text():
            return
        time.sleep(0.05)
    pytest.fail("the worker lives on")


def test_buffers_take_no_named_shared_memory(session):
    before = set(os.listdir("/dev/shm"))
    session.execute("%m = ${np.ones(1 << 20)} :: memref<1048576xf64>")
    assert not any("imlir" in name or "psm_" in name for name in set(os.listdir("/dev/shm")) - before)
    assert "/dev/shm" not in Path(f"/proc/{session._core.worker.pid}/maps").read_text()


HUGE_ALLOCA = """func.func @huge(%n: index) -> i8 {
  %m = memref.alloca(%n) : memref<?xi8>
  %x = arith.constant 1 : i8
  %i = arith.remui %n, %n
  %y = memref.atomic_rmw addi %x, %m[%i]
  vector.print %y
  return %y
}
func.func @wild(%address: i64) -> i32 {
  %p = llvm.inttoptr %address : i64 to !llvm.ptr
  %x = llvm.load volatile %p : !llvm.ptr -> i32
  return %x : i32
}"""


def test_a_stack_overflow_is_named(session, shown):
    session.execute(WORK + HUGE_ALLOCA)
    assert "crashed (stack overflow) while running `@deeper`" in shown(":run @deeper(1)")
    assert "crashed (segmentation fault)" in shown(":run @wild(8)")
    assert "crashed (stack overflow) while running `@huge`" in shown(":run @huge(2**44)")


def test_an_interrupted_loop_does_not_start_again(session, shown, tmp_path, monkeypatch):
    def interrupt(*arguments, **options):
        runs.append(arguments)
        raise KeyboardInterrupt

    runs, run = [], session._core.runner.run
    session._interpreter.transcript.cells.clear()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(session._core.runner, "run", interrupt)
        shown(
            "%z = arith.constant 0 : index\n%n = arith.constant 5 : index\n%one = arith.constant 1 : index\n"
            "%sum = scf.for %i = %z to %n step %one iter_args(%s = %z) -> index {\n"
            "  %t = arith.addi %s, %i\n  scf.yield %t\n}"
        )
    monkeypatch.setattr(session._core.runner, "run", lambda *given, **named: runs.append(given) or run(*given, **named))
    for cell in (":values", ":values %sum", "%sum", "%twice = arith.addi %sum, %sum"):
        assert "no value: `scf.for` was interrupted" in shown(cell)
    assert "%n : index = 5" in shown(f":save {tmp_path}/saved.imlir\n:reset\n:load {tmp_path}/saved.imlir\n:values")
    assert ["scf.for" in callee.source for callee, *_ in runs].count(True) == 1
    assert int(session["twice"]) == 20 and shown("%sum") == "%sum : index = 10"


@pytest.mark.parametrize("limit", ["-v 8000000", "-f 1000000"])
def test_a_session_works_under_a_ulimit(limit):
    script = f"{WORK}\nwith imlir.Session() as other:\n    other['x'] = np.ones(3)\n%sum = arith.addf %t, %t"
    command = ["sh", "-c", f'ulimit {limit} && exec "$0" -m imlir_repl', sys.executable]
    ran = subprocess.run(command, input=script, capture_output=True, text=True)
    assert "%sum : tensor<2xf32> = [2, 4]" in ran.stdout, ran.stderr
