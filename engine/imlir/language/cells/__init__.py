"""Which lines of a cell are MLIR, and the Python that the cell becomes."""
