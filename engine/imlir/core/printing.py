"""IR as the user's own tool prints it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from imlir.client.process import Worker
from imlir.client.tool import Tool
from imlir.language import op_docs
from imlir.passes.manager import as_text
from imlir.shared.errors import Crash, Error
from imlir.shared.protocol import requests
from imlir.shared.protocol.passes import BYTECODE_MAGIC
from imlir.shared.syntax.constants import SHOWN_ELEMENTS
from imlir.shared.syntax.tokens import STRING

_NAMES = "mlir-use-nameloc-as-prefix"
_SPLIT = re.compile(r"(?m)^// -----\n")
_FUNCTION = re.compile(r'(?m)^ *"(\w+)\.[\w.]+"\(\) .*\bfunction_type = .*\n *\^bb0\(.*')
_ARGUMENT_LOCATION = re.compile(rf' loc\((?:{STRING}|[^"\n])*?\)(?=, %|\):$)')


def by_tool(
    worker: Worker, tool: Tool, sources: Sequence[bytes], *, generic: bool = False, elide: bool, located: bool = False
) -> list[str | None]:
    """`None` for one that the tool cannot read, as when a pass of imlir's has made a dialect that it lacks."""
    flags = [f"--{_NAMES}"] * (_NAMES in tool.help.flags) + ["--mlir-print-op-generic"] * generic
    flags += [f"--mlir-elide-elementsattrs-if-larger={SHOWN_ELEMENTS}"] * elide
    flags += ["--mlir-print-debuginfo", "--mlir-print-local-scope"] * located
    flags += ["--split-input-file"] * (len(sources) > 1)
    joined = "\n// -----\n".join(as_text(worker, source).decode(errors="replace") for source in sources)
    ending = tool.run([*tool.flags, *flags], _FUNCTION.sub(_with_plain_arguments, joined).encode(), lambda: "printing")
    texts = [text.strip("\n") for text in _SPLIT.split(ending.output.decode(errors="replace"))]
    if ending.status in (0, 1) and len(texts) == len(sources):
        return [_with_user_names(worker, f"{text}\n") if text else None for text in texts]
    if len(sources) == 1:
        return [None]
    # The tool has crashed on one of them, or one has a string that holds the separator.
    return [by_tool(worker, tool, [each], generic=generic, elide=elide, located=located)[0] for each in sources]


def by_bindings(worker: Worker, source: bytes, generic: bool, elide: bool) -> str:
    """Text that only another tool can read is shown as it is held."""
    try:
        return worker.call("printing", requests.print_module(source, generic, elide))
    except Error as error:
        if isinstance(error, Crash) or source.startswith(BYTECODE_MAGIC):
            raise
        return source.decode(errors="replace")


def _with_plain_arguments(function: re.Match[str]) -> str:
    """Some dialects write `%arg0` in a function's signature whatever the value is called, and its name in the body."""
    return function[0] if op_docs.names_in(function[1]) else _ARGUMENT_LOCATION.sub("", function[0])


def _with_user_names(worker: Worker, text: str) -> str:
    return worker.call("printing", requests.with_user_names(text)) if "$" in text else text
