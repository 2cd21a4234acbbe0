import os
import time

import pytest

import imlir
from imlir.shared import bindings

TOOL = bindings.folder() / "_mlir_libs/torch-mlir-opt"
TWICE = """
func.func @twice(%x: i32) -> i32 {
  %a = arith.addi %x, %x : i32
  %b = arith.addi %x, %x : i32
  %r = arith.muli %a, %b : i32
  return %r : i32
}
"""
CHECKS = "// CHECK: %[[A:.*]] = arith.addi\n// CHECK-NEXT: arith.muli %[[A]], %[[A]]"
BROKEN = "func.func @f() -> i32 {\n  return %nowhere : i32\n}\n"


def split(name, check="return", body=""):
    return f"// CHECK-LABEL: @{name}\n// CHECK: {check}\nfunc.func @{name}() {{\n  {body}return\n}}\n"


@pytest.fixture
def lit(session, tmp_path):
    def run(*runs, text=CHECKS + TWICE):
        lines = "".join(f"// {line}\n" if line.split()[0].endswith(":") else f"// RUN: {line}\n" for line in runs)
        (tmp_path / "t.mlir").write_text(lines + text)
        return session.lit(tmp_path / "t.mlir")

    return run


@pytest.fixture
def tool(session, tmp_path):
    """The wheel's tool, but that it crashes on `@boom` and hangs on `@spin`."""
    script = tmp_path / "my-opt"
    script.write_text(f"""#!/bin/sh
if [ -f "$1" ]; then
  grep -q 'func @boom' "$1" && {{ echo 'Assertion failed' >&2; kill -SEGV $$; }}
  grep -q 'func @spin' "$1" && {{ sleep 100 & echo $! > {tmp_path}/pid; wait; }}
fi
exec {TOOL} "$@"
""")
    script.chmod(0o755)
    session.set("opt", str(script))
    yield
    session.set("opt", "bundled")


@pytest.fixture(params=["bundled", "tool"])
def either(request):
    if request.param == "tool":
        request.getfixturevalue("tool")


@pytest.mark.parametrize(
    "runs",
    [
        ["mlir-opt %s -cse | FileCheck %s"],
        ["mlir-opt < %s \\", "  --pass-pipeline='builtin.module(func.func(cse))' \\", "| FileCheck %s"],
        ["mlir-opt %s -cse -emit-bytecode | mlir-opt -mlir-print-op-generic -o - | mlir-opt - | FileCheck %s"],
        ["mlir-opt %s -cse -o %t.1 && mlir-opt %t.1 > %t", "FileCheck %s -input-file=%t"],
        ["mlir-opt %S/t.mlir -cse 2>/dev/null >%t; FileCheck -check-prefix CHECK %s <%t"],
        [
            "DEFINE: %{pass} = -symbol-dce",
            "DEFINE: %{opt} = mlir-opt %s \\",
            "DEFINE: %{pass}",
            "%{opt} | not FileCheck %s",
            "REDEFINE: %{pass} = -cse",
            "%{opt} | FileCheck %s",
        ],
    ],
)
def test_run_lines_as_people_write_them(lit, either, runs):
    result = lit(*runs)
    assert result.passed, result
    assert [stage.name for stage in result.cases[-1].trace.stages] == ["input", "cse"]
    assert not lit(*(line.replace("cse", "symbol-dce") for line in runs)).passed


def test_a_failure_shows_the_check_beside_the_nearest_output(lit):
    (case,) = lit("mlir-opt %s | FileCheck %s", text="// CHECK: arith.muli %1, %0" + TWICE).cases
    assert "t.mlir:2 | // CHECK: arith.muli %1, %0" in case.report
    assert ">    5 |     %2 = arith.muli %0, %1 : i32" in case.report


@pytest.mark.parametrize(
    ("flags", "checks", "said"),
    [
        ("--check-prefixes=A,B", "// A: addi\n// B: muli", ""),
        ("--check-prefix=A --check-prefix=B", "// A: addi", "no check has the prefix `B:`"),
        ("--check-prefixes=A,B --allow-unused-prefixes", "// A: addi", ""),
        ("-DOP=muli", "// CHECK: arith.[[OP]]", ""),
        ("", "// CHECK: muli\n// CHECK-NOT: return\n// CHECK: return", ""),
        ("", "// CHECK-NOT: addi\n// CHECK: muli", "the output has what this CHECK-NOT excludes"),
        ("--implicit-check-not=addi", "// CHECK-COUNT-2: addi", ""),
        ("--implicit-check-not=addi", "// CHECK: addi", "`--implicit-check-not=addi` excludes"),
        ("", "// CHECK: @twice\n// CHECK-NEXT: muli", "the next line does not match"),
        ("", "// CHECK: return\n// CHECK-NEXT: }\n// CHECK-NEXT: }\n// CHECK-NEXT: }", "does not match"),
        ("", "// CHECK: [[X]]", "undefined variable `X`"),
        ("--enable-var-scope", "// CHECK: [[X:e]]\n// CHECK-LABEL: muli\n// CHECK: [[X]]", "undefined variable"),
        ("", "// CHECK: addi\n// COM: CHECK: subi", ""),
        ("", "// CHECK: addi\n// CHECK: COMPLEX CHECK", "nothing in the output matches"),
        ("", "// CHECK: i[[@LINE+30]]", ""),
        ("", "// CHECK:", "empty check"),
    ],
)
def test_checks_mean_what_they_do_to_llvm(lit, capsys, flags, checks, said):
    (case,) = lit(f"mlir-opt %s | FileCheck %s {flags}", text=checks + TWICE).cases
    assert case.passed == (not said) and said in case.report
    assert capsys.readouterr() == ("", "")


