"""`session.check` finds each kind of fault at the user's op, and nothing in a sound program."""

import numpy as np
import pytest

import imlir

FOUR = np.float32([1, 2, 3, 4])


def found(session, *arguments, target="@f"):
    return [(finding.kind, finding.op) for finding in session.check(target, *arguments)]


def said(session, *arguments):
    (finding,) = session.check("@f", *arguments)
    return str(finding)


ROOTS = """func.func @f(%m: memref<?xf32>) -> f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %n = memref.dim %m, %c0
  %total = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %zero) -> f32 {
    %v = memref.load %m[%i]
    %root = math.sqrt %v
    %next = arith.addf %sum, %root
    scf.yield %next
  }
  return %total
}"""
PRODUCT = """func.func @f(%a: tensor<2x2xf32>) {
  %e = tensor.empty() : tensor<2x2xf32>
  %r = linalg.matmul ins(%a, %a) outs(%e)
  return %r
}"""


def test_a_nan_is_blamed_on_the_op_that_makes_it_from_finite_operands(session):
    session.execute(ROOTS)
    assert found(session, FOUR) == found(session, np.float32([1, np.nan])) == []
    text = said(session, np.float32([1, -4, 9]))
    assert "nan: `%root = math.sqrt` makes a NaN from %v = -4.0" in text
    assert ":8 | %root = math.sqrt %v" in text and "in the iteration %i = 1" in text
    assert found(session, np.float32([-1]), target=session.lower("@f").stages[-1]) == [("nan", "math.sqrt")]


def test_an_overflow_is_one_finding_though_a_nan_follows(session, shown):
    session.execute("""func.func @f(%x: tensor<2xf32>) {
      %e = math.exp %x
      %q = arith.divf %e, %e
      return %q
    }""")
    assert "inf: `%e = math.exp` makes an infinity from %x = 100.0" in said(session, np.float32([1, 100]))
    text = shown("import numpy as np\n:check @f(np.float32([1, np.inf]))")
    assert text.startswith("no findings\n`%q = arith.divf` at") and "is not given finite operands" in text


def test_an_op_on_constants_is_not_folded_away(session):
    session.execute("""func.func @f(%t: tensor<2xf32>) {
      %zero = arith.constant 0.0 : f32
      %q = arith.divf %zero, %zero
      %r = linalg.fill ins(%q) outs(%t)
      return %r
    }""")
    assert found(session, FOUR[:2]) == [("nan", "arith.divf")]


@pytest.mark.parametrize("level", ["linalg", "memref", "llvm"])
def test_a_product_into_an_empty_tensor_is_found_at_each_level(session, level):
    session.execute(PRODUCT)
    (finding,) = session.check(session.lower("@f", level).stages[-1], np.eye(2, dtype=np.float32))
    assert (finding.kind, finding.op) == ("uninitialized", "linalg.matmul")
    assert "`%e = tensor.empty`" in str(finding) and "result 1 at [0, 0], in 4 of 4 elements" in str(finding)


def test_accumulating_into_an_empty_tensor_is_warned_of_when_it_is_defined(shown):
    assert "warning: `%r = linalg.matmul` accumulates into `tensor.empty`\n In[1]:3 |" in shown(PRODUCT)
    filled = "%z = arith.constant 0.0 : f32\n%o = linalg.fill ins(%z) outs(%e)\n%r ="
    assert "warning" not in shown(PRODUCT.replace("outs(%e)", "outs(%o)").replace("%r =", filled))
    assert "warning" not in shown(PRODUCT.replace("matmul", "add"))
    top = "%v = arith.constant dense<1.0> : tensor<2xf32>\n%s = tensor.empty() : tensor<f32>\n"
    reduction = "%t = linalg.reduce { arith.addf } ins(%v : tensor<2xf32>) outs(%s : tensor<f32>) dimensions = [0]"
    assert "`%t = linalg.reduce` accumulates" in shown(top + reduction)


def test_unset_elements_count_only_if_they_are_returned(session):
    session.execute("""func.func @f(%x: f32, %n: index) {
      %e = tensor.empty() : tensor<4xf32>
      %t = tensor.insert %x into %e[0]
      %s = tensor.extract_slice %t[0] [%n] [1] : tensor<4xf32> to tensor<?xf32>
      return %s
    }""")
    assert found(session, 1.0, 1) == []
    assert "`%e = tensor.empty` has elements that are never written" in said(session, 1.0, 3)


