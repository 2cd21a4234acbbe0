"""Logs of IR dumps as traces. They are written by the `opt` tool in the wheel, and by hand for older styles."""

import functools
import gzip
import random
import re
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import imlir
from imlir.shared.syntax import dumps

OPT = shutil.which("torch-mlir-opt", path=str(Path(sys.executable).parent))
PROGRAM = """
func.func @twice(%a: tensor<4xf32>) -> tensor<4xf32> {
  %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%a : tensor<4xf32>) outs(%a : tensor<4xf32>) {
  ^bb0(%x: f32, %y: f32):
    %s = arith.addf %x, %x : f32
    linalg.yield %s : f32
  } -> tensor<4xf32>
  return %r : tensor<4xf32>
}
func.func @main(%a: tensor<4xf32>) -> tensor<4xf32> {
  %b = call @twice(%a) : (tensor<4xf32>) -> tensor<4xf32>
  %p = arith.mulf %b, %b : tensor<4xf32>
  %q = arith.mulf %b, %b : tensor<4xf32>
  %r = arith.subf %p, %q : tensor<4xf32>
  return %r : tensor<4xf32>
}
func.func private @unused()
"""
PIPELINE = "symbol-dce,func.func(cse),inline"
NESTED = "symbol-dce,func.func(cse,canonicalize)"
AFTER, BEFORE = "--mlir-print-ir-after-all", "--mlir-print-ir-before-all"


@functools.cache
def compiled(pipeline, *flags, program=PROGRAM):
    if OPT is None:
        pytest.skip("these bindings come without an `opt` tool")
    command = [OPT, f"--pass-pipeline=builtin.module({pipeline})", "--mlir-disable-threading", *flags]
    return subprocess.run(command, input=program, capture_output=True, text=True, check=False)


def after(name, text, mark="After"):
    return f"// -----// IR Dump {mark} SomePass ({name}) //----- //\n{text}\n\n"


def function(name, *ops):
    return "\n".join([f"my.func @{name}() {{", *(f"  my.{op}" for op in ops), "}"])


def module(*ops, head="module"):
    return "\n".join([f"{head} {{", *(dumps.indented(op, 2) for op in ops), "}"])


def names(stages):
    return [stage.name for stage in stages]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def opened(session):
    def open_(log):
        Path("a.log").write_bytes(log.encode() if isinstance(log, str) else log)
        return session.open("a.log")

    return open_


@pytest.mark.parametrize("flags", [(), ("--mlir-print-debuginfo",), ("--mlir-print-local-scope",)])
def test_a_function_is_shown_in_its_module_as_module_scope_would_print_it(opened, flags):
    trace = opened(compiled(NESTED, AFTER, *flags).stderr)
    whole = opened(compiled(NESTED, AFTER, "--mlir-print-ir-module-scope").stderr)
    assert names(trace.stages) == names(whole.stages) == ["symbol-dce", *["cse", "canonicalize"] * 2]
    for ours, theirs in zip(trace.stages, whole.stages, strict=True):
        assert dumps.count_ops(ours.text) == dumps.count_ops(theirs.text)
        assert bool(ours.diff()) == bool(theirs.diff())
    assert trace.stages[3].diff().count("\n- ") >= 1
    assert trace.pipeline == whole.pipeline
    assert re.sub(r"\{.*?\}", "", trace.pipeline) == "builtin.module(func.func(cse),func.func(canonicalize))"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ((AFTER,), "symbol-dce cse canonicalize cse canonicalize"),
        ((AFTER, BEFORE), "input symbol-dce cse canonicalize cse canonicalize"),
        ((BEFORE,), "input symbol-dce cse symbol-dce cse"),
        ((BEFORE, "--mlir-print-ir-module-scope"), "input symbol-dce cse canonicalize cse"),
        ((AFTER, "--mlir-print-ir-after-change"), "symbol-dce cse"),
        ((AFTER, "--mlir-print-op-generic"), "symbol-dce cse canonicalize cse canonicalize"),
    ],
)
def test_a_stage_is_named_for_the_pass_that_made_it(opened, flags, expected):
    trace = opened(compiled(NESTED, *flags).stderr)
    assert names(trace.stages) == expected.split()
    assert names(trace.find(r"arith\.mulf")) == ["cse"]
    assert "twice" in trace.stages[-1].text and trace.stages[-1].text.count("arith.mulf") == 1


def test_what_a_pass_does_before_it_runs_others_is_its_own(opened):
    trace = opened(compiled(PIPELINE, BEFORE, AFTER).stderr)
    assert names(trace.stages).count("input") == 1
    assert names(trace.find("call @twice")) == ["inline"]


