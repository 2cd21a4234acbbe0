"""Help while typing, for any front end. None of it changes the session, and all of it accepts any text."""

from imlir.assistance.assistant import Assistant
from imlir.assistance.choices import Completions
from imlir.assistance.place import INDENT, open_indent

__all__ = ["INDENT", "Assistant", "Completions", "open_indent"]
