"""The session's handle on the worker: start it, send it requests, and replace it when it dies."""

__all__ = ["deadline", "process"]
