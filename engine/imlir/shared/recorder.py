"""Watch a pass as it runs, and keep the IR around the rewrites that a plan names."""

from __future__ import annotations

import re
from collections.abc import Callable

from imlir.shared import actions, bindings, queries
from imlir.shared.actions import Action
from imlir.shared.bindings import ir
from imlir.shared.ir_types import Module
from imlir.shared.protocol.rewrites import Event, Log, Moment, Plan

_NAMESPACE = re.compile(r"(?:\w+|\{anonymous\}|\(anonymous namespace\))::")


class Recorder:
    """Only a pattern that has run tells whether it matches, so one run finds the matches, and a second keeps IR."""

    def __init__(self, module: Module, plan: Plan) -> None:
        self.log = Log()
        self._module, self._plan = module, plan
        self._tries = 0
        self._inside: list[str] = []
        """The tags of the running actions."""
        self._has_kept_in_sweep = False

    def handle(self, action: Action) -> None:
        tag = action.tag
        if actions.PATTERN in self._inside:
            return
        self._inside.append(tag)
        try:
            if tag == actions.PATTERN and actions.CONVERSION in self._inside:
                self._convert(action)
            elif tag == actions.PATTERN:
                self._rewrite(action)
            elif tag == actions.SWEEP:
                self._sweep(action)
            else:
                action.run()
        finally:
            self._inside.pop()

    def passed(self, describe: Callable[[], Event]) -> None:
        """The try that was under way has succeeded."""
        self.log.matches.append(self._tries)
        if self._tries in self._plan.after:
            self._keep(describe())
            self._has_kept_in_sweep = actions.SWEEP in self._inside
        self._tries += 1

    def approaching(self) -> None:
        if self._tries in self._plan.before:
            self._keep(None)

    def _rewrite(self, action: Action) -> None:
        self.approaching()
        root, location = action.root if self._tries in self._plan.after else ("", "")
        action.run()
        if action.has_matched:
            self.passed(lambda: Event(short_name(action.pattern), root, queries.span_of(location)))
        else:
            self._tries += 1

    def _convert(self, action: Action) -> None:
        """A conversion puts off replacing ops until its end, so the IR between its patterns means nothing."""
        action.run()
        if action.has_matched:
            self.log.converted[short_name(action.pattern)] += 1

    def _sweep(self, action: Action) -> None:
        self.log.is_greedy = True
        action.run()
        if self._has_kept_in_sweep:
            self._keep(None)

    def _keep(self, event: Event | None) -> None:
        try:
            self._module.operation.verify()
        except ir.MLIRError:
            bytecode = None
        else:
            bytecode = bindings.bytecode(self._module.operation)
        self.log.moments.append(Moment(bytecode, event, self._has_kept_in_sweep))
        self._has_kept_in_sweep = False


def short_name(name: str) -> str:
    """Without C++ namespaces. An op's `canonicalize` method is wrapped in a pattern whose name says nothing."""
    return "" if name.endswith("FnPattern") else _NAMESPACE.sub("", name)
