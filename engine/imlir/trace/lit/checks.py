"""FileCheck, by PyPI's `filecheck`, and its failures as diagnostics."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import difflib
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from filecheck.error import ErrorOnMatch, ParseError
from filecheck.finput import FInput, InputRange
from filecheck.matcher import Matcher
from filecheck.ops import Capture, CheckOp, Literal, NumSubst, Subst
from filecheck.options import Options
from filecheck.parser import Parser, pattern_for_opts

from imlir.shared.errors import Diagnostic, Error, Note, Span
from imlir.trace.lit.outcome import Exit, Failure
from imlir.views import view
from imlir.views.view import ACCENT, ERROR, FAINT, View

_AROUND = 3
_MOST_COMPARED = 2000
_WIDEST = 400


class _Flags(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(add_help=False, allow_abbrev=False)
        self.add_argument("file")
        self.add_argument("-D", action="append", default=[])
        for names in ("check-prefix check-prefixes", "comment-prefixes", "implicit-check-not", "input-file"):
            self.add_argument(*(f"--{name}" for name in names.split()), action="append", default=[])
        for name in ("dump-input", "dump-input-context", "dump-input-filter"):
            self.add_argument(f"--{name}")
        switches = "strict-whitespace match-full-lines allow-empty allow-unused-prefixes enable-var-scope v vv color"
        for name in switches.split():
            self.add_argument(f"--{name}", action="store_true")

    def error(self, message: str) -> NoReturn:
        raise Error(f"cannot run `FileCheck`: {message}".replace("unrecognized arguments:", "`filecheck` lacks"))


def flags(arguments: Sequence[str]) -> argparse.Namespace:
    """LLVM's flags take one dash or two, and a switch may be given a value."""
    words = [re.sub(r"^-(?=[a-z])", "--", word) for word in arguments]
    words = [re.sub(r"^(--(?:allow|enable|strict|match)[\w-]+)=(?:true|1)$", r"\1", word) for word in words]
    return _Flags().parse_args([w for w in words if not re.fullmatch(r"--(allow|enable|strict|match).*=(false|0)", w)])


def run(arguments: Sequence[str], piped: bytes, read: Callable[[str], bytes], is_part: bool) -> Exit:
    """If the test `is_part` of a file, a prefix may have no check in it."""
    given = flags(arguments)
    text, output = (
        data.decode(errors="replace").replace("\r\n", "\n")
        for data in (read(given.file), read(given.input_file[-1]) if given.input_file not in ([], ["-"]) else piped)
    )
    options = Options(
        given.file,
        check_prefixes=",".join(given.check_prefix or ["CHECK"]).split(","),
        comment_prefixes=",".join(given.comment_prefixes or ["COM,RUN"]).split(","),
        strict_whitespace=given.strict_whitespace,
        enable_var_scope=given.enable_var_scope,
        match_full_lines=given.match_full_lines,
        allow_empty=True,
        variables={name: value for name, _, value in (pair.partition("=") for pair in given.D)},
    )
    source = _Source(given.file, text.split("\n"))
    try:
        checks = _checks(text, options, source)
        implicit = [_not(pattern, options) for pattern in given.implicit_check_not]
    except ParseError as error:
        return _failed(2, Diagnostic(error.message, source.span(error.line_no)))
    unused = [prefix for prefix in options.check_prefixes if all(check.prefix != prefix for check in checks)]
    if is_part and not checks and not implicit:
        return Exit(0)
    is_excused = is_part or (checks and given.allow_unused_prefixes) or (implicit and not given.check_prefix)
    if unused and not is_excused:
        return _failed(2, Diagnostic(f"no check has the prefix `{unused[0]}:`"))
    if not output and not given.allow_empty:
        return _failed(2, Diagnostic("`FileCheck` was given no output to check"))
    return _match(options, list(_interleaved(checks, implicit)), output, source)


@dataclasses.dataclass
class _Source:
    name: str
    lines: list[str]

    def span(self, number: int, prefix: str = "") -> Span | None:
        if number < 1:
            return None
        line = self.lines[number - 1]
        column = line.find(prefix) if prefix else len(line) - len(line.lstrip())
        return Span(self.name, number, column + 1, len(line.rstrip()) - column, line)


def _canonical(text: str, options: Options) -> str:
    """LLVM makes one blank of several before it matches, which a `{{regex}}` can tell."""
    return text if options.strict_whitespace else re.sub(r"[ \t]+", " ", text)


def _parser(text: str, options: Options) -> Parser:
    # `filecheck` takes any word that holds `COM` for a comment, and reads `[[@LINE]]` only in its numeric form.
    comments, prefixes = ("|".join(map(re.escape, each)) for each in (options.comment_prefixes, options.check_prefixes))
    comment = re.compile(rf"^(?:(?!(?<![\w-])(?:{prefixes})(?:-[\w-]+)?:).)*?(?<![\w-])(?:{comments}):")
    text = re.sub(r"\[\[#? ?@LINE ?(?:([+-]) ?(\d+))?]]", lambda m: f"[[# @LINE {m[1] or '+'} {m[2] or 0}]]", text)
    return Parser(options, io.StringIO(_canonical(text, options)), pattern_for_opts(options)[0], comment)


def _checks(text: str, options: Options, source: _Source) -> list[CheckOp]:
    parser = _parser(text, options)
    try:
        checks = list(parser)
    except (ValueError, ParseError) as error:
        said = error.message if isinstance(error, ParseError) else str(error)
        if isinstance(error, ParseError) and "[[#" not in said:
            raise
        raise Error(f"`filecheck` cannot read this check: {said}", source.span(parser.line_no)) from None
    for check in checks:
        if any(isinstance(part, NumSubst) for part in check.uops):
            raise Error("`filecheck` lacks numeric expressions", source.span(check.source_line))
    return checks