def test_dumps_before_every_pass_and_after_a_failure_blame_the_right_ones(opened):
    log = after("p", function("f", "x"), "Before") + after("q", function("f", "y"), "Before")
    log += after("p", function("f", "y"), "Before") + after("p", function("f", "z")).replace(" (p)", " Failed (p)")
    trace = opened(log)
    assert names(trace.stages) == ["input", "p", "q", "p"]
    assert trace.find(r"my\.y") == [trace.stages[1], trace.stages[3]]


def test_a_tree_of_dumps_is_read_in_the_order_of_its_passes(session, tmp_path):
    compiled(NESTED + ",symbol-dce" * 10, AFTER, BEFORE, f"--mlir-print-ir-tree-dir={tmp_path / 'tree'}")
    trace = session.open("tree")
    assert names(trace.stages) == ["input", "symbol-dce", "cse", "cse", "canonicalize", "canonicalize"] + 10 * [
        "symbol-dce"
    ]
    assert names(trace.find("mulf")) == ["cse"]


@pytest.mark.parametrize(
    ("line", "name", "options"),
    [
        ("// -----// IR Dump After CSE (cse) //----- //", "cse", ""),
        ("// -----// IR Dump After (anonymous namespace)::Mine Failed (my-pass) //----- //", "my-pass", ""),
        ("// -----// IR Dump After P: p{a=1 b={2}} ('func.func' operation: @f) //----- //", "p", "a=1 b={2}"),
        ("// -----// IR Dump After mlir::Nameless () //----- //", "Nameless", ""),
        ("// *** IR Dump After Canonicalizer ***", "Canonicalizer", ""),
    ],
)
def test_each_style_of_header_is_read(line, name, options):
    assert dumps.header(line)[:2] == (name, options)


def stamped(log):
    return "".join(f"2030-01-01T10:{at % 60:02}:00Z {line}" for at, line in enumerate(log.splitlines(keepends=True)))


