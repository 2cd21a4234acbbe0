"""Stages that hold text. They are parsed only when something needs their IR, as running or lowering them does."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from imlir.core.core import Core, Selection
from imlir.importers.dumps.index import Dump, Log
from imlir.importers.dumps.replay import Change, Replay
from imlir.shared.errors import Error, Note, Span
from imlir.shared.protocol.modules import Origin
from imlir.shared.protocol.passes import StageRecord
from imlir.shared.syntax import dumps, pipelines
from imlir.shared.syntax.dumps import Key
from imlir.shared.syntax.generic import without_outer_module
from imlir.shared.syntax.pipelines import Step
from imlir.trace.logs import locations
from imlir.trace.snapshots import Branch, Snapshot
from imlir.trace.subject import Subject

_DIAGNOSTIC = re.compile(r"(?m)^\S.*?: (?:error|warning|remark): .*|^(?:error|LLVM ERROR): .*|^.*Assertion .* failed.*")
_LISTED_DIAGNOSTICS = 3
_LONGEST_NOTE = 300
_DEEPEST = 32
_LARGEST_CHECKED = 8 << 20
_LARGE_CONSTANT = re.compile(r'(?<=dense<)[^>\n]{400,}+(?=>)|"0x[0-9A-Fa-f]{400,}+"')


class TextStage(Snapshot):
    """The input of a trace, which nothing here need be able to parse."""

    def __init__(self, core: Core, text: str, source: str) -> None:
        self.subject, self.core, self.parent, self.name = _subject(core), core, None, "input"
        self._text, self._source = text, source

    @functools.cached_property
    def record(self) -> StageRecord:  # type: ignore[override]
        return Snapshot.of_text(self.core, self._text, self._source).record

    @property
    def reprinted(self) -> Snapshot:
        """As the tool in use prints it, to compare with what a pass makes of it here."""
        return Snapshot(self.subject, self.record)

    @property
    def step(self) -> Step | None:
        return None

    @property
    def element(self) -> str:
        """What it adds to the trace's pipeline."""
        return ""

    @property
    def change(self) -> Change:
        return Change(None, self._text)

    @property
    def changed(self) -> bool:
        return False

    @property
    def counts(self) -> tuple[Counter[str], Counter[str]]:
        """The ops of its dump, before and after."""
        change = self.change
        return dumps.count_ops(change.old or ""), dumps.count_ops(change.new)

    @property
    def notes(self) -> tuple[str, ...]:
        return ()

    @property
    def summary(self) -> str:
        return ""

    # A long log's text would not fit in memory, so these two are not cached.
    @property
    def text(self) -> str:
        return self._text

    @property
    def shown(self) -> str:
        return shown(self._text)

    def printed(self, elide: bool) -> str:
        return self.shown if elide else self.text

    def is_same_as(self, other: Snapshot) -> bool:
        return self.text == other.text

    def origins(self) -> list[Origin]:
        return locations.origins(_elided(self.text))


class LogStage(TextStage):
    """One dump."""

    def __init__(self, subject: Subject, replay: Replay, entry: _Entry, parent: LogStage | None) -> None:
        self.subject, self.core, self.parent = subject, subject.core, parent
        self._replay, self._entry = replay, entry
        self.name = entry.maker.header.name if entry.maker else "input"

    @property
    def dump(self) -> Dump:
        return self._replay.log.dumps[self._entry.number]

    @property
    def scope(self) -> str:
        """The op that its pass ran on, unless that is the whole module."""
        dump = self._entry.maker if self.dump.header.scope is not None and self._entry.maker else self.dump
        return dump.header.scope or ("" if dump.is_root or dump.key == (dumps.MODULE, "") else str(dump.key))

    @property
    def change(self) -> Change:
        return self._replay.change(self._entry.number)

    @functools.cached_property
    def changed(self) -> bool:
        return self.parent is not None and self.change.has_changed

    @property
    def step(self) -> Step | None:
        maker = self._entry.maker
        return Step(maker.header.name, maker.header.options) if maker and self.parent else None

    @property
    def element(self) -> str:
        maker, step = self._entry.maker, self.step
        if not (maker and step and self._entry.is_first):
            return ""
        op = _anchor(maker).op
        return pipelines.nested(str(step), () if op == dumps.MODULE else (op,))

    @functools.cached_property
    def record(self) -> StageRecord:  # type: ignore[override]
        step = self.step
        parsed = self._parsed if self.changed else self._same_as()._parsed
        return replace(parsed, name=self.name, step=step, pipeline=self.element, changed=self.changed)

    def _same_as(self) -> LogStage:
        """The earliest stage that has this one's text, so that it is parsed once."""
        stage, text = self, self._state()
        while isinstance(parent := stage.parent, LogStage) and not stage.changed and "_parsed" not in vars(stage):
            stage = parent
        return stage if stage._state() == text else self

    def _state(self) -> str:
        return self._replay.state(self._entry.number)

    @functools.cached_property
    def _parsed(self) -> StageRecord:
        dump = self.dump
        if self.change.is_cut:
            raise Error(f"the dump of `{self.name}` is cut off", self.place, help="`:back` goes to the stage before")
        try:
            return Snapshot.of_text(self.core, self._state(), f"{dump.source} (dump at {dump.line})").record
        except Error as error:
            said = error.diagnostic
            notes = (*said.notes, Note(f"this is the dump of `{self.name}`, which stays text", self.place))
            advice = "`:set opt PATH` names a tool that can parse it"
            raise Error.of(replace(said, notes=notes, help=said.help or advice)) from None

    @property
    def place(self) -> Span:
        return Span(self.dump.source, self.dump.line)

    @property
    def text(self) -> str:
        return self._replay.text(self._entry.number)

    @property
    def shown(self) -> str:
        return shown(self._replay.shown(self._entry.number))

    @property
    def summary(self) -> str:
        dump = self.dump
        return f"{self.place}" + (f", the dump before `{dump.header.name}`" if dump.header.is_before else "")

    @property
    def diagnostics(self) -> list[str]:
        """What the compiler said while the pass ran."""
        return _diagnostics(self._replay.log.before(self._entry.number))

    @property
    def unfinished(self) -> str:
        """For the last stage: how the log ends early, if it does."""
        log = self._replay.log
        last = log.dumps[-1]
        if last.end - last.start < _LARGEST_CHECKED and log.body(last).is_cut:
            return "the log is cut off in its last dump"
        return (
            f"the log does not show the result of its last pass, `{last.header.name}`" if last.header.is_before else ""
        )

    @property
    def notes(self) -> tuple[str, ...]:
        notes = self.diagnostics
        if self.change.is_guess and self.changed:
            notes.append(f"several ops are `{self.dump.key}`; it is compared with the one most like it")
        return tuple(notes)


