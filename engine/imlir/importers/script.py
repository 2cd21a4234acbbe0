"""An `.imlir` script, which is run."""

from imlir.importers.source import Source


def load(source: Source) -> None:
    assert source.path and isinstance(source.content, str)
    source.run_script(source.path, source.content)
