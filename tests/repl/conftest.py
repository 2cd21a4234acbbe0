"""A real terminal with the REPL in it."""

import contextlib
import os
import sys
import time

import pexpect
import pyte
import pytest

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