USES = {
    "a result": "return %s",
    "a store": "memref.store %s, %m[0]\nreturn",
    "a print": "vector.print %s : i32\nreturn",
    "a branch": "%c = arith.cmpi eq, %s, %x\nscf.if %c { memref.store %x, %m[0] }\nreturn",
}


@pytest.mark.parametrize("use", USES)
def test_poison_is_followed_through_calls_and_loops_unless_a_select_discards_it(session, use):
    session.execute(f"""func.func @same(%v: i32) -> i32 {{ return %v }}
    func.func @f(%x: i32, %by: i32, %takes: i1, %m: memref<1xi32>) {{
      %r = arith.shli %x, %by
      %l = affine.for %i = 0 to 2 iter_args(%v = %r) -> i32 {{
        %w = func.call @same(%v) : (i32) -> i32
        affine.yield %w : i32
      }}
      %s = arith.select %takes, %l, %x
      {USES[use]}
    }}""")
    assert found(session, 7, 32, False, np.int32([0])) == []
    text = said(session, 7, 32, True, np.int32([0]))
    assert "poison: `%r = arith.shli` shifts by its width or more" in text
    assert "%x = 7, %by = 32" in text and f"it reaches {use}" in text


@pytest.mark.parametrize("level", ["linalg", "llvm"])
def test_a_broken_promise_not_to_overflow_is_poison(session, level):
    session.execute("func.func @f(%a: i8) {\n%q = arith.addi %a, %a overflow<nsw> : i8\nreturn %q, %a\n}")
    stage = session.lower("@f", level).stages[-1]
    assert [found(session, a, target=stage) for a in (63, 64)] == [[], [("poison", "arith.addi")]]


def test_lanes_are_followed_one_by_one(session):
    session.execute("""func.func @f(%m: memref<?xf32>, %lane: index) -> f32 {
      %c0 = arith.constant 0 : index
      %pad = ub.poison : f32
      %v = vector.transfer_read %m[%c0], %pad : memref<?xf32>, vector<4xf32>
      %w = vector.shuffle %v, %v [3, 2, 1, 0] : vector<4xf32>, vector<4xf32>
      %x = vector.extract %w[%lane] : f32 from vector<4xf32>
      return %x
    }""")
    assert [found(session, FOUR[:3], lane) for lane in (0, 1)] == [[("poison", "ub.poison")], []]
    assert found(session, FOUR, 4) == [("poison", "vector.extract")]


def test_an_access_out_of_bounds_names_its_index_and_stops_the_call(session, shown):
    session.execute("func.func @f(%t: tensor<4xf32>, %i: index) {\n%x = tensor.extract %t[%i]\nreturn %x\n}")
    text = shown("import numpy as np\n:check @f(np.ones(4, np.float32), 4)")
    assert "out-of-bounds: `%x = tensor.extract` cannot read: index 4 in dimension 0, whose size is 4" in text
    assert text.endswith("1 finding\nthe call could not go on, so what follows that fault was not checked")
    last = session.lower("@f").stages[-1]
    assert [found(session, FOUR, at, target=last) for at in (3, 4)] == [[], [("out-of-bounds", "tensor.extract")]]


@pytest.mark.parametrize("level", ["memref", "llvm"])
def test_a_buffer_must_be_freed_once_and_after_its_last_use(session, level):
    session.execute("""func.func @f(%early: i1, %late: i1, %x: f32) -> f32 {
      %m = memref.alloc() : memref<4xf32>
      memref.store %x, %m[1]
      scf.if %early { memref.dealloc %m : memref<4xf32> }
      %y = memref.load %m[1]
      scf.if %late { memref.dealloc %m : memref<4xf32> }
      return %y
    }""")
    stage = session.lower("@f", level).stages[-1]
    assert found(session, False, True, 1.0, target=stage) == []
    assert found(session, False, False, 1.0, target=stage) == [("leak", "memref.alloc")]
    twice = [("use-after-free", "memref.load"), ("double-free", "memref.dealloc")]
    assert found(session, True, True, 1.0, target=stage) == twice


