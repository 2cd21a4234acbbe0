"""Make an IPython shell read mixed cells. Every use of IPython's hooks is here."""

from __future__ import annotations

import functools
import io
import re
from collections.abc import Callable, Iterable, Iterator

from IPython.core.completer import Completion
from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell

from imlir import completion
from imlir.core import files
from imlir.core.core import Core
from imlir.ipython.screens import Notebook, Terminal
from imlir.language import call_sites
from imlir.language.cells.translate import RUNTIME
from imlir.session.session import Session, interpreter_of
from imlir.shared.errors import Error, Interrupted, printable
from imlir.shared.protocol import requests
from imlir.views import view
from imlir.views.view import ERROR, View

_QUESTION = re.compile(r"\s*(?:\?\??([%@]?[\w.$#-]+)|([%@]?[\w.$#-]+)\?\??)\s*")


def _error_view(error: BaseException) -> View:
    return view.diagnostic(error.diagnostic) if isinstance(error, Error) else View.of((ERROR, "error: "), str(error))


class Host:
    """Ties a session to a shell. They then share one namespace."""

    def __init__(self, shell: InteractiveShell, session: Session) -> None:
        self.shell = shell
        self.interpreter = interpreter = interpreter_of(session)
        self.assistant = completion.Assistant(interpreter.core)
        self._source = "In[1]"
        shell.push(
            {name: value for name, value in interpreter.predefined.items() if name not in shell.user_ns},
            interactive=False,
        )
        interpreter.core.namespace = shell.user_ns
        interpreter.with_escapes = self._with_escapes
        interpreter.magic = self._magic
        Core.active.append(interpreter.core)

    def close(self) -> None:
        self.assistant.close()
        self.interpreter.core.worker.close()

    def warm_up(self) -> None:
        """Have the workers load what the first cell and the first completion need, while the user types."""
        self.interpreter.core.worker.send_ahead(requests.warm_up())
        self.assistant.warm_up()

    def draw_on(self, screen: Terminal | Notebook) -> None:
        """A mistake in MLIR then gets its diagnostic, and no traceback."""
        progress = self.interpreter.core.worker.progress

        def display(shown: View) -> None:
            progress.hide()
            screen.show(shown)

        def handle(shell: object, kind: type, error: BaseException, *_: object, **__: object) -> list[str]:
            self.interpreter.locate(error, self._source)
            screen.fail(error, _error_view(error))
            return _error_view(error).plain.split("\n")

        self.interpreter.display, progress.show = display, screen.status
        self.interpreter.console.new_cell = self.shell.set_next_input if isinstance(screen, Notebook) else None
        self.shell.set_custom_exc((Error, Interrupted), handle)

    def assist(self, only_after: str = "") -> None:
        """Add imlir's completions to IPython's, in the cells that start with `only_after`."""
        completer = self.shell.Completer
        completer.completions = functools.partial(self._completions, completer.completions, only_after)
        self.shell.events.register("post_execute", self.assistant.forget)

    def read_mixed_cells(self) -> None:
        shell = self.shell
        shell.input_transformers_cleanup.insert(0, self._transform)
        manager = shell.input_transformer_manager
        manager.check_complete = functools.partial(self._check_complete, manager.check_complete)
        shell.compile.cache = functools.partial(self._cache_as_typed, shell.compile.cache)
        # Jedi takes seconds to start, and cannot read the MLIR in a cell.
        shell.Completer.use_jedi = False
        shell.events.register("pre_run_cell", self._before_cell)
        shell.events.register("post_run_cell", self._after_cell)

    def _transform(self, lines: list[str]) -> list[str]:
        # What is transformed while a cell runs is the body of one of its magics.
        if not self.interpreter.transcript.is_running:
            self._source = f"In[{self.shell.execution_count}]"
        cell = "".join(lines)
        if (question := _QUESTION.fullmatch(cell)) and self.assistant.knows(subject := question[1] or question[2]):
            cell = f":doc {subject}\n"
        python = self.interpreter.translate(cell, self._source)
        # IPython drops empty lines at the top, which would shift the numbers of the rest.
        python = f"#{python}" if python.startswith("\n") and RUNTIME in python else python
        return io.StringIO(python).readlines()

    def _check_complete(
        self, check_python: Callable[[str], tuple[str, int | None]], cell: str
    ) -> tuple[str, int | None]:
        indent = completion.open_indent(self.interpreter.scan(cell))
        # Two empty lines hand over even what is unfinished, to be told what it lacks.
        if indent is not None:
            return ("invalid", None) if cell.replace(" ", "").endswith("\n\n") else ("incomplete", indent)
        return check_python(cell)

    def _completions(
        self, in_python: Callable[[str, int], Iterable[Completion]], prefix: str, cell: str, cursor: int
    ) -> Iterator[Completion]:
        """IPython's own hook cannot keep Python's names out of MLIR where there is nothing else to offer."""
        if not cell[:cursor].startswith(prefix):
            yield from in_python(cell, cursor)
            return
        found = self.assistant.complete(cell[len(prefix) : cursor])
        for text, remark in found.choices.items():
            yield Completion(cursor - len(found.fragment), cursor, text, type=printable(remark), signature="")
        # IPython prints a traceback if it is asked about a blank line.
        has_python = found.python.rpartition("\n")[2].strip()
        for choice in in_python(found.python, len(found.python)) if has_python else ():
            choice.start += cursor - len(found.python)
            choice.end += cursor - len(found.python)
            yield choice

    def _cache_as_typed(
        self, cache: Callable[..., str], python: str, number: int = 0, raw_code: str | None = None
    ) -> str:
        """Tracebacks then quote what the user typed, which has the same lines."""
        is_translated = raw_code and RUNTIME in python
        file = cache(files.with_plain_newlines(raw_code or "") if is_translated else python, number, raw_code=raw_code)
        call_sites.cell_names[file] = self._source
        return file

    def _before_cell(self, info: ExecutionInfo) -> None:
        self.interpreter.begin(files.with_plain_newlines(info.raw_cell), self._source)

    def _after_cell(self, result: ExecutionResult | None) -> None:
        self.interpreter.end(result and (result.error_before_exec or result.error_in_exec))

    def _with_escapes(self, python: str) -> str:
        manager = self.shell.input_transformer_manager
        lines = (python + "\n").splitlines(keepends=True)
        for transform in manager.line_transforms:
            lines = transform(lines)
        return "".join(manager.do_token_transforms(lines))

    def _magic(self, name: str) -> Callable[[], object] | None:
        return functools.partial(self.shell.run_line_magic, name, "") if self.shell.find_line_magic(name) else None


def add_cell_magic(shell: InteractiveShell) -> None:
    """`%load_ext imlir`: `%%mlir` cells in a shell whose other cells stay plain Python."""
    if RUNTIME not in shell.user_ns:
        host = Host(shell, Session())
        host.draw_on(Notebook(shell) if hasattr(shell, "kernel") else Terminal())
        host.assist(only_after="%%mlir\n")

    def mlir(line: str, cell: str) -> None:
        """A cell of MLIR mixed with Python. The session is `session`."""
        interpreter = shell.user_ns[RUNTIME].interpreter
        # The magic's own line is the cell's first.
        interpreter.run(f"\n{cell}", f"In[{len(shell.history_manager.input_hist_raw) - 1}]")

    shell.register_magic_function(mlir, "cell")
