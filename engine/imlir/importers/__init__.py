"""Turn files and other tools' objects into IR. One module for each."""

__all__ = ["jax"]