def test_stack_memory_is_freed_when_its_function_returns(session):
    session.execute("""func.func @boxed(%x: f32) -> memref<f32> {
      %m = memref.alloca() : memref<f32>
      memref.store %x, %m[]
      return %m
    }
    func.func @f(%x: f32) -> f32 {
      %m = func.call @boxed(%x) : (f32) -> memref<f32>
      %y = memref.load %m[]
      return %y
    }""")
    assert "it was freed by `func.return`" in said(session, 1.0)


def test_a_masked_read_is_unset_exactly_where_no_masked_write_has_been(session):
    session.execute("""func.func @f(%put: vector<4xi1>, %at: index, %take: vector<4xi1>) -> f32 {
      %c2 = arith.constant 2 : index
      %ones = arith.constant dense<1.0> : vector<4xf32>
      %m = memref.alloca() : memref<8xf32>
      vector.compressstore %m[%at], %put, %ones : memref<8xf32>, vector<4xi1>, vector<4xf32>
      %v = vector.maskedload %m[%c2], %take, %ones : memref<8xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
      %sum = vector.reduction <add>, %v : vector<4xf32> into f32
      return %sum
    }""")
    random, verdicts = np.random.default_rng(0), []
    for _ in range(8):
        put, at, take = random.random(4) < 0.8, int(random.integers(4)), random.random(4) < 0.4
        verdicts.append(not set(np.flatnonzero(take) + 2) <= set(range(at, at + put.sum())))
        assert found(session, put, at, take) == [("uninitialized", "vector.maskedload")] * verdicts[-1]
    assert len(set(verdicts)) == 2


def test_views_share_the_state_of_their_buffer(session):
    session.execute("""func.func @f(%x: f32, %shift: index) -> f32 {
      %c4 = arith.constant 4 : index
      %bytes = memref.alloca() : memref<32xi8>
      %a = memref.view %bytes[%c4][] : memref<32xi8> to memref<2xf32>
      %b = memref.view %bytes[%shift][] : memref<32xi8> to memref<2xf32>
      memref.store %x, %a[1]
      %y = memref.load %b[0]
      return %y
    }""")
    assert [found(session, 1.0, shift) for shift in (8, 4)] == [[], [("uninitialized", "memref.load")]]


def test_what_an_external_function_may_write_is_sound_and_is_named(fresh_session):
    fresh_session.execute("""func.func private @fill(memref<2xf32>)
    func.func @f() {
      %m = memref.alloca() : memref<2xf32>
      func.call @fill(%m) : (memref<2xf32>) -> ()
      %x = memref.load %m[1]
      return %x
    }""")
    fresh_session.define_external("@fill")(lambda m: m.fill(1))
    findings = fresh_session.check("@f")
    assert findings == [] and "not checked: what `@fill` does" in findings._repr_html_()


def test_the_call_sees_the_globals_and_changes_neither_them_nor_its_arguments(session):
    session.execute("""memref.global @g : memref<f32> = dense<1.0>
    func.func @f(%m: memref<f32>) -> f32 {
      %g = memref.get_global @g : memref<f32>
      %old = memref.load %g[]
      %new = memref.load %m[]
      memref.store %new, %g[]
      memref.store %old, %m[]
      %q = arith.divf %new, %old
      return %q
    }""")
    session["@f"](np.zeros((), np.float32))
    argument = np.ones((), np.float32)
    assert found(session, argument) == found(session, argument) == [("inf", "arith.divf")]
    assert argument == 1


SCATTER = """func.func @f(%to: memref<6xindex>, %from: memref<6xindex>, %m: memref<12xf32>) {
  scf.forall (%i) in (6) {
    %scratch = memref.alloca() : memref<f32>
    %r = memref.load %from[%i]
    %w = memref.load %to[%i]
    %x = memref.load %m[%r]
    memref.store %x, %scratch[]
    %y = memref.load %scratch[]
    memref.store %y, %m[%w]
  }
  return
}"""