NOISE = "[3/9] Linking\nin.mlir:1:2: warning: odd\n  %x = my.op {\n  ^\n"
DISGUISES = {
    "crlf and bom": lambda log: "\ufeff" + log.replace("\n", "\r\n"),
    "no last newline": str.rstrip,
    "no empty lines": lambda log: re.sub("\n+", "\n", log),
    "gzip": lambda log: gzip.compress(log.encode()),
    "colours": lambda log: re.sub(r"(?m)^(//.*|.*return.*)$", "\x1b[1;32m\\1\x1b[0m\x1b[K", log),
    "build output": lambda log: (
        b"\xff\n" + (log.replace("// -----//", NOISE + "// -----//") + "module {\n}\n").encode()
    ),
    "time stamps": stamped,
    "no-break spaces": lambda log: log.replace(" ", "\xa0"),
    "the tool's result": lambda log: log + compiled(PIPELINE, AFTER).stdout,
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_a_log_reads_the_same_however_it_was_saved(opened, disguise):
    log = compiled(PIPELINE, AFTER).stderr
    clean, other = opened(log), opened(DISGUISES[disguise](log))
    assert [(s.name, s.text, s.diff()) for s in other.stages] == [(s.name, s.text, s.diff()) for s in clean.stages]


def test_a_log_cut_off_anywhere_blames_no_pass_for_it(opened):
    first = after("one", module(function("f", "x"), function("g", "x")) + "\n")
    log = first + after("two", function("f", "x", "y")) + after("three", module(function("f", "x", "x")) + "\n")
    for end in range(len(first), len(log)):
        trace = opened(log[:end])
        assert trace.find(r"my\.x") == []
        assert trace._repr_html_() and trace.stages[-1].text
    assert names(opened(gzip.compress(log.encode())[:-8]).stages) == ["one", "two", "three"]


def test_a_stage_that_is_cut_off_says_so(shown):
    Path("a.log").write_text(after("one", module(function("f", "x"))) + after("two", function("f", "x"))[:-4])
    said = shown(":open a.log\n:step\n:lower")
    assert "the log is cut off in its last dump" in said and "error: the dump of `two` is cut off" in said


@pytest.mark.parametrize("seed", range(8))
def test_interleaved_dumps_give_the_states_that_were_simulated(opened, seed):
    chance = random.Random(seed)
    state = {f"{outer}{at}": ["x"] for outer in "ab" for at in range(3)}

    def inner(outer):
        return module(*(function(name, *state[name]) for name in state if name[0] == outer))

    def unit(outer):
        return module(f"builtin.{inner(outer)}", head=f"my.unit @{outer}")

    def whole():
        return module(function("top"), unit("a"), unit("b")) + "\n"

    log, states = [after("p0", whole())], [whole()]
    for number in range(1, 40):
        name = chance.choice(list(state))
        state[name] = chance.choice([state[name], [*state[name], "x"], [*state[name][1:], "y"]])
        log.append(
            after(
                f"p{number}",
                chance.choice([*[function(name, *state[name])] * 3, inner(name[0]), unit(name[0]), whole()]),
            )
        )
        states.append(whole())
    trace = opened(re.sub("\n+", "\n", "".join(log)) if seed % 2 else "".join(log))
    for at in chance.sample(range(40), 40):
        assert trace.stages[at].text == states[at]
        assert bool(trace.stages[at].diff()) == (at > 0 and states[at] != states[at - 1])
    changes = [f"p{at}" for at in range(1, 40) if states[at].count("my.x") != states[at - 1].count("my.x")]
    assert names(trace.find(r"my\.x")) == changes


def test_a_function_whose_name_two_modules_have_is_shown_alone(opened, refusal):
    twins = module(module(function("f", "a", "b"), head="module @m"), module(function("f", "c", "d"), head="module @n"))
    trace = opened(after("one", twins + "\n") + after("two", function("f", "c", "d", "new")))
    assert trace.stages[1].text == function("f", "c", "d", "new") + "\n"
    assert re.findall(r"(?m)^[+-].*", trace.stages[1].diff()) == ["+   my.new"]
    assert "last state is not certain" in refusal(":load a.log")


def test_without_a_module_a_function_is_compared_with_its_own_last_dump(opened):
    steps = [("one", "f", "x"), ("one", "g", "y"), ("two", "f", "x"), ("two", "g", "x")]
    trace = opened("".join(after(name, function(symbol, op)) for name, symbol, op in steps))
    assert trace.find(r"my\.x") == [trace.stages[3]]
    assert trace.stages[2].diff() == "" and "@g" not in trace.stages[2].text


def test_the_stages_of_a_log_run_and_lower(opened):
    log = compiled(PIPELINE, AFTER).stderr
    data = np.float32([1, 2, 3, 4])
    assert opened(log).bisect(data) is None
    head, _, tail = log.rpartition("arith.subf")
    broken = opened(f"{head}arith.addf{tail}")
    assert broken.bisect(data) is broken.stages[-1]
    assert "llvm.func @main" in broken.stages[2].lower().stages[-1].text


def test_bisecting_a_log_passes_over_a_dump_that_is_cut_off(shown):
    Path("a.log").write_text(compiled(PIPELINE, AFTER).stderr.rstrip()[:-30])
    said = shown(":open a.log\n:bisect (np.float32([1, 2, 3, 4]))")
    assert "differs from the input" in said and "`inline` is cut off" in said and "error" not in said


def test_a_pass_run_on_a_dump_is_not_blamed_for_how_the_log_printed_it(opened):
    trace = opened(compiled(NESTED, AFTER).stderr).stages[-1].apply("cse")
    assert trace.stages[-1].diff() == "" and trace.find("affine_map") == []


def test_a_pasted_log_that_cannot_be_parsed_still_opens(shown):
    said = shown(after("one", function("f", "x")) + after("two", function("f", "y")))
    assert "cannot define the log's last state" in said and "`:open` shows it as text" in said
    assert "2 stages, from 2 passes" in shown(":open")


def test_a_stage_that_cannot_be_parsed_is_text(shown, session):
    Path("a.log").write_text(after("one", module(function("f", "x"))) + after("two", function("f", "x<b>")))
    assert "+   my.x<b>" in shown(":open a.log\n:step\n:export a.html\n:export a.mlir")
    assert "&lt;" in Path("a.html").read_text() and "<b>" not in Path("a.html").read_text()
    assert "builtin.module(my.func(two))" in Path("a.mlir").read_text()
    assert "this is the dump of `two`, which stays text\n a.log:8" in shown(":lower")


def test_stages_that_changed_nothing_fold_away(shown):
    ops = ["x", "x", "x", "y", "y", "z"]
    Path("a.log").write_text("".join(after(f"p{at}", function("f", op)) for at, op in enumerate(ops)))
    listed = shown(":open a.log")
    assert re.findall(r"p\d", listed) == ["p0", "p3", "p5"] and "3 stages changed nothing" in listed
    assert [shown(line).split()[1] for line in (":step", ":step", ":back", ":step 4")] == ["p3", "p5", "p3", "p4"]
    assert len(re.findall(r"p\d", shown(":trace all"))) == 6


def test_a_failed_pass_is_shown_with_the_compilers_message(shown):
    Path("a.log").write_text(compiled("torch-verify-tosa-backend-contract", "--mlir-print-ir-after-failure").stderr)
    said = shown(":open a.log")
    assert "error: `torch-verify-tosa-backend-contract` failed" in said and "failed to legalize" in said


def test_origins_come_from_the_locations_in_the_log(opened):
    stage = opened(compiled(NESTED, AFTER, "--mlir-print-debuginfo").stderr).stages[-1]
    places = {re.findall(r"\w+\.\w+|$", text)[0]: found for text, found in stage.origins()}
    assert (places["arith.addf"], places["linalg.generic"]) == ((("<stdin>", 6),), (("<stdin>", 3),))


def test_a_trace_outlives_its_file_and_the_sessions_edits(shown):
    Path("a.log").write_text(after("one", function("f", "x")))
    shown(":open a.log\n%x = arith.constant 1")
    Path("a.log").write_text("another run")
    assert "my.x" in shown(":stage")


def test_opening_holds_no_dump_in_memory(session):
    Path("a.log").write_text(after("one", module(function("f", "x " + "0" * (8 << 20)))) * 3)
    tracemalloc.start()
    trace = session.open("a.log")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(trace.stages) == 3 and peak < 8 << 20


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.log", b"ninja: no work to do.\n", "--mlir-print-ir-after-all 2> FILE"),
        ("a.mlir", b"func.func private @f()", "`:load a.mlir` defines its IR"),
        ("a.gz", b"\x1f\x8b" + b"x" * 30, "cannot unpack `a.gz`"),
        ("b.log", None, "there is no file `b.log`"),
        (".", None, "holds no IR dump"),
    ],
)
def test_what_is_no_log_is_refused(refusal, name, content, message):
    if content:
        Path(name).write_bytes(content)
    assert message in refusal(f":open {name}")


