"""Completion on every prefix of some cells, beside IPython's completion of Python."""

from __future__ import annotations

import contextlib
import functools
import statistics
import time
from collections.abc import Callable, Iterable

from IPython.core.completer import provisionalcompleter
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import imlir
from benchmarks.measuring import seconds
from imlir.ipython.shell import Host

LIMIT = 0.030
FUNCTION = """func.func @total(%t: tensor<?xf32>, %n: index) {
  %zero = arith.constant 0.0 : f32
  %sum = scf.for %i = %n to %n step %n iter_args(%s = %zero) -> f32 {
    %x = tensor.extract %t[%i]
    %more = arith.addf %s, %x fastmath<fast>
    scf.yield %more
  }
  return %sum
}"""
COMMANDS = ":pass %v1 canonicalize{top-down=true},cse\n:lower %v1 to loops\n:doc llvm.fadd"
LAST_LINE = "  %last = arith.mulf %w998, %w999 : f32"
LONG = "func.func @long(%w0: f32) {\n" + "".join(f"  %w{n + 1} = arith.negf %w{n}\n" for n in range(1000))
PYTHON = "x = np.arange(6).reshape(2, 3)\nprint(x.transpose(), np.linalg.norm(x))"
CASES = {
    "a function with a loop": ("", FUNCTION),
    "commands": ("", COMMANDS),
    "the last line of a 1,000-line function": (LONG, LAST_LINE),
    "Python below MLIR": (f"{FUNCTION}\n", PYTHON),
}


def main() -> None:
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    in_ipython = shell.Completer.completions
    session = imlir.Session()
    with contextlib.closing(Host(shell, session)) as host, provisionalcompleter():
        host.read_mixed_cells()
        host.assist()
        host.assistant.warm_up()
        session.execute("\n".join(f"%v{n} = arith.constant {n} : i32" for n in range(1000)))
        ours = {work: _times(shell.Completer.completions, above, typed) for work, (above, typed) in CASES.items()}
        shell.Completer.use_jedi = True
        peer = _times(in_ipython, "", PYTHON)
    for work, times in {**ours, "IPython with Jedi, on Python": peer}.items():
        _print(work, times, peer)


def _times(complete: Callable[[str, int], Iterable[object]], above: str, typed: str) -> list[float]:
    """One request after each key, at a fast typist's pace. The first request for anything counts too."""
    times = []
    for end in range(1, len(typed) + 1):
        text = above + typed[:end]
        times.append(seconds(functools.partial(lambda text: list(complete(text, len(text))), text)))
        time.sleep(0.02)
    return times


def _print(work: str, times: list[float], peer: list[float]) -> None:
    median, worst = statistics.median(times), max(times)
    verdict = "" if times is peer else f"   limit {LIMIT * 1e3:.0f} ms {'met' if worst < LIMIT else 'MISSED'}"
    ratio = median / statistics.median(peer)
    print(f"{work:<44}median {median * 1e3:6.2f} ms   ratio {ratio:5.2f}   worst {worst * 1e3:7.1f} ms{verdict}")
