// Every op in each of its forms. A function starts and ends at the left margin, and uses no alias.
func.func @constants() -> (f32, i1) {
  %0 = arith.constant 1.5 : f32
  %1 = arith.constant true
  %2 = arith.constant 255 : i8
  %3 = arith.constant -0.0 : f16
  %4 = arith.constant 0xFF800000 : f32
  %5 = arith.constant 0.1 : bf16
  %6 = arith.constant {note = "x"} 0.1 : f64
  %7 = arith.constant -9223372036854775808 : i64
  %8 = arith.constant 3 : i4
  %9 = arith.constant dense<[[1, 2, 3], [4, 5, -6]]> : tensor<2x3xi16>
  %10 = arith.constant dense<[true, false, true]> : vector<3xi1>
  %11 = arith.constant dense<"0x0000803F00000040"> : tensor<2xf32>
  %12 = arith.constant dense<"0x0D01"> : tensor<9xi1>
  %13 = arith.constant dense<[1.0, 0x7FC00000, -2.5e-3]> : tensor<3xf32>
  %14 = arith.constant dense<> : tensor<0x4xf32>
  %15 = arith.constant dense<7> : tensor<index>
  %16 = arith.constant dense<"0x010203FFFFFF"> : tensor<2xi24>
  %17 = ub.poison : vector<4xf32>
  %18 = ub.poison <#ub.poison> : f32
  return %0, %1 : f32, i1
}
func.func @arithmetic(%f: f32, %i: i32, %n: index, %v: vector<4xf32>, %t: tensor<?xf32>, %m: vector<4xi1>) {
  %0 = arith.addf %f, %f fastmath<nnan,ninf> : f32
  %1 = arith.muli %i, %i overflow<nsw, nuw> : i32
  %2 = arith.divsi %n, %n exact : index
  %3 = arith.cmpf ult, %t, %t fastmath<fast> : tensor<?xf32>
  %4 = arith.cmpi sge, %i, %i {note} : i32
  %5 = arith.select %4, %v, %v : vector<4xf32>
  %6 = arith.select %m, %v, %v : vector<4xi1>, vector<4xf32>
  %7 = arith.select %4, %4, %4 : i1
  %8 = arith.select %m, %m, %m : vector<4xi1>, vector<4xi1>
  %9 = arith.select %4, %m, %m : i1, vector<4xi1>
  %11 = arith.truncf %f toward_zero fastmath<contract> : f32 to bf16
  %12 = arith.extf %v fastmath<none> : vector<4xf32> to vector<4xf64>
  %13 = arith.trunci %i overflow<nsw> : i32 to i8
  %14 = arith.index_castui %i : i32 to index
  %15 = arith.bitcast %t : tensor<?xf32> to tensor<?xi32>
  %16 = arith.uitofp %m : vector<4xi1> to vector<4xf16>
  %sum, %carry = arith.addui_extended %i, %i : i32, i1
  %17:2 = arith.mulsi_extended %i, %sum : i32
  %18 = arith.shrui %17#1, %17#0 : i32
  return
}
func.func @mathematics(%f: f32, %i: i32, %v: vector<4xf32>) {
  %0 = math.fma %f, %f, %f : f32
  %1 = math.clampf %f to [%0, %f] fastmath<nsz> : f32
  %2 = math.fpowi %f, %i : f32, i32
  %3 = math.isnan %v {fastmath = #arith.fastmath<afn>} : vector<4xf32>
  %4 = math.ctlz %i : i32
  %sin, %cos = math.sincos %v fastmath<fast> : vector<4xf32>
  %5 = vector.fma %sin, %cos, %v : vector<4xf32>
  return
}
func.func @indices(%i: index, %n: index) {
  %0 = affine.apply affine_map<(i)[n] -> (-i * 2 + (i - 3) floordiv n - i mod 4 + n * i)>(%i)[%n]
  %1 = affine.min affine_map<(d0) -> (8, 20 - d0, d0 ceildiv 3)>(%i) {note}
  %2 = affine.max affine_map<()[s0] -> (0, s0)>()[%n]
  %3 = affine.linearize_index disjoint [%i, %0] by (%n, 4) : index
  %4 = affine.linearize_index [%i, %0] by (4) : index
  %5:3 = affine.delinearize_index %3 into (%n, 4) : index, index, index
  return
}
func.func @loops(%t: tensor<8xf32>, %i: index, %k: i32, %c: i1, %f: f32) -> f32 {
  %0:2 = scf.for %j = %i to %i step %i iter_args(%a = %t, %b = %f) -> (tensor<8xf32>, f32) {
    scf.yield %a, %b : tensor<8xf32>, f32
  } {note}
  scf.for unsigned %j = %k to %k step %k : i32 {
    cf.assert %c, "a \"quoted\"\n\C3\A9 message"
  }
  %1 = scf.if %c -> f32 {
    scf.yield %0#1 : f32
  } else {
    scf.yield %f : f32
  }
  scf.if %c {
  }
  return %1 : f32
}
func.func @parallel_loops(%t: tensor<8xf32>, %p: tensor<2xf32>, %i: index) {
  %0 = scf.forall (%j) in (4) shared_outs(%o = %t) -> (tensor<8xf32>) {
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %p into %o[%j] [2] [4] : tensor<2xf32> into tensor<8xf32>
    }
  } {mapping = [#gpu.thread<x>]}
  scf.forall (%j, %k) = (1, %i) to (%i, 9) step (2, 1) {
  }
  return
}
func.func private @calls(%a: f32 {llvm.noundef}, %b: tensor<2xf32, "layout">) -> (f32 {my.note = [1, 2.5 : f16]}) attributes {no_inline} {
  %0 = call @calls(%a, %b) {no_inline} : (f32, tensor<2xf32, "layout">) -> f32 loc("model.py":3:4)
  return {note} %0 : f32
}
func.func @"unknown attributes"() attributes {a = {b = @x::@y, "c d" = unit}, e = array<f32: 1.5>, f = array<i1: true>, g = memref<4xf32, strided<[2], offset: ?>>, h = 3 : ui8, i = affine_set<(d0) : (d0 >= 0)>, j = (f32) -> (), k = dense<1> : tensor<2xsi8>, l = array<i64>, m = "s" : i32} {
  return
}
func.func @tensors(%t: tensor<?x4xf32>, %i: index, %f: f32, %s: tensor<1xindex>) {
  %0 = tensor.empty(%i) : tensor<?x4xf32>
  %1 = tensor.splat %f[%i] : tensor<?xf32>
  %2 = tensor.splat %f : tensor<3xf32>
  %3 = tensor.generate %i {
  ^bb0(%j: index, %k: index):
    tensor.yield %f : f32
  } : tensor<2x?xf32>
  %4 = tensor.from_elements %f, %f : tensor<1x2xf32>
  %5 = tensor.dim {note} %t, %i : tensor<?x4xf32>
  %6 = tensor.rank %t : tensor<?x4xf32>
  %7 = tensor.cast %t : tensor<?x4xf32> to tensor<6x?xf32>
  %8 = tensor.bitcast %t : tensor<?x4xf32> to tensor<?x4xi32>
  %9 = tensor.extract %t[%i, %i] : tensor<?x4xf32>
  %10 = tensor.insert %f into %t[%i, %i] : tensor<?x4xf32>
  %11 = tensor.reshape %t(%s) : (tensor<?x4xf32>, tensor<1xindex>) -> tensor<?xf32>
  %12 = bufferization.alloc_tensor(%i) {memory_space = 1} : tensor<?x4xf32>
  %13 = bufferization.alloc_tensor() copy(%t) size_hint=%i : tensor<?x4xf32>
  %14 = bufferization.materialize_in_destination %t in %12 : (tensor<?x4xf32>, tensor<?x4xf32>) -> tensor<?x4xf32>
  return
}
func.func @windows(%t: tensor<6x4xf32>, %i: index, %f: f32, %u: tensor<1x1xf32>) {
  %0 = tensor.extract_slice %t[%i, 1] [1, 2] [1, 2] : tensor<6x4xf32> to tensor<2xf32>
  %1 = tensor.insert_slice %0 into %t[4, 3] [2, 1] [1, %i] : tensor<2xf32> into tensor<6x4xf32>
  %2 = tensor.collapse_shape %t [[0, 1]] : tensor<6x4xf32> into tensor<24xf32>
  %3 = tensor.collapse_shape %u [] : tensor<1x1xf32> into tensor<f32>
  %4 = tensor.expand_shape %t [[0, 1], [2]] output_shape [2, 3, 4] : tensor<6x4xf32> into tensor<2x3x4xf32>
  %5 = tensor.concat dim(1) %t, %1 : (tensor<6x4xf32>, tensor<6x4xf32>) -> tensor<6x8xf32>
  %6 = tensor.pad %t nofold low[1, %i] high[2, 0] {
  ^bb0(%j: index, %k: index):
    tensor.yield %f : f32
  } {note} : tensor<6x4xf32> to tensor<9x?xf32>
  return
}
func.func @gathers(%t: tensor<6x4xf32>, %at: tensor<3x1xi32>) {
  %0 = tensor.gather %t[%at] gather_dims([0]) : (tensor<6x4xf32>, tensor<3x1xi32>) -> tensor<3x1x4xf32>
  %1 = tensor.gather %t[%at] gather_dims([1]) unique : (tensor<6x4xf32>, tensor<3x1xi32>) -> tensor<3x6xf32>
  %2 = tensor.scatter %1 into %t[%at] scatter_dims([1]) unique : (tensor<3x6xf32>, tensor<6x4xf32>, tensor<3x1xi32>) -> tensor<6x4xf32>
  return
}
func.func @packs(%t: tensor<6x5xf32>, %p: tensor<2x3x2x4xf32>, %d: tensor<6x?x?xf32>, %f: f32, %i: index) {
  %0 = linalg.pack %t padding_value(%f : f32) outer_dims_perm = [1, 0] inner_dims_pos = [0, 1] inner_tiles = [2, 4] into %p : tensor<6x5xf32> -> tensor<2x3x2x4xf32>
  %1 = linalg.unpack %d inner_dims_pos = [1] inner_tiles = [%i] into %t {note} : tensor<6x?x?xf32> -> tensor<6x5xf32>
  return
}
func.func @generics(%t: tensor<6x4xf32>, %r: tensor<6xf32>, %n: tensor<6xindex>, %f: f32) {
  %0:2 = linalg.generic {doc = "argmax", indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> ()>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]} ins(%t, %f : tensor<6x4xf32>, f32) outs(%r, %n : tensor<6xf32>, tensor<6xindex>) attrs = {note} {
  ^bb0(%x: f32, %y: f32, %best: f32, %at: index):
    %j = linalg.index 1 : index
    linalg.yield %x, %j : f32, index
  } -> (tensor<6xf32>, tensor<6xindex>)
  %1 = linalg.softmax dimension(1) ins(%t : tensor<6x4xf32>) outs(%t : tensor<6x4xf32>) -> tensor<6x4xf32>
  return
}
func.func @winograd(%w: tensor<2x3x3x5xf32>, %u: tensor<6x6x5x2xf32>, %x: tensor<1x6x6x5xf32>, %v: tensor<6x6x1x1x1x5xf32>, %y: tensor<1x4x4x5xf32>) {
  %0 = linalg.winograd_filter_transform fmr(F_4_3) ins(%w : tensor<2x3x3x5xf32>) outs(%u : tensor<6x6x5x2xf32>) -> tensor<6x6x5x2xf32>
  %1 = linalg.winograd_input_transform {note} fmr(F_4_3) ins(%x : tensor<1x6x6x5xf32>) outs(%v : tensor<6x6x1x1x1x5xf32>) -> tensor<6x6x1x1x1x5xf32>
  %2 = linalg.winograd_output_transform fmr(F_4_3) ins(%v : tensor<6x6x1x1x1x5xf32>) outs(%y : tensor<1x4x4x5xf32>) -> tensor<1x4x4x5xf32>
  return
}
func.func @bodies(%t: tensor<6x4xf32>, %r: tensor<6xf32>, %u: tensor<4x6xf32>, %f: f32) {
  %0 = linalg.map { arith.subf {fastmath = #arith.fastmath<fast>} } ins(%t, %t : tensor<6x4xf32>, tensor<6x4xf32>) outs(%t : tensor<6x4xf32>)
  %1 = linalg.map outs(%r : tensor<6xf32>) {note} (%init: f32) {
    linalg.yield %f : f32
  }
  %2 = linalg.reduce { arith.subf } ins(%t : tensor<6x4xf32>) outs(%r : tensor<6xf32>) dimensions = [1]
  %3:2 = linalg.reduce ins(%u, %u : tensor<4x6xf32>, tensor<4x6xf32>) outs(%r, %r : tensor<6xf32>, tensor<6xf32>) dimensions = [0] (%a: f32, %b: f32, %c: f32, %d: f32) {
    linalg.yield %b, %a : f32, f32
  }
  %4 = linalg.transpose ins(%t : tensor<6x4xf32>) outs(%u : tensor<4x6xf32>) permutation = [1, 0] {note}
  %5 = linalg.broadcast ins(%r : tensor<6xf32>) outs(%u : tensor<4x6xf32>) dimensions = [0]
  return
}
func.func @options(%a: tensor<3x4xi8>, %b: tensor<5x4xi8>, %c: tensor<3x5xi32>, %r: tensor<5xi32>, %i: i32, %x: tensor<1x9x2xf32>, %w: tensor<3xf32>, %y: tensor<1x3x2xf32>) {
  %0 = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>] {cast = #linalg.type_fn<cast_unsigned>} ins(%a, %b : tensor<3x4xi8>, tensor<5x4xi8>) outs(%c : tensor<3x5xi32>) -> tensor<3x5xi32>
  %1 = linalg.contract indexing_maps = [affine_map<(k, m, n) -> (m, k)>, affine_map<(k, m, n) -> (n, k)>, affine_map<(k, m, n) -> (m, n)>] ins(%a, %b : tensor<3x4xi8>, tensor<5x4xi8>) outs(%c : tensor<3x5xi32>) -> tensor<3x5xi32>
  %2 = linalg.elementwise kind=#linalg.elementwise_kind<max_unsigned> indexing_maps = [affine_map<(m, n) -> (m, n)>, affine_map<(m, n) -> (n)>, affine_map<(m, n) -> (m, n)>] ins(%c, %r : tensor<3x5xi32>, tensor<5xi32>) outs(%c : tensor<3x5xi32>) -> tensor<3x5xi32>
  %3 = linalg.add {note} ins(%c, %i : tensor<3x5xi32>, i32) outs(%c : tensor<3x5xi32>) -> tensor<3x5xi32>
  %4 = linalg.fill ins(%i : i32) outs(%c : tensor<3x5xi32>) -> tensor<3x5xi32>
  %5 = linalg.pooling_nwc_max {dilations = dense<2> : vector<1xi64>, strides = dense<2> : tensor<1xi64>} ins(%x, %w : tensor<1x9x2xf32>, tensor<3xf32>) outs(%y : tensor<1x3x2xf32>) -> tensor<1x3x2xf32>
  return
}
func.func @transfers(%t: tensor<?x?xf32>, %z: tensor<f32>, %i: index, %f: f32, %m: vector<2x4xi1>, %n: vector<4xi1>, %at: vector<4xi32>) {
  %0 = vector.transfer_read %t[%i, %i], %f : tensor<?x?xf32>, vector<4xf32>
  %1 = vector.transfer_read %t[%i, %i], %f, %m {in_bounds = [true, true, false], permutation_map = affine_map<(d0, d1) -> (d1, 0, d0)>} : tensor<?x?xf32>, vector<4x3x2xf32>
  %2 = vector.transfer_read %z[], %f : tensor<f32>, vector<f32>
  %3 = vector.transfer_write %0, %t[%i, %i], %n {permutation_map = affine_map<(d0, d1) -> (d0)>} : vector<4xf32>, tensor<?x?xf32>
  %4 = vector.gather %t[%i, %i] [%at], %n, %0 : tensor<?x?xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  %5 = vector.mask %n, %0 { vector.transfer_read %t[%i, %i], %f : tensor<?x?xf32>, vector<4xf32> } : vector<4xi1> -> vector<4xf32>
  %6 = vector.mask %n { vector.transfer_write %0, %t[%i, %i] : vector<4xf32>, tensor<?x?xf32> } {note} : vector<4xi1> -> tensor<?x?xf32>
  %7 = vector.mask %n { vector.yield %0 : vector<4xf32> } : vector<4xi1> -> vector<4xf32>
  vector.mask %n { } : vector<4xi1>
  return
}
func.func @vector_reductions(%a: vector<2x4xf32>, %b: vector<4xf32>, %c: vector<2xf32>, %f: f32, %m: vector<2x4xi1>) {
  %0 = vector.contract {indexing_maps = [affine_map<(m, k) -> (m, k)>, affine_map<(m, k) -> (k)>, affine_map<(m, k) -> (m)>], iterator_types = ["parallel", "reduction"], kind = #vector.kind<maxnumf>} %a, %b, %c : vector<2x4xf32>, vector<4xf32> into vector<2xf32>
  %1 = vector.outerproduct %c, %b : vector<2xf32>, vector<4xf32>
  %2 = vector.outerproduct %c, %f, %c {kind = #vector.kind<mul>} : vector<2xf32>, f32
  %3 = vector.multi_reduction <minimumf>, %a, %f [0, 1] : vector<2x4xf32> to f32
  %4 = vector.mask %m { vector.multi_reduction <add>, %a, %b [0] : vector<2x4xf32> to vector<4xf32> } : vector<2x4xi1> -> vector<4xf32>
  %5 = vector.reduction <mul>, %b, %f fastmath<reassoc> : vector<4xf32> into f32
  %6 = vector.reduction <add>, %b : vector<4xf32> into f32
  return
}
func.func @vector_shapes(%a: vector<2x4xf32>, %b: vector<4xf32>, %z: vector<f32>, %f: f32, %i: index) {
  %0 = vector.broadcast %b : vector<4xf32> to vector<3x4xf32>
  %1 = vector.shape_cast %a : vector<2x4xf32> to vector<8xf32>
  %2 = vector.transpose %a, [1, 0] : vector<2x4xf32> to vector<4x2xf32>
  %3 = vector.extract %a[%i, -1] : f32 from vector<2x4xf32>
  %4 = vector.extract %z[] : f32 from vector<f32>
  %5 = vector.insert %b, %a [1] : vector<4xf32> into vector<2x4xf32>
  %6 = vector.extract_strided_slice %a {offsets = [1], sizes = [1], strides = [1]} : vector<2x4xf32> to vector<1x4xf32>
  %7 = vector.insert_strided_slice %b, %a {offsets = [1, 0], strides = [1]} : vector<4xf32> into vector<2x4xf32>
  %8 = vector.shuffle %0, %a [4, -1] : vector<3x4xf32>, vector<2x4xf32>
  %9 = vector.shuffle %z, %z [1, 0] : vector<f32>, vector<f32>
  %10:4 = vector.to_elements %b : vector<4xf32>
  %11 = vector.from_elements %10#3, %f : vector<2xf32>
  %12 = vector.step : vector<4xindex>
  %13 = vector.create_mask %i, %i : vector<2x4xi1>
  %14 = vector.constant_mask [1, 3] : vector<2x4xi1>
  return
}