def test_each_split_has_its_own_verdict_and_trace(lit, either):
    text = "// -----\n".join([split("a"), split("b", "nothing"), BROKEN, split("d")])
    result = lit("mlir-opt %s -split-input-file -cse | FileCheck %s", text=text)
    assert [(case.line, case.passed) for case in result.cases] == [(1, True), (7, False), (13, False), (17, True)]
    assert "t.mlir:9 | // CHECK: nothing" in result.cases[1].report and "t.mlir:15:" in result.cases[2].report
    last = result.cases[3].trace.stages[-1].text
    assert "@d" in last and "@a" not in last
    with pytest.raises(imlir.Error, match="undeclared"):
        _ = result.cases[2].trace


def test_a_check_that_matches_in_a_later_split_blames_its_own(lit):
    text = "// CHECK: @b\nfunc.func private @a()\n// -----\n// CHECK: @b\nfunc.func private @b()\n"
    assert [case.passed for case in lit("mlir-opt %s -split-input-file | FileCheck %s", text=text).cases] == [0, 1]


def test_a_crash_does_not_hide_the_other_splits(lit, tool):
    text = "// -----\n".join([split("a"), split("boom"), split("c", "nothing"), split("d")])
    result = lit("my-opt %s -split-input-file -o %t", "FileCheck %s < %t", text=text)
    assert [case.passed for case in result.cases[:4]] == [True, False, True, True]
    assert "`my-opt` crashed\nAssertion failed" in result.cases[1].report
    result = lit("my-opt %s -split-input-file | FileCheck %s", text=text)
    assert [case.passed for case in result.cases] == [True, False, False, True]
    assert lit("not --crash my-opt %s", text=text).passed and not lit("not my-opt %s", text=text).passed


def test_a_tool_that_hangs_is_ended_with_its_children(lit, tool, session, tmp_path):
    session.set("timeout", "1")
    assert "after 1 s, and was ended" in lit("not --crash my-opt %s", text=split("spin")).cases[0].report
    command_line = f"/proc/{int((tmp_path / 'pid').read_text())}/cmdline"
    for _ in range(500):
        if not os.path.exists(command_line) or not open(command_line).read():  # noqa: SIM115
            return
        time.sleep(0.01)
    pytest.fail("the tool's child lives on")


@pytest.mark.parametrize(
    ("expectation", "said"),
    [
        ("expected-error @+1 {{undeclared SSA}}", ""),
        ("expected-error-re @below {{undeclared {{[A-Z]+}} value}}", ""),
        ("expected-error @+1 {{other words}}", 'expected error "other words" was not produced'),
        ("expected-warning @+1 {{undeclared SSA}}", "error"),
        ("expected-error {{undeclared SSA}}", "unexpected error: use of undeclared"),
    ],
)
def test_diagnostics_are_verified(lit, either, expectation, said):
    text = split("a") + "// -----\n" + BROKEN.replace("{\n", f"{{\n// {expectation}\n")
    first, second = lit("mlir-opt %s -split-input-file -verify-diagnostics", text=text).cases
    assert first.passed and second.passed == (not said) and said in second.report
    assert said or second.trace is None


def test_not_and_merged_streams(lit, either):
    run = "not mlir-opt %s 2>&1 | FileCheck %s"
    (case,) = lit(run, text="// CHECK: t.mlir:[[@LINE+2]]:10: error: use of undeclared\n" + BROKEN).cases
    assert case.passed and case.trace is None
    assert "succeeded, where `not` expects a failure" in lit(run).cases[0].report
    assert lit("mlir-opt %s --cse | not FileCheck %s || mlir-opt %s").passed


def test_a_failing_pass_ends_the_trace(lit):
    text = "// expected-error @unknown {{nothing}}\n" + TWICE
    (case,) = lit("mlir-opt %s -cse -transform-interpreter", text=text).cases
    assert not case.passed and [stage.name for stage in case.trace.stages] == ["input", "cse"]


