"""The command line."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from imlir import Error, Session
from imlir.settings import BACKENDS
from imlir.views import view
from imlir_repl import batch

_USAGE = """imlir                  the REPL; with piped input, run that as a script
       imlir FILE.imlir       run a script of MLIR and Python
       imlir run FILE.mlir    lower and run a program (see `imlir run --help`)"""


class _PrintVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(f"imlir {metadata.version('imlir')}")
        parser.exit()


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    try:
        return _run(words[1:]) if words[:1] == ["run"] else _interact(words)
    except Error as error:
        view.diagnostic(error.diagnostic).print(sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        print(f"error: {str(interrupt) or 'interrupted'}", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE


def _interact(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="imlir", usage=_USAGE, description="Interactive MLIR.")
    parser.add_argument("script", nargs="?", type=Path, metavar="FILE.imlir")
    parser.add_argument("--version", action=_PrintVersion, nargs=0, help="show the version and exit")
    script = parser.parse_args(words).script
    with Session() as session:
        if script or not sys.stdin.isatty():
            return batch.run_script(session, script)
        from imlir_repl.terminal import interact

        interact(session)
    return 0


def _run(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="imlir run", description="Lower and run a function, then print its results.")
    parser.add_argument("file", type=Path, metavar="FILE.mlir")
    parser.add_argument("--entry", default="main", metavar="NAME", help="the function to run (default: main)")
    parser.add_argument("--backend", default="cpu", choices=BACKENDS)
    options = parser.parse_args(words)
    with Session() as session:
        batch.run_program(session, options.file, options.entry, options.backend)
    return 0
