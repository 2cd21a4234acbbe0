"""Run a probed call, and read the records that it leaves."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from imlir.core.core import Core
from imlir.execution.runner import Callee
from imlir.language.insertion import Handle
from imlir.shared import arrays
from imlir.shared.arena import Block
from imlir.shared.arrays import Array, Buffer
from imlir.shared.errors import Error, pointing_at
from imlir.shared.protocol import requests
from imlir.shared.protocol.modules import Symbol
from imlir.shared.protocol.probes import MOST_RANK, PADDING, RECORDS, SMALL, WORD, Field, Figure, Probing, Site
from imlir.shared.syntax.types import is_integer
from imlir.trace.snapshots import Snapshot

MOST_BYTES = 256 << 20
MOST_RUNS = 1 << 20
_BRIEF_BYTES, _BRIEF_BYTES_EACH = 32 << 20, 64 << 10
_COPIED_BYTES = 1 << 20
_WEIGHTS = np.arange(1, 2042, 2, dtype=np.uint64) ** 7
_CACHED = 8
_probings: weakref.WeakKeyDictionary[Core, dict[str, Probing]] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Summary:
    """Of what a value held in one run."""

    run: int
    """From 1."""
    shape: tuple[int, ...]
    nans: int
    infinities: int
    low: float
    high: float
    mean: float
    """Of the finite elements."""
    array: Array | None

    @classmethod
    def of(cls, run: int, array: Array) -> Summary:
        is_exact = array.dtype.kind in "iu"
        with np.errstate(all="ignore"):
            numbers = array if is_exact else np.abs(array) if array.dtype.kind == "c" else array.astype(float)
            ordered, finite = numbers[~np.isnan(numbers)], numbers[np.isfinite(numbers)]
            low, high = (ordered.min().item(), ordered.max().item()) if ordered.size else (math.nan, math.nan)
            mean = float(finite.mean(dtype=float)) if finite.size else math.nan
        return cls(run, array.shape, array.size - ordered.size, ordered.size - finite.size, low, high, mean, array)


class Series:
    """What one value held. Its bytes are read only when they are asked for."""

    def __init__(self, site: Site, header: Array, log: Array) -> None:
        self.site, self._header, self._log = site, header, log
        words = header[: len(Field) * WORD].view(np.int64).tolist()
        self.runs: int = words[Field.RUNS]
        self.kept: int = words[Field.KEPT]
        self.skipped: int = words[Field.SKIPPED]
        self.nans: int = words[Field.NANS]
        self.stamp: int = words[Field.STAMP]
        self.type = arrays.value_type(site.type)
        self.is_array = bool(self.type.parts and self.type.parts.kind != "vector")
        self._rank = MOST_RANK if self.type.shape is None else len(self.type.shape)

    @functools.cached_property
    def held(self) -> Array | list[Array]:
        """In each run that was kept. Scalars and vectors are stacked."""
        if not self.is_array:
            return self._elements(self._log, (self.kept, *self._lanes))
        found, rest, rank = [], self._log, self._rank
        for _ in range(self.kept):
            found.append(self._elements(rest[rank * WORD :], _shape(rest[: rank * WORD].view(np.int64).tolist())))
            rest = rest[(rank + math.ceil(found[-1].nbytes / WORD)) * WORD :]
        return found

    @functools.cached_property
    def ends(self) -> list[Summary]:
        """The first run, and the last that was looked at if that is another."""
        slots = self._header[len(Field) * WORD :].reshape(2, -1)
        if self.is_array:
            return [summary for summary in map(self._summary, slots) if summary]
        last = [Summary.of(self.runs, self._elements(slots[0], self._lanes))] * (self.runs > 1)
        return [Summary.of(1, np.asarray(self.held[0])), *last] if self.kept else []

    @property
    def _lanes(self) -> tuple[int, ...]:
        return tuple(size or 0 for size in self.type.shape or ())

    def _elements(self, data: Array, shape: tuple[int, ...]) -> Array:
        assert self.type.dtype is not None
        flat = data[: math.prod(shape) * self.type.dtype.itemsize].view(self.type.dtype)
        return arrays.normalized(flat, self.type.element).reshape(shape)

    def _summary(self, slot: Array) -> Summary | None:
        words, start = slot.view(np.int64).tolist(), len(Figure) + self._rank
        if not (run := words[Figure.RUN]):
            return None
        shape, nans, finite = _shape(words[len(Figure) : start]), words[Figure.NANS], words[Figure.FINITE]
        if (size := math.prod(shape)) <= SMALL:
            return Summary.of(run, self._elements(slot[start * WORD :], shape))
        element = self.type.element
        kind = np.uint64 if element.startswith("u") else np.int64 if is_integer(element) else np.float64
        low, high = slot.view(kind)[[Figure.LOW, Figure.HIGH]].tolist() if nans < size else (math.nan, math.nan)
        mean = float(slot.view(np.float64)[Figure.SUM]) / finite if finite else math.nan
        array = self.held[run - 1] if run <= self.kept else None
        return Summary(run, shape, nans, size - nans - finite, low, high, mean, array)


@dataclass(frozen=True)
class Recording:
    text: str
    sites: Sequence[Site]
    series: Mapping[str, Series]
    """Of the values that were watched, by their keys."""
    failure: Error | KeyboardInterrupt | None
    """What ended the call early."""


class Call:
    """A call that changes neither its arguments nor the session's globals, and so can be made again."""

    def __init__(self, core: Core, callee: Callee, arguments: Sequence[object]) -> None:
        if callee.has_sparse:
            message = f"{callee.description} cannot be probed, as it has sparse arguments or results"
            raise Error(message, callee.span, help="call it from a function that has none")
        core.finish()
        self._core, self._callee = core, replace(callee, is_plain=True)
        # The same array twice stays one buffer.
        held = {id(argument): _held(argument) for argument in arguments}
        self._arguments = [held[id(argument)] for argument in arguments]
        large = [each for each in held.values() if isinstance(each, np.ndarray) and each.nbytes > _COPIED_BYTES]
        self._fingerprints = [(array, _fingerprint(array)) for array in large if array.dtype.kind != "O"]
        blocks = {name: core.runner.globals.get(symbol) for name, symbol in callee.symbols.items()}
        self._globals = {name: _bytes_of(block).copy() for name, block in blocks.items() if block}

    @classmethod
    def of(cls, core: Core, target: str | Snapshot, arguments: Sequence[object]) -> Call:
        if isinstance(target, Snapshot):
            subject = target.subject
            return cls(core, subject.callee(target.record, *subject.entry(target.lineage[0].record)), arguments)
        if not isinstance(target, str):
            raise Error(f"cannot probe a `{type(target).__name__}`", help='pass `"@f"`, or a stage of a trace')
        with core.quoting():
            return cls(core, core.callee(target), arguments)

    def obstacle(self) -> str | None:
        """Why it must not be made again."""
        program = self._core.runner.program(self._callee)
        if program.externals or program.libraries or any(type_.is_pointer for type_ in self._callee.inputs):
            return "the call may have effects outside the session"
        is_same = all(_fingerprint(array) == old for array, old in self._fingerprints)
        return None if is_same else "an argument has changed since"

    def record(
        self,
        names: Sequence[str] | None,
        *,
        is_brief: bool = False,
        most_runs: int = MOST_RUNS,
        stamped: Mapping[str, int] | None = None,
    ) -> Recording:
        """`is_brief` keeps few arrays beside the summaries. The runs in `stamped` learn their order."""
        core, probing = self._core, self._probing(names, is_brief)
        watched = [(site, site.header) for site in probing.sites if site.header is not None]
        share = (_BRIEF_BYTES if is_brief else MOST_BYTES) // WORD // max(len(watched), 1) * WORD
        share = min(share, _BRIEF_BYTES_EACH) if is_brief else share
        rooms = [max(share, site.slot_size) for site, _ in watched]
        block = core.worker.arena.allocate(probing.size + sum(rooms))
        data = _bytes_of(block)
        data[: probing.size], start = 0, probing.size
        words = data.view(np.int64)
        for (site, header), room in zip(watched, rooms, strict=True):
            limits = most_runs, start, start, start + room, stamped.get(site.key, 0) if stamped else 0
            words[header // WORD + Field.MOST_KEPT : header // WORD + Field.STAMP] = limits
            start += room
        failure = self._run(probing, block)
        headers, series = data[: probing.size].copy(), {}
        for site, header in watched:
            log = data[words[header // WORD + Field.LOG_START] : words[header // WORD + Field.LOG_END]].copy()
            series[site.key] = Series(site, headers[header : header + len(Field) * WORD + 2 * site.slot_size], log)
        if failure and not any(each.runs for each in series.values()):
            raise failure
        return Recording(probing.text, probing.sites, series, failure)

    def _probing(self, names: Sequence[str] | None, is_brief: bool) -> Probing:
        core, callee = self._core, self._callee
        key = repr((callee.digest, names, is_brief, core.passes.version, *core.runner.externals))
        known = _probings.setdefault(core, {})
        if key not in known:
            request = requests.probed(core.runner.program(callee), names, not is_brief)
            with core.quoting(), pointing_at(callee.span):
                known[key] = core.worker.call(f"compiling {callee.description}", request, core.runner.services(callee))
            if len(known) > _CACHED:
                del known[next(iter(known))]
        return known[key]

    def _run(self, probing: Probing, records: Block) -> Error | KeyboardInterrupt | None:
        core, callee = self._core, self._callee.with_own_globals()
        symbol = Symbol(RECORDS, "memref.global", "", frozenset(), None, None, False, {})
        core.runner.globals[symbol] = records
        for name, contents in self._globals.items():
            block = core.runner.globals[callee.symbols[name]] = core.worker.arena.allocate(contents.size)
            _bytes_of(block)[:] = contents
        written = [each for each, type_ in zip(self._arguments, callee.inputs, strict=False) if type_.is_memref]
        copies = {id(each): self._copy(each) for each in written if isinstance(each, np.ndarray)}
        probed = replace(callee, source=probing.bytecode, symbols={**callee.symbols, RECORDS: symbol})
        try:
            core.call(probed, [copies.get(id(each), each) for each in self._arguments], "cpu")
        except (Error, KeyboardInterrupt) as failure:
            return failure.with_traceback(None)
        finally:
            del core.runner.globals[symbol]
        return None

    def _copy(self, array: Array) -> Array:
        """The arena's pages have been touched before, which makes a large copy several times quicker."""
        is_small = array.nbytes <= arrays.INLINE_BYTES or array.dtype.kind == "O"
        return array.copy() if is_small else Buffer.holding(array, self._core.worker.arena).handed_over()


def _shape(sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple(size for size in sizes if size != PADDING)


def _held(argument: object) -> object:
    """A copy, unless making one could take longer than the call."""
    if not (isinstance(argument, Handle) or hasattr(argument, "__dlpack__")):
        return argument
    array = arrays.as_array(argument)
    return array.copy() if isinstance(argument, Handle) or array.nbytes <= _COPIED_BYTES else array


def _fingerprint(array: Array) -> bytes:
    """Weighted sums of its words, which are quicker to make than a hash or a copy."""
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    whole = data.size - data.size % (_WEIGHTS.size * WORD)
    words = data[:whole].view(np.uint64).reshape(-1, _WEIGHTS.size)
    return (words @ _WEIGHTS).tobytes() + data[whole:].tobytes()


def _bytes_of(block: Block) -> Array:
    return np.frombuffer(block.memory, np.uint8, block.size, block.offset)
