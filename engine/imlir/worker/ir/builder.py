"""Build ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from imlir.shared.bindings import ir


class Builder:
    """Builds ops just before `anchor`, at its location."""

    def __init__(self, anchor: Any) -> None:
        self._place = {"ip": ir.InsertionPoint(anchor), "loc": anchor.location}

    def op(
        self,
        name: str,
        operands: Sequence[Any] = (),
        results: Sequence[Any] = (),
        regions: int = 0,
        /,
        **attributes: Any,
    ) -> Any:
        """Types and attributes may be text."""
        types = [ir.Type.parse(type_) if isinstance(type_, str) else type_ for type_ in results]
        parsed = {key: ir.Attribute.parse(a) if isinstance(a, str) else a for key, a in attributes.items()}
        return ir.Operation.create(name, types, list(operands), parsed, regions=regions, **self._place)

    def value(self, name: str, operands: Sequence[Any], result: Any, /, **attributes: Any) -> Any:
        return self.op(name, operands, [result], **attributes).result

    def like(self, op: Any, operands: Sequence[Any], results: Sequence[Any]) -> Any:
        """An op with the name and attributes of `op`."""
        return self.op(op.name, operands, results, **dict(op.attributes.items()))

    def constant(self, number: float, type_: Any = "index") -> Any:
        literal = f"dense<{number}>" if "<" in str(type_) else number
        return self.value("arith.constant", [], type_, value=f"{literal} : {type_}")

    def call(self, callee: str, operands: Sequence[Any], results: Sequence[Any] = ()) -> Any:
        return self.op("func.call", operands, results, callee=ir.FlatSymbolRefAttr.get(callee))
