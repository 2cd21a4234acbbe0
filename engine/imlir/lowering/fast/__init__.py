"""The tuned path for the CPU."""

PASSES: dict[str, tuple[str, str]] = {}
"""Each pass's module and summary."""
