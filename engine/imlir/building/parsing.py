"""In the worker: the first parse of new text, which gives its ops their locations and cuts them into definitions."""

from __future__ import annotations

import bisect
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from imlir.bindings import ir
from imlir.building import effects
from imlir.building.definitions import NAME_JOINER, SESSION_FUNCTION, UNIQUE_PREFIX, Symbol
from imlir.errors import Error, Span
from imlir.syntax import generic
from imlir.syntax.tokens import STRING, Token, unquoted
from imlir.syntax.types import symbol_type
from imlir.worker import workspace

_PARSED_TEXT = "-"
"""The file name that MLIR gives to a string."""
_NAME = rb"%[\w.$-]++"
_RESULT_NAMES = re.compile(rb"(%s(?::\d+)?(?:\s*,\s*%s(?::\d+)?)*+)\s*(=\s*)?" % (_NAME, _NAME))
_VALUE_USE = re.compile(rf"{STRING}|(%\w+(?:#\d+)?)")


@dataclass(frozen=True)
class Text:
    """What to parse, and where in the user's text each part of it comes from."""

    text: str
    offsets: Sequence[int] = ()
    """Where each token starts on line 1, in bytes."""
    spans: Sequence[tuple[str, int, int, int]] = ()
    file: str | None = None
    """Set instead when the text is a file's, as it stands."""

    @classmethod
    def of(cls, tokens: Sequence[Token], prelude: str = "") -> Text:
        parts = [(" " if token.space else "") + _one_line(token) for token in tokens]
        ends = itertools.accumulate(len(part.encode(errors="replace")) for part in parts)
        offsets = [start + bool(token.space) for start, token in zip([0, *ends], tokens, strict=False)]
        text = "".join(parts).encode(errors="replace").decode()
        return cls(f"{text}\n{prelude}", offsets, [token.span[:4] for token in tokens])


def _one_line(token: Token) -> str:
    text = re.sub(rf"({STRING})|//.*", r"\1", token.text) if token.kind == "resources" else token.text
    return text.replace("\n", " ")


@dataclass(frozen=True)
class ParsedOp:
    name: str
    pieces: tuple[str | int, ...]
    operands: tuple[int, ...]
    """Positions among the body's inputs and the results before this op."""
    result_types: tuple[str, ...]
    span: Span | None
    label: str | None
    references: frozenset[str]
    is_pure: bool


@dataclass
class Parsed:
    symbols: list[Symbol] = field(default_factory=list)
    attributes: dict[str, str] = field(default_factory=dict)
    inputs: list[tuple[str | None, str, Span | None]] = field(default_factory=list)
    """The name, type and place of each argument of `@__session__`."""
    ops: list[ParsedOp] = field(default_factory=list)
    named: list[int] = field(default_factory=list)
    """The values that keep their names."""


def parse(source: Text | bytes, unregistered: bool, first: int | None = None) -> Parsed:
    """Parse and verify. Only the `first` ops are new; those after them are there to be referred to."""
    places = _Places(source) if isinstance(source, Text) else None
    try:
        module = workspace.parse(source.text if isinstance(source, Text) else source, unregistered=unregistered)
    except ir.MLIRError as error:
        diagnostic = workspace.diagnostic_of(error, places.find if places else lambda span: None)
        raise Error.of(diagnostic) from None
    ops = list(module.body.operations)
    for op in ops[len(ops) if first is None else first :]:
        op.operation.erase()
    if places:
        places.relocate(module)
    return _cut(module)


def verify(text: str) -> None:
    workspace.load(text)


def canonical_type(text: str) -> str:
    return str(_parse_piece(ir.Type, text))


def canonical_attribute(text: str) -> str:
    """Inside a dictionary, since the bindings cannot hold a complex dense attribute by itself."""
    entry = str(_parse_piece(ir.Attribute, f"{{a = {text}}}"))
    return entry[len("{a = ") : -1] or "unit"


