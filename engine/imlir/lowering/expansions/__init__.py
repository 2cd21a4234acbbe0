"""Passes that spell an op with others, where upstream's lowering of it is missing or wrong."""

PASSES = {
    "expand-buffer-ops": (
        "expansions.buffers",
        "spells scopes of stack memory and atomic products with ops that can be lowered",
    ),
    "expand-expm1": ("expansions.expm1", "spells expm1 with exp and log so that it stays exact near 0"),
    "expand-rounding-modes": ("expansions.rounding", "rounds as an op's rounding mode says, which LLVM would not"),
    "expand-scalar-ops": ("expansions.scalars", "spells tests of floats and casts of complex numbers with plain ops"),
    "expand-small-floats": ("expansions.small_floats", "converts to and from floats of 8 bits or fewer by table"),
    "expand-tensor-ops": ("expansions.tensors", "spells gathers, scatters and bit casts with ops that take buffers"),
    "expand-vector-contract": (
        "expansions.contractions",
        "spells a contraction that does not add as a product and a reduction",
    ),
    "expand-vector-ranks": ("expansions.vectors", "cuts into rows the ops that LLVM has only for one dimension"),
    "linalg-buffers-to-tensors": (
        "expansions.via_tensors",
        "gives tensors to the linalg ops that cannot be lowered on buffers",
    ),
    "round-once": ("expansions.round_once", "computes in f64 the ops that would be rounded more than once"),
    "stablehlo-expand-integer-power": ("expansions.hlo_powers", "takes all the bits of an integer exponent"),
    "stablehlo-widen-reductions": ("expansions.hlo_reductions", "accumulates sums and products of floats in more bits"),
    "stablehlo-match-xla": ("expansions.hlo", "makes products and conversions compute as they do in XLA"),
}
