"""Input past a limit is refused before MLIR sees it."""

import re
import textwrap

import numpy as np
import pytest

import imlir
from imlir.language import limits


def nested(depth, innermost=""):
    return "func.func @f(%c: i1) {\n" + "scf.if %c {\n" * depth + innermost + "}\n" * depth + "return\n}"


def test_nesting_within_the_limits(session):
    session.execute(nested(limits.NESTING - 1))
    session.execute(nested(90, "%x = arith.addi %c, %c\n"))
    assert session.text().count("scf.if") == 90


def test_nesting_past_the_limits(session, refusal, tmp_path):
    path = tmp_path / "deep.mlir"
    path.write_text(nested(5000))
    for cell in (nested(5000), f":load {path}"):
        assert "may nest 500 deep at most" in (said := refusal(cell)) and ":501 | scf.if %c {" in said
    assert "may nest 100 deep at most" in refusal(nested(120, "%x = arith.addi %c, %c\n"))


def test_brackets_in_strings_and_comments_do_not_count(session, capsys):
    session.execute(f'vector.print str "{"(" * 600}" // {"{" * 600}')
    assert capsys.readouterr().out == "(" * 600


def test_a_file_past_the_limit_is_not_read(session, tmp_path):
    with (tmp_path / "huge.mlir").open("wb") as file:
        file.truncate(limits.INPUT_BYTES + 1)
    with pytest.raises(imlir.Error, match="the limit is 1 GiB"):
        session.load(tmp_path / "huge.mlir")


def test_more_dimensions_than_numpy_has(session):
    session.execute(f"%t = arith.constant dense<1> : tensor<{'1x' * 65}i8>")
    with pytest.raises(imlir.Error, match="cannot be read from Python"):
        np.asarray(session["t"])


def test_a_large_constant_is_shown_abbreviated(session, shown):
    data = np.arange(1 << 18, dtype=np.int32)
    assert len(shown(f'%t = arith.constant dense<"0x{data.tobytes().hex()}"> : tensor<{data.size}xi32>\n:show')) < 500
    np.testing.assert_array_equal(session["t"], data)


@pytest.mark.parametrize(
    ("first", "next_", "use"),
    [
        ("!a0 = i8", "!a{0} = tuple<!a{1}, !a{1}>", "func.func private @f(!a40)"),
        ("#a0 = 1", "#a{0} = [#a{1}, #a{1}]", "func.func private @f() attributes {x = #a40}"),
        ('#a0 = loc("f":1:1)', "#a{0} = loc(callsite(#a{1} at #a{1}))", "func.func private @f() loc(#a40)"),
        ("#a0 = 1 #b0 = 2", "#a{0} = [#a{1}, #b{1}] #b{0} = [#b{1}, #a{1}]", "module attributes {x.y = #a40} {}"),
    ],
)
def test_aliases_that_double(refusal, tmp_path, first, next_, use):
    text = "\n".join([first, *(next_.format(n, n - 1) for n in range(1, 41)), use])
    (path := tmp_path / "doubling.mlir").write_text(textwrap.indent(text, " "))
    for cell in (text, f":load {path}"):
        assert re.match(r"error: the alias `[#!][ab]\d+` .* MB.*\n.*:\d\d \| ", refusal(cell))


def test_aliases_that_double_from_cell_to_cell(session):
    session.execute("!a = i8")
    with pytest.raises(imlir.Error, match="`!a` repeats over 1 MB"):
        for _ in range(40):
            session.execute("!a = tuple<!a, !a>")


def test_ops_may_use_an_alias_many_times(session, tmp_path):
    uses = "".join(f"func.func private @f{n}() attributes {{x = #long}}\n" for n in range(12))
    (path := tmp_path / "uses.mlir").write_text(f'#long = "{"x" * 100_000}"\n#short = 1\n{uses}')
    session.load(path)
    assert "@f11" in session
