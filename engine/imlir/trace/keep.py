"""Adopt a stage: define again what the trace started from."""

from __future__ import annotations

import itertools
from dataclasses import replace

from imlir.core.core import Core
from imlir.shared.errors import Error
from imlir.shared.protocol import requests
from imlir.shared.protocol.modules import Parsed
from imlir.shared.syntax.names import SESSION_FUNCTION
from imlir.store import linking
from imlir.store.definitions import Slot
from imlir.trace.snapshots import Snapshot
from imlir.trace.subject import Subject

"""The session holds a symbol as generic text, and has no op to ask."""
_USE_A_FUNCTION = "make a function of them with `:func`, and keep a stage of that"


def keep(stage: Snapshot) -> None:
    core, subject, target = stage.core, stage.subject, stage.subject.target
    if not subject.is_current:
        raise Error("what this trace started from has been edited since", help="start a new trace")
    if isinstance(target, str) and target.startswith("@") and len(core.builder.committer.find_path(target)) > 1:
        raise Error(
            f"`{target}` cannot be replaced by itself, inside its module", help="start the trace from the module"
        )
    before, after = (
        core.worker.call("reading the stage", requests.parse_renamed(each.record.bytecode, {}))
        for each in (stage.lineage[0], stage)
    )
    if names := _new_names(subject, before, after):
        after = core.worker.call("reading the stage", requests.parse_renamed(stage.record.bytecode, names))
    # A global that is defined again would lose its contents.
    texts = {symbol.text for symbol in before.symbols if subject.is_from_session}
    changed = [symbol for symbol in after.symbols if symbol.text not in texts]
    with core.building():
        if any(symbol.name == SESSION_FUNCTION for symbol in after.symbols):
            raise Error("top-level ops cannot be kept once their function is lowered", help=_USE_A_FUNCTION)
        core.builder.committer.whole(replace(after, symbols=changed, inputs=[], ops=[], named=[]))
        if (before.ops, before.named) != (after.ops, after.named):
            _rebind(core, target, after)


def _new_names(subject: Subject, before: Parsed, after: Parsed) -> dict[str, str]:
    """For the symbols of the stage that must not replace the session's, since the passes saw only part of it.

    They may have made one whose name is in use, or have fitted a private function to the callers that they saw.
    """
    old, defined = {symbol.name: symbol for symbol in before.symbols}, subject.core.store.symbols
    new = {symbol.name: symbol for symbol in after.symbols}
    is_definition = {name: symbol.has_body or symbol.op_name.endswith(".global") for name, symbol in new.items()}
    moved = {name for name in new.keys() - old.keys() if name in defined and is_definition[name]}
    private = {
        name
        for name in old.keys() & new.keys() - {subject.selection.entry}
        if subject.target is not None
        and old[name].op_name == "func.func"
        and old[name].has_body
        and old[name].is_private
    }
    while more := {n for n in private - moved if new[n].text != old[n].text or new[n].references & moved}:
        moved |= more
    taken = {*defined, *new}
    return {name: next(free for n in itertools.count(1) if (free := f"{name}_{n}") not in taken) for name in moved}


def _rebind(core: Core, target: str | Slot | None, parsed: Parsed) -> None:
    """Add the stage's top-level ops, and give their results the names of the values that they replace."""
    store = core.store
    if target in (None, f"@{SESSION_FUNCTION}"):
        results = sorted({slot for slots in store.names.values() for slot in slots}, key=lambda slot: slot.id)
        used = {*results, *(slot for op in store.ops for slot in op.operands)}
        inputs = [slot for slot in store.inputs if slot in used]
    else:
        results = list(core.named(target)) if isinstance(target, str) else [target] if target else []
        inputs = linking.dependencies(store, results)[0]
    if impure := next((op for op in parsed.ops if not op.is_pure), None):
        message = f"these top-level ops cannot be kept: `{impure.name}` would have its effect a second time"
        raise Error(message, impure.span, help=_USE_A_FUNCTION)
    if [type_ for _, type_, _ in parsed.inputs] != [slot.type for slot in inputs] or len(parsed.named) != len(results):
        raise Error("these top-level ops cannot be kept: their inputs or results have changed", help=_USE_A_FUNCTION)
    slots = list(inputs)
    for op in parsed.ops:
        slots += core.builder.committer.add_op(op, slots)
    successors = {old: slots[position] for old, position in zip(results, parsed.named, strict=True)}
    for old, new in successors.items():
        new.name = new.name or old.name
    for name, group in list(store.names.items()):
        if (renewed := tuple(successors.get(slot, slot) for slot in group)) != group:
            store.bind(name, renewed)
