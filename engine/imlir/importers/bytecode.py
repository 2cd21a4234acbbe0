"""A file of MLIR bytecode, as one unit."""

from imlir.importers.source import Source
from imlir.shared.errors import Span, pointing_at


def load(source: Source) -> None:
    assert isinstance(source.content, bytes)
    with source.core.building(), pointing_at(Span(str(source.path), 1)):
        source.core.builder.committer.file(source.content)
