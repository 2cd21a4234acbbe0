"""A log of IR dumps, of which the last state is defined."""

from dataclasses import replace

from imlir.core.core import Core
from imlir.importers import text
from imlir.importers.dumps.index import Log
from imlir.importers.dumps.replay import Replay
from imlir.importers.source import Source
from imlir.shared.errors import Error, counted


def load(source: Source) -> None:
    assert source.path
    source.add_log(Log.at(source.path))


def add(core: Core, log: Log) -> str:
    """As one unit. Returns a remark for the user."""
    if not log.dumps:
        raise Error(f"`{log.source}` holds no IR dump")
    what = f"a log of {counted(len(log.dumps), 'dump')}"
    as_text = f"this is {what}; `:open` shows it as text"
    state, is_guess = Replay(log).last_state()
    if not state:
        raise Error("the log is cut off before the end of its first dump", help=as_text)
    if is_guess:
        raise Error("the log's last state is not certain, as several of its ops have one name", help=as_text)
    try:
        with core.building():
            text.add(core, state, f"{log.source} (last state)")
    except Error as error:
        message = f"cannot define the log's last state: {error.diagnostic.message}"
        advice = f"{as_text}, and `:set opt PATH` names the tool that knows its dialects"
        error.diagnostic = replace(error.diagnostic, message=message, help=advice)
        raise
    return f"this is the last state of {what}; `:open` shows the rest"
