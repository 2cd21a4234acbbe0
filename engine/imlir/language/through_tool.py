"""Have the user's own tool parse and verify new text. Its errors point at what the user typed."""

from __future__ import annotations

import re
from dataclasses import replace

from imlir.client.process import Worker
from imlir.client.tool import Tool
from imlir.language import op_docs
from imlir.shared.errors import Crash, Error
from imlir.shared.protocol import requests
from imlir.shared.protocol.modules import Probed, Text
from imlir.shared.syntax import generic, tool_output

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
        said = worker.call(doing, requests.in_source(error.diagnostic, source))
        # The hints know only the ops of the bindings.
        if (op := _UNKNOWN_OP.search(said.message)) and not op_docs.names_in((op[1] or op[2]).partition(".")[0]):
            fix = f"`{tool.name}` has the dialect, but no such op in it"
            said = replace(said, message=f"unknown op `{op[1] or op[2]}`", notes=(), help=fix)
        elif dialect := _UNKNOWN_DIALECT.search(said.message):
            fix = "`:set opt` names another tool, and `:set opt bundled` goes back to imlir's own MLIR"
            said = replace(said, message=f"`{tool.name}` has no dialect `{dialect[1]}`", notes=(), help=fix)
        raise Error.of(said) from None
    return text + tool_output.resources(tool.convert(data, [], doing)) if "dense_resource<" in text else text


def lacks_types(error: Error) -> bool:
    """Whether a short form may have stayed short, as it uses the result of an op that only the tool knows."""
    return bool(re.search(r"expected `(:|->|to)`|but enclosing function", error.diagnostic.message))


def probe(tool: Tool, function: str) -> Probed:
    """The one op in `function`, which need not verify."""
    flags = ["--mlir-print-op-generic", "--mlir-print-local-scope", "--verify-each=false"]
    try:
        module = tool.convert(function.encode(), [*flags, "--mlir-very-unsafe-disable-verifier-on-parsing"], "parsing")
    except Error as error:
        return Probed(None, error.diagnostic.message)
    ops = [op for each in generic.children(module) for op in generic.children(each)]
    return Probed(generic.read_op(ops[0])) if len(ops) == 1 else Probed(None, "not one op")
