"""What a translated cell calls: its MLIR units, its `%names` and its commands."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from imlir import commands
from imlir.core.values import one_or_tuple
from imlir.language import call_sites, insertion, limits
from imlir.language.cells import translate
from imlir.language.scope import Names, Scope
from imlir.shared.errors import Error, Note, Span, printable
from imlir.shared.syntax.tokens import tokenize
from imlir.store.definitions import Slot
from imlir.store.store import Unit
from imlir.views import contents
from imlir.views.view import View

if TYPE_CHECKING:
    from imlir.session.session import Session

Place = tuple[str, int]
LocalNames = Callable[[], Names]
"""Reads the Python local that holds a function's `%names`. It raises `NameError` until one is defined."""


class CellRuntime:
    def __init__(self, session: Session) -> None:
        self.display: Callable[[View], None] | None = None
        """Set by a front end. Without it nothing is shown, and so nothing pure is computed."""
        self.magic: Callable[[str], Callable[[], object] | None] = lambda name: None
        """IPython's line magic of that name, if there is one."""
        self._core = session._core
        self.session = session
        self._console = commands.Console(session, self._show)

    def unit(
        self, text: str, place: Place, thunks: Sequence[Callable[[], object]], is_top: bool, *locals_: LocalNames
    ) -> Any:
        core = self._core
        core.sources.add(*place, text)
        scope = self._scope(locals_)
        with core.quoting():
            limits.check_nesting(text, *place)
        with call_sites.without_our_frames(), core.building() as unit, call_sites.explaining():
            if core.builder.block and core.builder.call_sites:
                use = Note("built by this use", core.builder.call_sites[0])
                call_sites.record(Span(*place), use, line_count=text.count("\n") + 1)
            before = dict(scope.names) if locals_ else {}
            try:
                core.builder.unit(insertion.attach(tokenize(text, *place), thunks), scope)
            except BaseException:
                if locals_:
                    scope.names.clear()
                    scope.names.update(before)
                raise
        is_shown = is_top and self.display and not core.store.in_transaction
        slots = [slot for name in dict.fromkeys(unit.names) for slot in core.store.names[name]] if is_shown else []
        try:
            core.finish()
            with core.quoting():
                core.evaluator.compute(slots)
        except Error:
            self._show(contents.defined(core, unit.symbols, slots, with_reasons=False) if is_shown else None)
            raise
        self._show(contents.defined(core, unit.symbols, slots) if is_shown else None)
        return scope.names if locals_ else None

    def command(self, text: str, place: Place, *locals_: LocalNames) -> None:
        frame = sys._getframe(1)
        scopes = "".join(f", _imlir_scopes[{at}]" for at in range(len(locals_)))

        def evaluate(code: str) -> Any:
            return eval(
                translate.expression(code, scopes), {**frame.f_globals, **frame.f_locals, "_imlir_scopes": locals_}
            )

        self._core.sources.add(*place, text)
        with self._core.quoting():
            self._console.run(text, place, self._scope(locals_), evaluate)

    def show(self, name: str, place: Place, *locals_: LocalNames) -> object:
        """`%x` alone on a line."""
        scope = self._scope(locals_)
        if scope.group(name[1:].partition("#")[0]) is None and (magic := self.magic(name[1:])):
            return magic()
        slots = _slots(scope, name, Span(*place, width=len(name), text=name))
        if self.display:
            with self._core.quoting():
                self._core.evaluator.compute(slots)
            self.display(contents.described(self._core, slots, name))
        return None

    def dotted(self, text: str, place: Place, *locals_: LocalNames) -> object:
        """`%x.type` alone on a line, unless that is the whole name of a value."""
        if self._scope(locals_).group(text[1:]) is not None:
            return self.show(text, place, *locals_)
        name, *attributes = text.split(".")
        return functools.reduce(getattr, attributes, self.value(name, locals_))

    def values(self, *locals_: LocalNames) -> _Values:
        return _Values(lambda name: self.value(name, locals_))

    def value(self, name: str, locals_: Sequence[LocalNames]) -> Any:
        scope = self._scope(locals_)
        if scope.group(name[1:].partition("#")[0]) is None and (magic := self.magic(name[1:])):
            return magic()
        return one_or_tuple([self._core.wrap(slot) for slot in _slots(scope, name, None)])

    def echo(self, result: object) -> None:
        """In a script, what the REPL would show as `Out`."""
        if result is not None:
            self._show(View.of(repr(result)))

    def cell(self, text: str) -> None:
        """This and the next three are what a saved script calls for a cell that it cannot hold as typed."""
        self.session._interpreter.run(text, "replayed")

    def failed(self, statement: str) -> None:
        """It changed the session before it failed, so it fails again here."""
        with contextlib.suppress(Exception, SystemExit):
            self.cell(statement)

    def interrupted_unit(self, unit: str, unrun_ops: int) -> None:
        with self._core.building() as built:
            self.cell(unit)
        self._core.evaluator.interrupt(built.ops, unrun_ops)
        self._core.finish()

    def interrupted(self, statement: str, units: int) -> None:
        """It cannot be stopped at the same point again. Empty units stand for its own, for a later `:undo` to take."""
        self._core.store.history.extend(Unit() for _ in range(units))
        first_line = printable(statement.strip().partition("\n")[0])
        print(f"not replayed: `{first_line}`, which was interrupted", file=sys.stderr)

    def not_python(self, code: str, reason: str) -> None:
        raise Error(f"`{code}` is not a Python expression: {reason}")

    def _scope(self, locals_: Sequence[LocalNames]) -> Scope:
        scope = self._core.builder.scope
        for read in reversed(locals_):
            try:
                names = read()
            except NameError:
                names = {}
            scope = Scope(names, scope, is_python=True)
        return scope

    def _show(self, view: View | None) -> None:
        if view and view.pieces and self.display:
            self.display(view)


def _slots(scope: Scope, name: str, span: Span | None) -> tuple[Slot, ...]:
    slot = scope.require(name, span)
    return (slot,) if "#" in name else scope.group(name[1:]) or ()


class _Values:
    """`%x` in Python is an attribute of this."""

    def __init__(self, find: Callable[[str], Any]) -> None:
        self._find = find

    def __getattr__(self, attribute: str) -> Any:
        return self._find(translate.value_name(attribute))

    def __delattr__(self, attribute: str) -> None:
        raise Error(f"`{translate.value_name(attribute)}` cannot be deleted", help="`:undo` removes the last unit")
