"""`imlir --resume`, at the real prompt."""

import signal

LEAVE = "get_ipython().events.register('post_run_cell', lambda result: os._exit(0))\npass"


def test_a_killed_session_is_resumed(open_terminal, endless_loop):
    first = open_terminal()
    first.run("%a = arith.constant 6 : i32\ndata = [1]")
    first.run("func.func @div(%x: i32) {\n  %q = arith.divsi %x, %x\n  return %q\n}")
    first.run("k = 2")
    first.run("import os\ndef f(x, by=k): return x * by")
    first.run("k = 10")
    first.run("if child := os.fork():\n  os.waitpid(child, 0)\nelse:\n  k = -1\n  " + LEAVE)
    first.paste(endless_loop)
    first.type("\r")
    first.wait_until(lambda: "spinning" in first.lines)
    first.child.kill(signal.SIGKILL)
    first.child.wait()

    second = open_terminal(arguments=["--resume"])
    assert "resumed 1 symbol and 1 value" in second.text
    assert "not restored: the Python variable `data`" in second.text
    assert "not restored: what In[7] did, as it was still running" in second.text
    assert "%b : i32 = 36" in second.run("%b = arith.muli %a, %a")
    second.child.close(force=True)

    third = open_terminal(arguments=["--resume"])
    assert "In[2]:2 | %q = arith.divsi %x, %x" in third.run(":run @div(0)")
    assert "%b : i32 = 36" in third.run("%b")
    assert "(6, 10)" in third.run("f(3), k")


def test_a_state_folder_that_cannot_be_written(open_terminal, tmp_path):
    (tmp_path / "file").touch()
    terminal = open_terminal(XDG_STATE_HOME=str(tmp_path / "file" / "state"))
    assert "warning: cannot write" in terminal.text and "help: set `XDG_STATE_HOME`" in terminal.text
    assert "%a : i32 = 6" in terminal.run("%a = arith.constant 6 : i32")
    assert "Traceback" not in terminal.text
