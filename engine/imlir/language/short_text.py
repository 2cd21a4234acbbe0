"""`:show short`: printed IR without the types that follow. Each cut is kept only if it reads back as the same op."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence

from imlir.language import statements
from imlir.language.aliases import written_out
from imlir.language.builder import Builder
from imlir.language.scope import Scope
from imlir.language.short_forms import INDEXED_OPS
from imlir.language.statements import Statement
from imlir.language.type_completion import Completion
from imlir.shared.errors import Error, Span
from imlir.shared.syntax.tokens import Token, closer, find, outermost, spell, text_at, tokenize, without_strings
from imlir.shared.syntax.types import shaped
from imlir.store.definitions import Slot

_Edit = tuple[Span, Span, str]
"""What replaces the text from the end of one token to the end of another."""


def shortened(text: str, builder: Builder) -> str:
    aliases: dict[str, str] = {}
    symbols = []
    for part in statements.split(tokenize(text, "")):
        if text_at(part, 1) == "=":
            aliases[part[0].text] = spell(written_out(part[2:], aliases))
        else:
            symbols.append(statements.parse(written_out(part, aliases)))
    cutter = _Cutter(builder)
    with builder.expander.watched_by(cutter.watch):
        builder.expander.expand_symbols(symbols, Scope())
    return "".join(map(_without_unused_indices, re.split(r"(?m)^(?= *func\.func )", _edited(text, cutter.edits))))


class _Cutter:
    def __init__(self, builder: Builder) -> None:
        self.edits: list[_Edit] = []
        self._builder = builder

    def watch(
        self,
        statement: Statement,
        tokens: list[Token],
        whole: Completion,
        complete: Callable[[list[Token]], Completion],
    ) -> None:
        """`tokens` are the statement's, resolved. `complete` gives what the reader would make of fewer."""
        if statement.name == "func.func":
            self._cut_results(statement, tokens)
        if whole.op is None:
            return
        if statement.name in INDEXED_OPS:
            self._use_literals(tokens)
        cuts = list(_cuts(tokens))
        for attempt in ([cuts] if len(cuts) > 1 else []) + [[cut] for cut in cuts]:
            kept = [token for at, token in enumerate(tokens) if not any(at in cut for cut in attempt)]
            try:
                is_same = complete(kept).op == whole.op
            except Error:
                is_same = False
            if is_same:
                for cut in attempt:
                    self.edits.append((_end(statement, tokens, cut[0] - 1), _end(statement, tokens, cut[-1]), ""))
                return

    def _cut_results(self, function: Statement, tokens: Sequence[Token]) -> None:
        """They follow from `return`, unless they have attributes, or a call in the body may lead back here."""
        body = [token for region in function.regions for token in region.tokens]
        arrow, cuts = find(tokens, "->"), list(_cuts(tokens))
        is_plain = bool(cuts) and not any(tokens[at].text == "{" for at in cuts[0])
        exits = [token.text for token in body if token.kind == "label" or token.text == "return"]
        has_one_exit = exits[-1:] == ["return"]
        if arrow and is_plain and has_one_exit and not any(token.text.endswith("call") for token in body):
            self.edits.append((tokens[arrow - 1].span, tokens[cuts[0][-1]].span, ""))

    def _use_literals(self, tokens: Sequence[Token]) -> None:
        opener, block = find(tokens, "["), self._builder.block
        for at in range(opener or 0, closer(tokens, opener) if opener else 0):
            slot = tokens[at].held
            number = slot.index if isinstance(slot, Slot) else None
            visible = (outer.indices[number] for outer in (block.visible() if block else ()) if number in outer.indices)
            if next(visible, None) is slot is not None and _is_in_bounds(tokens, opener or 0, at):
                self.edits.append((tokens[at].span._replace(width=0), tokens[at].span, str(number)))


def _is_in_bounds(tokens: Sequence[Token], opener: int, at: int) -> bool:
    type_ = shaped(tokens[opener - 1].held.type)
    size = type_.sizes[(at - opener) // 2] if type_ else None
    return size is None or (tokens[at].held.index or 0) < size


def _end(statement: Statement, tokens: Sequence[Token], at: int) -> Span:
    closing = statement.regions[int(tokens[at].text)].closing if tokens[at].kind == "region" else None
    return (closing or tokens[at]).span


def _cuts(tokens: Sequence[Token]) -> Iterator[range]:
    """The runs of tokens that state types: inside `ins(...)` and the like, before a region, and at the end."""
    start = None
    for at in outermost(tokens):
        follows_keyword = tokens[at - 1].text in ("ins", "outs") or tokens[at - 1].kind == "label"
        if start is None and tokens[at].text in (":", "->") and text_at(tokens, at + 1) != "[":
            start = at
        elif start is not None and (tokens[at].kind == "region" or tokens[at].text in ("{", "attributes", "reducer")):
            yield range(start, at)
            start = None
        elif start is None and tokens[at].text == "(" and follows_keyword:
            colon = find(tokens[: closer(tokens, at)], ":", at + 1)
            if colon is not None:
                yield range(colon, closer(tokens, at))
    if start is not None:
        yield range(start, len(tokens))


def _edited(text: str, edits: Sequence[_Edit]) -> str:
    starts = [0, *(match.end() for match in re.finditer("\n", text))]
    parts, position = [], 0
    for after, through, new in sorted(edits):
        begin, end = (starts[span.line - 1] + span.column - 1 + span.width for span in (after, through))
        parts += [text[position:begin], new]
        position = end
    return "".join(parts) + text[position:]


def _without_unused_indices(function: str) -> str:
    """Drop the constants at its top that reading its literal indices would put there again."""
    header, _, body = function.partition("\n")
    leading = re.match(r"(?: *%[\w.$-]+ = arith\.constant \d+(?: : index)?\n)*", body)
    assert leading is not None
    constants = re.findall(r"(?m)^ *(%c(\d+)) = arith\.constant \2 : index\n", leading[0])
    code = without_strings(body[leading.end() :])
    used = set(re.findall(r"%[\w.$-]+", code))
    accesses = re.findall(rf"(?:{'|'.join(map(re.escape, INDEXED_OPS))}) [^\n\[]*\[([^\]]*)\]", code)
    literals = list(dict.fromkeys(index for access in accesses for index in access.split(", ") if index.isdigit()))
    lines = body.split("\n")
    dropped: list[str] = []
    for line, (name, number) in zip(lines, constants, strict=False):
        if name in used or number not in literals or not line.lstrip().startswith(f"{name} "):
            break
        dropped.append(number)
    while dropped != [number for number in literals if number in dropped]:
        dropped.pop()
    return "\n".join([header, *lines[len(dropped) :]]) if body else function
