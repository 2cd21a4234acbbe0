"""Split one pass into stages: its rewrites, or the ops of its transform script."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from imlir.shared import actions, queries
from imlir.shared.bindings import ir, rewrite
from imlir.shared.errors import Error, Note, counted
from imlir.shared.protocol import requests
from imlir.shared.protocol.passes import StageRecord
from imlir.shared.protocol.rewrites import Event, Log, Moment, Part, Plan, Replay, Window
from imlir.shared.recorder import Recorder
from imlir.worker import serve
from imlir.worker.ir import census, context
from imlir.worker.ir.printing import bytecode_of
from imlir.worker.passes import kinds, script_ops

_NAMED_PATTERNS = 8


def split(replay: Replay, window: Window, start: StageRecord, end: StageRecord, most: int) -> list[Part]:
    """The stages after `start`, up to `end`. More than `most` events are put in that many groups."""
    is_script = replay.extensions.find(replay.step).kind == "transform" and window.rewrites is None
    is_script &= window.ops is None or len(window.ops) > 1
    watch = functools.partial(_script_ops, replay) if is_script else functools.partial(_rewrites, replay, window.ops)
    survey = _checked(replay, watch(Plan()))
    if not (is_script or survey.matches or survey.is_greedy):
        raise _unsplittable(end.name, survey)
    events = (window.ops if is_script else window.rewrites) or range(len(survey.matches))

    def narrowed(part: range) -> Window:
        return Window(ops=part) if is_script else window._replace(rewrites=part)

    stages = _Stages(start, replay.step.name if window.rewrites else end.name)
    if len(events) > most:
        length = -(-len(events) // most)
        groups = [events[at : at + length] for at in range(0, len(events), length)]
        log = _checked(replay, watch(Plan(before=frozenset(survey.matches[group[0]] for group in groups[1:]))))
        stages.add_groups(groups, [*log.moments, Moment(end.bytecode)], "ops" if is_script else "rewrites", narrowed)
    else:
        tries = frozenset(survey.matches[at] for at in events)
        # The moment before the next rewrite is `end`. Without it, the sweep's own end would be taken for ours.
        before = frozenset(() if is_script else survey.matches[events.start : events.stop + 1])
        log = _checked(replay, watch(Plan(before, tries))) if tries else survey
        windows = [narrowed(range(at, at + 1)) if is_script else None for at in events]
        stages.add_events([*log.moments, Moment(end.bytecode)], windows)
    return stages.parts


def _rewrites(replay: Replay, ops: range | None, plan: Plan) -> Log:
    """With `ops`, only those that this one op of a script makes."""
    step, definition = replay.step, replay.extensions.find(replay.step)
    if definition.kind == "python":
        return serve.ask(requests.watched_python_pass(step, replay.given, plan))
    module = context.load(replay.given)
    recorder = Recorder(module, plan)
    done: list[Event] = []

    def handle(action: actions.Action) -> None:
        if ops is None or len(done) in ops:
            recorder.handle(action)

    with actions.handled_by(ir.Context.current, handle):
        if ops is None:
            result = kinds.of(definition).run(module, step, definition.source, False)[0]
        else:
            script_ops.run(result := module, step, context.load(definition.source), done.append)
    return replace(recorder.log, result=bytecode_of(result))


def _script_ops(replay: Replay, plan: Plan) -> Log:
    module = context.load(replay.given)
    recorder = Recorder(module, plan)

    def after_each(event: Event) -> None:
        recorder.passed(lambda: event)
        recorder.approaching()

    script_ops.run(module, replay.step, context.load(replay.extensions.find(replay.step).source), after_each)
    return replace(recorder.log, result=bytecode_of(module))


def _checked(replay: Replay, log: Log) -> Log:
    if (
        log.result != replay.made
        and len({queries.generic_text(context.load(b)) for b in (log.result, replay.made)}) > 1
    ):
        raise Error(
            f"`{replay.step.name}` gave other IR when it ran again, so its steps cannot be shown",
            help="if it has been redefined, or reads a variable that has changed, apply it anew",
        )
    return log


def _unsplittable(name: str, survey: Log) -> Error:
    if not survey.converted:
        return Error(
            f"`{name}` cannot be split, as it applies no rewrite patterns here", help="`:diff` shows all it did"
        )
    named = [f"{pattern or 'unnamed'} ({count})" for pattern, count in survey.converted.most_common()]
    more = f", and {counted(len(named) - _NAMED_PATTERNS, 'other')}" if len(named) > _NAMED_PATTERNS else ""
    return Error(
        f"`{name}` cannot be split: it is a dialect conversion, and the IR between its patterns is not valid",
        notes=[Note(f"the patterns that matched: {', '.join(named[:_NAMED_PATTERNS])}{more}")],
        help="`:diff` shows all it did",
    )


class _Stages:
    def __init__(self, start: StageRecord, pass_name: str) -> None:
        self._pass = pass_name
        self.parts: list[Part] = []
        self._last = start
        self._text = queries.generic_text(context.load(start.bytecode))
        self._notes: list[str] = []

    def add_groups(
        self, groups: Sequence[range], ends: Sequence[Moment], noun: str, narrowed: Callable[[range], Window]
    ) -> None:
        first = groups[0].start
        for group, end in zip(groups, ends, strict=True):
            if end.bytecode:
                why = f"too many {noun} for a stage each; `:step into` splits these {group.stop - first}"
                self._add(
                    f"{noun} {first + 1}-{group.stop}", why, end.bytecode, window=narrowed(range(first, group.stop))
                )
                first = group.stop

    def add_events(self, moments: Sequence[Moment], windows: Sequence[Window | None]) -> None:
        remaining, follows_event = iter(windows), False
        for bytecode, event, is_in_sweep in moments:
            if event is None:
                if bytecode:
                    self._add_between(bytecode, follows_event, is_in_sweep)
            elif bytecode:
                why = f"rewrites `{event.root}`" if event.root else ""
                window = next(remaining)
                self._add(event.name or event.root, why, bytecode, event, None if self._notes else window)
            else:
                next(remaining)
                self._notes.append(f"this includes `{event.name or event.root}`, which left IR that does not verify")
            follows_event = bool(event and event.root and bytecode)

    def _add_between(self, bytecode: bytes, follows_rewrite: bool, is_in_sweep: bool) -> None:
        """The ops that a rewrite leaves dead are erased in its own stage."""
        if bytecode == self._last.bytecode:
            return
        module = context.load(bytecode)
        if (text := queries.generic_text(module)) == self._text:
            return
        if follows_rewrite and _without_dead_ops(bytecode) == _without_dead_ops(self._last.bytecode):
            self._last = replace(self._last, bytecode=bytecode, ops=census.count_ops(module), changed=True)
            self.parts[-1], self._text = replace(self.parts[-1], record=self._last), text
        elif is_in_sweep or self._pass == "canonicalize":
            self._add("fold", "between patterns: folds ops, erases dead ones and merges constants", bytecode)
        else:
            self._add(self._pass, "what the pass does besides applying patterns, such as folding", bytecode)

    def _add(
        self, name: str, why: str, bytecode: bytes, event: Event | None = None, window: Window | None = None
    ) -> None:
        module = context.load(bytecode)
        text, ops = queries.generic_text(module), census.count_ops(module)
        self._last = StageRecord(name, None, "", why, bytecode, ops, changed=text != self._text, notes=(*self._notes,))
        self.parts.append(Part(self._last, event.span if event else None, window))
        self._text, self._notes = text, []


def _without_dead_ops(bytecode: bytes) -> str:
    module = context.load(bytecode)
    config = rewrite.GreedyRewriteConfig()
    config.enable_folding = config.enable_constant_cse = False
    config.region_simplification_level = rewrite.GreedySimplifyRegionLevel.DISABLED
    rewrite.apply_patterns_and_fold_greedily(module, rewrite.RewritePatternSet().freeze(), config)
    return queries.generic_text(module)
