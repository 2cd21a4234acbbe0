"""The first parse of new text, which gives its ops their locations and cuts them into definitions."""

from __future__ import annotations

import re
from typing import Any

from imlir.shared import bindings, queries
from imlir.shared.bindings import ir
from imlir.shared.errors import Error
from imlir.shared.protocol.modules import DIALECT, Parsed, ParsedOp, Symbol, Text
from imlir.shared.syntax import effects, generic, newer_stablehlo
from imlir.shared.syntax.names import NAMES_ATTRIBUTE, SESSION_FUNCTION
from imlir.shared.syntax.tokens import STRING
from imlir.shared.syntax.types import symbol_type
from imlir.worker.ir import context
from imlir.worker.ir.locations import Places

_ARGUMENT = re.compile(rf'(%\w+): (?:{STRING}|[^"])*? (loc\((?:{STRING}|[^"])*?\))(?=, %|\):$)')
_VALUE_USE = re.compile(rf"{STRING}|(%\w+(?:#\d+)?)")


def parse(source: Text | bytes, unregistered: bool, first: int | None = None) -> Parsed:
    """Parse and verify. Only the `first` ops are new; those after them are there to be referred to."""
    module, places = _parsed(source, unregistered)
    for op in [] if first is None else list(module.body.operations)[first:]:
        op.operation.erase()
    return _cut(module, places)


def located(source: Text, unregistered: bool) -> Any:
    """A whole module, whose ops carry their names and their places in the user's text."""
    module, places = _parsed(source, unregistered)
    return context.load(places.relocated(_whole_text(module)))


def dialects_in(source: Text | bytes) -> dict[str, str]:
    """The dialects that `source` defines. Its other ops may already use them, so they are read as unknown ones."""
    with bindings.new_context():
        return {symbol.name: symbol.text for symbol in parse(source, True).symbols if symbol.op_name == DIALECT}


def _parsed(source: Text | bytes, unregistered: bool) -> tuple[Any, Places]:
    places = Places(source if isinstance(source, Text) else Text("", file="-"))
    try:
        text = newer_stablehlo.respelled(source.text) if isinstance(source, Text) else source
        return context.parse(text, unregistered=unregistered), places
    except ir.MLIRError as error:
        place = places.find if isinstance(source, Text) else lambda span: None
        raise Error.of(queries.diagnostic_of(error, place)) from None


def verify(text: str) -> None:
    context.load(text)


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
        raise Error.of(queries.diagnostic_of(error, lambda span: None)) from None


def _cut(module: Any, places: Places) -> Parsed:
    attributes = module.operation.attributes
    parsed = Parsed(attributes={name: str(value) for name, value in attributes.items()})
    body = _Body(parsed, places)
    for op, op_text in zip(module.body.operations, generic.children(_whole_text(module)), strict=True):
        op = op.operation
        if op.name == "func.func" and queries.symbol_name(op) == SESSION_FUNCTION:
            body.add_function(op, op_text)
        elif _stands_beside_session(op):
            parsed.symbols.append(_symbol(op, places.relocated(op_text), places))
        else:
            parsed.named += body.add(op, op_text)
    return parsed


def _stands_beside_session(op: Any) -> bool:
    unnamed = re.fullmatch(r"builtin\.module|pdl\.pattern|llvm\.(mlir\.global_.*|module_flags|linker_options)", op.name)
    return not op.results and bool(unnamed or op.name.startswith("transform.") or queries.symbol_name(op))


def _whole_text(module: Any) -> str:
    """Blobs become ordinary constants, so that each definition is whole by itself."""
    text = queries.generic_text(module, enable_debug_info=True)
    if "dense_resource<" not in text:
        return text
    trailer = bindings.printed(module.operation).rpartition("{-#")[2]
    # A blob starts with four bytes that give its alignment.
    blobs = dict(re.findall(rf'(?m)^ *([\w.$-]+|{STRING}): "0x[0-9A-F]{{8}}([0-9A-F]*)"', trailer))
    return re.sub(
        rf"{STRING}|dense_resource<([\w.$-]+|{STRING})>",
        lambda use: f'dense<"0x{blobs[use[1]]}">' if use[1] in blobs else use[0],
        text,
    )


def _symbol(op: Any, text: str, places: Places) -> Symbol:
    _, span = places.read(str(op.location))
    members = {}
    if op.name == "builtin.module":
        inner = zip(op.regions[0].blocks[0].operations, generic.children(text), strict=True)
        symbols = [_symbol(member.operation, member_text, places) for member, member_text in inner]
        members = {symbol.name: symbol for symbol in symbols}
    name = queries.symbol_name(op) or (op.name if op.name.startswith("llvm.") else f"{op.name} at {span}")
    has_body = any(len(region.blocks) for region in op.regions)
    references = frozenset() if members else generic.references(text)
    return Symbol(name, op.name, text, references, symbol_type(op.attributes), span, has_body, members)


class _Body:
    """Turns ops that belong in `@__session__` into templates over their operands."""

    def __init__(self, parsed: Parsed, places: Places) -> None:
        self.places = places
        self.parsed = parsed
        self.positions: dict[str, int] = {}

    def add_function(self, function: Any, text: str) -> None:
        blocks = function.regions[0].blocks
        if len(blocks) != 1 or self.parsed.ops:
            _, span = self.places.read(str(function.location))
            raise Error(f"`@{SESSION_FUNCTION}` holds the top-level ops, as one block", span)
        arguments = list(blocks[0].arguments)
        printed = _ARGUMENT.findall(text.split("\n", 2)[1]) if arguments else []
        for (name, location), argument in zip(printed, arguments, strict=True):
            self.positions[name] = len(self.positions)
            label, span = self.places.read(location, is_argument=True)
            self.parsed.inputs.append((label, str(argument.type), span))
        *ops, (_, terminator) = zip(blocks[0].operations, generic.children(text), strict=True)
        for op, op_text in ops:
            self.add(op.operation, op_text)
        self.parsed.named += [self.positions[use] for use in _VALUE_USE.findall(terminator) if use]
        if NAMES_ATTRIBUTE not in function.attributes:
            return
        try:
            for entry in function.attributes[NAMES_ATTRIBUTE]:
                first, *others = (self.parsed.named[ir.IntegerAttr(item).value] for item in entry.attr)
                self.parsed.names[entry.name] = [first, *others]
        except (AttributeError, IndexError, TypeError, ValueError):
            _, span = self.places.read(str(function.location))
            raise Error(
                f"`{NAMES_ATTRIBUTE}` must give each name a list of positions among the results", span
            ) from None

    def add(self, op: Any, text: str) -> range:
        defined, name_on = text.split('"', 1)
        location = str(op.location)
        label, span = self.places.read(location)
        body = self.places.relocated('"' + name_on.removesuffix(f" {location}"))
        operands: dict[int, int] = {}
        pieces: list[str | int] = []
        position = 0
        for use in _VALUE_USE.finditer(body):
            if use[1] in self.positions:
                pieces += [body[position : use.start()], operands.setdefault(self.positions[use[1]], len(operands))]
                position = use.end()
            elif use[1] and not op.regions:
                raise Error("a top-level op cannot use a value before its definition", span)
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
                span,
                label,
                generic.references(body),
                effects.is_pure(body),
            )
        )
        return range(first, len(self.positions))
