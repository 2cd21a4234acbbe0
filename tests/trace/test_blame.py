"""With no arguments given, `bisect` names each wrong pass, and no right one."""

import numpy as np
import pytest

import imlir
from imlir.trace import arguments, outcomes, reference
from imlir.trace.bisect import bisect
from imlir.trace.outcomes import Outcome, Tolerance
from imlir.trace.stages import branch_of


def function(parameters, body, result):
    return f"func.func @f({parameters}) -> {result} {{\n{body}\nreturn %r : {result}\n}}"


def binary(op, type_="i32", extra=""):
    return function(f"%a: {type_}, %b: {type_}", f"%r = arith.{op} %a, %b {extra} : {type_}", type_)


def edited(session, text, old, new):
    """A trace whose second stage has `new` for `old`, and whose third is made by a right pass."""
    session.execute(text)
    start = session.stage("@f")
    assert old in start.text
    return start.edit(start.text.replace(old, new)).stages[-1].apply("canonicalize")


def total(type_, size, start="0.0"):
    return function(
        f"%t: tensor<{size}x{type_}>",
        f"""%zero = arith.constant {start} : {type_}
        %e = tensor.empty() : tensor<{type_}>
        %z = linalg.fill ins(%zero : {type_}) outs(%e : tensor<{type_}>) -> tensor<{type_}>
        %r = linalg.reduce {{ arith.addf }} ins(%t : tensor<{size}x{type_}>) outs(%z : tensor<{type_}>)
          dimensions = [0]""",
        f"tensor<{type_}>",
    )


