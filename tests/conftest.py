import os
import signal

import pytest

import imlir
from imlir.session.session import interpreter_of

# Workers then scribble on what they free, so that a dangling handle of MLIR's crashes, and does not pass by luck.
os.environ["MALLOC_PERTURB_"] = "165"
# OpenBLAS's idle threads spin, in each process that the tests start.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
# A shell starts a background job with Ctrl-C ignored, and the terminals that tests open would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared_session():
    """Starting a worker takes longer than most tests, so they share one."""
    with imlir.Session() as session:
        yield session


@pytest.fixture
def session(shared_session):
    """An empty session. Tests that add passes, rules, externals or libraries use `fresh_session`."""
    variables = dict(shared_session.namespace)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in vars(interpreter_of(shared_session).core.settings).items():
            patch.setattr(interpreter_of(shared_session).core.settings, name, value)
        patch.setattr(imlir.core.core.Core, "active", [interpreter_of(shared_session).core])
        yield shared_session
    shared_session.execute(":reset")
    shared_session.namespace.clear()
    shared_session.namespace.update(variables)


@pytest.fixture
def fresh_session():
    with imlir.Session() as session:
        yield session


@pytest.fixture
def shown(session):
    """Runs a cell as the REPL would, and returns what the user sees. An error is returned too, as its text."""

    def run(cell):
        seen = []
        try:
            with interpreter_of(session).displaying(lambda view: seen.append(view.plain)):
                interpreter_of(session).run(cell, "In[1]")
        except imlir.Error as error:
            seen.append(str(error))
        return "\n".join(seen)

    return run


@pytest.fixture
def refusal(session):
    """Runs a cell that must be refused without changing the IR, and returns the diagnostic."""

    def run(cell, kind=imlir.Error):
        before = session.text()
        with pytest.raises(kind) as raised:
            session.execute(cell)
        assert session.text() == before
        return str(raised.value)

    return run


@pytest.fixture
def endless_loop():
    """A cell that prints, and then never ends."""
    return """func.func @spin() {
  %yes = arith.constant true
  vector.print str "spinning\\n"
  scf.while : () -> () {
    scf.condition(%yes)
  } do {
    %tick = func.call @rtclock() : () -> f64
    scf.yield
  }
  return
}
func.func private @rtclock() -> f64
:run @spin()"""


@pytest.fixture
def crash():
    """A cell that reads through a null pointer."""
    return """func.func @wild(%address: i64) -> i32 {
  %p = llvm.inttoptr %address : i64 to !llvm.ptr
  %x = llvm.load volatile %p : !llvm.ptr -> i32
  return %x : i32
}
:run @wild(0)"""
