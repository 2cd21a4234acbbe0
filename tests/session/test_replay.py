"""A saved script replays to the state of the session that saved it."""

import contextlib
import random
import textwrap

import numpy as np
import pytest

import imlir
from imlir.session.session import interpreter_of

START = """k, log = 1, []
%a = arith.constant 3 : i32
%b = arith.constant 0 : i32
%m = ${np.int32([1, 2])} :: memref<2xi32>
def build_then_fail():
    log.append(k)
    session["b"] = np.int32(k)
    raise ValueError
"""
STATEMENTS = [
    "%{x} = arith.constant {n} : i32",
    "%{x} = arith.constant $k : i32",
    "%{x} = arith.addi %{y}, %{z}",
    "%{x} = %{y}",
    "%{x} : i32",
    "memref.store %{y}, %m[1]",
    "!t = i32\n%{x} = arith.constant {n} : !t",
    "func.func @f() {{\n  %c = arith.constant {n} : i32\n  return %c\n}}",
    "k += {n}",
    "exit = k",
    'text = """one\n  {n}\n:save no.imlir"""',
    "for i in range(2):\n    %{x} = arith.muli %{y}, %{z}",
    ":undo",
    ":undo",
    ":save {folder}/other.imlir",
    "// -----",
    "# a comment",
    # These fail: at once, or after they have changed something.
    "%{x} = arith.addf %{y}, %{z}",
    "k = undefined",
    "k = (",
    ":nonsense",
    "k += 1; 1 / 0",
    "build_then_fail()",
    "@print\n@undefined\ndef g(): pass",
    "%i = arith.constant 7 : index\n%{x} = memref.load %m[%i]",
    "for i in (1, 0):\n    %{x} = arith.constant $i : i32\n    k += 1 // i",
    "if k:\n    log.append(0)\n    %{x} = arith.addf %a, %a\nelse:\n    pass",
]


def random_cell(chance, folder):
    x, y, z = (chance.choice("abc") for _ in range(3))
    statements = chance.choices(STATEMENTS, k=chance.randint(1, 4))
    cell = "\n".join(each.format(x=x, y=y, z=z, n=chance.randrange(9), folder=folder) for each in statements)
    return textwrap.indent(cell, "  ") if chance.random() < 0.1 else cell


def state(session):
    """With all that `:undo` would lead back to."""
    contents = {}
    for name, value in session.values().items():
        with contextlib.suppress(imlir.Error):
            contents[name] = np.asarray(value).tolist()
    texts = [session.text()]
    while interpreter_of(session).core.store.history:
        session.undo()
        texts.append(session.text())
    return contents, texts, {name: session.namespace.pop(name, None) for name in ("k", "log", "i", "text", "exit")}


@pytest.fixture
def session(session):
    interpreter_of(session).transcript.cells.clear()
    return session


def replayed(session, path):
    session.reset()
    session.load(path)
    return state(session)


@pytest.mark.parametrize("seed", range(12))
def test_random_cells(session, tmp_path, seed):
    chance, path = random.Random(seed), tmp_path / "saved.imlir"
    for cell in [START, *(random_cell(chance, tmp_path) for _ in range(12))]:
        with contextlib.suppress(imlir.Error, NameError, SyntaxError, ValueError, ZeroDivisionError):
            session.execute(cell)
    session.save(path)
    text, names = session.text(), set(session.values())
    session.save(tmp_path / "saved.mlir")
    assert state(session) == replayed(session, path), path.read_text()
    session.load(tmp_path / "saved.mlir")
    assert set(session.values()) >= names, text


def test_a_statement_that_failed_at_once_is_left_out(session, tmp_path):
    for cell in ("print(undefined)", "%a = arith.addi %no, %no", f"open('{tmp_path}/none')", ":load none.mlir"):
        with pytest.raises((imlir.Error, NameError, OSError)):
            session.execute(cell)
    session.save(tmp_path / "saved.imlir")
    assert (tmp_path / "saved.imlir").read_text().strip() == "# imlir script, format 1"


def test_a_unit_that_failed_while_it_was_shown(session, shown, tmp_path):
    shown(START)
    assert "error" in shown("%q = arith.divsi %a, %b")
    shown(":undo")
    session.save(tmp_path / "saved.imlir")
    assert state(session) == replayed(session, tmp_path / "saved.imlir")


def test_a_script_that_is_loaded_and_saved_again(session, tmp_path):
    path = tmp_path / "work.imlir"
    path.write_text(START)
    session.execute(f":load {path}\nk += 1\nsession.save('{path}')\nk += 0")
    session.execute(f":load {path}\nk += 5\n:save {path}")
    assert (before := state(session)) == replayed(session, path) and before[2]["k"] == 7


def test_an_interrupted_statement_is_named_and_not_run(session, tmp_path, capsys):
    session.execute(START)
    with pytest.raises(KeyboardInterrupt):
        session.execute("k = 4\nfor _ in range(9):\n    %a = arith.addi %a, %a\n    raise KeyboardInterrupt")
    session.execute(":undo")
    session.save(tmp_path / "saved.imlir")
    assert state(session) == replayed(session, tmp_path / "saved.imlir")
    assert capsys.readouterr().err == "not replayed: `for _ in range(9):`, which was interrupted\n"
