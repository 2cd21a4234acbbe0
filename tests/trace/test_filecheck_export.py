import pytest

import imlir

KERNEL = """
func.func private @other(f32) -> (f32, f32)
func.func @kernel(%t: tensor<2x2xf32>, %x: f32, %c: i1) -> (tensor<2x2xf32>, f32) {
  %k = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %s = linalg.add ins(%t, %k : tensor<2x2xf32>, tensor<2x2xf32>) outs(%t : tensor<2x2xf32>) -> tensor<2x2xf32>
  %r = scf.if %c -> f32 {
    %p:2 = func.call @other(%x) {note = "{{%x}}"} : (f32) -> (f32, f32)
    %d = arith.subf %p#0, %p#1 : f32
    scf.yield %d : f32
  } else {
    %n = arith.negf %x : f32
    %d = arith.divf %n, %x : f32
    scf.yield %d : f32
  }
  return %s, %r : tensor<2x2xf32>, f32
}
"""


@pytest.mark.parametrize("pipeline", ["linalg-generalize-named-ops", "cse,convert-scf-to-cf"])
def test_it_passes_until_values_change_places(session, tmp_path, pipeline):
    session.execute(KERNEL)
    path = tmp_path / "t.mlir"
    session.apply(pipeline).export(path, check=True)
    test = path.read_text()
    assert "// CHECK-LABEL: func.func @kernel(" in test and session.lit(path).passed
    assert not any("%0" in line or "%arg" in line or "#map" in line for line in test.split("\n") if "CHECK" in line)
    for old, new, passes in [
        ("FileCheck %s", "FileCheck %s --enable-var-scope", True),
        ("  %k =", "  %first = func.call @other(%x) : (f32) -> (f32, f32)\n  %k =".replace("%first", "%f:2"), True),
        ("%n, %x", "%x, %n", False),
        ("%p#0, %p#1", "%p#1, %p#0", False),
    ]:
        assert old in test
        path.write_text(test.replace(old, new))
        assert session.lit(path).passed == passes, new


def test_the_command_writes_one_and_names_passes_that_mlir_opt_lacks(gap, shown, define_pass, tmp_path):
    define_pass("mine", [], lambda op: None)
    shown(":pass @gap mine")
    assert "wrote" in shown(f":export {tmp_path}/t.mlir check")
    assert "mlir-opt lacks mine" in (tmp_path / "t.mlir").read_text() and gap.lit(tmp_path / "t.mlir").passed
    assert "end its name with `.mlir`" in shown(f":export {tmp_path}/t.html check")


def test_what_would_not_pass_is_not_written(session, tmp_path):
    session.execute('func.func @f() attributes {a = "RUN: x"} { return }')
    with pytest.raises(imlir.Error, match="the IR holds `RUN:`"):
        session.apply("cse").export(tmp_path / "t.mlir", check=True)
    with pytest.raises(imlir.Error) as raised:
        session.apply("cse,transform-interpreter")
    with pytest.raises(imlir.Error, match="a pass of this trace failed"):
        raised.value.trace.export(tmp_path / "t.mlir", check=True)
    assert not list(tmp_path.iterdir())


def test_a_lowering_and_a_transform_sequence_become_tests(gap, tmp_path):
    gap.execute("""module attributes {transform.with_named_sequence} {
    transform.named_sequence @tidy(%root: !transform.any_op {transform.readonly}) {
      %f = transform.structured.match ops{["func.func"]} in %root : (!transform.any_op) -> !transform.any_op
      transform.apply_cse to %f : !transform.any_op
      transform.yield
    }}""")
    start = gap.apply("cse", "@gap").stages[0]
    for trace, expected in [(start.lower("loops"), "scf.for %[["), (start.transform("@tidy"), "@tidy")]:
        trace.export(tmp_path / "t.mlir", check=True)
        assert expected in (tmp_path / "t.mlir").read_text() and gap.lit(tmp_path / "t.mlir").passed
