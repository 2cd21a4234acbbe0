"""EmitC's ops as C, a variable for each value."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.errors import Error, pointing_at
from imlir.shared.ir_types import Block, Module, Operation, Value
from imlir.worker.backends.c.spelling import constant, declaration, is_array

_EXPRESSIONS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "rem": "{} % {}",
    "bitwise_and": "{} & {}",
    "bitwise_or": "{} | {}",
    "bitwise_xor": "{} ^ {}",
    "bitwise_left_shift": "{} << {}",
    "bitwise_right_shift": "{} >> {}",
    "bitwise_not": "~{}",
    "logical_and": "{} && {}",
    "logical_or": "{} || {}",
    "logical_not": "!{}",
    "unary_minus": "-{}",
    "unary_plus": "+{}",
    "conditional": "{} ? {} : {}",
    "address_of": "&{}",
    "load": "{}",
    "assign": "{} = {}",
    "pre_increment": "++{}",
    "pre_decrement": "--{}",
    "post_increment": "{}++",
    "post_decrement": "{}--",
}
_EXPRESSIONS |= {f"{n}_assign": _EXPRESSIONS[n].replace(" {}", "= {}") for n in ("add", "sub", "mul", "div", "rem")}
_PREDICATES = ("==", "!=", "<", "<=", ">", ">=")
_WIDE = ("i64", "ui64", "index", "!emitc.size_t", "!emitc.ssize_t", "!emitc.ptrdiff_t")
_IN_PLACE = ("literal", "get_global", "subscript", "member", "member_of_ptr", "dereference")
"""These name a place or spell a value, so they are written where they are used."""
_HEADERS = {
    "math.h": r"NAN|INFINITY|(a?(sin|cos|tan)h?|atan2|exp|log|sqrt|pow|floor|ceil|round(even)?|fabs|fmod)f?(?=\()",
    "stdbool.h": r"bool|true|false",
    "stddef.h": r"size_t|ptrdiff_t",
    "stdint.h": r"u?int\d+_t",
    "stdlib.h": r"(malloc|aligned_alloc|free)(?=\()",
    "string.h": r"memcpy(?=\()",
    "sys/types.h": r"ssize_t",
}
_KEYWORDS = re.compile(
    r"auto|bool|break|case|char|const|continue|default|do|double|else|enum|extern|false|float|for|goto|if|inline|int|long"
    r"|register|restrict|return|short|signed|sizeof|static|struct|switch|true|typedef|union|unsigned|void|volatile|while"
)


def source(module: Module) -> str:
    """With the standard headers that it needs, so that it compiles as it is."""
    printer = _Printer(module)
    printer.block(module.body)
    text = "\n".join(printer.lines).strip("\n") + "\n"
    needed = [f"#include <{header}>\n" for header, names in _HEADERS.items() if re.search(rf"\b({names})\b", text)]
    includes = "".join(include for include in needed if include not in text)
    return f"{includes}\n{text}" if includes else text


def _identifier(symbol: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", symbol, re.ASCII) or _KEYWORDS.fullmatch(symbol):
        raise Error(f"`{symbol}` cannot be a name in C", help="rename the symbol")
    return symbol


def _enclosed(expression: str) -> str:
    return expression if re.fullmatch(r"[\w.]+(\[\w+\])*", expression) else f"({expression})"


class _Printer:
    def __init__(self, module: Module) -> None:
        self.lines: list[str] = []
        self._depth = 0
        self._spelled: dict[Value, str] = {}
        self._numbers = itertools.count(1)
        definitions = (op for op in queries.operations(module) if op.name in ("emitc.func", "emitc.global"))
        self._symbols = {queries.symbol_name(op): op for op in definitions}
        self._declared: set[str | None] = set()

    def block(self, block: Block) -> None:
        for op in queries.ops_of(block):
            with pointing_at(queries.span_of(op.location)):
                self._statement(op, op.name.removeprefix("emitc."))

    def _write(self, line: str) -> None:
        self.lines.append("  " * self._depth + line)

    @contextlib.contextmanager
    def _braces(self, head: str, tail: str = "}") -> Iterator[None]:
        self._write(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self._write(tail)

    def _name(self, value: Value, letter: str = "v") -> str:
        names = (f"{letter}{number}" for number in self._numbers)
        self._spelled[value] = next(name for name in names if name not in self._symbols)
        return self._spelled[value]

    def _operands(self, values: Iterable[Value]) -> list[str]:
        return [_enclosed(self._spelled[value]) for value in values]

    def _statement(self, op: Operation, kind: str) -> None:
        attributes, operands = op.attributes, self._operands(op.operands)
        match kind:
            case "builtin.module" | "file":
                self.block(queries.body_of(op))
            case "include":
                name = attributes["include"].value
                self._write(f"#include <{name}>" if "is_standard_include" in attributes else f'#include "{name}"')
            case "verbatim":
                remaining, text = iter(operands), attributes["value"].value
                self._write(
                    re.sub(r"\{\{|\{\}", lambda m: "{" if m[0] == "{{" else next(remaining), text) if operands else text
                )
            case "func":
                self._function(op)
            case "declare_func":
                self._prototype(self._callee(op))
            case "global":
                self._global(op)
            case "variable" | "constant":
                value = constant(attributes["value"])
                self._write(declaration(op.result.type, self._name(op.result)) + (f" = {value};" if value else ";"))
            case "return":
                self._write(f"return {operands[0]};" if operands else "return;")
            case "yield":
                pass
            case "for" | "if" | "do" | "switch":
                self._control(op, kind, operands)
            case _ if kind in _IN_PLACE or (kind == "cast" and is_array(op.result.type)):
                self._spelled[op.result] = self._expression(op)
            case _ if len(op.results) == 1:
                value = self._expression(op)
                self._write(f"{declaration(op.result.type, self._name(op.result))} = {value};")
            case _:
                self._write(f"{self._expression(op)};")

    def _control(self, op: Operation, kind: str, operands: list[str]) -> None:
        first, *others = queries.blocks_of(op)
        if kind == "for":
            i, (start, stop, step) = self._name(first.arguments[0], "i"), operands
            with self._braces(
                f"for ({declaration(first.arguments[0].type, i)} = {start}; {i} < {stop}; {i} += {step})"
            ):
                self.block(first)
        elif kind == "if":
            with self._braces(f"if ({operands[0]})"):
                self.block(first)
            for otherwise in others:
                self.lines.pop()
                with self._braces("} else"):
                    self.block(otherwise)
        elif kind == "do":
            with self._braces("do", f"}} while ({self._yielded(others[0])});"):
                self.block(first)
        else:
            labels = [f"case {number}:" for number in op.attributes["cases"]]
            with self._braces(f"switch ({operands[0]})"):
                for label, block in zip([*labels, "default:"], [*others, first], strict=True):
                    with self._braces(label):
                        self.block(block)
                        self._write("break;")

    def _yielded(self, block: Block) -> str:
        """The value of a region that is one expression."""
        *ops, last = queries.ops_of(block)
        for op in ops:
            value = self._expression(op)
            # Inside an expression, no variable rounds or wraps what C has computed in a wider type.
            is_narrow = str(op.result.type) in ("i8", "ui8", "i16", "ui16") and op.name != "emitc.cast"
            is_cast = is_narrow or (op.name == "emitc.constant" and str(op.result.type) in _WIDE)
            self._spelled[op.result] = f"({declaration(op.result.type)}) {_enclosed(value)}" if is_cast else value
        return self._spelled[last.operands[0]]

    def _expression(self, op: Operation) -> str:
        kind, attributes, operands = op.name.removeprefix("emitc."), op.attributes, self._operands(op.operands)
        # A literal may be a type, as in `sizeof(int*)`, so brackets are left out where none are needed.
        if kind in ("call", "call_opaque", "load", "assign"):
            operands = [self._spelled[value] for value in op.operands]
        if len(op.results) > 1:
            raise Error(f"this `{op.name}` has several results, which needs C++")
        match kind:
            case _ if kind in _EXPRESSIONS:
                return _EXPRESSIONS[kind].format(*operands)
            case "cmp" if attributes["predicate"].value < len(_PREDICATES):
                return f" {_PREDICATES[attributes['predicate'].value]} ".join(operands)
            case "cast":
                return operands[0] if is_array(op.result.type) else f"({declaration(op.result.type)}) {operands[0]}"
            case "constant":
                return constant(attributes["value"])
            case "literal":
                return attributes["value"].value
            case "get_global":
                return attributes["name"].value
            case "subscript":
                return operands[0] + "".join(f"[{index}]" for index in operands[1:])
            case "member" | "member_of_ptr":
                return f"{operands[0]}{'.' if kind == 'member' else '->'}{attributes['member'].value}"
            case "dereference":
                return f"*{operands[0]}"
            case "call":
                return f"{attributes['callee'].value}({', '.join(operands)})"
            case "call_opaque" if "template_args" not in attributes:
                if "args" in attributes:
                    operands = [
                        operands[each.value]
                        if isinstance(each, ir.IntegerAttr) and isinstance(each.type, ir.IndexType)
                        else constant(each)
                        for each in attributes["args"]
                    ]
                return f"{attributes['callee'].value}({', '.join(operands)})"
            case "expression":
                body = queries.body_of(op)
                self._spelled.update(zip(body.arguments, (self._spelled[v] for v in op.operands), strict=False))
                return self._yielded(body)
        raise Error(f"cannot write this `{op.name}` in C", help="`mlir-translate --mlir-to-cpp` writes C++")

    def _callee(self, op: Operation) -> Operation:
        return self._symbols[op.attributes["callee" if "callee" in op.attributes else "sym_name"].value]

    def _head(self, function: Operation, names: Iterable[str]) -> str:
        name, type_ = _identifier(function.attributes["sym_name"].value), function.attributes["function_type"].value
        specifiers = "".join(f"{word.value} " for word in function.attributes.get("specifiers") or ())
        parameters = ", ".join(map(declaration, type_.inputs, names)) or "void"
        return f"{specifiers}{declaration(type_.results[0]) if type_.results else 'void'} {name}({parameters})"

    def _prototype(self, function: Operation) -> None:
        self._declared.add(queries.symbol_name(function))
        self._write(f"{self._head(function, itertools.repeat(''))};")

    def _function(self, op: Operation) -> None:
        blocks = queries.blocks_of(op)
        if not blocks:
            return self._prototype(op)
        if blocks[1:]:
            raise Error("cannot write a function of several blocks in C", help="emit a stage that still has `scf`")
        self._declared.add(queries.symbol_name(op))
        # C needs a declaration before a use, and MLIR does not.
        for user in queries.operations(op):
            if user.name == "emitc.call" and user.attributes["callee"].value not in self._declared:
                self._prototype(self._callee(user))
            elif user.name == "emitc.get_global":
                self._global(self._symbols[user.attributes["name"].value])
        self._numbers = itertools.count(1)
        self.lines += [""] if self.lines and self.lines[-1] else []
        with self._braces(self._head(op, [self._name(argument) for argument in blocks[0].arguments])):
            self.block(blocks[0])
        return self.lines.append("")

    def _global(self, op: Operation) -> None:
        attributes = op.attributes
        if (name := _identifier(attributes["sym_name"].value)) not in self._declared:
            self._declared.add(name)
            words = [word for word in ("extern", "static", "const") if f"{word}_specifier" in attributes]
            value = f" = {constant(attributes['initial_value'])}" if "initial_value" in attributes else ""
            self._write(" ".join([*words, declaration(attributes["type"].value, name)]) + f"{value};")
