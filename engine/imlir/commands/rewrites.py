"""To be written."""

from imlir.commands.table import Request
from imlir.views.view import View


def step_into(request: Request) -> View:
    raise NotImplementedError
