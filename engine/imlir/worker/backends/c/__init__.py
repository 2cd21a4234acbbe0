"""C source, through EmitC. The bindings have the dialect and its passes, but not its translation."""