class LogBranch(Branch):
    @property
    def pipeline(self) -> str:
        """The passes that the log shows. Nothing is parsed for it."""
        elements = (stage.element for stage in self.stages if isinstance(stage, TextStage))
        return f"builtin.module({','.join(filter(None, elements))})"


class _Entry(NamedTuple):
    number: int
    """Of its dump."""
    maker: Dump | None
    """The dump whose header names the pass that made it."""
    is_first: bool
    """A nested pass is dumped once for each op that it runs on, and this is for the first such op."""


def trace_of(core: Core, log: Log) -> Branch:
    subject, replay = _subject(core), Replay(log)
    stages: list[LogStage] = []
    for entry in _entries(replay):
        stages.append(LogStage(subject, replay, entry, stages[-1] if stages else None))
    return LogBranch(list(stages), _failure(log, stages))


def _entries(replay: Replay) -> Iterator[_Entry]:
    firsts: dict[str, Key] = {}
    listed: set[Dump] = set()
    for number, maker, is_result in _makers(replay):
        is_first = False
        # With dumps before passes, several nested ops show the result of one outer pass.
        if maker and is_result and maker not in listed:
            listed.add(maker)
            anchor = _anchor(maker)
            if anchor.op == dumps.MODULE:
                firsts.clear()
            is_first = firsts.setdefault(anchor.op, anchor) == anchor
        yield _Entry(number, maker, is_first)


def _makers(replay: Replay) -> Iterator[tuple[int, Dump | None, bool]]:
    """Each dump that is a stage, the dump that names the pass which made it, and whether that pass had ended.

    A dump before a pass shows what the pass before it made. If that is dumped too, this may only repeat it.
    """
    log = replay.log
    dumped_after = {dump.header.name for dump in log.dumps if not (dump.header.is_before or dump.header.has_failed)}
    latest: dict[Key, int] = {}
    outer = -1
    running: list[Dump] = []
    for number, dump in enumerate(log.dumps):
        is_outer, name = dump.is_root or dump.holds_symbols, dump.header.name
        at = number - 1 if is_outer else max(latest.get(dump.key, -1), outer)
        earlier = log.dumps[at] if at >= 0 else None
        latest[dump.key], outer = number, number if is_outer else outer
        if not dump.header.is_before:
            running = [each for each in running if each.header.name != name]
            yield number, dump, True
            continue
        if earlier is None or (earlier.header.is_before and earlier.header.name not in dumped_after):
            yield number, earlier, True
        elif not log.are_equal(earlier, dump) and replay.change(number).has_changed:
            # A pass such as `inline` runs others in the middle of its own work.
            around = running[-1] if running and replay.change(number).old else None
            yield number, earlier if earlier.header.is_before else around, False
        if is_outer and name in dumped_after:
            running = [*running[-_DEEPEST:], dump]


def _anchor(dump: Dump) -> Key:
    """The op that its pass ran on."""
    return dump.key if dump.header.scope is None else Key(dump.header.scope_op, dump.header.scope)


def _failure(log: Log, stages: list[LogStage]) -> Error | None:
    if failed := next((stage for stage in stages if stage.dump.header.has_failed), None):
        return Error(f"`{failed.name}` failed", failed.place, notes=map(Note, failed.diagnostics))
    last = log.dumps[-1]
    errors = [said for said in _diagnostics(log.ending()) if not re.search(": (?:warning|remark): ", said)]
    if not errors:
        return None
    what = f"`{last.header.name}` failed" if last.header.is_before else "the log ends with an error"
    return Error(what, Span(last.source, last.line), notes=map(Note, errors))


def _diagnostics(text: str) -> list[str]:
    lines = "\n".join(line[:_LONGEST_NOTE] for line in text.split("\n") if not line.startswith((" ", "#")))
    return _DIAGNOSTIC.findall(lines)[:_LISTED_DIAGNOSTICS]


def _subject(core: Core) -> Subject:
    return Subject(core, None, True, Selection("", ()), is_from_session=False)


def shown(text: str) -> str:
    return without_outer_module(_elided(text).rstrip("\n") + "\n")


def _elided(text: str) -> str:
    return _LARGE_CONSTANT.sub("__elided__", text)