def _not(pattern: str, options: Options) -> CheckOp:
    return dataclasses.replace(next(_parser(f"{options.check_prefixes[0]}-NOT: {pattern}", options)), source_line=0)


def _interleaved(checks: list[CheckOp], implicit: list[CheckOp]) -> Iterator[CheckOp]:
    """`--implicit-check-not` is a CHECK-NOT at the start, and after each check that moves on."""
    yield from implicit
    for check in checks:
        yield check
        yield from implicit if check.name not in ("NOT", "DAG") else ()


class _Matcher(Matcher):
    """Keeps what failed as data, and follows LLVM in two places where `filecheck` does not."""

    failed: CheckOp | None = None
    excluded: re.Match[str] | None = None
    current: CheckOp | None = None
    next_match: int | None = None
    """Where the first match after the waiting CHECK-NOTs starts."""

    def _pre_check(self, op: CheckOp) -> None:
        self.current = op
        super()._pre_check(op)

    def enqueue_not(self, op: CheckOp) -> None:
        self.next_match = None
        super().enqueue_not(op)

    def capture_results(self, match: re.Match[str], capture: Any, op: CheckOp) -> None:
        self.next_match = match.start() if self.next_match is None else self.next_match
        super().capture_results(match, capture, op)

    def check_not(self, op: CheckOp, search_range: InputRange) -> None:
        """What the next check has matched is not searched."""
        end = search_range.end if self.next_match is None else min(search_range.end, self.next_match)
        try:
            super().check_not(op, search_range.restrict_end(end))
        except ErrorOnMatch as error:
            self.failed, self.excluded = op, error.match
            raise

    def check_label(self, op: CheckOp) -> None:
        super().check_label(op)
        if self.opts.enable_var_scope:
            self.purge_variables()

    def find_prefix_match_for(self, op: CheckOp) -> None:
        """It is asked this about the check that did not match."""
        self.failed = op


def _match(options: Options, checks: Any, output: str, source: _Source) -> Exit:
    searched = _canonical(output, options)
    with (
        contextlib.redirect_stderr(io.StringIO()) as said,
        contextlib.redirect_stdout(said),
        # `filecheck` runs off the end of its range, where a CHECK-NEXT has no line to match.
        contextlib.suppress(RuntimeError, AssertionError),
    ):
        matcher = _Matcher(options, FInput("output", searched), checks)
        if matcher.run() == 0:
            return Exit(0)
    check, variables, lines = matcher.failed or matcher.current, matcher.ctx.live_variables, output.split("\n")
    assert check
    span = source.span(check.source_line, check.prefix)
    if matcher.excluded:
        what = f"this {check.check_name}" if span else f"`--implicit-check-not={check.arg}`"
        at = searched.count("\n", 0, matcher.excluded.start())
        return _failed(1, Diagnostic(f"the output has what {what} excludes", span), _excerpt("it is here", lines, at))
    where = {"NEXT": "the next line does not match", "SAME": "the rest of the line does not match"}
    message = f"{where.get(check.name, 'nothing in the output matches')} this {check.check_name}"
    if fault := re.search(r"Variable (\S+) referenced|Malformed regex", said.getvalue()):
        message = f"undefined variable `{fault[1]}`" if fault[1] else "this check has a malformed regular expression"
    used = dict.fromkeys(part.variable for part in check.uops if isinstance(part, Subst) and part.variable in variables)
    notes = [Note("with " + ", ".join(f"{name} = `{variables[name]}`" for name in used))] if used else []
    bounds = (0, len(searched)) if check.name == "LABEL" else (matcher.file.range.start, matcher.file.range.end)
    first, last = (searched.count("\n", 0, position) for position in bounds)
    if check.name in ("NEXT", "SAME", "EMPTY"):
        excerpt = _excerpt("that line of the output", lines, first + (check.name != "SAME"))
    else:
        excerpt = _excerpt("the nearest output", lines, _nearest(check, variables, lines, range(first, last + 1)))
    return _failed(1, Diagnostic(message, span, tuple(notes)), excerpt)


def _nearest(check: CheckOp, variables: Mapping[str, object], lines: list[str], among: range) -> int:
    def spelled(part: object) -> str:
        if isinstance(part, Subst):
            return str(variables.get(part.variable, ""))
        return part.content if isinstance(part, Literal) else "0" * isinstance(part, Capture)

    comparison = difflib.SequenceMatcher(b="".join(map(spelled, check.uops))[:_WIDEST], autojunk=False)

    def likeness(at: int) -> tuple[int, float]:
        """A check is often only a part of its line, so what is shared counts before what is not."""
        comparison.set_seq1(lines[at].strip()[:_WIDEST])
        return sum(block.size for block in comparison.get_matching_blocks() if block.size > 1), comparison.ratio()

    return max(among[:_MOST_COMPARED], key=likeness)


def _excerpt(title: str, lines: list[str], at: int) -> View:
    count = len(lines) - (not lines[-1])
    if at >= count:
        title, at = "the output ends here", count - 1
    rows = [
        View.of((ERROR, " > ") if n == at else "   ", (FAINT, f"{n + 1:>4} | "), view.code(lines[n][:_WIDEST]))
        for n in range(max(0, at - _AROUND), min(count, at + _AROUND + 1))
    ]
    return View.lines([View.of((ACCENT, " note: "), title), *rows])


def _failed(status: int, said: Diagnostic, excerpt: View | None = None) -> Exit:
    report = View.lines([view.diagnostic(said), excerpt or View()])
    return Exit(status, err=report.plain.encode(), failure=Failure(report, said.span and said.span.line, True))