def _parse_piece(kind: Any, text: str) -> Any:
    try:
        return kind.parse(text)
    except ir.MLIRError as error:
        raise Error.of(workspace.diagnostic_of(error, lambda span: None)) from None


class _Places:
    def __init__(self, source: Text) -> None:
        self.source = source
        self.data = source.text.encode()
        self.line_starts = [0, *(match.end() for match in re.finditer(b"\n", self.data))]

    def find(self, span: Span) -> Span | None:
        """The user's position for one in the parsed text."""
        if span.source != _PARSED_TEXT:
            return span
        if self.source.file is not None:
            start = self.line_starts[min(span.line, len(self.line_starts)) - 1]
            characters = len(self.data[start : start + span.column - 1].decode(errors="replace"))
            return Span(self.source.file, span.line, characters + 1)
        index = bisect.bisect(self.source.offsets, span.column - 1) - 1 if span.line == 1 else -1
        return Span(*self.source.spans[index])

    def relocate(self, module: Any) -> None:
        """Give each op and argument its place in the user's text, and the name that the user gave it."""
        labels = {match.end(): match[1] for match in _RESULT_NAMES.finditer(self.data) if match[2]}
        for op in workspace.operations(module)[1:]:
            if (offset := self._offset(op.location)) is not None:
                label = _label(labels[offset].decode()) if offset in labels else None
                op.location = self._location(op.location, label if _keeps(label, op) else None)
            for argument in (a for region in op.regions for block in region.blocks for a in block.arguments):
                if (offset := self._offset(argument.location)) is not None:
                    name = re.compile(_NAME).match(self.data, offset)
                    label = _label(name[0].decode()) if name else None
                    is_kept = label and not re.fullmatch(r"\d+|arg\d+", label)
                    is_input = workspace.symbol_name(op) == SESSION_FUNCTION
                    argument.set_location(self._location(argument.location, label if is_kept or is_input else None))

    def _offset(self, location: Any) -> int | None:
        if not isinstance(location, ir.FileLineColLoc) or location.filename != _PARSED_TEXT:
            return None
        known = 0 < location.start_line <= len(self.line_starts)
        return self.line_starts[location.start_line - 1] + location.start_col - 1 if known else None

    def _location(self, parsed: Any, label: str | None) -> Any:
        span = self.find(Span(_PARSED_TEXT, parsed.start_line, parsed.start_col))
        assert span is not None
        place = ir.Location.file(span.source, span.line, span.column)
        return ir.Location.name(label, place) if label else place


def _label(names: str) -> str | None:
    parts = [UNIQUE_PREFIX.sub("", name.strip()[1:]) for name in names.split(",")]
    return (parts[0].partition(":")[0] if ":" in names else NAME_JOINER.join(parts)) or None


def _keeps(label: str | None, op: Any) -> bool:
    """MLIR numbers values itself, so a number is worth keeping only as the name of a session value."""
    if not label or not label[0].isdigit():
        return bool(label)
    return op.parent.name == "builtin.module" or workspace.symbol_name(op.parent) == SESSION_FUNCTION


def _cut(module: Any) -> Parsed:
    text = _with_resources_inline(module, workspace.generic_text(module, enable_debug_info=True))
    attributes = module.operation.attributes
    parsed = Parsed(attributes={name: str(attributes[name]) for name in attributes})
    body = _Body(parsed)
    for op, op_text in zip(module.body.operations, generic.children(text), strict=True):
        op = op.operation
        if op.name == "func.func" and workspace.symbol_name(op) == SESSION_FUNCTION:
            body.add_function(op, op_text)
        elif _stands_beside_session(op):
            parsed.symbols.append(_symbol(op, op_text))
        else:
            parsed.named += body.add(op, op_text)
    return parsed


def _stands_beside_session(op: Any) -> bool:
    unnamed = re.fullmatch(r"builtin\.module|pdl\.pattern|llvm\.(mlir\.global_.*|module_flags|linker_options)", op.name)
    return not op.results and bool(unnamed or op.name.startswith("transform.") or workspace.symbol_name(op))


