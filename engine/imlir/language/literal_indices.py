"""Literal indices, as in `tensor.extract %t[%i, 2]`."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from imlir.shared.errors import Error, Note, Span, counted
from imlir.shared.syntax.tokens import Token, closer, covering, find, spell, split_commas
from imlir.shared.syntax.types import shaped
from imlir.store.definitions import Slot

INDEXED_OPS = frozenset({"tensor.extract", "tensor.insert", "memref.load", "memref.store"})


def index_of(constant: str | None) -> int | None:
    """The number that the generic text of an `arith.constant` of the type `index` holds."""
    match = re.match(r'"arith\.constant"\(\) <?\{"?value"? = (\d+) : index\}', constant or "")
    return int(match[1]) if match else None


def with_index_values(tokens: Sequence[Token], constant: Callable[[int, Span], Slot]) -> list[Token]:
    """One of `INDEXED_OPS`, checked against its operand's shape, with each literal replaced by a value."""
    opener = find(tokens, "[")
    if opener is None or not isinstance(source := tokens[opener - 1].held, Slot):
        return list(tokens)
    end = closer(tokens, opener)
    indices = split_commas(tokens[opener + 1 : end])
    type_ = shaped(source.type or "")
    shape = type_.shape if type_ else None
    defined = [Note(f"{source} is a `{source.type}`", source.span)]
    if shape is not None and len(indices) != len(shape):
        given = counted(len(indices), "index is", "indices are")
        problem = (
            f"dimension {len(indices)} has none" if len(indices) < len(shape) else f"there is no dimension {len(shape)}"
        )
        message = f"{source} has {counted(len(shape), 'dimension')}, but {given} given: {problem}"
        raise Error(message, covering(tokens[opener : end + 1]), notes=defined)
    output = list(tokens[: opener + 1])
    for dimension, index in enumerate(indices):
        output += [Token("mark", ",", "", tokens[opener].span)] if dimension else []
        if re.fullmatch(r"-?\d{1,18}", text := spell(index)):
            size = shape[dimension] if shape else None
            if int(text) < 0 or (size is not None and int(text) >= size):
                extent = "" if size is None else f", whose size is {size}"
                message = f"index {text} is out of bounds for dimension {dimension} of {source}{extent}"
                raise Error(message, covering(index), notes=defined)
            index = [constant(int(text), index[0].span).token(index[0].span)]
        output += index
    return [*output, *tokens[end:]]
