"""What completion offers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from imlir.completion import vocabulary
from imlir.intrinsics.decorator import Intrinsic, signatures
from imlir.shared.protocol.modules import Symbol
from imlir.shared.syntax import generic
from imlir.shared.syntax.tokens import symbol_reference
from imlir.store.definitions import Slot
from imlir.store.store import Store


@dataclass(frozen=True)
class Completions:
    fragment: str = ""
    """The text before the cursor that each choice replaces."""
    choices: dict[str, str] = field(default_factory=dict)
    """The likeliest first, each with a remark, such as its type."""
    python: str = ""
    """Python that ends at the cursor, whose completions belong here too."""

    @classmethod
    def among(cls, known: Mapping[str, str], fragment: str, python: str = "") -> Completions:
        return cls(fragment, {text: remark for text, remark in known.items() if text.startswith(fragment)}, python)


def plain(words: Iterable[str], remark: str = "") -> dict[str, str]:
    return dict.fromkeys(words, remark)


def ops(store: Store, fragment: str) -> dict[str, str]:
    """The dialects; or after a dot, the ops of one."""
    dialect, has_dot, _ = fragment.partition(".")
    if not has_dot:
        return vocabulary.dialects() | plain((f"{name}." for name in store.dialects), "your own dialect")
    own = generic.irdl_ops(store.dialects[dialect]) if dialect in store.dialects else []
    known = vocabulary.ops_of(dialect) or plain((f"{dialect}.{name}" for name in own), "your own op")
    return known or plain(_ops_in_use(store, dialect), "used in this session")


def _ops_in_use(store: Store, dialect: str) -> list[str]:
    """A tool cannot list its ops."""
    texts = (symbol.text for symbol in store.symbols.values() if f'"{dialect}.' in symbol.text)
    return sorted({name for text in texts for name in generic.op_names(text) if name.startswith(f"{dialect}.")})


def intrinsics(variables: Mapping[str, object]) -> dict[str, str]:
    """Each with the first line on its newest overload, or else its first signature."""
    found = {name: signatures(value) for name, value in variables.items() if isinstance(value, Intrinsic)}
    return {
        name: [*docs.values()][-1].partition("\n")[0] or next(iter(docs))
        for name, docs in found.items()
        if name[:1] != "_"
    }


def typed_values(names: Mapping[str, tuple[Slot, ...]]) -> dict[str, str]:
    """The newest first. `%r:2` is offered as `%r#0` and `%r#1`."""
    return {
        f"%{name}#{at}" if len(slots) > 1 else f"%{name}": slot.type or ""
        for name, slots in reversed(list(names.items()))
        for at, slot in enumerate(slots)
    }


def typed_symbols(symbols: Mapping[str, Symbol], prefix: str = "") -> dict[str, str]:
    found = {}
    for name, symbol in symbols.items():
        reference = prefix + symbol_reference(name)
        found[reference] = symbol.type or symbol.op_name
        found |= typed_symbols(symbol.members, f"{reference}::")
    return found
