"""From statements to verified ops, which the session keeps in MLIR's generic form."""
