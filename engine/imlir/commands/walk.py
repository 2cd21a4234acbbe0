"""The trace that commands are working on, its other branches, and the names of its stages."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from imlir.shared.errors import Error, did_you_mean
from imlir.trace.snapshots import Branch, Snapshot

_NUMBERED = re.compile(r"(?:b(\d{1,9})(?:\.|$))?(\d{0,9})")


@dataclass
class Walk:
    trace: Branch
    """The branch that holds the current stage."""
    position: int = 0
    branches: list[Branch] = field(default_factory=list)
    """In the order in which they were made. Commands call them `b1`, `b2` and so on."""
    names: dict[str, Snapshot] = field(default_factory=dict)
    unseen: int | None = None
    """The first stage that the last command made, until the user moves. A bare `:step` begins there."""
    draft: str | None = None
    """An edit of the current stage that was refused."""
    inputs: tuple[Sequence[object], Mapping[str, float]] = ((), {})
    """The arguments and tolerances of the last `:bisect`."""

    def __post_init__(self) -> None:
        self.branches.append(self.trace)

    @property
    def stage(self) -> Snapshot:
        return self.trace.stages[self.position]

    @property
    def is_current(self) -> bool:
        return self.stage.subject.is_current

    def label(self, branch: Branch) -> str:
        return f"b{self.branches.index(branch) + 1}"

    def adopt(self, trace: Branch) -> Branch | None:
        """Go to the end of `trace`. Returns the branch that is left behind, unless `trace` holds all of it."""
        old = self.trace
        has_branched = old.stages[-1] not in trace.stages
        if has_branched:
            self.branches.append(trace)
        else:
            self.branches[self.branches.index(old)] = trace
        first_new = self.position + 1 if self.stage in trace.stages else 1
        self.trace = trace
        self.go_to(trace.stages[-1])
        self.unseen = first_new if first_new <= self.position else None
        return old if has_branched else None

    def go_to(self, stage: Snapshot) -> None:
        self.trace = self.branch_of(stage)
        self.position, self.unseen, self.draft = self.trace.stages.index(stage), None, None

    def branch_of(self, stage: Snapshot) -> Branch:
        return next(branch for branch in (self.trace, *self.branches) if stage in branch.stages)

    def name(self, name: str) -> None:
        if _NUMBERED.fullmatch(name) or not re.fullmatch(r"[A-Za-z_][\w-]*", name) or name in ("last", "side", "all"):
            raise Error(f"a stage cannot be named `{name}`", help="choose a word, such as `fused`")
        self.names[name] = self.stage

    def find(self, reference: str) -> Snapshot:
        """A number, `b2.3`, `b2` for a branch's end, `last`, a name, or a pass's name for its first stage."""
        if numbered := _NUMBERED.fullmatch(reference):
            branch, number = numbered.groups()
            if branch and not 1 <= int(branch) <= len(self.branches):
                raise Error(f"there is no branch `b{branch}`", help="`:trace` lists the branches")
            stages = (self.branches[int(branch) - 1] if branch else self.trace).stages
            if number and int(number) >= len(stages):
                raise Error(f"there is no stage {reference}", help=f"the stages are 0 to {len(stages) - 1}")
            return stages[int(number or -1)]
        known = {**{s.name: s for s in reversed(self.trace.stages)}, "last": self.trace.stages[-1], **self.names}
        if reference not in known:
            raise Error(
                f"there is no stage `{reference}`", help=did_you_mean(reference, known) or "`:trace` lists them"
            )
        return known[reference]

    def spelled(self, stage: Snapshot) -> str:
        """The reference that finds it."""
        branch = self.branch_of(stage)
        number = branch.stages.index(stage)
        return str(number) if branch is self.trace else f"{self.label(branch)}.{number}"
