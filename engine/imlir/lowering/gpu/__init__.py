"""Lowering for a GPU, and for its emulation."""

PASSES: dict[str, tuple[str, str]] = {}
"""Each pass's module and summary."""
