"""Syntax from older tutorials, and what has replaced it."""

from __future__ import annotations

import re

_ARITH = "addf addi subf subi mulf muli divf remf negf cmpf cmpi select constant index_cast sitofp uitofp fptosi fptoui"
_MATH = "absf atan atan2 copysign cos exp exp2 log log2 log10 log1p powf rsqrt sin sqrt tanh"
_MEMREF = "alloc alloca dealloc load store dim rank subview view atomic_rmw prefetch"

# Each key is a pattern for an op's name, a pass's name, or other text near an error. `\1` is its first group.
REPLACEMENTS = {
    # The `std` dialect, whose prefix was optional.
    r"(?:std\.|builtin\.)?func": "`func.func`",
    rf"(?:std\.)?({_ARITH.replace(' ', '|')}|trunci)": r"`arith.\1`",
    rf"(?:std\.)?({_MATH.replace(' ', '|')})": r"`math.\1`",
    rf"(?:std\.)?({_MEMREF.replace(' ', '|')})": r"`memref.\1`",
    r"(?:std\.)?(br|cond_br|switch|assert)": r"`cf.\1`",
    r"std\.(call|call_indirect|return)": r"`func.\1`",
    r"(?:std\.)?(and|or|xor)": r"`arith.\1i`",
    r"(?:std\.)?(div|rem)i_(s|u)(?:n?s?igned)": r"`arith.\1\2i`",
    r"(?:std\.)?shift_left": "`arith.shli`",
    r"(?:std\.)?shift_right_(s|u)(?:n?s?igned)": r"`arith.shr\1i`",
    r"(?:std\.)?sexti": "`arith.extsi`",
    r"(?:std\.)?zexti": "`arith.extui`",
    r"(?:std\.)?fp(ext|trunc)": r"`arith.\1f`",
    r"(?:std\.)?(ceil|floor)f": r"`math.\1`",
    r"(?:std\.)?extract_element": "`tensor.extract`",
    r"(?:std\.)?(memref|tensor)_(cast|from_elements|reshape)": r"`\1.\2`",
    r"(?:std\.)?subtensor": "`tensor.extract_slice`",
    r"(?:std\.)?subtensor_insert": "`tensor.insert_slice`",
    r"(?:std\.)?splat": "`tensor.splat` or `vector.broadcast`",
    r"(?:std\.)?global_memref": "`memref.global`",
    r"(?:std\.)?get_global_memref": "`memref.get_global`",
    r"loop\.(for|if|parallel|yield|reduce)": r"`scf.\1`",
    # Ops that were renamed or removed.
    r"arith\.(max|min)f": r"`arith.\1imumf`, or `arith.\1numf` to ignore NaN",
    r"math\.abs": "`math.absf` or `math.absi`",
    r"linalg\.init_tensor": "`tensor.empty() : tensor<...>`",
    r"linalg\.elemwise_(?:unary|binary)": "`linalg.elementwise`, or a named op such as `linalg.sub` or `linalg.exp`",
    r"linalg\.((?:batch_)?matmul)_transpose_[ab]": r"`linalg.\1` with `indexing_maps`",
    r"linalg\.(?:matmul_unsigned)": "`linalg.matmul {cast = #linalg.type_fn<cast_unsigned>}`",
    r"linalg\.indexed_generic": "`linalg.generic` with `linalg.index`",
    r"linalg\.pad_tensor": "`tensor.pad`",
    r"linalg\.tensor_(collapse|expand)_shape": r"`tensor.\1_shape`",
    r"tensor\.((?:un)?pack)": r"`linalg.\1`",
    r"scf\.foreach_thread": "`scf.forall`",
    r"vector\.splat": "`vector.broadcast %x : f32 to vector<4xf32>`",
    r"vector\.extractelement": "`vector.extract %v[%i] : f32 from vector<4xf32>`",
    r"vector\.insertelement": "`vector.insert %x, %v[%i] : f32 into vector<4xf32>`",
    r"vector\.(?:flat_transpose)": "`vector.transpose`",
    r"vector\.(?:matrix_multiply)": "`vector.contract`",
    r"(?:bufferization\.to_memref|memref\.buffer_cast|tensor_to_memref)": "`bufferization.to_buffer`",
    r"(?:memref\.)?tensor_load": "`bufferization.to_tensor`",
    r"(?:memref\.)?tensor_store": "`bufferization.materialize_in_destination`",
    r"llvm\.mlir\.null": "`llvm.mlir.zero`",
    r"sparse_tensor\.pointers": "`sparse_tensor.positions`",
    r"sparse_tensor\.indices": "`sparse_tensor.coordinates`",
    r"sparse_tensor\.insert": "`tensor.insert`",
    r"sparse_tensor\.pack": "`sparse_tensor.assemble`",
    r"sparse_tensor\.unpack": "`sparse_tensor.disassemble`",
    r"tosa\.div": "`tosa.intdiv`",
    r"tosa\.fully_connected": "`tosa.conv2d` or `tosa.matmul`",
    r"mhlo\.(\w+)": r"`stablehlo.\1`",
    # Types and attributes.
    r"!llvm\.ptr<[a-z!].*": "the opaque `!llvm.ptr`; loads, stores and `llvm.getelementptr` state the element type",
    r"!llvm\.(i\d+)": r"`\1`",
    r"!llvm\.float": "`f32`",
    r"!llvm\.double": "`f64`",
    r"dimLevelType|lvlTypes|dimOrdering|dimToLvl": "`map = (i, j) -> (i : dense, j : compressed)`",
    r"pointerBitWidth": "`posWidth`",
    r"indexBitWidth": "`crdWidth`",
    r"offset(?=: *[\d?]+, *strides).*": "a layout such as `strided<[4, 1], offset: 2>`",
    # Passes.
    r"convert-std-to-llvm": "`convert-func-to-llvm`, `convert-arith-to-llvm` and `convert-cf-to-llvm`",
    r"convert-(?:scf|loop)-to-std": "`convert-scf-to-cf`",
    r"convert-memref-to-llvm": "`finalize-memref-to-llvm`",
    r"convert-linalg-to-llvm": "`convert-linalg-to-loops`",
    r"convert-affine-to-std": "`lower-affine`",
    r"(?:\w+|tensor-constant|linalg-comprehensive-module)-bufferize": "`one-shot-bufferize`",
    r"buffer-deallocation": "`buffer-deallocation-pipeline`",
    r"linalg-init-tensor-to-alloc-tensor": "`empty-tensor-to-alloc-tensor`",
    r"linalg-(?:tile|promote-subviews)": "a transform sequence, as with `transform.structured.tile_using_for`",
    r"linalg-fusion-for-tensor-ops": "`linalg-fuse-elementwise-ops`",
    r"linalg-named-op-conversion": "`simplify-depthwise-conv`",
    r"sparse-compiler": "`sparsifier`",
    r"std-expand": "`arith-expand` and `memref-expand`",
    r"memref-dataflow-opt": "`affine-scalrep`",
    r"simplify-affine-structures": "`affine-simplify-structures`",
    r"fold-memref-subview-ops": "`fold-memref-alias-ops`",
    r"for-loop-(peeling|canonicalization|specialization|range-folding)": r"`scf-for-loop-\1`",
    r"parallel-loop-(fusion|tiling|specialization)": r"`scf-parallel-loop-\1`",
    r"test-transform-dialect-interpreter": "`transform-interpreter`",
}


def replacement(old: str) -> str | None:
    """A help line, if `old` is older syntax."""
    for pattern, new in REPLACEMENTS.items():
        if match := re.fullmatch(pattern, old):
            return f"this is older syntax: write {match.expand(new)}"
    return None
