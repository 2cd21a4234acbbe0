import pytest

import imlir
from imlir.session.session import interpreter_of

GAP = """
func.func @gap(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
  %d = arith.subf %a, %b : tensor<4xf32>
  %r = math.absf %d : tensor<4xf32>
  return %r : tensor<4xf32>
}
""".lstrip()


@pytest.fixture
def gap(session):
    session.execute(GAP)
    return session


@pytest.fixture
def define_pass(session, monkeypatch):
    """Defines a pass for one test: it calls `change` on each op that has one of `op_names`."""
    monkeypatch.setattr(interpreter_of(session).core.passes, "functions", {})

    def define(name, op_names, change):
        def visit(op):
            if op.name in op_names:
                change(op)
            return imlir.ir.WalkResult.ADVANCE

        session.define_pass(name)(lambda module: module.operation.walk(visit))

    return define


@pytest.fixture
def swap(define_pass):
    """The pass `swap` miscompiles division, in any dialect."""

    def change(op):
        op.operands[0], op.operands[1] = op.operands[1], op.operands[0]

    define_pass("swap", ["arith.divf", "llvm.fdiv", "stablehlo.divide"], change)
