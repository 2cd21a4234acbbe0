"""The tuned path for the CPU. `plan.py` has the order of its passes."""

# The passes make functions whose names start with these.
KERNEL = "imlir.kernel"
TASK = "imlir.task"
"""Its first two arguments are a range of independent steps."""
SCRATCH = "imlir.scratch"
"""It allocates a buffer that is about to be overwritten."""
RESULT = "imlir.result"
"""The same, for a buffer that the outermost function returns."""

PASSES: dict[str, tuple[str, str]] = {
    "fast-inline": ("fast.inlining", "inlines functions on tensors, so that fusion sees across calls"),
    "fast-fuse": ("fast.fusion", "fuses elementwise ops on tensors into their users"),
    "fast-outline-kernels": ("fast.kernels", "moves each group of linalg ops that is to be tuned into a function"),
    "fast-allocate": ("fast.allocations", "sets apart the buffers that a kernel overwrites, which need no zeroing"),
    "fast-pack-products": ("fast.packing", "turns matmuls and convolutions into packed, register-tiled loops"),
    "fast-tile": ("fast.tiling", "runs a kernel's ops together on tiles that fit in the cache"),
    "fast-vectorize": ("fast.vectorizing", "tiles each op to the processor's vectors, and vectorizes it"),
    "fast-partial-sums": ("fast.reductions", "keeps a vector of partial results, and reduces it after the loop"),
    "fast-approximate-math": ("fast.approximations", "spells exp, log, tanh and erf as polynomials"),
    "fast-outline-tasks": ("fast.tasks", "makes each parallel loop a function of a range, for threads to share"),
}
"""Each pass's module and summary."""
