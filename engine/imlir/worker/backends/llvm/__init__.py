"""For the back end `cpu`: LLVM's JIT, and the runtime that its code calls."""
