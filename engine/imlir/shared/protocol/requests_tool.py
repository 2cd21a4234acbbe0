"""Requests about IR that the user's own tool has read or printed."""
# mypy: disable-error-code="empty-body"

from __future__ import annotations

from typing import TYPE_CHECKING

from imlir.shared.protocol.channel import answered_by

if TYPE_CHECKING:
    from imlir.shared.errors import Diagnostic
    from imlir.shared.protocol.modules import Parsed, Text


@answered_by("worker.ir.parsing")
def definitions_in(generic_text: str, source: Text | bytes, first: int | None) -> Parsed: ...


@answered_by("worker.ir.parsing")
def relocated(generic_text: str, source: Text) -> str: ...


@answered_by("worker.ir.parsing")
def in_source(diagnostic: Diagnostic, source: Text | bytes) -> Diagnostic: ...


@answered_by("worker.ir.foreign")
def for_tool(source: str | bytes) -> str: ...


@answered_by("worker.ir.printing")
def with_user_names(text: str) -> str: ...


@answered_by("worker.ir.foreign")
def cut_text(source: bytes, move: str, arguments: tuple[object, ...]) -> str | None: ...


@answered_by("worker.ir.foreign")
def places_in_text(source: bytes, move: str) -> list[tuple[int, int]]: ...
