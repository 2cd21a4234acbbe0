"""Units, effects, redefinition and undo."""

import numpy as np
import pytest

import imlir
from imlir.session.session import interpreter_of

CONSTANT = "func.func @k() {{\n  %c = arith.constant {} : {}\n  return %c\n}}"
CALLER = "func.func @twice() {\n  %k = func.call @k()\n  %t = arith.addi %k, %k\n  return %t\n}"
COUNTER = """
memref.global "private" @count : memref<i32> = dense<0>
func.func @next() {
  %m = memref.get_global @count
  %old = memref.load %m[]
  %one = arith.constant 1 : i32
  %new = arith.addi %old, %one
  memref.store %new, %m[]
  return %new
}
"""


def test_each_new_value_is_shown_with_its_type_and_contents(shown):
    assert shown("%a = ${np.arange(3, dtype=np.float32)}\n%b = arith.mulf %a, %a") == (
        "%a : tensor<3xf32> = [0, 1, 2]\n%b : tensor<3xf32> = [0, 1, 4]   (type inferred)"
    )


def test_statements_in_python_blocks_show_nothing(shown, session):
    assert shown("if True:\n    %a = arith.constant 1 : i32") == ""
    assert shown("%a") == "%a : i32 = 1"


def test_a_unit_that_does_not_verify_changes_nothing(session, refusal, capsys):
    session.execute("%a = arith.constant 1 : i32")
    refusal("%a = arith.constant 2 : i32\nvector.print %a\n%b = arith.addf %a, %a")
    assert (int(session["a"]), capsys.readouterr().out) == (1, "")


def test_a_separator_ends_a_unit(session):
    with pytest.raises(imlir.Error):
        session.execute("%a = arith.constant 1 : i32\n// -----\n%b = arith.addf %a, %a")
    assert list(session.values()) == ["a"]


def test_a_unit_that_fails_when_run_keeps_its_ops(session, shown):
    said = shown("%zero = arith.constant 0 : i32\n%q = arith.divsi %zero, %zero")
    assert "division by zero" in said and "In[1]:2 | %q = arith.divsi" in said
    assert "arith.divsi" in session.text()
    with pytest.raises(imlir.Error, match="division by zero"):
        np.asarray(session["q"])


def test_a_declared_input_has_no_value_and_nor_have_its_users(shown, session):
    assert shown("%x : f32\n%y = math.exp %x").split("\n") == [
        "%x : f32   (declared input)",
        "%y : f32   (type inferred; no value: `%x` is a declared input)",
    ]
    assert "func.func @__session__(%x: f32) -> (f32, f32)" in session.text()


def test_effects_happen_once_and_in_order(session, capsys):
    session.execute("%m = ${np.int32([1, 2])} :: memref<2xi32>\n%before = memref.load %m[0]")
    session.execute("%nine = arith.constant 9 : i32\nmemref.store %nine, %m[0]\nvector.print %nine")
    session.execute("%after = memref.load %m[0]")
    assert (int(session["before"]), int(session["after"])) == (1, 9)
    assert capsys.readouterr().out == "9\n"


def test_a_subview_aliases_its_source_and_a_snapshot_does_not(session):
    session.execute("%m = memref.alloc() : memref<4xf32>\n%tail = memref.subview %m[2] [2] [1]")
    snapshot = np.asarray(session["m"])
    session.execute("%x = arith.constant 5.0 : f32\nmemref.store %x, %tail[1]")
    assert np.asarray(session["m"]).tolist() == [0, 0, 0, 5]
    assert not snapshot.any()


def test_tensors_never_change(session):
    session.execute("%t = ${np.ones(2, np.float32)}\n%x = arith.constant 7.0 : f32\n%u = linalg.fill ins(%x) outs(%t)")
    assert (np.asarray(session["u"]).tolist(), np.asarray(session["t"]).tolist()) == ([7, 7], [1, 1])


def test_a_global_persists_until_it_is_redefined(session):
    session.execute(COUNTER)
    assert [session["@next"]() for _ in range(3)] == [1, 2, 3]
    session.execute('memref.global "private" @count : memref<i32> = dense<10>')
    assert session["@next"]() == 11


def test_earlier_users_keep_a_value_or_an_alias_that_is_rebound(session):
    session.execute("!t = i32\n%a = arith.constant 1 : !t\n%b = arith.addi %a, %a")
    session.execute("!t = f32\n%a = arith.constant 0.5 : !t")
    assert (int(session["b"]), str(session["b"].type), str(session["a"].type)) == (2, "i32", "f32")


def test_a_redefinition_reaches_all_callers_and_recomputes_nothing(session):
    session.execute(f"{CONSTANT.format(1, 'i32')}\n{CALLER}\n%old = func.call @twice()")
    twice = session["@twice"]
    assert twice() == 2
    session.execute(CONSTANT.format(5, "i32"))
    assert (twice(), int(session["old"])) == (10, 2)


def test_a_redefinition_that_breaks_a_caller_is_refused(session, refusal):
    session.execute(f"{CONSTANT.format(1, 'i32')}\n{CALLER}")
    said = refusal(CONSTANT.format(1, "i64"))
    assert "a caller would no longer verify" in said and "%k = func.call @k()" in said


