"""Help while typing, for any front end. None of it changes the session, and all of it accepts any text."""

from imlir.completion.assistant import Assistant
from imlir.completion.choices import Completions
from imlir.completion.cursor import INDENT, open_indent

__all__ = ["INDENT", "Assistant", "Completions", "open_indent", "vocabulary"]
