"""`imlir --resume`, at the real prompt."""

import signal


def test_a_killed_session_is_resumed(open_terminal, endless_loop):
    first = open_terminal()
    first.run("%a = arith.constant 6 : i32\ndata = [1]")
    first.run("func.func @div(%x: i32) {\n  %q = arith.divsi %x, %x\n  return %q\n}")
    first.paste(endless_loop)
    first.type("\r")
    first.wait_until(lambda: "spinning" in first.lines)
    first.child.kill(signal.SIGKILL)
    first.child.wait()

    second = open_terminal(arguments=["--resume"])
    assert "resumed 1 symbol and 1 value" in second.text
    assert "not restored: the Python variable `data`" in second.text
    assert "not restored: what In[3] did, as it was still running" in second.text
    assert "%b : i32 = 36" in second.run("%b = arith.muli %a, %a")
    second.child.close(force=True)

    third = open_terminal(arguments=["--resume"])
    assert "In[2]:2 | %q = arith.divsi %x, %x" in third.run(":run @div(0)")
    assert "%b : i32 = 36" in third.run("%b")
