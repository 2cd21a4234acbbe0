"""`:doc`: ops, dialects and passes."""

from __future__ import annotations

import re
import textwrap

from imlir import bindings
from imlir.building import hints, old_syntax, op_docs
from imlir.core import Core
from imlir.errors import Error
from imlir.lowering import catalog, passes, pipelines
from imlir.views.view import ACCENT, FAINT, STRONG, View, code, table

_WIDTH = 100


def of(core: Core, name: str) -> View:
    name = name.strip().strip('"').lstrip("-")
    if "." in name:
        return _op(name)
    if names := op_docs.names_in(name):
        return View.of((STRONG, f"dialect {name}\n"), textwrap.fill(" ".join(names), _WIDTH, break_on_hyphens=False))
    if name in core.toolbox.passes:
        return View.of(
            (STRONG, f"pass {name}"), " (in Python)\n", textwrap.dedent(core.toolbox.passes[name].__doc__ or "")
        )
    if not re.fullmatch(r"[\w-]+", name):
        raise Error("`:doc` takes the name of an op, a dialect or a pass")
    if "-" not in name and name not in catalog.names() and (fix := hints.unknown_op(name)[1]):
        raise Error(f"there is no op or pass `{name}`", help=fix)
    return _pass(core, name)


def _op(name: str) -> View:
    doc = op_docs.describe(name)
    if not bindings.local_context().is_registered_operation(name):
        message, fix = hints.unknown_op(name)
        raise Error(message, help=old_syntax.replacement(name) or fix)
    if doc is None:
        return View.of((STRONG, name), "\nThe bindings carry no documentation for this op.")
    members = {"operands": doc.operands, "attributes": doc.attributes, "results": doc.results, "regions": doc.regions}
    rows = [[View.of((ACCENT, kind)), View.of(", ".join(names))] for kind, names in members.items() if names]
    prose = re.split(r"(?ms)^ *```[\w ]*\n(.*?)^ *```$", doc.description)
    parts = [
        code(textwrap.indent(textwrap.dedent(text), "    ")) if at % 2 else View.of(text)
        for at, text in enumerate(prose)
    ]
    return View.lines([View.of((STRONG, name)), table(rows, "  "), View.of("\n", *parts)])


def _pass(core: Core, name: str) -> View:
    steps = pipelines.parse(core.worker.call(f"looking up `{name}`", passes.options_of, name))
    head = View.of((STRONG, f"pass {name}"), "\n", catalog.summaries().get(name, ""))
    if [step.name for step in steps] != [name]:
        return View.lines([head, View.of((ACCENT, "runs")), *(View.of(f"  {step.name}") for step in steps)])
    options = re.findall(r"([\w-]+)=(\{.*?\}|\S*)", steps[0].options)
    if not options:
        return View.lines([head, View.of((FAINT, "it shows no options"))])
    usage = View.of((FAINT, f"write them as `{name}{{{options[0][0]}=...}}`"))
    return View.lines([head, View.of((ACCENT, "options, with their defaults")), table(options, "  "), usage])
