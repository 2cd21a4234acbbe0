"""What the planner knows. It takes the first row that has something to remove and waits for no other row."""

from __future__ import annotations

from dataclasses import dataclass

from imlir.errors import Error, did_you_mean

LEVELS = ("linalg", "memref", "loops", "cf", "llvm")


@dataclass(frozen=True)
class Rule:
    pipeline: str
    """A pass, with its options."""
    removes: tuple[str, ...]
    """Op names, which may hold `*`. One that starts with `-` is an exception."""
    level: str
    """The first of `LEVELS` at which those ops must be gone."""
    why: str
    after: tuple[str, ...] = ()
    """Passes that must come first, where they have work."""
    where: str | None = None
    """A regular expression that the op's line in the generic form must hold, as a rule for a type has."""

    @property
    def name(self) -> str:
        return self.pipeline.partition("{")[0]


def check_level(level: str) -> None:
    if level not in LEVELS:
        raise Error(
            f"unknown level `{level}`", help=did_you_mean(level, LEVELS) or f"the levels are {', '.join(LEVELS)}"
        )


# In `dense<...> : tensor<...>` it is an attribute's type, which outlives bufferization.
TENSOR = r"(?<!> : )tensor<"
_SPARSE = r"#sparse_tensor\.encoding"
_SMALL_FLOAT = r"[(< x]f[468]E\d\w*[^\n]*$"
SMALL_FLOATS = "f8E3M4,f8E4M3,f8E4M3FN,f8E4M3FNUZ,f8E4M3B11FNUZ,f8E5M2,f8E5M2FNUZ,f6E2M3FN,f6E3M2FN,f4E2M1FN,f8E8M0FNU"
FOR_XLA = "sort scatter fft cholesky triangular_solve rng rng_bit_generator batch_norm_* select_and_scatter custom_call"
_TOSA_NAMED = "*conv2d conv3d matmul *pool2d* transpose"
_ROWS: list[Rule] = []


def _row(level: str, pipeline: str, removes: str, why: str, after: str = "", where: str | None = None) -> None:
    _ROWS.append(Rule(pipeline, tuple(removes.split()), level, why, tuple(after.split()), where))


def _of(dialect: str, names: str) -> str:
    return " ".join(f"{dialect}.{name}" for name in names.split())


# fmt: off
_row("linalg", "chlo-legalize-to-stablehlo", "chlo.*", "spells broadcasting and special functions in StableHLO")
_row("linalg", "stablehlo-legalize-composite-to-call", "stablehlo.composite", "calls the decomposition of each composite")
_row("linalg", "stablehlo-legalize-deprecated-ops", _of("stablehlo", "create_token unary_einsum cross-replica-sum"),
     "rewrites deprecated StableHLO ops")
_row("linalg", "stablehlo-control-flow-to-scf", _of("stablehlo", "while if case optimization_barrier"),
     "turns StableHLO's loops and branches into scf")
_row("linalg", "stablehlo-outline-for-xla", _of("stablehlo", FOR_XLA), "hands XLA the ops that have no lowering to linalg",
     after="chlo-legalize-to-stablehlo")
_row("linalg", "stablehlo-legalize-to-linalg", "stablehlo.*", "turns StableHLO into linalg on tensors",
     after="chlo-legalize-to-stablehlo stablehlo-control-flow-to-scf stablehlo-outline-for-xla")
_row("linalg", "stablehlo-convert-to-signless", "builtin.unrealized_conversion_cast",
     "drops signedness from types, now that the ops carry it", after="stablehlo-legalize-to-linalg", where=r"x?[su]i\d+>")
_row("linalg", "tosa-to-scf", _of("tosa", "cond_if while_loop scatter"), "turns TOSA's control flow into scf")
_row("linalg", "tosa-to-mlprogram", "tosa.variable*", "turns TOSA's variables into globals")
_row("linalg", "tosa-infer-shapes", "tosa.*", "gives ranks to TOSA's results", where=r"-> tensor<\*x")
_row("linalg", "tosa-optional-decompositions", "tosa.transpose_conv2d", "spells a transposed convolution as a plain one")
_row("linalg", "tosa-to-linalg-named", _of("tosa", _TOSA_NAMED), "turns convolutions, pools and matmuls into named linalg ops",
     after="tosa-optional-decompositions")
_row("linalg", "tosa-to-linalg", "tosa.* " + _of("-tosa", "const const_shape apply_scale reshape slice pad concat"),
     "turns TOSA's elementwise ops and reductions into linalg", after="tosa-to-scf tosa-to-linalg-named")
_row("linalg", "tosa-to-tensor", _of("tosa", "reshape slice pad concat"), "turns TOSA's data movement into tensor ops")
_row("linalg", "tosa-to-arith{include-apply-rescale}", _of("tosa", "const apply_scale"), "turns TOSA's constants into arith",
     after="tosa-to-linalg tosa-to-tensor")
_row("linalg", "convert-shape-constraints", "shape.cstr_*", "turns shape constraints into assertions")
_row("linalg", "canonicalize", "shape.assuming* shape.const_witness tosa.const_shape", "drops what is no longer needed",
     after="convert-shape-constraints tosa-to-tensor")
_row("linalg", "shape-to-shape-lowering", "shape.num_elements", "spells a count of elements as a reduction")
_row("linalg", "convert-shape-to-std", "shape.*", "computes shapes with arith, tensor and scf", after="convert-shape-constraints")
_row("linalg", "convert-elementwise-to-linalg", "arith.* math.* -arith.constant", "turns arithmetic on tensors into linalg.generic",
     where=rf"-> \(?{TENSOR}")

