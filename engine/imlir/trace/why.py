"""Whether bufferization made a value in place, and if not, why."""

from __future__ import annotations

from collections.abc import Sequence

from imlir.shared.errors import Diagnostic, Error, did_you_mean
from imlir.shared.protocol import requests
from imlir.shared.protocol.modules import Origin, Place
from imlir.shared.protocol.rewrites import BUFFERIZE, BUFFERIZE_OP
from imlir.trace import diff, rewrites
from imlir.trace.logs.stages import TextStage
from imlir.trace.snapshots import Snapshot
from imlir.trace.views import sources
from imlir.views import view
from imlir.views.view import FAINT, View


def bufferizer(stage: Snapshot) -> Snapshot | None:
    """The last stage, up to this one, that ran One-Shot Bufferize on something."""
    for each in reversed(stage.lineage):
        whole = each.outer if isinstance(each, rewrites.Inner) else each
        step = None if isinstance(whole, TextStage) else whole.record.step
        is_script = step and step.definition and BUFFERIZE_OP in step.definition.source
        if step and (step.name == BUFFERIZE or is_script) and whole.record.changed:
            return whole
    return None


def why(stage: Snapshot, value: str) -> View:
    """`value` is a name in the stage that was bufferized, in the trace's input, or in `stage`."""
    bufferized = bufferizer(stage)
    if bufferized is None or bufferized.parent is None:
        fix = f"`:lower to memref` does, and so does `:pass {BUFFERIZE}`"
        raise Error("no pass that ran here, up to this stage, has bufferized anything", help=fix)
    name = "%" + value.strip().removeprefix("%")

    def explained(name: str) -> list[Diagnostic]:
        request = requests.explain(rewrites.replay_of(bufferized), name)
        return stage.core.worker.call("analysing the bufferization", request)

    answers = explained(name)
    if not answers:
        answers = [said for other in _stand_ins(name, stage, bufferized.parent) for said in explained(other)]
    quoted = [said.map_spans(stage.core.sources.quoted) for said in answers]
    text = View.lines(View(view.diagnostic(said).pieces[1:]) for said in quoted)
    return View(text.pieces, lambda: text.html + _outcome(quoted, bufferized))


def _stand_ins(name: str, stage: Snapshot, given: Snapshot) -> list[str]:
    """What stands for `name` in `given`: the last outermost value from the same source line."""
    origins = given.origins()
    known = {**_defined(stage.origins()), **_defined(stage.lineage[0].origins())}
    if name not in known:
        fix = did_you_mean(name, {**known, **_defined(origins)}) or "`:stage` prints the IR"
        raise Error(f"there is no value `{name}` here", help=fix)
    outer_last = sorted(origins, key=lambda origin: len(origin.text.lstrip()) - len(origin.text))
    found = [other for other, places in _defined(outer_last).items() if set(places) & set(known[name])]
    if not found:
        raise Error(f"nothing was left of `{name}` to bufferize", help=f"`:origin {name}` shows what became of it")
    return found[-1:]


def _defined(origins: Sequence[Origin]) -> dict[str, tuple[Place, ...]]:
    results = ((text.partition(" = ")[0], places) for text, places in origins if text.lstrip().startswith("%"))
    return {name: places for names, places in results for name in diff.NAME.findall(names)}


def _outcome(answers: Sequence[Diagnostic], bufferized: Snapshot) -> str:
    """The ops on buffers that the lines in the answers have become."""
    spans = [span for said in answers for span in (said.span, *(note.span for note in said.notes)) if span]
    places = dict.fromkeys((span.source, span.line) for span in spans)
    became = sources.descendants(bufferized.origins(), places, bufferized.core.sources)
    folded = view.folded(became, "`:origin LINE all` shows them")
    return view.details(View.of((FAINT, "what these lines have become")), folded.html, is_open=True) if places else ""
