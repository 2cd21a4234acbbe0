import contextlib

import pytest

from imlir.completion import Assistant
from imlir.session.session import interpreter_of


@pytest.fixture(scope="session")
def shared_assistant(shared_session):
    with contextlib.closing(Assistant(interpreter_of(shared_session).core)) as assistant:
        yield assistant


@pytest.fixture
def assistant(session, shared_assistant):
    shared_assistant.forget()
    return shared_assistant
