"""Traces: the stages that IR goes through. They never change the user's definitions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from imlir.building import printing
from imlir.core import Core, Selection
from imlir.errors import Error
from imlir.lowering import catalog
from imlir.lowering.pipeline_run import StageRecord
from imlir.lowering.toolbox import Report, Toolbox


class Stage:
    """The IR after one pass. It is printed only when it is looked at."""

    def __init__(self, record: StageRecord, toolbox: Toolbox) -> None:
        self._record = record
        self._toolbox = toolbox

    @property
    def name(self) -> str:
        """The pass's name, or `input`."""
        return self._record.name

    @functools.cached_property
    def text(self) -> str:
        return self._printed()

    @property
    def _summary(self) -> str:
        own = self._toolbox.passes.get(self.name)
        return (
            self._record.why
            or (own and (own.__doc__ or "").strip().split("\n")[0])
            or catalog.summaries().get(self.name, "")
        )

    def _printed(self, generic: bool = False, elide: bool = False) -> str:
        return self._toolbox.worker.call("printing", printing.print_module, self._record.bytecode, generic, elide)

    def __repr__(self) -> str:
        return f"<Stage {self.name}>"


class Trace:
    def __init__(self, core: Core, selection: Selection, stages: Sequence[Stage] = ()) -> None:
        self.stages = list(stages)
        """`stages[0]` is the input."""
        self._core = core
        self._selection = selection

    @property
    def pipeline(self) -> str:
        """Text for `mlir-opt --pass-pipeline`, or for `Session.apply`, that gives the last stage from the first."""
        return f"builtin.module({','.join(stage._record.pipeline for stage in self.stages[1:])})"

    def _applied(self, pipeline: str) -> Trace:
        return self._grown(lambda source, report: self._core.toolbox.apply(source, pipeline, report))

    def _lowered(self, level: str) -> Trace:
        return self._grown(lambda source, report: self._core.toolbox.lower(source, level, report))

    def _grown(self, make: Callable[[str | bytes, Report], None]) -> Trace:
        """A trace with the stages that `make` reports after these. If it fails, the error's `trace` is that."""
        grown = Trace(self._core, self._selection, self.stages)

        def report(record: StageRecord) -> None:
            if record.pipeline or not grown.stages:
                grown.stages.append(Stage(record, self._core.toolbox))

        try:
            make(self.stages[-1]._record.bytecode if self.stages else self._selection.text, report)
        except Error as error:
            error.trace = grown if grown.stages else None
            raise
        return grown

    def __repr__(self) -> str:
        return f"<Trace: {', '.join(stage.name for stage in self.stages)}>"
