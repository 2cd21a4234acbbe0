"""What the worker tells the session about the ops that it has parsed."""

import pytest

from imlir.shared import bindings
from imlir.shared.protocol.modules import Text
from imlir.worker.ir import parsing

ARGUMENTS = "%c: i1, %t: tensor<f32>, %m: memref<f32>, %p: !llvm.ptr, %later: !async.value<memref<f32>>"


@pytest.fixture(scope="module")
def parse():
    context = bindings.new_context()

    def parsed(text):
        with context:
            return parsing.parse(Text(text, file="test.mlir"), False)

    return parsed


@pytest.mark.parametrize(
    ("op", "is_pure"),
    [
        ("tensor.extract %t[] : tensor<f32>", True),
        ('arith.constant {note = "memref<f32>"} 1 : i8', True),
        ("scf.if %c { %x = tensor.extract %t[] : tensor<f32> }", True),
        ("scf.if %c { %x = affine.load %m[] : memref<f32> }", False),
        ("scf.if %c { scf.if %c { vector.print %c : i1 } }", False),
        ("arith.select %c, %p, %p : !llvm.ptr", False),
        ("arith.select %c, %later, %later : !async.value<memref<f32>>", False),
        ("ub.poison : memref<f32>", False),
    ],
)
def test_an_op_is_pure_unless_it_or_one_inside_has_effects_or_memory(parse, op, is_pure):
    (parsed,) = parse(f"func.func @__session__({ARGUMENTS}) {{\n{op}\nreturn\n}}").ops
    assert parsed.is_pure is is_pure


def test_only_a_constant_that_is_a_valid_index_has_a_number(parse):
    constants = ["0 : index", "{note} 7 : index", "-1 : index", "7 : i64", "dense<7> : vector<1xindex>"]
    ops = parse("\n".join(f"arith.constant {text}" for text in constants)).ops
    assert [op.index for op in ops] == [0, 7, None, None, None]


def test_a_symbol_knows_whether_it_is_private(parse):
    text = """func.func private @a()
    func.func nested @b()
    func.func @c() { return }
    func.func @d() attributes {note = {sym_visibility = "private"}} { return }"""
    assert [symbol.name for symbol in parse(text).symbols if symbol.is_private] == ["a"]
