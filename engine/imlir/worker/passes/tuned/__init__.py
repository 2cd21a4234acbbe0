"""The tuned path for the CPU. `../cpu_pipeline.py` has the order of its passes."""

# The passes make functions whose names start with these.
KERNEL = "imlir.kernel"
TASK = "imlir.task"
"""Its first two arguments are a range of independent steps."""
SCRATCH = "imlir.scratch"
"""It allocates a buffer that is about to be overwritten."""
RESULT = "imlir.result"
"""The same, for a buffer that the outermost function returns."""
