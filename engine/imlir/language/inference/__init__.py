"""Result types: MLIR's own interfaces first, then rules for the ops that have none."""

from __future__ import annotations

import fnmatch
import functools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from imlir.client.process import Worker
from imlir.language import hints
from imlir.language.inference import op_rules, shape_rules  # noqa: F401
from imlir.language.inference.query import RULES, OpQuery, Rule
from imlir.language.insertion import type_text
from imlir.shared.errors import Error, MissingResultType
from imlir.shared.protocol import modules, requests

__all__ = ["Inference", "OpQuery"]


class Inference:
    def __init__(self, worker: Worker, canonical_type: Callable[[str], str]) -> None:
        self.user_rules: dict[str, Rule] = {}
        """Keyed by an op's name, which may hold `*`."""
        self._worker = worker
        self._canonical_type = canonical_type
        self._ask_mlir = worker.remembering(self._ask_worker)

    def result_types(self, query: OpQuery) -> tuple[str, ...]:
        constants = query.constants if query.name.startswith("tosa.") else ()
        with hints.explaining():
            answer = self._ask_mlir(query.name, query.operand_types, tuple(query.attributes.items()), constants)
        if answer.types is not None:
            return answer.types
        query = replace(query, attributes=answer.attributes)
        for pattern, rule in reversed(self.user_rules.items()):
            if fnmatch.fnmatchcase(query.name, pattern) and (types := rule(query)) is not None:
                return tuple(self._canonical_type(type_text(type_)) for type_ in types)
        if (builtin := _rule_for(query.name)) and (types := _applied(builtin, query)) is not None:
            return tuple(self._canonical_type(str(type_)) for type_ in types)
        raise MissingResultType(
            f"the result type of `{query.name}` does not follow from its operands",
            help="give it with `result_types=[...]`",
        )

    def _ask_worker(
        self, name: str, operands: Sequence[str], attributes: Iterable[tuple[str, str]], constants: Sequence[str | None]
    ) -> modules.InferredTypes:
        doing = f"inferring the result type of `{name}`"
        return self._worker.call(doing, requests.infer(name, operands, dict(attributes), constants))


@functools.cache
def _rule_for(name: str) -> Rule | None:
    return next((rule for pattern, rule in RULES.items() if re.fullmatch(pattern, name)), None)


def _applied(rule: Rule, query: OpQuery) -> list[object] | None:
    try:
        types = rule(query)
    except (IndexError, ValueError, ZeroDivisionError):
        # Rules are written for ops that make sense, and index their operands and shapes freely.
        operands = ", ".join(query.operand_types)
        raise Error(f"`{query.name}`: its operands ({operands}) and its attributes do not fit together") from None
    return None if types is None else list(types)
