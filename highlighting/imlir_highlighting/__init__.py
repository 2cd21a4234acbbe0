"""Pygments lexers for MLIR, and for cells that mix it with Python."""

from imlir_highlighting.lexers import ImlirLexer, MlirLexer

__all__ = ["ImlirLexer", "MlirLexer"]
