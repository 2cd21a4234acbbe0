"""`imlir` without a prompt."""

import subprocess
import sys

import pytest


@pytest.fixture
def imlir(tmp_path):
    def run(*arguments, piped="", **files):
        for name, text in files.items():
            (tmp_path / name.replace("_", ".")).write_text(text)
        command = [sys.executable, "-m", "imlir_repl", *arguments]
        done = subprocess.run(command, input=piped, cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    return run


def test_piped_input_prints_what_the_repl_would(imlir):
    script = "%a = arith.constant 2 : i32\nint(%a) + 1\n!echo shell\n:type %a"
    assert imlir(piped=script) == (0, "%a : i32 = 2\n3\nshell\ni32\n", "")


def test_a_script_stops_at_its_first_error(imlir):
    status, output, errors = imlir("s.imlir", s_imlir="print(1)\n%a = arith.negf %b\nprint(2)")
    assert (status, output) == (1, "1\n")
    assert errors.startswith("error: undefined value `%b`\n s.imlir:2 | %a = arith.negf %b")


def test_a_python_error_shows_only_the_frames_of_the_script(imlir):
    status, _, errors = imlir("s.imlir", s_imlir="%a = arith.constant ${1 // 0} : i32")
    assert status == 1 and errors.endswith("ZeroDivisionError: integer division or modulo by zero\n")
    assert ".py" not in errors


def test_run_prints_the_output_and_then_the_results(imlir):
    program = """func.func @go() -> (i32, tensor<2xf32>) {
      %n = arith.constant 7 : i32
      %t = arith.constant dense<0.5> : tensor<2xf32>
      vector.print %n : i32
      return %n, %t : i32, tensor<2xf32>
    }"""
    assert imlir("run", "p.mlir", "--entry", "go", p_mlir=program) == (0, "7\n7\n[0.5, 0.5]\n", "")
    assert imlir("run", "p.mlir") == (1, "", "error: undefined symbol `@main`\n")


def test_bindings_that_are_not_there(imlir):
    status, _, errors = imlir("--bindings", "json")
    assert status == 1 and errors.startswith("error: there are no MLIR bindings named `json`")


def test_resume_takes_no_script(imlir):
    status, _, errors = imlir("--resume", "s.imlir")
    assert status == 2 and "--resume is for the REPL" in errors
