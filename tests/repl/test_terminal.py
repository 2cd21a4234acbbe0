"""The real prompt, driven through a terminal."""

import pexpect

SQUARE = "func.func @square(%x: tensor<4xf32>) {\n  %y = arith.mulf %x, %x\n  return %y\n}"
UP, DOWN, RIGHT, PAGE_DOWN, SHIFT_TAB, CTRL_C, CTRL_R = (
    "\x1b[A",
    "\x1b[B",
    "\x1b[C",
    "\x1b[6~",
    "\x1b[Z",
    "\x03",
    "\x12",
)


def test_each_new_value_is_shown_with_its_type_and_contents(terminal):
    screen = terminal.run("x = np.arange(3, dtype=np.int8)\n%a = $x\n%b = arith.addi %a, %a")
    assert "%a : tensor<3xi8> = [0, 1, 2]\n%b : tensor<3xi8> = [0, 2, 4]   (type inferred)" in screen


def test_a_mistake_gets_its_own_line_and_no_traceback(terminal):
    number = terminal.typed.removeprefix("In [").removesuffix("]: ")
    screen = terminal.run("%sum = arith.constant 1 : i32\n%b = arith.addi %sun, %sum")
    assert f"error: undefined value `%sun`\n In[{number}]:2 | %b = arith.addi %sun, %sum" in screen
    assert "Traceback" not in screen


def test_a_python_traceback_quotes_the_cell_as_it_was_typed(terminal):
    screen = terminal.run("%a = arith.constant 0 : i32\n1 // int(%a)")
    assert "-> 2 1 // int(%a)" in screen
    assert "__imlir__" not in screen


def test_an_open_region_is_indented_and_its_brace_is_dedented(terminal):
    terminal.type("func.func @f(%x: f32) {\r")
    terminal.wait_until(lambda: terminal.typed.endswith("...:   "))
    terminal.type("return %x\r}")
    terminal.wait_until(lambda: terminal.typed.endswith("...: }"))
    terminal.type("\r")
    terminal.wait_for("\n@f : (f32) -> f32\n\nIn [")


def test_both_languages_are_coloured_as_they_are_typed(terminal):
    terminal.paste("while False: pass\n%a = arith.constant 1 : i32")
    terminal.wait_for("1 : i32")
    colours = [terminal.cell_at(text).fg for text in ("while", "%a", "arith", "i32")]
    assert colours == ["magenta", "0087ff", "green", "cyan"]


def test_the_matching_bracket_is_marked(terminal):
    terminal.type("%a = tensor.empty(%n)")
    terminal.wait_until(lambda: "(%n)" in terminal.text and terminal.cell_at("(%n)").bg != "default")


def test_the_toolbar_shows_the_type_or_the_mistake_and_defines_nothing(terminal):
    terminal.run("%a = arith.constant 1.0 : f32")
    terminal.type("%b = arith.cmpf olt, %a, %a")
    terminal.wait_until(lambda: terminal.lines[-1] == "%b : i1")
    terminal.type("x")
    terminal.wait_until(lambda: terminal.lines[-1].startswith("error: undefined value `%ax`"))
    terminal.type(CTRL_C)
    terminal.wait_for_prompt()
    assert "]: ['a']" in terminal.run("list(session.values())")


def test_tab_lists_ops_with_summaries_and_completes_one(terminal):
    terminal.type("%b = arith.mul\t")
    terminal.wait_until(lambda: any("arith.mulf" in line and "multiplies floats" in line for line in terminal.lines))
    terminal.type("\t")
    terminal.wait_until(lambda: terminal.typed.endswith("%b = arith.mulf"))


def test_shift_tab_describes_the_op_and_keeps_the_line(terminal):
    terminal.type(f"%b = math.sqrt {SHIFT_TAB}")
    terminal.wait_for("computes the square root")
    terminal.wait_until(lambda: terminal.typed.endswith("%b = math.sqrt "))


def test_history_is_searched(terminal):
    terminal.run("%needle = arith.constant 5 : i8")
    terminal.run("pass")
    terminal.type(f"{CTRL_R}needle")
    terminal.wait_for("search")
    terminal.type("\r")
    terminal.wait_until(lambda: terminal.text.count("]: %needle = arith.constant 5 : i8") == 2)


def test_a_pasted_file_is_one_cell(terminal):
    text = f"// A file.\r\n#m = affine_map<(i) -> (i)>\r\n\r\n\r\nmodule {{\r\n\r\n\r\n{SQUARE}\r\n}}\r\n"
    assert "\n@square : (tensor<4xf32>) -> tensor<4xf32>" in terminal.run(text)


def test_long_output_goes_to_the_pager(terminal):
    terminal.run("for i in range(80):\n    %c = arith.constant $i : i32\n\n")
    assert "paged: func.func @__session__" in terminal.run(":show")


def test_long_work_shows_progress_and_ctrl_c_stops_it(terminal, endless_loop):
    terminal.run("%kept = arith.constant 7 : i32")
    terminal.paste(endless_loop)
    terminal.type("\r")
    terminal.wait_until(
        lambda: "@spin" in terminal.screen.display[terminal.screen.cursor.y] and " ... " in terminal.text
    )
    terminal.type(CTRL_C)
    terminal.wait_for("error: interrupted while")
    terminal.wait_for_prompt()
    assert "\nspinning\n" in terminal.text
    assert " ... " not in terminal.text
    assert "%more : i32 = 14" in terminal.run("%more = arith.addi %kept, %kept")


def test_the_prompt_outlives_a_crash(terminal, crash):
    terminal.run("%kept = arith.constant 7 : i32")
    assert "error: the worker crashed (segmentation fault)" in terminal.run(crash)
    assert "%more : i32 = 14" in terminal.run("%more = arith.addi %kept, %kept")


def test_a_trace_is_walked_with_the_arrow_keys(terminal):
    terminal.run(f"{SQUARE}\n:lower @square to loops")
    terminal.type(":walk\r")
    terminal.wait_for(">  1 convert-elementwise")
    terminal.wait_for("│ -   %y = arith.mulf %x, %x : tensor<4xf32>")
    terminal.type(UP)
    terminal.wait_for(">  0 input")
    terminal.type(DOWN + DOWN + RIGHT)
    terminal.wait_for("[IR]")
    terminal.type(RIGHT)
    terminal.wait_for("]:2 |")
    terminal.type(PAGE_DOWN)
    terminal.wait_until(lambda: "line 1 of" not in terminal.text)
    terminal.type("q")
    terminal.wait_for_prompt()
    assert "\n> 2 " in terminal.run(":trace")


def test_a_narrow_window_without_colour_and_history_across_runs(open_terminal):
    terminal = open_terminal(columns=40, NO_COLOR="1")
    screen = terminal.run("%t = ${np.arange(100, 112)}")
    assert "%t : tensor<12xi64> =\n  [100, 101, 102, 103, 104, 105, 106,\n   107, 108, 109, 110, 111]" in screen
    assert "\n      one where it can\n" in terminal.run(f"{SQUARE}\n:lower @square to memref")
    terminal.type("%u = arith.addf %t, %t")
    terminal.wait_until(lambda: terminal.lines[-3].startswith("error:"))
    cells = [cell for row in terminal.screen.buffer.values() for cell in row.values()]
    assert {(cell.fg, cell.bg) for cell in cells} == {("default", "default")}
    terminal.type(CTRL_C)
    terminal.wait_for_prompt()
    terminal.type("\x04")
    terminal.child.expect(pexpect.EOF)
    assert terminal.child.wait() == 0

    again = open_terminal()
    again.type(UP)
    again.wait_for("In [1]: func.func @square")
