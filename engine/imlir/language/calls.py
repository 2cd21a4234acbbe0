"""`$f(...)`: the arguments of a call from MLIR, as Python objects."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from imlir.language import call_sites
from imlir.language.insertion import Handle, slot_of
from imlir.shared.errors import Error, Note, pointing_at
from imlir.shared.syntax.tokens import Token, closer, covering, spell, split_commas, unquoted
from imlir.store.definitions import Slot

_WORDS = {"true": True, "false": False}


class Arguments:
    def __init__(
        self,
        value: Callable[[Token], Handle],
        type_or_attribute: Callable[[str], object],
        call: Callable[[Sequence[Token]], object],
    ) -> None:
        self._value = value
        self._type_or_attribute = type_or_attribute
        self._call = call

    def read(self, call: Sequence[Token]) -> tuple[list[object], dict[str, object]]:
        """For the tokens `$f ( ... )`."""
        end = closer(call, 1)
        if end != len(call) - 1:
            place = call[end + 1].span if end < len(call) else call[1].span
            raise Error(f"expected the statement to end with the `)` of `{call[0].text}`", place)
        positional, keywords = [], {}
        for argument in filter(None, split_commas(call[2:-1])):
            if len(argument) > 2 and argument[0].kind == "word" and argument[1].text == "=":
                keywords[argument[0].text] = self._one(argument[2:])
            else:
                positional.append(self._one(argument))
        return positional, keywords

    def _one(self, tokens: Sequence[Token]) -> Any:
        first = tokens[0]
        if first.kind == "call":
            return self._call(tokens)
        if len(tokens) == 1 and first.kind in ("value", "object", "string"):
            return (
                self._value(first)
                if first.kind == "value"
                else first.held
                if first.kind == "object"
                else unquoted(first.text)
            )
        if first.text == "[" and closer(tokens, 0) == len(tokens) - 1:
            return [self._one(item) for item in split_commas(tokens[1:-1]) if item]
        text = spell(tokens)
        try:
            return _WORDS[text] if text in _WORDS else ast.literal_eval(text)
        except (SyntaxError, ValueError):
            pass
        try:
            return self._type_or_attribute(text)
        except Error:
            fix = f"write `${text}` for a Python variable" if text.isidentifier() else None
            raise Error(f"`{text}` is not a value, type, attribute or literal", covering(tokens), help=fix) from None


def returned_slots(returned: object, call: Token) -> list[Slot]:
    items: list[Any] = [] if returned is None else list(returned) if isinstance(returned, tuple | list) else [returned]
    for item in items:
        if not isinstance(item, Handle):
            raise Error(f"`{call.text}` returned a Python `{type(item).__name__}`, not a value", call.span)
    return [slot_of(item) for item in items]


@contextmanager
def reporting(call: Token) -> Iterator[None]:
    """Add the call site to whatever an intrinsic raises."""
    use = Note(f"in this use of `{call.text}`", call.span)
    try:
        with pointing_at(call.span):
            yield
    except Exception as error:
        # The callback of a region is called by a `$` that nobody typed.
        if not (call.span.text or "").startswith(call.text, call.span.column - 1):
            raise
        if isinstance(error, Error):
            call_sites.add_notes(error, [use])
        elif len(getattr(error, "__notes__", ())) < call_sites.NOTES_SHOWN:
            error.add_note(str(Error(*use)).removeprefix("error: "))
        raise


def parameter_count(function: Callable[..., object]) -> int:
    parameters = inspect.signature(function).parameters.values()
    return sum(p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters)


def parameter_names(function: Callable[..., object], count: int) -> list[str]:
    """Names for the values that `function` is called with."""
    names = [name if name.isascii() else "arg" for name in inspect.signature(function).parameters]
    return [*names, *["arg"] * count][:count]
