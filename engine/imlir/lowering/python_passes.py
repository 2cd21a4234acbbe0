"""Passes written in Python. Each run is in a fork of the session: it sees the user's variables, and may crash."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import signal
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

from imlir import bindings
from imlir.bindings import ir
from imlir.building.hints import reworded
from imlir.building.printing import bytecode_of
from imlir.errors import Crash, Error, Note
from imlir.worker import workspace

PythonPass = Callable[[Any], object]


def run(name: str, function: PythonPass, bytecode: bytes) -> bytes:
    bindings.local_context()  # Loads the libraries here, once, and not in every fork.
    reading, writing = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child == 0:
        _be_the_child(name, function, bytecode, writing)
    os.close(writing)
    try:
        with open(reading, "rb") as pipe:
            report = pipe.read()
    finally:
        os.kill(child, signal.SIGKILL)
        status = os.waitpid(child, 0)[1]
    if not report:
        cause = signal.strsignal(os.WTERMSIG(status)) if os.WIFSIGNALED(status) else "it exited"
        fix = "an exception inside `walk`, or the use of an erased op, ends the process"
        raise Crash(f"the pass `{name}` crashed ({str(cause).lower()})", help=fix)
    printed, outcome = pickle.loads(report)
    sys.stdout.write(printed)
    if isinstance(outcome, Error):
        raise outcome
    return outcome


def _be_the_child(name: str, function: PythonPass, bytecode: bytes, pipe: int) -> NoReturn:
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        with contextlib.redirect_stdout(io.StringIO()) as printed, bindings.new_context(), ir.Location.unknown():
            outcome = _outcome(name, function, bytecode)
        with open(pipe, "wb") as report:
            pickle.dump((printed.getvalue(), outcome), report)
    finally:
        os._exit(0)


def _outcome(name: str, function: PythonPass, bytecode: bytes) -> bytes | Error:
    module = workspace.parse(bytecode)
    try:
        function(module)
    except Exception as error:
        frames = error.__traceback__ and error.__traceback__.tb_next
        lines = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
        return Error(f"the pass `{name}` raised {type(error).__name__}: {error}", notes=[Note(lines)])
    try:
        module.operation.verify()
    except ir.MLIRError as error:
        said = workspace.diagnostic_of(error)
        return Error(f"the pass `{name}` left IR that does not verify: {reworded(said.message)}", said.span)
    return bytecode_of(module)