def test_iterations_race_exactly_when_one_writes_what_another_touches(session):
    session.execute(SCATTER)
    text = said(session, [0, 1, 2, 3, 4, 5], [0, 1, 2, 1, 4, 5], np.zeros(12, np.float32))
    assert "writes element [1] in the iteration %i = 1, and the iteration %i = 3 reads it" in text
    random, verdicts = np.random.default_rng(1), []
    for _ in range(6):
        to = random.permutation(12)[:6]
        from_ = np.where(random.random(6) < 0.3, random.integers(0, 12, 6), to)
        verdicts.append(any(to[i] == from_[j] for i in range(6) for j in range(6) if i != j))
        assert found(session, to, from_, np.zeros(12, np.float32)) == [("race", "memref.store")] * verdicts[-1]
    assert len(set(verdicts)) == 2


def test_atomic_updates_and_nested_loops_on_their_own_rows_do_not_race(session):
    session.execute("""func.func @f(%m: memref<3x3xf32>, %sum: memref<f32>) {
      affine.parallel (%i) = (0) to (3) {
        affine.parallel (%j) = (0) to (3) {
          %x = memref.load %m[%i, %j]
          %old = memref.atomic_rmw addf %x, %sum[] : (f32, memref<f32>) -> f32
        }
        affine.parallel (%j) = (0) to (3) {
          %x = arith.constant 2.0 : f32
          memref.store %x, %m[%i, %j]
        }
      }
      return
    }""")
    assert found(session, np.ones((3, 3), np.float32), np.zeros((), np.float32)) == []


def test_a_sum_whose_loop_is_called_parallel_is_a_race(session):
    total = """func.func @f(%v: tensor<4xf32>, %s: tensor<f32>) {
      %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>], iterator_types = ["KIND"]}
          ins(%v : tensor<4xf32>) outs(%s : tensor<f32>) {
      ^bb0(%x: f32, %sum: f32):
        %next = arith.addf %sum, %x : f32
        linalg.yield %next : f32
      } -> tensor<f32>
      return %r
    }"""
    for kind, findings in (("reduction", []), ("parallel", [("race", "linalg.generic")])):
        session.execute(total.replace("KIND", kind))
        assert found(session, FOUR, 0.0) == findings


REVERSE = """func.func @f(%m: memref<8xf32>, %stride: index) {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c2, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%sx = %c4, %sy = %c1, %sz = %c1)
             workgroup(%tile : memref<4xf32, #gpu.address_space<workgroup>>) {
    %c3 = arith.constant 3 : index
    %first = arith.muli %bx, %stride : index
    %at = arith.addi %first, %tx : index
    %x = memref.load %m[%at] : memref<8xf32>
    memref.store %x, %tile[%tx] : memref<4xf32, #gpu.address_space<workgroup>>
    gpu.barrier
    %other = arith.subi %c3, %tx : index
    %y = memref.load %tile[%other] : memref<4xf32, #gpu.address_space<workgroup>>
    memref.store %y, %m[%at] : memref<8xf32>
    gpu.terminator
  }
  return
}"""


def test_a_barrier_orders_the_threads_of_a_block_and_nothing_orders_blocks(session):
    session.execute(REVERSE)
    data = np.zeros(8, np.float32)
    assert found(session, data, 4) == found(session, data, 4, target=session.lower("@f").stages[-1]) == []
    assert "nothing orders the blocks of a launch" in said(session, data, 3)
    assert "in thread (3, 0, 0) of block (1, 0, 0)" in said(session, data, 5)
    session.execute(REVERSE.replace("gpu.barrier", ""))
    text = said(session, data, 4)
    assert "writes element [2] in thread (2, 0, 0) of block (0, 0, 0), and thread (1, 0, 0) of block" in text
    assert "no `gpu.barrier`" in text


def test_the_command_takes_the_current_stage(session, shown):
    session.execute(ROOTS)
    assert "there is no trace" in shown(":check ([1])")
    shown(":lower @f")
    assert shown("import numpy as np\n:check (np.float32([1]))") == "no findings"


def test_bad_targets_and_arguments_are_refused(session):
    session.execute(ROOTS)
    with pytest.raises(imlir.Error, match="`@f` takes 1 argument, but 0 were given"):
        session.check("@f")
    with pytest.raises(imlir.Error, match="cannot check a `int`"):
        session.check(3)
    with pytest.raises(imlir.Error, match="cannot be compiled again"):
        session.check(session.lower("@f", as_run=True).stages[-1], FOUR)
