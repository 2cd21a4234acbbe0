"""Run a transform script with a call back after each of its ops. The interpreter has no hook, so ops are put in."""

from __future__ import annotations

from collections.abc import Callable

from imlir.shared import bindings, queries
from imlir.shared.bindings import ir
from imlir.shared.errors import Error
from imlir.shared.ir_types import Module, Native, Operation
from imlir.shared.protocol.passes import entry_of
from imlir.shared.protocol.rewrites import Event
from imlir.shared.syntax.pipelines import Step
from imlir.worker.ir import context
from imlir.worker.passes.kinds import transform

_MARK = "imlir_watch.mark"
_DIALECT = "irdl.dialect @imlir_watch { irdl.operation @mark }"
_IN_PLACE = ("transform.sequence", "transform.foreach")
"""Ops whose bodies work on the payload itself. Those of `transform.alternatives` work on a clone."""

_listeners: list[Callable[[Event], bool]] = []


def run(module: Module, step: Step, library: Module, after_each: Callable[[Event], None]) -> None:
    """It changes `library`. An exception of `after_each` ends the script."""
    _define_mark()
    for op in _leaves(library, entry_of(step)):
        name = {"after": ir.StringAttr.get(op.name)}
        ir.Operation.create(_MARK, attributes=name, loc=op.location, ip=ir.InsertionPoint(op)).move_after(op)
    failures: list[Exception] = []

    def goes_on(event: Event) -> bool:
        try:
            after_each(event)
        except Exception as error:  # It must not unwind through native frames.
            failures.append(error)
        return not failures

    _listeners.append(goes_on)
    try:
        transform.apply(module, entry_of(step), library)
    except Error as error:
        raise (failures[0] if failures else error) from None
    finally:
        _listeners.pop()


def _leaves(library: Module, entry: str) -> list[Operation]:
    """The ops that do the work, in the entry and in what it calls. A matcher may hold only ops that match."""
    sequences = {queries.symbol_name(op): op for op in queries.ops_in(library) if queries.blocks_of(op)}
    matchers = {name for op in queries.operations(library) for name in _symbols(op, "matchers", "matcher")}
    callable_ = sequences.keys() - matchers
    leaves, seen, pending = [], {entry}, [sequences[entry]]
    while pending:
        for op in queries.ops_in(pending.pop())[:-1]:
            called = _symbols(op, "actions", "target") if op.name.endswith((".include", ".foreach_match")) else []
            if op.name in _IN_PLACE:
                pending.append(op)
            elif called and callable_.issuperset(called):
                pending += [sequences[name] for name in set(called) - seen]
                seen.update(called)
            else:
                leaves.append(op)
    return leaves


def _symbols(op: Operation, *attributes: str) -> list[str]:
    found = [op.attributes[name] for name in attributes if name in op.attributes]
    references = [each for one in found for each in (one if isinstance(one, ir.ArrayAttr) else [one])]
    return [each.value for each in references if isinstance(each, ir.FlatSymbolRefAttr)]


def _define_mark() -> None:
    if ir.Context.current.is_registered_operation(_MARK):
        return
    dialect = bindings.load("_mlir_libs._mlirDialectsTransform")

    class Mark:
        @staticmethod
        def apply(op: Operation, *_: Native) -> Native:
            event = Event(op.attributes["after"].value, span=queries.span_of(op.location))
            outcome = dialect.DiagnosedSilenceableFailure
            return outcome.Success if _listeners[-1](event) else outcome.DefiniteFailure

        @staticmethod
        def allow_repeated_handle_operands(op: Operation) -> bool:
            return False

        @staticmethod
        def get_effects(op: Operation, effects: Native) -> None:
            dialect.only_reads_payload(effects)

    bindings.irdl.load_dialects(context.load(_DIALECT))
    dialect.TransformOpInterface.attach(_MARK, target=Mark)
    ir.MemoryEffectsOpInterface.attach(_MARK, target=Mark)