def _with_resources_inline(module: Any, text: str) -> str:
    """Blobs become ordinary constants, so that each definition is whole by itself."""
    if "dense_resource<" not in text:
        return text
    trailer = module.operation.get_asm(assume_verified=True).rpartition("{-#")[2]
    # A blob starts with four bytes that give its alignment.
    blobs = dict(re.findall(rf'(?m)^ *([\w.$-]+|{STRING}): "0x[0-9A-F]{{8}}([0-9A-F]*)"', trailer))
    return re.sub(
        rf"{STRING}|dense_resource<([\w.$-]+|{STRING})>",
        lambda use: f'dense<"0x{blobs[use[1]]}">' if use[1] in blobs else use[0],
        text,
    )


def _symbol(op: Any, text: str) -> Symbol:
    span = workspace.span_of(op.location)
    members = {}
    if op.name == "builtin.module":
        inner = zip(op.regions[0].blocks[0].operations, generic.children(text), strict=True)
        symbols = [_symbol(member.operation, member_text) for member, member_text in inner]
        members = {symbol.name: symbol for symbol in symbols}
    name = workspace.symbol_name(op) or (op.name if op.name.startswith("llvm.") else f"{op.name} at {span}")
    has_body = any(len(region.blocks) for region in op.regions)
    references = frozenset() if members else generic.references(text)
    return Symbol(name, op.name, text, references, symbol_type(op.attributes), span, has_body, members)


class _Body:
    """Turns ops that belong in `@__session__` into templates over their operands."""

    def __init__(self, parsed: Parsed) -> None:
        self.parsed = parsed
        self.positions: dict[str, int] = {}

    def add_function(self, function: Any, text: str) -> None:
        blocks = function.regions[0].blocks
        if len(blocks) != 1 or self.parsed.ops:
            raise Error(
                f"`@{SESSION_FUNCTION}` holds the top-level ops, as one block", workspace.span_of(function.location)
            )
        names = re.findall(r"[( ](%\w+): ", text.split("\n", 2)[1]) if len(blocks[0].arguments) else []
        for name, argument in zip(names, blocks[0].arguments, strict=True):
            self.positions[name] = len(self.positions)
            place = argument.location
            self.parsed.inputs.append((_name_in(place), str(argument.type), workspace.span_of(place)))
        *ops, (_, terminator) = zip(blocks[0].operations, generic.children(text), strict=True)
        for op, op_text in ops:
            self.add(op.operation, op_text)
        self.parsed.named += [self.positions[name] for name in generic.read_op(terminator).operands]

    def add(self, op: Any, text: str) -> range:
        defined, name_on = text.split('"', 1)
        body = '"' + name_on.removesuffix(f" {op.location}")
        operands: dict[int, int] = {}
        pieces: list[str | int] = []
        position = 0
        for use in _VALUE_USE.finditer(body):
            if use[1] in self.positions:
                pieces += [body[position : use.start()], operands.setdefault(self.positions[use[1]], len(operands))]
                position = use.end()
            elif use[1] and not op.regions:
                raise Error("a top-level op cannot use a value before its definition", workspace.span_of(op.location))
        types = tuple(str(result.type) for result in op.results)
        first = len(self.positions)
        for name, size in re.findall(r"(%\w+)(?::(\d+))?", defined):
            for spelling in [f"{name}#{number}" for number in range(int(size))] if size else [name]:
                self.positions[spelling] = len(self.positions)
        self.parsed.ops.append(
            ParsedOp(
                op.name,
                (*pieces, body[position:]),
                tuple(operands),
                types,
                workspace.span_of(op.location),
                _name_in(op.location),
                generic.references(body),
                effects.is_pure(body),
            )
        )
        return range(first, len(self.positions))


def _name_in(location: Any) -> str | None:
    match = re.match(rf"loc\(({STRING})[()]", str(location))
    return unquoted(match[1]) if match else None
