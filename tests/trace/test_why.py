import pytest

import imlir

BUFFERIZE = "one-shot-bufferize{bufferize-function-boundaries}"
T = "tensor<4xf32>"


@pytest.fixture
def why(session):
    """Asks about a body whose first line is line 2."""

    def ask(value, *lines, attributes="", pipeline=BUFFERIZE):
        head = f"func.func @f(%t: {T} {attributes}, %other: {T}, %f: f32, %i: index, %c: i1) {{"
        session.execute("\n".join([head, *lines, "}"]))
        return session.apply(pipeline, "@f").stages[-1].why(value)

    return ask


def test_a_copy_points_at_the_write_and_the_later_read(why):
    said = why("%u", "%u = tensor.insert %f into %t[%i]", "%old = tensor.extract %t[%i]", "return %u, %old")
    headline, write, _, note, read, *_ = said.split("\n")
    assert headline.startswith("`%u` was not made in place: `tensor.insert` gets a copy of `%t`")
    assert write.endswith(":2 | %u = tensor.insert %f into %t[%i]")
    assert note == " note: `tensor.extract` reads `%t` later" and read.endswith(":3 | %old = tensor.extract %t[%i]")


def test_with_the_read_first_there_is_no_copy(why):
    said = why("u", "%old = tensor.extract %t[%i]", "%u = tensor.insert %f into %t[%i]", "return %u, %old")
    assert said.startswith("`%u` was made in place, in the buffer of `%t`") and "tensor.extract" not in said


@pytest.mark.parametrize(
    ("source", "options", "reason"),
    [
        ("%k", {}, "`%k` is a constant, which is read-only"),
        ("%t", {"attributes": "{bufferization.writable = false}"}, "marked `bufferization.writable = false`"),
        ("%t", {"pipeline": "one-shot-bufferize"}, "`bufferize-function-boundaries` makes arguments writable"),
        ("%t", {"pipeline": "one-shot-bufferize{copy-before-write}"}, "`copy-before-write` skips the analysis"),
    ],
)
def test_other_reasons_for_a_copy(why, source, options, reason):
    lines = f"%k = arith.constant dense<1.0> : {T}", f"%u = tensor.insert %f into {source}[%i]", "return %u"
    assert reason in why("%u", *lines, **options)


def test_a_write_into_a_slice_names_the_copy_of_the_slice(why):
    cut = f"%s = tensor.extract_slice %t[0] [2] [1] : {T} to tensor<2xf32>"
    said = why("%u", cut, "%u = tensor.insert %f into %s[%i]", "return %u, %t")
    assert said.startswith("`%u` is written into `%s`, but `%s` was not made in place")
    assert "`tensor.insert` writes to it here" in said and "`func.return` gives `%t` to the caller" in said


def test_each_result_of_a_loop_has_its_own_answer(why):
    lines = [
        f"%a, %b = scf.for %j = %i to %i step %i iter_args(%p = %t, %q = %other) -> ({T}, {T}) {{",
        "%p2 = tensor.insert %f into %p[%j]",
        "%q2 = tensor.insert %f into %q[%j]",
        "scf.yield %p2, %q2",
        "}",
        "return %a, %b, %other",
    ]
    assert why("%a", *lines).startswith("`%a` was made in place, in the buffer of `%t`")
    assert why("%b", *lines).startswith("`%b` was not made in place: `scf.for` gets a copy of `%other`")


def test_a_read_in_the_next_iteration(why):
    loop = "scf.for %j = %i to %i step %i {", "%e = tensor.extract %t[%j]", "%u = tensor.insert %e into %t[%i]"
    assert "reads `%t` in the next iteration" in why("%u", *loop, "}", "return")


def test_values_that_no_write_makes(why):
    lines = [f"%e = tensor.empty() : {T}", f"%r = scf.if %c -> {T} {{", "scf.yield %t", "} else {", "scf.yield %e", "}"]
    lines.append("return %r")
    assert "a buffer of its own, which `tensor.empty` allocates" in why("%e", *lines)
    assert "`scf.if` passes on that of `%t` or `%e`" in why("%r", *lines)
    assert "only tensors are given buffers" in why("%f", *lines)
    with pytest.raises(imlir.Error, match="there is no value `%nothing`"):
        why("%nothing", *lines)


def test_the_command_finds_the_stage_that_bufferized(gap, shown):
    assert "up to this stage, has bufferized" in shown(":pass @gap cse\n:why %d")
    last = shown(":lower @gap\n:why %d").split("\n")[-3:]
    assert last[0] == "`%d` was made in place, in the buffer of `%a`"
    assert shown(":step 0\n:why %d").split("\n")[-3:] == last


def test_a_script_that_bufferizes(session):
    session.execute(f"""func.func @f(%t: {T}, %f: f32) {{
      %u = tensor.insert %f into %t[0]
      return %u, %t
    }}
    module attributes {{transform.with_named_sequence}} {{
      transform.named_sequence @buffers(%root: !transform.any_op) {{
        %m = transform.bufferization.one_shot_bufferize %root {{bufferize_function_boundaries = true}}
          : (!transform.any_op) -> !transform.any_op
        transform.apply_cse to %m : !transform.any_op
        transform.yield
      }}
    }}""")
    assert "`func.return` gives `%t`" in session.stage("@f").transform("@buffers").stages[-1].why("%u")


def test_a_constant_that_the_bindings_cannot_read_is_no_obstacle(why):
    said = why("%k", "%k = arith.constant dense<(1.0, 2.0)> : tensor<2xcomplex<f32>>", "return %k")
    assert said.startswith("`%k` is a constant")
