"""One line on the line that is being typed: the types that it would give, or what is wrong with it."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from pygments.token import Name

from imlir.commands import COMMANDS
from imlir.completion.choices import typed_values
from imlir.completion.cursor import locate
from imlir.completion.dry_run import Outcome
from imlir.language.cells.scan import Piece
from imlir.shared.errors import Crash, Error, Span
from imlir.store.definitions import Slot
from imlir.views import contents, view
from imlir.views.view import ERROR, FAINT, STRONG, View


def of(text: str, last: Piece, names: Mapping[str, tuple[Slot, ...]], rehearse: Callable[..., Outcome]) -> View:
    """The line ends `text`, and belongs to the statement `last`. `names` are the session's."""
    line, number = text.rpartition("\n")[2].strip(), text.count("\n") + 1
    if last.kind == "command" and (row := COMMANDS.get(line[1:].partition(" ")[0])):
        return View.of((STRONG, row.usage), (FAINT, f"   {row.summary}"))
    if last.kind == "value" and (type_ := typed_values(names).get(line)):
        return typed(line, type_)
    if last.kind != "mlir" or line[-1] in "%@#!^$." or not (place := locate(text, last.start)).may_end():
        return View()
    outcome = rehearse(text)
    if outcome.error:
        return _complaint(outcome.error, number)
    is_inside_region = last.depth and not line.endswith(("{", ":"))
    error = rehearse(text, verify=True).error if is_inside_region else None
    # The rest of the region is yet to come, so only this line can be at fault.
    if error and _line_of(error.diagnostic.span) == number and "terminator" not in error.diagnostic.message:
        return _complaint(error, number)
    return _definitions(outcome, text.count("\n", 0, place.start) + 1)


def typed(name: str, type_: str) -> View:
    return View.of((Name.Variable, name), " : ", view.code(type_) if type_ else (FAINT, "known once it runs"))


def _line_of(span: Span | None) -> int:
    return span.line if span else 0


def _complaint(error: Error, number: int) -> View:
    if isinstance(error, Crash):
        return View.of((ERROR, "error: "), "MLIR crashes on this")
    said, line = error.diagnostic, _line_of(error.diagnostic.span)
    label = f"line {line}: " if 0 < line < number else "error: "
    return View.of((ERROR, label), said.message.partition("\n")[0], (FAINT, f"   {said.help}" if said.help else ""))


def _definitions(outcome: Outcome, first_line: int) -> View:
    """What is defined from `first_line` on."""
    values = typed_values(
        {name: slots for name, slots in outcome.values.items() if _line_of(slots[0].span) >= first_line}
    )
    parts = [contents.signature(symbol) for symbol in outcome.symbols if _line_of(symbol.span) >= first_line]
    parts += [typed(name, type_) for name, type_ in reversed(values.items())]
    return View.of(*(View.of("   " if at else "", part) for at, part in enumerate(parts)))
