"""Completion and inspection, at the end of a text."""

import random

import pytest

DEFINITIONS = """
%a = ${np.ones((2, 3), np.float32)}
%i = arith.constant 1 : i32
%r:2 = arith.addui_extended %i, %i : i32, i1
#same = affine_map<(i) -> (i)>
!row = tensor<3xf32>
func.func @twice(%x: f32) { return %x }
// -----
size = 4
:def scale B(i) = A(i) * 2
"""
OPEN = "func.func @f(%p: f32, %n: index) {\n  %q = arith.cmpf olt, %p, %p\n"


@pytest.fixture
def offered(session, assistant, monkeypatch):
    monkeypatch.setattr("imlir.completion.assistant._WAIT_TO_COMPLETE", 60)
    monkeypatch.setattr("imlir.completion.assistant._WAIT_TO_INSPECT", 60)
    session.execute(DEFINITIONS)
    return lambda text: assistant.complete(text).choices


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sc", {"scf.": "structured loops and conditionals"}),
        ("%b = arith.addf", {"arith.addf": "adds floats"}),
        ('%b = "math.sqr', {"math.sqrt": "computes the square root"}),
        ("%b = llvm.fadd", {"llvm.fadd": "takes lhs, rhs"}),
        ("%b = arith.addf %", {"%a": "tensor<2x3xf32>", "%i": "i32", "%r#0": "i32", "%r#1": "i1"}),
        ("print(%a", {"%a": "tensor<2x3xf32>"}),
        ("7 %a", {}),
        ("%b = func.call @", {"@twice": "(f32) -> f32"}),
        ("%b = affine.apply #s", {"#same": "affine_map<(i) -> (i)>"}),
        ("%b : !r", {"!row": "tensor<3xf32>"}),
        ("%b = $si", {"$size": "int"}),
        ("%b = $sc", {"$scale": "B(i) = A(i) * 2"}),
        ("%b = arith.addf %a, %a // ar", {}),
        (":und", {":undo": "remove the last unit's definitions"}),
        (":lower @", {"@twice": "(f32) -> f32"}),
        (":pass @twice canonicalize{top", {"top-down=": "default: true"}),
    ],
)
def test_choices_come_with_remarks(offered, text, expected):
    assert offered(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("%b = arith.cmpi s", "slt sle sgt sge"),
        ("%b = gpu.thread_id ", "x y z"),
        ("%b = stablehlo.compare L", "LE LT"),
        ("%b = memref.atomic_rmw add", "addf addi"),
        ("%b = vector.reduction <mu", "mul"),
        ("%b = arith.addf %a, %a fa", "fastmath<"),
        ("%b = arith.addf %a, %a fastmath<nnan, c", "contract"),
        ("%b = memref.alloc() : memref<4xf32, #gpu.address_space<w", "workgroup"),
        ('%b = "arith.cmpf"(%a, %a) {', "predicate fastmath"),
        ('%b = "arith.addf"(%a, %a) <{fastmath = #arith.f', "#arith.fastmath<"),
        ("%b = linalg.generic {\n  indexing_maps = [#same],\n  it", "iterator_types"),
        ('%b = linalg.generic {iterator_types = ["parallel", "', "parallel reduction"),
        ("%b = linalg.matmul ins(%a, %a) ou", "outs"),
        ("%b = arith.constant d", "dense<"),
        ("%b = arith.addf %a, %a : t", "tensor<2x3xf32> tensor<"),
        ("%b = arith.extsi %i :: i6", "i64"),
        ("%b : tensor<4x?xb", "bf16"),
        ("func.func @g(%x: f32) -> (f32, ind", "index"),
        ("func.func @g() {\n  ret", "return"),
        ("func.func @g() {\n^loop:\n  cf.br ^", "^loop"),
        ("print(%a.ty", "type typespec"),
        (":lower @twice to l", "linalg loops llvm"),
        (":run @twice(1) on x", "xla"),
        (":pass cse,convert-scf-to-c", "convert-scf-to-cf"),
        (":pass --canonicalize=top-down=", "true false"),
        (":set checks ", "on off"),
        (":doc sca", "scale"),
        (":help wal", "walk"),
    ],
)
def test_each_place_has_its_own_choices(offered, text, expected):
    assert list(offered(text)) == expected.split()


def test_a_function_sees_its_own_values_with_their_types(offered):
    assert offered(f"{OPEN}  %s = arith.select %") == {"%q": "i1", "%n": "index", "%p": "f32"}


