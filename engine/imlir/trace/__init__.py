"""Traces and their stages: diffs, origins, bisecting and reducing."""

__all__ = ["bisect", "diff", "emit", "keep", "outcomes", "reduce", "snapshots", "stages", "suggest", "views"]
