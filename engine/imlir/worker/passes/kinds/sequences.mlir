// Lowerings that upstream offers only as transform ops. The planner runs them like passes.
module attributes {transform.with_named_sequence} {
  transform.named_sequence @imlir_decompose_softmax(%root: !transform.any_op {transform.readonly}) {
    %all = transform.structured.match ops{["linalg.softmax"]} in %root : (!transform.any_op) -> !transform.any_op
    %parts = transform.structured.decompose_interface %all : (!transform.any_op) -> !transform.any_op
    transform.yield
  }

  transform.named_sequence @imlir_lower_vector_scan(%root: !transform.any_op {transform.readonly}) {
    %functions = transform.structured.match ops{["func.func", "llvm.func", "gpu.func"]} in %root
        : (!transform.any_op) -> !transform.any_op
    transform.apply_patterns to %functions {
      transform.apply_patterns.vector.lower_scan
    } : !transform.any_op
    transform.yield
  }

  transform.named_sequence @imlir_lower_pack_unpack(%root: !transform.any_op {transform.readonly}) {
    %packs = transform.structured.match ops{["linalg.pack"]} in %root
        : (!transform.any_op) -> !transform.op<"linalg.pack">
    %padded, %expanded, %tiled = transform.structured.lower_pack %packs {lowerPadLikeWithInsertSlice = false}
        : (!transform.op<"linalg.pack">) -> (!transform.op<"tensor.pad">, !transform.op<"tensor.expand_shape">,
                                             !transform.op<"linalg.transpose">)
    %unpacks = transform.structured.match ops{["linalg.unpack"]} in %root
        : (!transform.any_op) -> !transform.op<"linalg.unpack">
    %parts:5 = transform.structured.lower_unpack %unpacks {lowerUnpadLikeWithExtractSlice = false}
        : (!transform.op<"linalg.unpack">) -> (!transform.op<"tensor.empty">, !transform.op<"linalg.transpose">,
                                               !transform.op<"tensor.collapse_shape">,
                                               !transform.op<"tensor.extract_slice">, !transform.op<"linalg.copy">)
    transform.yield
  }
}
