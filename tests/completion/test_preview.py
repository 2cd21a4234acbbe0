"""What the toolbar says of the line that is being typed."""

import pytest

from imlir.session.session import interpreter_of

OPEN = "func.func @f(%p: f32, %n: index) {"


@pytest.fixture
def preview(session, assistant):
    session.execute("%a = ${np.ones((2, 3), np.float32)}\n%i = arith.constant 1 : i32\nx = np.ones(5, np.int8)")
    return lambda text, cursor=None: assistant.preview(text, cursor or len(text)).result().plain


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("%b = arith.addf %a, %a", "%b : tensor<2x3xf32>"),
        ("%s, %carry = arith.addui_extended %i, %i : i32, i1", "%s : i32   %carry : i1"),
        ("%b = $x", "%b : tensor<5xi8>"),
        ("%b = tensor.extract %a[0, 1]\n%c = arith.negf %b", "%c : f32"),
        ("%b = arith.cmpi eq,\n  %i, %i", "%b : i1"),
        ("%in : vector<4xf16>", "%in : vector<4xf16>"),
        ("%a", "%a : tensor<2x3xf32>"),
        (OPEN, "%p : f32   %n : index"),
        (f"{OPEN}\n  %q = arith.cmpf olt, %p, %p", "%q : i1"),
        (f"{OPEN}\n  scf.for %k = %n to %n step %n {{", "%k : index"),
        (f"{OPEN}\n  %q = scf.execute_region -> f32 {{\n    scf.yield %p\n  }}", "%q : f32"),
        (f"{OPEN}\n  return %n", ""),
        (f"{OPEN}\n  return %n\n}}", "@f : (f32, index) -> index"),
        ("x = 2\n%b = $x\n%c = arith.addf %b, %b", "%c : known once it runs"),
        (":load lib.mlir\n%b = func.call @from_file()", "%b : known once it runs"),
        (":und", ""),
        (":undo", ":undo   remove the last unit's definitions"),
        ("%b = ", ""),
        ("%b = arith.negf %", ""),
        ("%b = tensor.extract %a[0,", ""),
        ("y = x + 1", ""),
    ],
)
def test_it_gives_the_types_of_the_line(preview, text, expected):
    assert preview(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("%b = arith.addi %a, %a", "use `arith.addf` for floats"),
        ("%b = arith.adf %a, %a", "error: unknown op `arith.adf`   did you mean `arith.addf`?"),
        ("%b = arith.extsi %i", "error: the result type of `arith.extsi` does not follow"),
        ("%b = tensor.extract %a[2, 0]", "error: index 2 is out of bounds"),
        (f"{OPEN}\n  %q = arith.addi %p, %p", "use `arith.addf` for floats"),
        (f"{OPEN}\n  %q = arith.addi %i, %i", "error: a function cannot capture the session value `%i`"),
        (f"{OPEN}\n  %q = arith.negf %z\n  %r = arith.negf %p", "line 2: undefined value `%z`"),
    ],
)
def test_it_says_what_is_wrong(preview, text, expected):
    assert expected in preview(text)


def test_it_reads_the_line_at_the_cursor(preview):
    assert preview("%b = arith.negf %a\n%c = arith.addi %i, %i", cursor=3) == "%b : tensor<2x3xf32>"


def test_it_runs_no_python_and_no_effect(preview, session, capsys):
    session.execute("calls = []\n@intrinsic\ndef noisy():\n    calls.append(1)")
    before = session.text()
    for text in ("$noisy()", "%b = ${calls.append(1)}", "vector.print %i", "%a = arith.addi %i, %i"):
        preview(text)
    assert (session.namespace["calls"], capsys.readouterr().out, session.text()) == ([], "", before)


def test_a_crash_of_the_parser_spares_the_sessions_worker(preview, session):
    worker = interpreter_of(session).core.worker.pid
    slip = "%r = linalg.reduce {arith.addf} ins(%a : tensor<2x3xf32>) outs(%i : i32) dimensions = [0]"
    assert preview(slip) == "error: MLIR crashes on this"
    assert preview("%b = arith.negf %a") == "%b : tensor<2x3xf32>"
    assert interpreter_of(session).core.worker.pid == worker
