"""From IR to results: compiling, passing arrays, the runtime, and the order in which top-level ops run."""
