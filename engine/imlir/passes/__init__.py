"""The session's own passes and lowering rules, and running a pipeline in the worker."""

__all__ = ["manager", "python", "tool", "transform"]
