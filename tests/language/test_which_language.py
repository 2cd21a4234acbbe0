"""Which language a line is in."""

import pytest

from imlir.language.cells.scan import scan


def kinds(cell, variables=()):
    return [piece.kind for piece in scan(cell, variables, lambda name: name in ("math.exp", "gpu.barrier"))]


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("%x = arith.constant 1 : i32", "mlir"),
        ("%a, %b = arith.addui_extended %x, %x : i32, i1", "mlir"),
        ("%r:2 = func.call @f()", "mlir"),
        ("%x : tensor<?xf32>", "mlir"),
        ("%x", "value"),
        ("%r#1", "value"),
        ("%time print(1)", "escape"),
        ("vector.print %x", "mlir"),
        ("gpu.barrier", "mlir"),
        ("func.func private @f()", "mlir"),
        ('"my.op"() : () -> ()', "mlir"),
        ("module {}", "mlir"),
        ("module @m {}", "mlir"),
        ("module attributes {a.b} {}", "mlir"),
        ("module = 3", "python"),
        ("$fill(%m)", "mlir"),
        ("#map = affine_map<(i) -> (i)>", "mlir"),
        ("#todo = tidy this up", "comment"),
        ("# x = 1", "comment"),
        ("!t = tensor<4xf32>", "mlir"),
        ("!ls -l", "escape"),
        ("// a remark", "comment"),
        ("// -----", "separator"),
        (":show @f", "command"),
        ("arith.addf?", "command"),
        ("print(%x.type)", "python"),
        ("np.zeros(3)", "python"),
        ('"a string"', "python"),
    ],
)
def test_the_start_of_a_line_decides(line, kind):
    assert kinds(line) == [kind]


def test_a_python_variable_wins_over_a_dialect():
    assert kinds("math.exp(2)", variables={"math"}) == ["python"]
    assert kinds("import math\nmath.exp(2)") == ["python", "python"]
    assert kinds("import math\n%e = math.exp %x") == ["python", "mlir"]


@pytest.mark.parametrize(
    "cell", ['text = """\n%x = arith.constant 1\n:show\n"""', "total = (7\n%x)", "rest = 7 \\\n%x", "d = {1\n:a}"]
)
def test_nothing_starts_inside_a_python_statement(cell):
    assert kinds(cell) == ["python"]


@pytest.mark.parametrize(
    "cell",
    [
        "%x = arith.addf %a,\n%b",
        "%x = arith.addf %a, %b :\nf32",
        "%x =\narith.constant 1 : i32",
        "%x = linalg.fill\n    ins(%a)\n    outs(%b)",
        "func.func @f() {\nreturn\n}",
    ],
)
def test_an_mlir_statement_goes_on(cell):
    assert kinds(f"{cell}\nprint(1)") == ["mlir", "python"]


def test_an_open_region_is_unfinished():
    (piece,) = scan("func.func @f() {\n  scf.if %c {")
    assert (piece.unfinished, piece.depth) == (True, 2)


@pytest.mark.parametrize(
    "command",
    [
        ':pass mlir-opt -pass-pipeline="builtin.module(\n  cse\n)" -o out.mlir',
        ":pass 'cse,\ncanonicalize'",
        ":pass builtin.module(\n  cse  # it's cheap :)\n)",
        ":pass --cse \\\n  --canonicalize",
        ':pass // RUN: mlir-opt -p "cse,\ncanonicalize"',
        ":time @f(8 // 2, r'(',\n%r#1)",
        ":show @f # the users' function",
        ":show @f // the 'best (one",
        ":show it's",
        ":pass 'cse",
        ":load 'a (b.mlir",
    ],
)
def test_a_command_spans_lines_only_inside_brackets_and_quotes(command):
    cell = f"{command}\nprint('a')\nprint('b')"
    assert [cell[piece.start : piece.end] for piece in scan(cell)] == [command, "print('a')", "print('b')"]


@pytest.mark.parametrize("command", [":show it's", ":show # 'tis", ":show // 'tis"])
def test_an_apostrophe_is_not_closed_by_one_below(command):
    assert kinds(f"{command}\nx = 1\n# the users' cell") == ["command", "python", "comment"]


def test_a_quoted_pipeline_over_several_lines_runs(session):
    session.execute("func.func @f(%a: i32) {\n%b = arith.subi %a, %a\nreturn %b\n}")
    session.execute(':pass @f mlir-opt -pass-pipeline="builtin.module(\n  func.func(canonicalize)\n)"\n:keep')
    assert "arith.constant 0" in session.text("@f")
