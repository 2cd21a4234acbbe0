"""The places that the sanitizer watches, and the words for what goes wrong at them."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from imlir.shared.errors import Diagnostic, Note, Span, counted
from imlir.shared.protocol.findings import Fault, Report
from imlir.worker.passes.instrument.sanitizer.sites import UserOp

OPERANDS = INDICES = 4
"""How many of each a record holds. The counters of loops follow the operands."""
Use = tuple[str, int | None]
"""What a value reaches, in words, and the point that is, if it is one."""
Numbers = Sequence[int]


class Shown(NamedTuple):
    """A number of a record."""

    label: str | None
    form: str = "int"
    """Or `f32` or `f64`. A float is recorded as the bits of an `f64`."""

    def spelled(self, word: int) -> str:
        (number,) = struct.unpack("d", struct.pack("q", word))
        text = word if self.form == "int" else np.float32(number) if self.form == "f32" else number
        return f"{self.label} = {text!s}" if self.label else str(text)


@dataclass(frozen=True)
class Point:
    op: UserOp
    kind: str
    """A kind of finding, or else `read`, `write`, `use`, `allocation`, `loop` or `launch`."""
    words: str = ""
    """What happens there."""
    operands: tuple[Shown, ...] = ()
    counters: tuple[Shown, ...] = ()
    rank: int = 0
    """Of the buffer that is accessed."""
    stops: bool = False


class Access(NamedTuple):
    point: int
    counters: Numbers | None
    """Of its iteration or thread, unless that was too long ago."""


def _listed(shown: Sequence[Shown], numbers: Numbers) -> str:
    return ", ".join(each.spelled(number) for each, number in zip(shown, numbers, strict=False))


def _iteration(counters: Sequence[Shown], numbers: Numbers) -> str:
    is_bare = len(counters) > 1 and not any(counter.label for counter in counters)
    return f"the iteration {'({})' if is_bare else '{}'}".format(_listed(counters, numbers))


def _thread(counters: Numbers) -> str:
    return f"thread {tuple(counters[:3])} of block {tuple(counters[3:])}"


@dataclass
class Findings:
    """One for each op and kind, in the order in which they showed."""

    points: list[Point] = field(default_factory=list)
    _faults: dict[Hashable, Fault] = field(default_factory=dict)
    _remarks: dict[str, None] = field(default_factory=dict)
    _leaks: dict[int, Counter[int]] = field(default_factory=dict)
    _racing_reads: set[Span | None] = field(default_factory=set)
    _has_stopped: bool = False

    def report(self) -> Report:
        for point, sizes in self._leaks.items():
            amount = counted(sum(size * count for size, count in sizes.items()), "byte")
            amount += f" in {sizes.total()} buffers" * (sizes.total() > 1)
            self._add("leak", point, f"allocates {amount} that nothing frees or returns")
        # A read that comes before another thread's write finds unset memory only because of the race.
        faults = [
            fault
            for fault in self._faults.values()
            if fault.kind != "uninitialized" or fault.diagnostic.span not in self._racing_reads
        ]
        return Report(faults, list(self._remarks), self._has_stopped)

    def remark(self, text: str) -> None:
        self._remarks[text] = None

    def use_at(self, point: int) -> Use:
        return self.points[point].words, point

    def reached(self, origin: int, numbers: Numbers, use: Use, thread: Numbers | None) -> bool:
        """A record has come to matter. Returns whether the call must stop."""
        point = self.points[origin]
        notes = [Note(f"in {_thread(thread)} of an emulated GPU")] if thread else []
        if point.kind in ("read", "write"):
            self._read_unset(origin, numbers, [self._reaches(use), *notes])
            return False
        if point.stops:
            words = point.words.format(*numbers).removeprefix("out-of-bounds ").removeprefix("out of bounds: ")
            words = f"cannot {words}" if words.startswith(("read:", "write:", "slice:")) else f"fails: {words}"
        else:
            words = point.words + f" from {_listed(point.operands, numbers)}" * bool(point.operands)
        if point.counters:
            notes.insert(0, Note(f"in {_iteration(point.counters, numbers[OPERANDS:])}"))
        if point.kind == "remark":
            if not any(fault.kind == "inf" for fault in self._faults.values()):
                self.remark(f"{point.op}{f' at {point.op.span}' * bool(point.op.span)} {words}")
        elif point.kind == "poison" and not point.stops:
            operands = f", given {_listed(point.operands, numbers)}" * bool(point.operands)
            self._add("poison", origin, point.words + operands, [*notes, self._reaches(use)])
        else:
            self._add(point.kind, origin, words, notes)
        self._has_stopped |= point.stops
        return point.stops

    def handed_out(self, state: int, use: Use) -> None:
        """A buffer that is returned or printed has bytes that are unset or freed."""
        point = (-1 - state) // 2
        if state % 2:
            self._add("uninitialized", point, "has elements that are never written", [self._reaches(use)])
        elif use[1] is None:
            self._add("use-after-free", point, "frees a buffer that is then returned", [self._reaches(use)])
        else:
            self._add("use-after-free", use[1], "prints a buffer that has been freed", self._freed(None, point))

    def outside(
        self, point: int, indices: Numbers, place: Numbers, allocation: int | None, thread: Numbers | None
    ) -> None:
        offset, size, limit = place
        words = f"{self._access(point, indices)} bytes {offset} to {offset + size} of a buffer of {limit}"
        notes = [Note(f"in {_thread(thread)} of an emulated GPU")] if thread else []
        self._add("out-of-bounds", point, words, notes + self._allocated(allocation))
        self._has_stopped = True

    def used_after_free(self, point: int, indices: Numbers, allocation: int | None, state: int) -> None:
        words = f"{self._access(point, indices)} a buffer that has been freed"
        self._add("use-after-free", point, words, self._freed(allocation, (-1 - state) // 2))

    def freed_twice(self, point: int, allocation: int | None, first: int) -> None:
        self._add("double-free", point, "frees a buffer that has been freed", self._freed(allocation, first))

    def leaked(self, point: int, size: int) -> None:
        if self.points[point].op.must_free:
            self._leaks.setdefault(point, Counter())[size] += 1

    def race(self, loop: int, earlier: Access, later: Access, indices: Numbers) -> None:
        """It is blamed on the write."""
        holder = self.points[loop]
        write, other = (later, earlier) if self.points[later.point].kind == "write" else (earlier, later)
        element = self._element(later.point, indices) or "an element"

        def actor(counters: Numbers | None) -> str:
            if counters is None:
                return "an earlier thread" if holder.kind == "launch" else "an earlier iteration"
            if holder.kind == "launch":
                return _thread(counters)
            return _iteration(holder.counters, counters)

        second = self.points[other.point]
        words = f"writes {element} in {actor(write.counters)}, and {actor(other.counters)} {second.kind}s it"
        if holder.kind != "launch":
            why = f"the iterations of {holder.op} may run at the same time"
        elif earlier.counters and later.counters and earlier.counters[3:] != later.counters[3:]:
            why = "nothing orders the blocks of a launch"
        else:
            why = "there is no `gpu.barrier` between the two"
        is_one_op = second.op is self.points[write.point].op
        notes = [] if is_one_op else [Note(f"the other access is {second.op}", second.op.span)]
        self._add("race", write.point, words, [*notes, Note(why, holder.op.span)])
        if second.kind == "read":
            self._racing_reads.add(second.op.span)

    def _read_unset(self, point: int, numbers: Numbers, notes: list[Note]) -> None:
        state = numbers[INDICES]
        if state % 2:  # A read of freed memory has been reported as that.
            source = self.points[(-1 - state) // 2]
            element = self._element(point, numbers)
            words = f"reads {element}, which was never written" if element else "reads memory that was never written"
            is_named = source.words and source.op.label is None
            made = Note(f"it is {source.words}" if is_named else f"it comes from {source.op}", source.op.span)
            is_accumulator = source.op.name == "tensor.empty" and self.points[point].op.name.startswith("linalg.")
            fix = "`tensor.empty` has a shape and no contents: give it some with `linalg.fill`" * is_accumulator
            self._add("uninitialized", point, words, [made, *notes], fix or None)

    def _element(self, point: int, indices: Numbers) -> str:
        rank = self.points[point].rank
        shown = [*map(str, indices[: min(rank, INDICES)]), *["..."] * (rank > INDICES)]
        return f"element [{', '.join(shown)}]" * bool(rank)

    def _access(self, point: int, indices: Numbers) -> str:
        element = self._element(point, indices)
        return f"{self.points[point].kind}s{f' {element}, in' * bool(element)}"

    def _reaches(self, use: Use) -> Note:
        return Note(f"it reaches {use[0]}", None if use[1] is None else self.points[use[1]].op.span)

    def _allocated(self, allocation: int | None) -> list[Note]:
        op = None if allocation is None else self.points[allocation].op
        return [Note(f"the buffer comes from {op}", op.span)] if op else []

    def _freed(self, allocation: int | None, free: int) -> list[Note]:
        op = self.points[free].op
        return [Note(f"it was freed by {op}", op.span), *self._allocated(allocation)]

    def _add(self, kind: str, point: int, words: str, notes: Sequence[Note] = (), help: str | None = None) -> None:
        op = self.points[point].op
        lowered = [Note(f"in this stage it is `{op.in_stage}`")] if op.in_stage else []
        said = Diagnostic(f"{kind}: {op} {words}", op.span, (*notes, *lowered), help)
        self._faults.setdefault((kind, op.name, op.span or op), Fault(kind, op.name, said))