@pytest.mark.parametrize("way", ["paste", "load"])
@pytest.mark.parametrize("pipeline", [NESTED, "func.func(cse,canonicalize)"])
def test_a_log_that_is_pasted_or_loaded_defines_its_last_state(session, shown, way, pipeline):
    log = "$ ninja check\n" + compiled(pipeline, AFTER).stderr.replace("// -----//", NOISE + "// -----//")
    Path("a.log").write_text(log)
    said = shown(f"{log if way == 'paste' else ':load a.log'}\nlater = 1")
    assert "`:open` shows the rest" in said and session.namespace["later"] == 1
    assert session.text("@main").count("arith.mulf") == 1 and "@twice" in session
    assert "cse @main" in shown(":open")
    session.undo()
    assert "@main" not in session


def test_single_dumps_among_python_stay_plain_mlir(session):
    cell = after("a", "func.func private @f()") + "between = 1\n" + after("a", "func.func private @g()")
    session.execute(cell + f'text = """\n{cell}"""')
    assert "@f" in session and "@g" in session and session.namespace["text"] == f"\n{cell}"


def reproducer(pipeline, resources=""):
    entry = f'mlir_reproducer: {{\n pipeline: "builtin.module({pipeline})",\n verify_each: true\n }}'
    Path("r.mlir").write_text(f"{PROGRAM}\n{{-#\n  {resources}external_resources: {{\n {entry}\n  }}\n#-}}\n")
    return "r.mlir"


@pytest.mark.parametrize("resources", ["", 'dialect_resources: { builtin: { blob: "0x0400000001000000" } },\n'])
def test_a_reproducer_is_run_as_a_trace(session, resources):
    trace = session.open(reproducer(PIPELINE, resources))
    assert names(trace.stages) == ["input", "symbol-dce", "cse", "inline"]
    assert names(trace.find("func.func")) == ["symbol-dce"] and "@main" not in session


@pytest.mark.parametrize(
    ("step", "stages", "message"),
    [
        ("transform-interpreter", 2, "__transform_main"),
        ("no-such-pass", 1, "no-such-pass"),
        ("gpu-module-to-binary{toolkit=here}", 2, "was not run, as its options name a file"),
    ],
)
def test_a_reproducer_opens_as_far_as_it_runs(session, step, stages, message):
    with pytest.warns(UserWarning, match=message):
        assert len(session.open(reproducer(f"cse,{step}")).stages) == stages


def test_find_works_on_any_trace(gap, shown):
    trace = gap.lower("@gap")
    made, removed = trace.find(r"scf\.for\b")
    assert (made.name, removed.name) == ("convert-linalg-to-loops", "convert-scf-to-cf")
    shown(":lower @gap")
    assert "first made by `convert-linalg-to-loops`" in shown(r":find scf\.forx?")
    assert "there from stage 0; the last is removed by" in shown(r":find absf %\w+ : tensor<")
    assert shown(r":find nothing\(") == r"no stage has a match for `nothing\(`"
    with pytest.raises(imlir.Error, match="is not a regular expression"):
        trace.find("(")


def test_imlir_open_runs_piped_commands_on_the_log():
    Path("a b.log").write_text(after("one", function("f", "x")) + after("two", function("f", "y")))
    command = [sys.executable, "-m", "imlir_repl", "open", "a b.log"]
    done = subprocess.run(command, input=":find my.y", capture_output=True, text=True, check=True)
    assert "first made by `two` (stage 1)" in done.stdout
