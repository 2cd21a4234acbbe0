"""Which of the user's ops each op of a lowered program comes from."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, replace

from imlir.shared import queries
from imlir.shared.bindings import ir
from imlir.shared.errors import Span
from imlir.shared.ir_types import Location, Module, Operation, Value
from imlir.shared.syntax import names
from imlir.shared.syntax.tokens import STRING, unquoted

_MARK = "imlir.site"
_MARKED = re.compile(rf'"{re.escape(_MARK)}":(\d+)')
_NAME = re.compile(rf"loc\(({STRING})\(")
_WRITTEN_BODIES = ("linalg.generic", "linalg.map", "linalg.reduce")
_STORES = re.compile(r".*(store|transfer_write|scatter|atomic_?rmw|cmpxchg)|linalg\.(?!copy|transpose|broadcast).*")
_ALLOCATIONS = ("memref.alloc", "memref.realloc", "gpu.alloc", "llvm.call", "func.call", "bufferization.clone")


@dataclass(frozen=True, eq=False)
class UserOp:
    name: str
    label: str | None
    """The names of its results, as `%a, %b`."""
    span: Span | None
    is_store: bool
    """It stores to a buffer of the user's, and not to one that bufferization has made."""
    must_free: bool
    """What it allocates is the user's to free."""
    operands: tuple[str | None, ...]
    """Their names."""
    in_stage: str | None = None
    """The name of the stage's op, where that is another."""

    def __str__(self) -> str:
        return f"`{self.label} = {self.name}`" if self.label else f"`{self.name}`"


def label_of(location: Location) -> str | None:
    """The bindings of LLVM 19 cannot take a location apart."""
    name = _NAME.match(str(location))
    return f"%{names.unmarked(unquoted(name[1]))}" if name else None


def described(op: Operation) -> UserOp:
    types = [value.type for value in (*op.operands, *op.results)]
    has_tensors = any(map(queries.is_tensor, types))
    is_store = bool(_STORES.fullmatch(op.name)) and not has_tensors
    label = label_of(op.location) if op.results else None
    must_free = op.name in _ALLOCATIONS and not has_tensors
    operands = tuple(map(_name_of, op.operands)) if any(isinstance(t, ir.ShapedType) for t in types) else ()
    return UserOp(op.name, label, queries.span_of(op.location), is_store, must_free, operands)


def _name_of(value: Value) -> str | None:
    maker = queries.producer(value)
    return label_of(value.location) if maker is None or len(maker.results) == 1 else None


def _is_implicit(op: Operation) -> bool:
    """The user did not write it: it is in the body of a named linalg op, or has no place."""
    outer = op.parent
    is_in_named_op = outer.name.startswith("linalg.") and outer.name not in _WRITTEN_BODIES
    return is_in_named_op or (queries.span_of(op.location) is None and outer.name.startswith("linalg."))


class Sites:
    """Marks each op's location with a number, which passes hand on to the ops that they make."""

    def __init__(self, module: Module, origin: Module | None) -> None:
        """`origin` is the input of the trace, if `module` is a later stage."""
        at_span: dict[Span | None, list[UserOp]] = defaultdict(list)
        for op in queries.operations(origin)[1:] if origin else ():
            if not _is_implicit(op) and (written := described(op)).span:
                at_span[written.span].append(written)
        self._ops: list[UserOp] = []
        variants: dict[tuple[UserOp, str], UserOp] = {}
        # All are described before any location is changed.
        for op, user in [(op, None if _is_implicit(op) else described(op)) for op in queries.operations(module)[1:]]:
            if user is None:
                op.location = op.parent.location
                continue
            if candidates := at_span.get(user.span):
                user = min(candidates, key=lambda other: (other.name != op.name, other.name.endswith(".constant")))
                if user.name != op.name:
                    user = variants.setdefault((user, op.name), replace(user, in_stage=op.name))
            mark = ir.Location.file(_MARK, len(self._ops), 0)
            place = [ir.Location.file(*user.span[:3])] if user.span else []
            op.location = ir.Location.fused([*place, mark])
            self._ops.append(user)

    def of(self, op: Operation) -> UserOp:
        for holder in (op, *queries.ancestors(op)):
            if marked := _MARKED.search(str(holder.location)):
                return self._ops[int(marked[1])]
        return described(op)

    def are_one(self, first: Operation, second: Operation) -> bool:
        """Whether both come from one op of the user's."""
        left, right = self.of(first), self.of(second)
        return left is right or (left.span is not None and (left.span, left.name) == (right.span, right.name))
