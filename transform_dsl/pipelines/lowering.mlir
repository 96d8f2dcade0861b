// The parts of `transform-dsl passes` that MLIR offers only as transform ops.
!any = !transform.any_op
!pack = !transform.op<"linalg.pack">
!unpack = !transform.op<"linalg.unpack">

module attributes {transform.with_named_sequence} {
  // Rewrites the ops that have no lowering to loops into ones that have.
  transform.named_sequence @decompose(%module: !any {transform.readonly}) {
    %packs = transform.structured.match ops{["linalg.pack"]} in %module : (!any) -> !pack
    transform.foreach %packs : !pack {
    ^bb0(%pack: !pack):
      %new:3 = transform.structured.lower_pack %pack {lowerPadLikeWithInsertSlice = false}
        : (!pack) -> (!transform.op<"tensor.pad">, !transform.op<"tensor.expand_shape">,
                      !transform.op<"linalg.transpose">)
    }
    %unpacks = transform.structured.match ops{["linalg.unpack"]} in %module : (!any) -> !unpack
    transform.foreach %unpacks : !unpack {
    ^bb0(%unpack: !unpack):
      %new:4 = transform.structured.lower_unpack %unpack {lowerUnpadLikeWithExtractSlice = false}
        : (!unpack) -> (!transform.op<"tensor.empty">, !transform.op<"linalg.transpose">,
                        !transform.op<"tensor.collapse_shape">, !transform.op<"tensor.extract_slice">)
    }
    %softmaxes = transform.structured.match ops{["linalg.softmax"]} in %module : (!any) -> !any
    %parts = transform.structured.decompose_interface %softmaxes : (!any) -> !any
    transform.yield
  }

  // A linalg.copy becomes loops. A memref.copy of a slice would become a slow call into MLIR's runtime library.
  transform.named_sequence @bufferize(%module: !any {transform.consumed}) {
    %new = transform.bufferization.one_shot_bufferize layout{IdentityLayoutMap} %module
      {bufferize_function_boundaries = true, allow_return_allocs_from_loops = true, memcpy_op = "linalg.copy"}
      : (!any) -> !any
    transform.yield
  }
}