LOOP = function(
    "%n: index",
    """%c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %r = scf.for %i = %c0 to %n step %c1 iter_args(%s = %c0) -> index {
      %t = arith.addi %s, %n : index
      scf.yield %t : index
    }""",
    "index",
)
LAST = function(
    "%t: tensor<?xi32>",
    """%c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %n = tensor.dim %t, %c0 : tensor<?xi32>
    %at = arith.subi %n, %c1 : index
    %r = tensor.extract %t[%at] : tensor<?xi32>""",
    "i32",
)
MEAN = function(
    "%a: i32, %b: i32", "%two = arith.constant 2 : i32\n%s = arith.addi %a, %b\n%r = arith.divsi %s, %two", "i32"
)
GROWS = function(
    "%a: i32", "%one = arith.constant 1 : i32\n%s = arith.addi %a, %one FLAG : i32\n%r = arith.cmpi sgt, %s, %a", "i1"
)
FAULTS = {
    "rounds down": (MEAN, "divsi", "floordivsi"),
    "loses the sign": (binary("remsi"), "remsi", "remui"),
    "shifts in zeros": (binary("shrsi", "i8"), "shrsi", "shrui"),
    "unsigned maximum": (binary("maxsi", "tensor<3xi64>"), "maxsi", "maxui"),
    "forgets equality": (function("%a: i16, %b: i16", "%r = arith.cmpi sle, %a, %b", "i1"), "sle", "slt"),
    "assumes no overflow": (GROWS.replace("FLAG", ""), "arith.cmpi sgt, %s, %a", "arith.cmpi sge, %a, %a"),
    "drops a NaN": (binary("maximumf", "f32"), "maximumf", "maxnumf"),
    "takes x - x for 0": (function("%a: f64", "%r = arith.subf %a, %a", "f64"), "subf %a, %a", "constant 0.0"),
    "breaks ties away": (function("%a: f32", "%r = math.roundeven %a", "f32"), "roundeven", "round"),
    "skips an iteration": (LOOP, "= %c0 to", "= %c1 to"),
    "assumes a size": (LAST, "arith.subi %n, %c1", "arith.constant 4"),
    "drops a fill of zeros": (total("f32", 16), "outs(%z", "outs(%e"),
    "starts a long sum at one": (total("f32", 4096), "0.000000e+00", "1.0"),
    "mistakes a guarded shift": (
        function(
            "%a: i32, %b: i32",
            """%w = arith.constant 32 : i32
            %s = arith.shli %a, %b
            %fits = arith.cmpi ult, %b, %w
            %r = arith.select %fits, %s, %w : i32""",
            "i32",
        ),
        "%s, %w",
        "%s, %a",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_blamed(session, fault):
    trace = edited(session, *FAULTS[fault])
    assert trace.bisect() is trace.stages[1]


def guarded(op, condition, type_="i32", extra=""):
    """A program, and an edit that changes its result only where `op` is undefined."""
    text = function(f"%a: {type_}, %b: {type_}", f"%r = {op} %a, %b {extra} : {type_}", type_)
    odd = f"{condition}\n%junk = arith.constant 77 : {type_}\n%q = arith.select %odd, %junk, %r : {type_}\nreturn %q"
    return text, "return %r", odd


def is_(predicate, value, number, type_="i32"):
    return f"%k = arith.constant {number} : {type_}\n%odd = arith.cmpi {predicate}, {value}, %k : {type_}"


REFINEMENTS = {
    "division by zero": guarded("arith.divsi", is_("eq", "%b", 0)),
    "a shift past the width": guarded("arith.shli", is_("uge", "%b", 32)),
    "nsw": (GROWS.replace("FLAG", "overflow<nsw>"), "arith.cmpi sgt, %s, %a", "arith.cmpi sge, %a, %a"),
    "nuw": guarded("arith.subi", "%odd = arith.cmpi ult, %a, %b : i32", extra="overflow<nuw>"),
    "exact": guarded("arith.divui", f"%m = arith.remui %a, %b : i32\n{is_('ne', '%m', 0)}", extra="exact"),
    "nnan": (binary("maximumf", "f32", "fastmath<nnan>"), "maximumf", "maxnumf"),
    "a conversion out of range": (
        function("%a: vector<2xf32>", "%r = arith.fptoui %a : vector<2xf32> to vector<2xi8>", "vector<2xi8>"),
        "%r = arith.fptoui %a",
        "%m = math.absf %a : vector<2xf32>\n%r = arith.fptoui %m",
    ),
    "an index out of bounds": (
        function("%t: tensor<4xi32>, %i: index", "%r = tensor.extract %t[%i] : tensor<4xi32>", "i32"),
        "%r = tensor.extract %t[%i]",
        "%c3 = arith.constant 3 : index\n%j = arith.andi %i, %c3 : index\n%r = tensor.extract %t[%j]",
    ),
    "a lane out of bounds": (
        function("%v: vector<4xi32>, %i: index", "%r = vector.extract %v[%i] : i32 from vector<4xi32>", "i32"),
        "%r = vector.extract %v[%i]",
        "%c3 = arith.constant 3 : index\n%j = arith.minui %i, %c3 : index\n%r = vector.extract %v[%j]",
    ),
    "unset memory": (
        function(
            "%a: i32",
            """%c0 = arith.constant 0 : index
            %e = tensor.empty() : tensor<4xi32>
            %r = tensor.insert %a into %e[%c0] : tensor<4xi32>""",
            "tensor<4xi32>",
        ),
        "tensor.empty()",
        "arith.constant dense<9>",
    ),
    "unset vectors": (
        function(
            "%a: f32",
            "%m = memref.alloc() : memref<vector<2xf32>>\n%r = memref.load %m[] : memref<vector<2xf32>>",
            "vector<2xf32>",
        ),
        "memref.load %m[] : memref<vector<2xf32>>",
        "arith.constant dense<9.0> : vector<2xf32>",
    ),
    "a loop that is as good as endless": (
        LOOP,
        "return %r",
        "%m = arith.maxsi %n, %c0 : index\n%q = arith.muli %m, %m : index\nreturn %q",
    ),
}


@pytest.mark.parametrize("licence", REFINEMENTS)
def test_a_pass_may_do_anything_where_the_input_is_undefined(session, licence):
    verdict = bisect(branch_of(edited(session, *REFINEMENTS[licence])), (), Tolerance())
    assert (verdict.culprit, verdict.reason, verdict.skipped) == (None, "", {})


def test_arguments_on_which_the_input_never_ends_are_left_out(session):
    text = function(
        "%n: i8",
        """%zero = arith.constant 0 : i8
        %one = arith.constant 1 : i8
        %r = scf.while (%x = %n) : (i8) -> i8 {
          %low = arith.andi %x, %one : i8
          %is_even = arith.cmpi eq, %low, %zero : i8
          scf.condition(%is_even) %x : i8
        } do {
        ^bb0(%y: i8):
          %half = arith.shrui %y, %one : i8
          scf.yield %half : i8
        }""",
        "i8",
    )
    assert edited(session, text, "shrui", "shrsi").bisect().name == "edit"


def test_an_endless_loop_of_branches_is_given_up(session, monkeypatch):
    monkeypatch.setattr(reference, "_MOST_OVERDUE", 1)
    body = "%zero = arith.constant 0 : i8\n%c = arith.cmpi eq, %r, %zero\ncf.br ^a\n^a:\ncf.cond_br %c, ^a, ^b\n^b:"
    trace = edited(session, function("%r: i8", body, "i8"), "cmpi eq, %r, %zero", "cmpi ne, %r, %r")
    assert trace.bisect() is None


def test_the_pass_that_made_poison_is_blamed_and_not_the_one_that_used_it(session, define_pass):
    def promise(op):
        op.attributes["overflowFlags"] = imlir.ir.Attribute.parse("#arith.overflow<nuw>")

    define_pass("promise", ["arith.subi"], promise)
    text, *refinement = REFINEMENTS["nuw"]
    session.execute(text.replace("overflow<nuw>", ""))
    promised = session.apply("promise", "@f").stages[-1]
    trace = promised.edit(promised.text.replace(*refinement))
    assert trace.bisect() is promised
    assert "arith.subi" in trace.reduce().stages[0].text


def test_undefined_arguments_that_were_given_are_refused(session):
    trace = edited(session, *REFINEMENTS["nuw"])
    with pytest.raises(imlir.Error, match=r"the input is undefined here: `arith\.subi` is `nuw`, and overflows") as e:
        trace.bisect(1, 2)
    assert "%r = arith.subi %a, %b" in str(e.value)


def test_a_vector_of_half_bytes_in_memory_blames_no_pass(session):
    body = """%c0 = arith.constant 0 : index
    %m = memref.alloc() : memref<2xi4>
    memref.store %a, %m[%c0] : memref<2xi4>
    %r = vector.load %m[%c0] : memref<2xi4>, vector<1xi4>"""
    trace = edited(
        session,
        function("%a: i4", body, "vector<1xi4>"),
        "memref.store %a",
        "%b = arith.addi %a, %a : i4\nmemref.store %b",
    )
    with pytest.warns(UserWarning, match=r"stage 1 differs where the input is undefined: `vector\.load` has elements"):
        assert trace.bisect() is None


BACKWARDS = """
func.func @f(%t: tensor<4096xTYPE>) -> TYPE {
  %zero = arith.constant 0.0 : TYPE
  %r = affine.for %i = 0 to 4096 iter_args(%s = %zero) -> TYPE {
    %at = affine.apply affine_map<(i) -> (i)>(%i)
    %x = tensor.extract %t[%at] : tensor<4096xTYPE>
    %u = arith.addf %s, %x : TYPE
    affine.yield %u : TYPE
  }
  vector.print %r : TYPE
  return %r : TYPE
}"""


@pytest.mark.parametrize("type_", ["f16", "f32"])
def test_a_sum_may_be_reordered(session, type_):
    trace = edited(session, BACKWARDS.replace("TYPE", type_), "-> (d0)", "-> (4095 - d0)")
    cancelling = np.random.default_rng(0).normal(size=4096)
    cancelling = (cancelling - cancelling.mean()).astype(f"float{type_[1:]}")
    assert trace.bisect() is None
    assert trace.bisect(cancelling) is None
    assert trace.bisect(cancelling, rtol=1e-4).name == "edit"


def test_stages_run_untuned(session):
    session.execute(total("f32", 1 << 16))
    trace = session.apply("linalg-generalize-named-ops", "@f")
    assert trace.bisect(np.ones(1 << 16, np.float32)) is None
    assert session._core.runner.last_call.served_by == "cpu"


UNKNOWN = ("arith.divsi %s, %two : i32", '"mine.half"(%s) : (i32) -> i32')
UNLINKED = ("  func.func @f", "func.func private @absent(i32) -> i32\nfunc.func @f")


def test_a_stage_that_cannot_be_lowered_is_not_the_culprit(session):
    session.set("unregistered", "on")
    with pytest.warns(UserWarning, match=r"stage 1 could not be run: cannot lower `mine\.half`"):
        assert edited(session, MEAN, *UNKNOWN).bisect() is None


def test_a_stage_that_cannot_be_linked_is_not_the_culprit(session):
    session.execute(MEAN)
    start = session.stage("@f")
    text = start.text.replace(*UNLINKED).replace(UNKNOWN[0], "call @absent(%s) : (i32) -> i32")
    with pytest.warns(UserWarning, match="stage 1 could not be run: `@absent` is declared, but defined nowhere"):
        assert start.edit(text).bisect() is None


def test_the_blame_is_shared_with_the_stages_that_could_not_be_run(session):
    session.set("unregistered", "on")
    start, half_way, _ = edited(session, MEAN, *UNKNOWN).stages
    trace = half_way.edit(start.text.replace("divsi", "floordivsi"))
    with pytest.warns(UserWarning) as said:
        assert trace.bisect() is trace.stages[2]
    assert "the fault may be in any pass from stage 1 to stage 2" in str(said[-1].message)


def test_a_reduced_case_stays_defined(session, define_pass):
    def reverse(op):
        op.operands[0], op.operands[1] = op.operands[1], op.operands[0]

    define_pass("reverse", ["arith.shli"], reverse)
    body = "%k = arith.constant 7 : i32\n%n = arith.andi %b, %k\n%m = arith.andi %a, %k\n%r = arith.shli %m, %n"
    session.execute(function("%a: i32, %b: i32", body, "i32"))
    assert session.apply("reverse", "@f").reduce(3, 33).bisect(3, 33).name == "reverse"


def test_made_up_numbers_are_of_every_kind():
    sets = list(arguments.made_up(["i8", "ui16", "f32"], is_mild=False, has_float_ends=True))
    signed, unsigned, floats = ({made.values[at].item() for made in sets} for at in range(3))
    assert {-128, 127, 0, 1, -1, 2} <= signed
    assert {0, 65535} <= unsigned
    assert any(map(np.isnan, floats))
    assert any(map(np.isinf, floats))


@pytest.mark.parametrize(
    ("old", "new", "is_alike"),
    [
        ("( 2, -nan )", "( 2.00001, nan )", True),
        ("[1,   10]", "[1.00001, 10]", True),
        ("1000000", "1000001", False),
        ("inf", "1e+38", False),
        ("( 1, 2 )", "( 1, 2, 3 )", False),
    ],
)
def test_printed_numbers_are_compared_as_numbers(old, new, is_alike):
    assert (outcomes.difference(Outcome({}, old), Outcome({}, new), Tolerance()) is None) == is_alike
