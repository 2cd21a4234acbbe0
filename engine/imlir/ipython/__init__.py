"""A session inside IPython: all that the terminal, the kernel and `%%mlir` have in common."""

__all__ = ["screens", "shell"]
