"""Lowering for a GPU, and for its emulation."""

PASSES: dict[str, tuple[str, str]] = {
    "emulate-gpu": ("gpu.emulation", "turns kernels into functions that the CPU calls once for each thread"),
    "expand-gpu-collectives": ("gpu.collectives", "spells reductions over threads with shuffles and workgroup memory"),
    "gpu-buffers-to-memref": ("gpu.host_ops", "spells a GPU's allocations and copies in memref and linalg"),
    "linalg-to-gpu-loops": ("gpu.linalg_loops", "turns each linalg op into a parallel loop over its result"),
    "map-loops-to-gpu": ("gpu.mapping", "spreads parallel loops over blocks and threads, for coalesced accesses"),
    "privatize-callees": ("gpu.callees", "marks the functions that others call, which need no kernels of their own"),
    "wrap-serial-code": ("gpu.serial", "gives one thread the work that is in no parallel loop"),
}
"""Each pass's module and summary."""
