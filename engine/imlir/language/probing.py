"""Ask MLIR's parser about one statement, out of its context and without verifying it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from imlir.client.process import Worker
from imlir.shared.errors import Crash
from imlir.shared.protocol import requests
from imlir.shared.protocol.modules import Probed
from imlir.shared.syntax.tokens import Token
from imlir.store.definitions import Slot

_STUB_REGION = "{ builtin.unrealized_conversion_cast to none }"


@dataclass(frozen=True)
class Probe(Probed):
    operands: tuple[Slot, ...] = ()


class Prober:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._parse = worker.remembering(self._parse_in_worker)
        self.type = worker.remembering(self._canonical_type)

    def probe(self, tokens: Sequence[Token], region: tuple[int, str] | None = None) -> Probe:
        """Parse an op whose values are resolved. Its regions are stubs, but for `region`, an index and a text."""
        slots: dict[Slot, str] = {}
        parts = []
        for token in tokens:
            text = token.text
            if token.kind == "region":
                text = region[1] if region and region[0] == int(text) else _STUB_REGION
            elif isinstance(token.held, Slot):
                # Named by position, so that statements which differ only in their names share an answer.
                text = slots.setdefault(token.held, f"%_{len(slots)}")
            parts.append(" " + text if token.space else text)
        arguments = ", ".join(f"{name}: {slot.type}" for slot, name in slots.items())
        blocks = " ".join(f"{label}:" for label in dict.fromkeys(t.text for t in tokens if t.kind == "label"))
        answer = self._parse(f"func.func @probe({arguments}) {{{''.join(parts)} {blocks} }}")
        if answer.op is None:
            return answer
        by_position = list(slots)
        return replace(
            answer, operands=tuple(by_position[int(name.removeprefix("%arg"))] for name in answer.op.operands)
        )

    def argument_type(self, tokens: Sequence[Token], region: int, name: str) -> str | None:
        """The type of a region's argument that the op's own syntax declares: misused, the parser tells it."""
        misuse = f"{{ builtin.unrealized_conversion_cast {name} : none to none }}"
        told = re.search(r"prior uses: 'none' vs '(.*)'$", self.probe(tokens, (region, misuse)).complaint)
        return told[1] if told else None

    def _parse_in_worker(self, function: str) -> Probe:
        try:
            return Probe(**vars(self._worker.call("parsing", requests.probe(function))))
        except Crash:
            return Probe(None, "crash")

    def _canonical_type(self, text: str) -> str:
        return self._worker.call(f"parsing the type `{text[:80]}`", requests.canonical_type(text))
