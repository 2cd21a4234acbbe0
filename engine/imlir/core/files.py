"""Reading and writing the user's files."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from imlir.core.core import Core
from imlir.language import aliases, limits
from imlir.language.cells.scan import SEPARATOR
from imlir.shared.errors import Crash, Error, Span, did_you_mean
from imlir.shared.protocol.modules import Text
from imlir.shared.syntax.tokens import Brackets, lex, tokenize

_BYTECODE_MAGIC = b"ML\xefR"


def read(path: Path) -> str | bytes:
    """Bytecode, or text."""
    try:
        limits.check_size(path.stat().st_size, str(path))
        data = path.read_bytes()
    except FileNotFoundError:
        near = did_you_mean(path.name, os.listdir(path.parent)) if path.parent.is_dir() else None
        raise Error(f"there is no file `{path}`", help=near) from None
    except OSError as error:
        raise Error(f"cannot read `{path}`: {str(error.strerror).lower()}") from None
    return data if data.startswith(_BYTECODE_MAGIC) else decoded(data, str(path))


def decoded(data: bytes, source: str) -> str:
    try:
        return with_plain_newlines(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        place = Span(source, data.count(b"\n", 0, error.start) + 1)
        raise Error(f"`{source}` is not UTF-8 text", place, help="save it with the encoding UTF-8") from None


def with_plain_newlines(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text) if "\r" in text else text


def write(path: Path, data: bytes) -> None:
    """The file is either replaced whole or left as it was."""
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        draft.write_bytes(data)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise Error(f"cannot write `{path}`: {str(error.strerror).lower()}") from None
    finally:
        if draft.parent.is_dir():
            draft.unlink(missing_ok=True)


def load_ir(core: Core, content: str | bytes, source: str) -> None:
    """Within an open unit. It runs nothing, and `$` has no meaning here."""
    if isinstance(content, bytes):
        core.builder.committer.file(content)
        return
    core.sources.add(source, 1, content)
    limits.check_nesting(content, source)
    aliases.check_those_of_file(content, source)
    line = 1
    for part in _units(content):
        try:
            core.builder.committer.file(Text("\n" * (line - 1) + part, file=source))
            aliases.remember_those_of_file(part, core.store)
        except Crash:
            raise
        except Error:
            # As a cell would be: it may use short forms or the session, and its errors get their help lines.
            tokens = [t._replace(kind="mark") if t.kind == "insertion" else t for t in tokenize(part, source, line)]
            core.builder.unit(tokens, core.builder.scope)
        line += part.count("\n")


def _units(text: str) -> Iterator[str]:
    """The parts between `// -----` lines. Inside brackets, such a line is only a comment."""
    brackets = Brackets()
    start = scanned = 0
    for separator in SEPARATOR.finditer(text):
        passage, scanned = text[scanned : separator.start()], separator.start()
        for _, begin, end in lex(passage):
            brackets.see(passage[begin:end])
        if not brackets.open:
            yield text[start:scanned]
            start = scanned
    yield text[start:]
