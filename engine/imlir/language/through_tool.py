"""Have the user's own tool parse and verify new text. Its errors point at what the user typed."""

from __future__ import annotations

import re
from dataclasses import replace

from imlir.client.process import Worker
from imlir.client.tool import Tool
from imlir.shared.errors import Crash, Error
from imlir.shared.protocol import requests_tool
from imlir.shared.protocol.modules import Text
from imlir.shared.syntax import tool_output

_UNKNOWN_OP = re.compile(r"custom op '([^']+)' is unknown|unregistered operation '([^']+)' found")
_UNKNOWN_DIALECT = re.compile(r"Dialect `(\w+)' not found")


def generic_text(tool: Tool, worker: Worker, source: Text | bytes, doing: str) -> str:
    """With the blobs that `source` holds. Its ops are located in `source`, under the name `-`."""
    data = source if isinstance(source, bytes) else source.text.encode(errors="replace")
    try:
        text = tool.generic(data, doing)
    except Crash:
        raise
    except Error as error:
        said = worker.call(doing, requests_tool.in_source(error.diagnostic, source))
        # The hints know only the ops of the bindings.
        if op := _UNKNOWN_OP.search(said.message):
            fix = f"`{tool.name}` has the dialect, but no such op in it"
            said = replace(said, message=f"unknown op `{op[1] or op[2]}`", notes=(), help=fix)
        elif dialect := _UNKNOWN_DIALECT.search(said.message):
            fix = "`:set opt` names another tool, and `:set opt bundled` goes back to imlir's own MLIR"
            said = replace(said, message=f"`{tool.name}` has no dialect `{dialect[1]}`", notes=(), help=fix)
        raise Error.of(said) from None
    return text + tool_output.resources(tool.convert(data, [], doing)) if "dense_resource<" in text else text
