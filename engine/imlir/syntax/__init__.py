"""Pure text handling: which language a line is in, MLIR's tokens, and the Python that a cell becomes."""
