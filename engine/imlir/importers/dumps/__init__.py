"""Read what `--mlir-print-ir-*` writes: where the dumps are, and the IR at each."""
