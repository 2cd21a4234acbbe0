"""The session's handle on the worker: start it, send it requests, and replace it when it dies. Also the user's tool."""

__all__ = ["deadline", "process", "progress", "tool"]