_row("memref", "decompose-softmax", "linalg.softmax", "spells softmax as reductions and elementwise ops")
_row("memref", "lower-pack-unpack", "linalg.pack linalg.unpack", "spells packing as padding, reshaping and transposing")
_row("memref", "linalg-generalize-named-ops", "linalg.* -linalg.generic -linalg.yield -linalg.index -linalg.fill",
     "gives the sparsifier the linalg.generic that it reads", where=rf"\}}\) : .*{_SPARSE}")
_row("memref", "sparsification-and-bufferization", "*", "generates loops over stored entries, and gives tensors buffers",
     after="convert-elementwise-to-linalg linalg-generalize-named-ops", where=_SPARSE)
_row("memref", "sparse-buffer-rewrite", "sparse_tensor.push_back sparse_tensor.sort", "spells sorting and appending as loops")
_row("memref", "sparse-storage-specifier-to-llvm", "sparse_tensor.storage_specifier.*", "keeps a sparse tensor's sizes in a struct",
     after="sparsification-and-bufferization")
_row("memref", "one-shot-bufferize{bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map "
     "allow-return-allocs-from-loops}", "*", "gives each tensor a buffer, reusing one where it can",
     after="convert-elementwise-to-linalg decompose-softmax lower-pack-unpack", where=TENSOR)
_row("memref", "convert-bufferization-to-memref", "bufferization.clone bufferization.dealloc", "spells clones and deallocations in memref",
     after="one-shot-bufferize")

_row("loops", "convert-linalg-to-loops", "linalg.*", "turns each linalg op into a nest of scf.for", after="one-shot-bufferize")
_row("loops", "scf-forall-to-for", "scf.forall", "runs a parallel loop as an ordinary one", after="one-shot-bufferize")

_row("cf", "lower-vector-mask", "vector.mask", "moves masks into the ops that they cover")
_row("cf", "lower-vector-multi-reduction", "vector.multi_reduction", "reduces one dimension at a time")
_row("cf", "convert-vector-to-scf", "vector.transfer_* vector.print", "loops over the outer dimensions of transfers and prints",
     after="lower-vector-mask", where=r"\((?:.*, )?vector<|-> vector<")
_row("cf", "async-func-to-async-runtime", "async.func async.call", "turns async functions into coroutines")
_row("cf", "async-to-async-runtime", "async.* -async.runtime.* -async.coro.*", "turns async regions into coroutines",
     after="async-func-to-async-runtime")
_row("cf", "expand-realloc", "memref.realloc", "spells a reallocation as allocate, copy and free")
_row("cf", "expand-strided-metadata", _of("memref", "subview expand_shape collapse_shape"), "computes the offsets and strides of views")
_row("cf", "affine-expand-index-ops", "affine.*linearize_index", "spells index conversions as arithmetic")
_row("cf", "lower-affine", "affine.*", "turns affine loops and maps into scf and arith", after="expand-strided-metadata")
_row("cf", "convert-scf-to-cf", "scf.*", "turns structured control flow into blocks and branches",
     after="convert-linalg-to-loops convert-vector-to-scf lower-affine")

_row("llvm", "convert-async-to-llvm", "async.*", "calls the async runtime", after="async-to-async-runtime convert-scf-to-cf")
_row("llvm", "convert-complex-to-standard", "complex.* " + _of("-complex", "create re im constant bitcast"),
     "spells complex arithmetic with real numbers")
_row("llvm", "math-extend-to-supported-types{extra-types=f16,bf16}", "math.*", "computes on small floats in f32", where=_SMALL_FLOAT)
_row("llvm", f"arith-emulate-unsupported-floats{{source-types={SMALL_FLOATS}}}",
     "arith.* " + _of("-arith", "constant extf truncf bitcast select"), "computes on small floats in f32", where=_SMALL_FLOAT)
_row("llvm", "expand-small-floats", "arith.extf arith.truncf", "converts small floats by table", where=_SMALL_FLOAT)
_row("llvm", "math-expand-ops{ops=clampf}", "math.clampf", "spells a clamp with minimum and maximum")
_row("llvm", "convert-math-to-funcs", "math.ipowi", "generates a function for integer powers")
_row("llvm", "convert-math-to-libm", _of("math", "erf erfc cbrt expm1 log1p acosh asinh atanh"),
     "calls the C library for functions that LLVM lacks or approximates", after="convert-complex-to-standard")
_row("llvm", "convert-math-to-llvm", "math.*", "turns math into LLVM's intrinsics", after="convert-math-to-libm")
_row("llvm", "arith-expand", _of("arith", "ceildiv?i floordivsi scaling_*"), "spells rounding divisions with plain ones")
_row("llvm", "memref-expand", "memref.reshape", "spells a reshape as a reinterpreting cast")
_row("llvm", "convert-vector-to-llvm", "vector.*", "turns vector ops into LLVM's", after="convert-vector-to-scf")
_row("llvm", "finalize-memref-to-llvm", "memref.*", "turns memrefs into pointers and descriptors", after="expand-strided-metadata")
_row("llvm", "convert-complex-to-llvm", "complex.*", "turns complex numbers into structs", after="convert-complex-to-standard")
_row("llvm", "convert-index-to-llvm", "index.*", "turns index arithmetic into LLVM's")
_row("llvm", "convert-arith-to-llvm", "arith.*", "turns arithmetic into LLVM's", after="arith-expand")
_row("llvm", "convert-ub-to-llvm", "ub.*", "turns poison into LLVM's")
_row("llvm", "convert-func-to-llvm", "func.*", "turns functions and calls into LLVM's", after="convert-scf-to-cf")
_row("llvm", "convert-cf-to-llvm", "cf.*", "turns branches into LLVM's", after="convert-func-to-llvm")
_row("llvm", "reconcile-unrealized-casts", "builtin.unrealized_conversion_cast", "cancels the casts between the conversions")
# fmt: on

RULES = tuple(_ROWS)