def test_a_region_sees_the_values_around_it_but_not_those_of_a_closed_one(offered):
    closed = "  scf.if %q {\n    %gone = arith.negf %p\n  }\n"
    loop = "  %t = scf.for %k = %n to %n step %n iter_args(%sum = %p) -> f32 {\n    %u = arith.addf %"
    assert offered(OPEN + closed + loop) == {"%k": "index", "%sum": "f32", "%q": "i1", "%n": "index", "%p": "f32"}


def test_a_loop_at_top_level_sees_the_cell_and_the_session(offered):
    found = offered("%n = arith.constant $size : index\nscf.for %k = %n to %n step %n {\n  vector.print %")
    assert found.items() >= {"%k": "index", "%n": "index", "%i": "i32"}.items()


def test_a_value_whose_type_waits_for_python_is_offered_without_one(offered):
    assert offered(f"{OPEN}  %made = $scale(%p)\n  %z = arith.negf %ma") == {"%made": ""}


def test_symbols_in_modules_are_offered_by_their_paths(offered, session):
    session.execute("module @m { func.func private @inner() }\nfunc.func private @other()")
    assert list(offered(":show @m::")) == ["@m::@inner"]


def test_paths_may_hold_blanks_and_brackets(offered, tmp_path):
    (tmp_path / "my [old] models").mkdir()
    assert list(offered(f':load "{tmp_path}/my [')) == [f"{tmp_path}/my [old] models/"]


def test_a_path_may_follow_a_target(offered, tmp_path):
    (tmp_path / "out").mkdir()
    assert list(offered(f":export @twice(1) {tmp_path}/o")) == [f"{tmp_path}/out/"]
    assert list(offered(":export @t")) == ["@twice"]


def test_a_dialect_of_the_session_is_completed_and_previewed(offered, assistant, session):
    session.execute(
        "irdl.dialect @toy {\n  irdl.operation @one {\n    %t = irdl.is i32\n    irdl.results(r: %t)\n  }\n}"
    )
    assert list(offered('%b = "toy.')) == ["toy.one"]
    assert assistant.preview('%b = "toy.one"() :: i32', 0).result().plain == "%b : i32"


def test_the_end_of_a_huge_cell_is_completed(offered):
    assert "arith.negf" in offered(OPEN + "  %v = arith.negf %p\n" * 50_000 + "  %w = arith.ne")


def test_values_from_far_above_are_offered(offered, assistant):
    text = OPEN + "  // a comment\n" * 400 + "  %w = arith.negf %p"
    assert list(offered(text)) == ["%p"]
    assistant.preview("", 0).result()  # It waits its turn behind the building of the text.
    assert offered(text) == {"%p": "f32"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("%b = arith.addf", "arith.addf\n  operands"),
        ("%b = arith.addf %a, ", "arith.addf\n  operands"),
        ("%b = arith.addf %a", "%a : tensor<2x3xf32> = [[1, 1, 1], [1, 1, 1]]\n cell["),
        (f"{OPEN}  %s = arith.select %q", "%q : i1"),
        ("%b = func.call @twice", "@twice : (f32) -> f32\n cell["),
        ("%b = $scale", "B(i) = A(i) * 2"),
        (":pass @twice cse", "pass cse"),
        (":lower @twice to ", ":lower [TARGET]"),
    ],
)
def test_inspection_describes_what_is_at_the_cursor(offered, assistant, text, expected):
    assert expected in assistant.inspect(text, len(text)).plain


@pytest.mark.parametrize("text", ["np.ones", "size", "complex", "", "%b = nothing.known"])
def test_inspection_leaves_the_rest_alone(offered, assistant, text):
    assert assistant.inspect(text, len(text)) is None


def test_no_half_typed_text_raises_or_changes_the_session(offered, assistant, session):
    body = '  %t = "scf.if"(%q) ({\n  ^b(%z):\n    scf.yield ${p} }) {k = [#same, "s"]} :: f32\n  return %t\n}\n'
    cell = f"{DEFINITIONS}{OPEN}{body}:pass @f cse{{a=1}}\n"
    chance, before = random.Random(0), session.text()
    for _ in range(250):
        start, end = sorted(chance.choices(range(len(cell)), k=2))
        slip = chance.randrange(start, end + 1)
        text = cell[start:slip] + chance.choice(["", "", *'{}<>()"%$\n']) + cell[slip:end]
        assert text.endswith(assistant.complete(text).fragment)
        assistant.inspect(text, chance.randint(0, len(text)))
        assert "cursor" not in assistant.preview(text, len(text)).result().plain
    assert session.text() == before
