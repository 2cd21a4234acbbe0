import re
import shlex
import shutil

import pytest

import imlir


def test_llvm_ir_is_that_of_the_current_stage(gap, shown):
    assert re.search(r"define .*@gap\(.*fsub float", shown(":emit @gap llvm"), re.DOTALL)
    start = gap.stage("@gap")
    assert "fadd float" in start.edit(start.text.replace("subf", "addf")).stages[1].emit()


@pytest.mark.skipif(not shutil.which("objdump"), reason="needs binutils")
def test_assembly(gap, shown):
    assert re.match(r"gap:\n.*sub.*\bret", shown(":emit @gap asm"), re.DOTALL)


def test_what_cannot_be_emitted(gap, shown, monkeypatch):
    assert "did you mean `llvm`?" in shown(":emit @gap llvn")
    monkeypatch.setenv("PATH", "")
    assert "needs `objdump`" in shown(":emit @gap asm")
    assert "there is no function to emit" in shown(":reset\n:emit llvm")


def test_the_page_stands_alone_and_keeps_text_as_text(session, tmp_path):
    session.execute(
        'func.func @f(%t: tensor<4xf32>) attributes {note = "<script>"} {\n %e = math.exp %t\n return %e\n}'
    )
    trace = session.lower("@f")
    trace.export(tmp_path / "trace.html")
    page = (tmp_path / "trace.html").read_text()
    assert all(stage.name in page for stage in trace.stages)
    assert "&lt;script&gt;" in page
    assert not re.search(r"<script|<link|src=|href=", page)


def test_the_reproducer_repeats_the_trace(gap, tmp_path):
    trace = gap.lower("@gap", to="loops")
    trace.export(tmp_path / "case.mlir")
    run_line = (tmp_path / "case.mlir").read_text().split("\n")[0]
    assert shlex.split(run_line) == ["//", "RUN:", "mlir-opt", "%s", f"--pass-pipeline={trace.pipeline}"]
    gap.reset()
    gap.load(tmp_path / "case.mlir")
    assert gap.apply(run_line).stages[-1].diff(trace.stages[-1]) == ""


def test_the_reproducer_of_a_failure_ends_with_the_failing_pass(gap, define_pass, tmp_path):
    define_pass("mine", ["math.absf"], lambda op: 1 / 0)
    with pytest.raises(imlir.Error) as raised:
        gap.apply("tosa-to-linalg, mine", "@gap")
    raised.value.trace.export(tmp_path / "case.mlir")
    text = (tmp_path / "case.mlir").read_text()
    assert "builtin.module(func.func(tosa-to-linalg),mine)" in text
    assert "// mlir-opt lacks mine" in text


def test_an_unknown_kind_of_file_is_refused(gap, shown, tmp_path):
    assert "cannot tell what to write to" in shown(f":pass @gap cse\n:export {tmp_path / 'trace.pdf'}")
