"""MLIR text without MLIR: tokens, types, the generic form, and pass pipelines."""