def test_the_tool_gets_its_flags_as_written(lit, tool):
    assert lit(
        "my-opt %s --mlir-generate-reproducer %t -cse", "FileCheck %s < %t", text="// CHECK: pipeline: {{.*}}cse"
    ).passed


def test_an_exported_test_names_the_tool_and_needs_only_its_passes(lit, tool, session, define_pass, tmp_path):
    trace, path = lit("my-opt %s -cse").cases[0].trace, tmp_path / "out.mlir"
    trace.export(path, check=True)
    assert path.read_text().startswith("// RUN: my-opt %s") and session.lit(path).passed
    define_pass("mine", [], lambda op: None)
    with pytest.raises(imlir.Error, match="`my-opt` has no pass `mine`"):
        trace.stages[-1].apply("mine").export(path, check=True)


def test_conditions(lit):
    failing = "mlir-opt %s | FileCheck %s"
    assert lit("XFAIL: *", failing).passed and "XPASS" in repr(lit("XFAIL: *", "mlir-opt %s"))
    assert not lit("XFAIL: system-windows", failing).passed
    for condition in ("UNSUPPORTED: true", "REQUIRES: system-windows"):
        assert lit(condition, failing).passed and lit(condition, failing).cases == []
    assert "`REQUIRES: asserts` is not acted on" in repr(result := lit("REQUIRES: asserts", failing)) and not result


@pytest.mark.parametrize(
    ("run", "said"),
    [
        ("touch %S/made", "runs `touch`"),
        ("iree-opt %s", "`:set opt iree-opt`"),
        ("env A=1 mlir-opt %s", "runs `env`"),
        ("mlir-opt %s > %S/made", "writes to `%S/made`"),
        ("mlir-opt %s -o %S/made", "writes to `%S/made`"),
        ("mlir-opt %s --load-pass-plugin=%S/x.so", "would run code"),
        ("mlir-opt %s %flags", "unknown substitution `%flags`"),
        ("%if asserts %{ mlir-opt %s %}", "`%if` is not supported"),
        ("mlir-opt %s 'open", "not closed"),
        ("mlir-opt %s \\", "no `RUN:` line goes on"),
        ("mlir-opt %s |", "a command is missing"),
        ("mlir-opt %s >", "lacks its file"),
        ("mlir-opt %s &", "cannot start a job"),
        ("mlir-opt %s 3>%t", "`3>` is not supported"),
        ("mlir-opt %s --test-thing", "unknown pass `test-thing`"),
        ("mlir-opt %s --mlir-timing", "does not take `--mlir-timing`"),
        ("mlir-opt %s | FileCheck %s --ignore-case", "lacks --ignore-case"),
        ("REDEFINE: %{a} = b", "not yet defined"),
        ("DEFINE: a", "cannot read this `DEFINE:`"),
    ],
)
def test_what_cannot_be_run_is_refused_at_its_line(lit, tmp_path, run, said):
    with pytest.raises(imlir.Error) as raised:
        lit(run)
    assert said in str(raised.value) and "t.mlir:1 |" in str(raised.value)
    assert os.listdir(tmp_path) == ["t.mlir"]


def test_other_refusals(lit):
    with pytest.raises(imlir.Error, match="has no RUN line"):
        lit()
    with pytest.raises(imlir.Error, match=r"lacks numeric expressions\n.*t.mlir:2"):
        lit("mlir-opt %s | FileCheck %s", text="// CHECK: [[#N+1]]")


def test_a_file_from_windows_in_a_folder_with_a_blank(session, either, tmp_path):
    path = tmp_path / "my tests/t.mlir"
    path.parent.mkdir()
    text = f"// RUN: mlir-opt %s \\\n// RUN:\t-cse | FileCheck %s\n{CHECKS}{TWICE}".rstrip()
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert session.lit(path).passed


def test_the_command_lists_cases_and_opens_one(lit, shown, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = ["mlir-opt %s -split-input-file -cse | FileCheck %s", "mlir-opt %s -split-input-file -sccp | FileCheck %s"]
    result = lit(*runs, text=f"{split('a', '{{<b>|return}}')}// -----\n{CHECKS}{TWICE}")
    assert "FAIL: t.mlir; 3 of 4 cases passed\n`:lit t.mlir 8` opens" in shown(":lit t.mlir")
    assert "<pre" in result._repr_html_() and "<pre" in result.cases[3]._repr_html_()
    assert "sccp" in shown(":lit t.mlir 12") and "@twice" in shown(":stage") and "@a" not in shown(":stage")
    assert "cse" in shown(":lit t.mlir:12 run 1") and "- " in shown(":step")
    assert "has no line 99" in shown(":lit t.mlir 99") and "they are at 1, 2" in shown(":lit t.mlir 12 run 5")
