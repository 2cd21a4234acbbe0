"""Make an IPython shell read mixed cells. Every use of IPython's hooks is here."""

from __future__ import annotations

import functools
import io
import sys
from collections.abc import Callable
from typing import Any

from IPython.core.completer import SimpleCompletion, context_matcher

from imlir import assistance, files
from imlir.core import Core
from imlir.errors import Error, Interrupted
from imlir.session import Session
from imlir.syntax.translate import RUNTIME
from imlir.views import view
from imlir.views.view import ERROR, View

Display = Callable[[View], None]


def display_richly(shown: View) -> None:
    """For a notebook."""
    from IPython.display import publish_display_data

    sys.stdout.flush()
    publish_display_data({"text/plain": shown.plain, "text/html": shown.html})


def display_in_terminal(shown: View) -> None:
    shown.print(sys.stdout)


def error_view(error: BaseException) -> View:
    return view.diagnostic(error.diagnostic) if isinstance(error, Error) else View.of((ERROR, "error: "), str(error))


class Host:
    """Ties a session to a shell. They then share one namespace."""

    def __init__(self, shell: Any, session: Session, display: Display | None) -> None:
        self.shell = shell
        self.session = session
        self._interpreter = interpreter = session._interpreter
        self._source = "In[1]"
        shell.push(
            {name: value for name, value in interpreter.predefined.items() if name not in shell.user_ns},
            interactive=False,
        )
        interpreter.namespace = shell.user_ns
        interpreter.with_escapes = self._with_escapes
        interpreter.runtime.display = display
        interpreter.runtime.magic = self._magic
        Core.active.append(session._core)

    def report_errors(self, show: Callable[[BaseException, View], None]) -> None:
        """A mistake in MLIR gets its diagnostic, and no traceback."""

        def handle(
            shell: Any, kind: type, error: BaseException, traceback: Any, tb_offset: int | None = None
        ) -> list[str]:
            self._interpreter.locate(error, self._source)
            show(error, error_view(error))
            return error_view(error).plain.split("\n")

        self.shell.set_custom_exc((Error, Interrupted), handle)

    def read_mixed_cells(self) -> None:
        shell = self.shell
        shell.input_transformers_cleanup.insert(0, self._transform)
        manager = shell.input_transformer_manager
        manager.check_complete = functools.partial(self._check_complete, manager.check_complete)
        shell.compile.cache = functools.partial(self._cache_as_typed, shell.compile.cache)
        shell.Completer.custom_matchers.insert(0, self._matcher())
        shell.events.register("pre_run_cell", self._before_cell)
        shell.events.register("post_run_cell", self._after_cell)

    def _transform(self, lines: list[str]) -> list[str]:
        # While a cell runs, the count has moved on; what is transformed then is the body of one of its magics.
        source = self._source if self._interpreter.transcript.is_running else f"In[{self.shell.execution_count}]"
        python = self._interpreter.translate("".join(lines), source)
        # IPython drops empty lines at the top, which would shift the numbers of the rest.
        python = f"#{python}" if python.startswith("\n") and RUNTIME in python else python
        return io.StringIO(python).readlines()

    def _check_complete(
        self, check_python: Callable[[str], tuple[str, int | None]], cell: str
    ) -> tuple[str, int | None]:
        indent = assistance.open_indent(self._interpreter.scan(cell))
        # Two empty lines hand over even what is unfinished, to be told what it lacks.
        if indent is not None:
            return ("invalid", None) if cell.replace(" ", "").endswith("\n\n") else ("incomplete", indent)
        return check_python(cell)

    def _cache_as_typed(
        self, cache: Callable[..., str], python: str, number: int = 0, raw_code: str | None = None
    ) -> str:
        """Tracebacks then quote what the user typed, which has the same lines."""
        is_translated = raw_code and RUNTIME in python
        return cache(files.with_plain_newlines(raw_code or "") if is_translated else python, number, raw_code=raw_code)

    def _before_cell(self, info: Any) -> None:
        if not self._interpreter.transcript.is_running:
            self._source = f"In[{self.shell.execution_count - bool(info.store_history and not info.silent)}]"
        self._interpreter.begin(files.with_plain_newlines(info.raw_cell), self._source)

    def _after_cell(self, result: Any) -> None:
        self._interpreter.end(result and (result.error_before_exec or result.error_in_exec))

    def _with_escapes(self, python: str) -> str:
        manager = self.shell.input_transformer_manager
        lines = (python + "\n").splitlines(keepends=True)
        for transform in manager.line_transforms:
            lines = transform(lines)
        return "".join(manager.do_token_transforms(lines))

    def _magic(self, name: str) -> Callable[[], object] | None:
        return functools.partial(self.shell.run_line_magic, name, "") if self.shell.find_line_magic(name) else None

    def _matcher(self) -> Any:
        @context_matcher(identifier="imlir")  # type: ignore[untyped-decorator]
        def match(context: Any) -> dict[str, Any]:
            before = "\n".join([*context.full_text.split("\n")[: context.cursor_line], context.text_until_cursor])
            found = assistance.complete(self.session._core, before, self._interpreter.scan(before))
            # IPython replaces its own idea of the token, which ends where ours does but may start elsewhere.
            cut = len(found.fragment) - len(context.token)
            texts = {
                (text[cut:] if cut >= 0 else context.token[:-cut] + text): remark
                for text, remark in found.choices.items()
            }
            completions = [SimpleCompletion(text, type=remark[:40] or "mlir") for text, remark in texts.items()]
            return {"completions": completions, "suppress": found.are_all, "matched_fragment": context.token}

        return match
