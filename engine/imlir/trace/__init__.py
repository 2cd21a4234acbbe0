"""Traces and their stages: diffs, origins, bisecting and reducing."""

__all__ = ["dataflow", "emit", "listing", "outcomes", "reduce", "stages", "subject", "suggest", "views"]
