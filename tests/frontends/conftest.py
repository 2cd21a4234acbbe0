"""A real terminal with the REPL in it, and real kernels."""

import contextlib
import os
import sys
import time

import pexpect
import pyte
import pytest
from jupyter_client.manager import start_new_kernel

from imlir.completion import Assistant

PATIENCE = 60


class Terminal:
    """The REPL on a pseudo-terminal, with an emulator that keeps the screen."""

    def __init__(self, folder, rows=30, columns=100, arguments=(), **variables):
        inherited = {name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "COLUMNS", "LINES")}
        environment = inherited | {"TERM": "xterm-256color", "XDG_STATE_HOME": str(folder), **variables}
        self.child = pexpect.spawn(
            sys.executable, ["-m", "imlir_repl", *arguments], cwd=folder, env=environment, dimensions=(rows, columns)
        )
        self.child.delaybeforesend = None
        self.screen = pyte.Screen(columns, rows)
        # The prompt asks where the cursor is, and draws its toolbar only once it is told.
        self.screen.write_process_input = self.child.send
        self.stream = pyte.ByteStream(self.screen)
        self.wait_for_prompt()

    @property
    def lines(self):
        return [line.rstrip() for line in self.screen.display]

    @property
    def text(self):
        return "\n".join(self.lines).strip()

    @property
    def typed(self):
        """The cursor's line, up to the cursor."""
        return self.screen.display[self.screen.cursor.y][: self.screen.cursor.x]

    def wait_until(self, holds):
        deadline = time.monotonic() + PATIENCE
        while not holds():
            assert time.monotonic() < deadline, f"the screen stayed at:\n{self.text}"
            with contextlib.suppress(pexpect.TIMEOUT):
                self.stream.feed(self.child.read_nonblocking(1 << 16, timeout=0.05))

    def wait_for(self, text):
        self.wait_until(lambda: text in self.text)

    def wait_for_prompt(self):
        self.wait_until(lambda: self.typed.endswith("]: ") and "Tab completes" in self.lines[-1])

    def type(self, keys):
        self.child.send(keys)

    def paste(self, text):
        self.type(f"\x1b[200~{text}\x1b[201~")

    def run(self, cell):
        """Enter a cell, and return the screen once the next prompt is up."""
        prompt = self.typed
        self.paste(cell)
        self.type("\r")
        self.wait_until(lambda: self.typed.startswith("In [") and not self.typed.startswith(prompt))
        self.wait_for_prompt()
        return self.text

    def clear(self):
        """Drop what is typed, and empty the session and the screen."""
        self.type("\x07\x03\x0c")
        self.wait_until(lambda: self.screen.cursor.y == 0)
        self.wait_for_prompt()
        self.run(":reset")

    def cell_at(self, text):
        """The character, with its colours, at which `text` last starts."""
        row = max(at for at, line in enumerate(self.lines[:-1]) if text in line)
        return self.screen.buffer[row][self.lines[row].index(text)]


@pytest.fixture(scope="session")
def shared_terminal(tmp_path_factory):
    terminal = Terminal(tmp_path_factory.mktemp("terminal"), PAGER="sed -n '1s/^/paged: /p'")
    yield terminal
    terminal.child.close(force=True)


@pytest.fixture
def terminal(shared_terminal):
    shared_terminal.clear()
    return shared_terminal


@pytest.fixture
def open_terminal(tmp_path):
    with contextlib.ExitStack() as stack:

        def start(**options):
            terminal = Terminal(tmp_path, **options)
            stack.callback(terminal.child.close, force=True)
            return terminal

        yield start


class Kernel:
    def __init__(self, name, folder):
        environment = os.environ | {"IPYTHONDIR": str(folder)}
        self.manager, self.client = start_new_kernel(kernel_name=name, cwd=folder, env=environment)

    def run(self, cell, on_output=lambda output: None):
        """The reply, and the outputs. Each output has its message's type under `kind`."""
        outputs = []

        def collect(message):
            if message["msg_type"] not in ("status", "execute_input"):
                outputs.append({"kind": message["msg_type"], **message["content"]})
                on_output(outputs[-1])

        reply = self.client.execute_interactive(cell, output_hook=collect, timeout=PATIENCE, stop_on_error=False)
        return reply["content"], outputs

    def shown(self, cell, form="text/plain"):
        reply, outputs = self.run(cell)
        assert reply["status"] == "ok", reply
        lasting = [output for output in outputs if not output.get("transient")]
        return "".join(output.get("text") or f"{output['data'].get(form, '')}\n" for output in lasting).strip()

    def ask(self, request, *arguments):
        return getattr(self.client, request)(*arguments, reply=True, timeout=PATIENCE)["content"]

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel()


@pytest.fixture(scope="session")
def shared_kernel(tmp_path_factory):
    with contextlib.closing(Kernel("imlir", tmp_path_factory.mktemp("kernel"))) as kernel:
        yield kernel


@pytest.fixture
def kernel(shared_kernel):
    shared_kernel.run(":reset")
    return shared_kernel


@pytest.fixture
def python_kernel(tmp_path):
    with contextlib.closing(Kernel("python3", tmp_path)) as kernel:
        yield kernel


@pytest.fixture(scope="session")
def shared_assistant(shared_session):
    with contextlib.closing(Assistant(shared_session)) as assistant:
        yield assistant


@pytest.fixture
def assistant(session, shared_assistant):
    shared_assistant.forget()
    return shared_assistant


@pytest.fixture
def endless_loop():
    """A cell that prints, and then never ends."""
    return """func.func @spin() {
  %yes = arith.constant true
  vector.print str "spinning\\n"
  scf.while : () -> () {
    scf.condition(%yes)
  } do {
    %tick = func.call @rtclock() : () -> f64
    scf.yield
  }
  return
}
func.func private @rtclock() -> f64
:run @spin()"""


@pytest.fixture
def crash():
    """A cell that reads through a null pointer."""
    return """func.func @wild(%address: i64) -> i32 {
  %p = llvm.inttoptr %address : i64 to !llvm.ptr
  %x = llvm.load volatile %p : !llvm.ptr -> i32
  return %x : i32
}
:run @wild(0)"""
