"""`Session`: the public API, running cells, saved scripts and the journal."""

__all__ = ["interpreter", "journal", "session"]