def test_a_region_may_shadow_a_name_and_a_function_may_not_capture_one(session, refusal):
    session.execute("%i = arith.constant 3 : index\n%0 = arith.constant 0 : index\n%1 = arith.constant 1 : index")
    session.execute("%s = scf.for %i = %0 to %i step %1 iter_args(%a = %0) {\n%n = arith.addi %a, %i\nscf.yield %n }")
    assert int(session["s"]) == 0 + 1 + 2
    assert "a function cannot capture the session value `%i`" in refusal("func.func @f() {\n  return %i\n}")


def test_undo_removes_definitions_and_leaves_stores(session, shown):
    session.execute("%m = memref.alloc() : memref<1xi32>\n%x = arith.constant 1 : i32")
    session.execute("%x = arith.constant 2 : i32\nmemref.store %x, %m[0]")
    undone = session["x"]
    assert shown(":undo").startswith("undid %x")
    assert (int(session["x"]), np.asarray(session["m"]).tolist(), int(undone)) == (1, [2], 2)
    with pytest.raises(imlir.Error, match="it was undone or reset"):
        session.op("arith.addi", [undone, undone])


def test_there_is_nothing_to_undo_after_a_reset(session, refusal):
    session.execute("kept = 1\n%x = arith.constant 1 : i32\n:reset")
    assert "nothing to undo" in refusal(":undo")
    assert (session.values(), session.namespace["kept"]) == ({}, 1)


def test_a_value_outlives_its_session():
    with imlir.Session() as session:
        session["x"] = np.float32([1, 2])
        value = session["x"]
    assert (str(value.type), np.asarray(value).tolist()) == ("tensor<2xf32>", [1, 2])
    with pytest.raises(imlir.Error, match="closed"):
        session.execute("%y = arith.negf %x")


def test_a_sole_module_is_unwrapped_and_others_stay_nested(session):
    session.execute("module attributes {my.flag} {\n" + CONSTANT.format(1, "i32") + "\n}")
    session.execute("module @m {\n" + CONSTANT.format(2, "i32") + "\n}\nmodule @n {}")
    assert (session["@k"](), session["@m::@k"]()) == (1, 2)
    assert session.text().startswith("module attributes {my.flag}")


def test_an_unknown_dialect_needs_a_setting(session, refusal):
    cell = '%x = "toy.make"() : () -> i32'
    assert ":set unregistered on" in refusal(cell)
    session.execute(":set unregistered on\nfunc.func @f() {\n" + cell + "\nreturn\n}")
    assert '"toy.make"' in session.text()


def test_func_makes_a_function_of_top_level_ops(session, shown, refusal):
    session.execute("%x : f32\n%k = arith.constant 3.0 : f32\n%y = arith.mulf %x, %k\n%unused = math.exp %y")
    assert shown(":func @triple(%x) -> %y") == "@triple : (f32) -> f32"
    assert session["@triple"](2) == 6 and "math.exp" not in session.text("@triple")
    assert "add `%x` to the inputs" in refusal(":func @g() -> %y")


def test_names_survive_in_what_is_shown(session):
    session.execute("func.func @f(%left: i8) {\n%sum, %carry = arith.addui_extended %left, %left\nreturn %carry\n}")
    assert "%sum, %carry = arith.addui_extended %left, %left" in session.text()
    assert "%left" in session.lower("@f").stages[-1].text


def test_a_long_chain_of_ops_is_compiled_once(session, monkeypatch):
    compiled = []
    program = interpreter_of(session).core.runner.program
    monkeypatch.setattr(
        interpreter_of(session).core.runner, "program", lambda *given: compiled.append(1) or program(*given)
    )
    session.execute("%one = ${np.ones(3, np.float32)}\n%t = %one\nfor _ in range(40):\n    %t = arith.addf %t, %one")
    assert (np.asarray(session["t"]).tolist(), len(compiled)) == ([41] * 3, 1)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (":shwo", "did you mean `:show`?"),
        (":type", "write `:type %x`"),
        (":set chekcs off", "did you mean `checks`?"),
        (":set checks maybe", "write one of `on`, `off`"),
        (":show @nobody", "undefined symbol `@nobody`"),
    ],
)
def test_bad_commands(refusal, cell, message):
    assert message in refusal(cell)


def test_help_lists_every_command(shown):
    listing = shown(":help")
    assert all(row.usage in listing for row in imlir.commands.COMMANDS.values())


def test_numbers_survive_as_the_names_of_session_values(session):
    session.execute("%7 = arith.constant 1 : i32\n%0 = arith.addi %7, %7\n%1:2 = arith.addui_extended %0, %7")
    session.op("arith.muli", [session["0"], session["7"]])
    text = session.text()
    assert all(line in text for line in ("%0 = arith.addi %7, %7", "= arith.muli %0, %7"))
    session.execute(f":reset\n{text}")
    assert (int(session["7"]), int(session["0"])) == (1, 2)
