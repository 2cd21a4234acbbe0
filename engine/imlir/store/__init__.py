"""What a session holds: definitions as text, changed in transactions; settings; the source of cells."""

__all__ = ["definitions", "linking", "settings", "sources", "store"]
