memref.global "private" constant @table : memref<2x2xi32> = dense<[[1, 2], [3, 4]]> {alignment = 64 : i64}
memref.global @counter : memref<f32> = uninitialized
memref.global "private" @elsewhere : memref<3xf32>
func.func @allocation(%n: index, %x: f32) -> (i32, f32) {
  %c0 = arith.constant 0 : index
  %a = memref.alloc(%n) {alignment = 64 : i64} : memref<?xf32>
  %tiled = memref.alloc() : memref<8xf32, affine_map<(d0) -> (d0 floordiv 4, d0 mod 4)>, 1>
  %shifted = memref.alloc()[%n] : memref<8xf32, affine_map<(d0)[s0] -> (d0 * 2 + s0)>>
  %stepped = memref.alloca()[%n] : memref<8xf32, strided<[2], offset: ?>, #gpu.address_space<workgroup>>
  %b = memref.realloc %a : memref<?xf32> to memref<8xf32>
  %c = memref.realloc %b(%n) : memref<8xf32> to memref<?xf32>
  memref.dealloc %c : memref<?xf32>
  %table = memref.get_global @table : memref<2x2xi32>
  %item = memref.load %table[%c0, %c0] {nontemporal = true} : memref<2x2xi32>
  %y = memref.alloca_scope -> (f32) {
    %cell = memref.alloca() : memref<f32>
    memref.store %x, %cell[] : memref<f32>
    %old = memref.atomic_rmw maximumf %x, %cell[] : (f32, memref<f32>) -> f32
    %new = memref.generic_atomic_rmw %cell[] : memref<f32> {
    ^bb0(%now: f32):
      %sum = arith.addf %now, %old : f32
      memref.atomic_yield %sum : f32
    }
    memref.alloca_scope.return %new : f32
  }
  memref.alloca_scope {
    memref.prefetch %table[%c0, %n], read, locality<3>, data : memref<2x2xi32>
  }
  return %item, %y : i32, f32
}
func.func @views(%m: memref<8x6xf32>, %n: index, %bytes: memref<64xi8>, %shape: memref<1xindex>, %which: i1) {
  %row = memref.subview %m[2, 0] [1, 3] [1, 2] : memref<8x6xf32> to memref<3xf32, strided<[2], offset: 12>>
  %rows = memref.subview %m[%n, 0] [%n, 6] [1, 1] : memref<8x6xf32> to memref<?x6xf32, strided<[6, 1], offset: ?>>
  %any = memref.cast %m : memref<8x6xf32> to memref<?x6xf32, strided<[6, 1], offset: ?>>
  %one = arith.select %which, %rows, %any : memref<?x6xf32, strided<[6, 1], offset: ?>>
  memref.copy %rows, %one : memref<?x6xf32, strided<[6, 1], offset: ?>> to memref<?x6xf32, strided<[6, 1], offset: ?>>
  %far = memref.memory_space_cast %m : memref<8x6xf32> to memref<8x6xf32, 3>
  %aligned = memref.assume_alignment %m, 16 : memref<8x6xf32>
  %flat = memref.collapse_shape %m [[0, 1]] : memref<8x6xf32> into memref<48xf32>
  %deep = memref.expand_shape %rows [[0], [1, 2]] output_shape [%n, 2, 3] : memref<?x6xf32, strided<[6, 1], offset: ?>> into memref<?x2x3xf32, strided<[6, 3, 1], offset: ?>>
  %line = memref.reshape %m(%shape) : (memref<8x6xf32>, memref<1xindex>) -> memref<?xf32>
  %turned = memref.transpose %m (i, j) -> (j, i) : memref<8x6xf32> to memref<6x8xf32, strided<[1, 6]>>
  %base, %offset, %size, %stride = memref.extract_strided_metadata %row : memref<3xf32, strided<[2], offset: 12>> -> memref<f32>, index, index, index
  %again = memref.reinterpret_cast %base to offset: [%offset], sizes: [3], strides: [%stride] : memref<f32> to memref<3xf32, strided<[?], offset: ?>>
  %floats = memref.view %bytes[%n][%n] : memref<64xi8> to memref<?x2xf32>
  %address = memref.extract_aligned_pointer_as_index %m : memref<8x6xf32> -> index
  %dim = memref.dim %rows, %n : memref<?x6xf32, strided<[6, 1], offset: ?>>
  %rank = memref.rank %m : memref<8x6xf32>
  return
}
func.func @bufferization(%t: tensor<4xf32>, %m: memref<4xf32>, %owned: i1) -> i1 {
  %held = bufferization.to_buffer %t read_only : tensor<4xf32> to memref<4xf32>
  %seen = bufferization.to_tensor %m restrict writable : memref<4xf32> to tensor<4xf32>
  %copy = bufferization.clone %held : memref<4xf32> to memref<4xf32>
  bufferization.materialize_in_destination %t in restrict writable %copy : (tensor<4xf32>, memref<4xf32>) -> ()
  bufferization.dealloc_tensor %seen : tensor<4xf32>
  %kept = bufferization.dealloc (%copy, %m : memref<4xf32>, memref<4xf32>) if (%owned, %owned) retain (%m : memref<4xf32>)
  bufferization.dealloc (%m : memref<4xf32>) if (%kept)
  %none = bufferization.dealloc retain (%held : memref<4xf32>)
  return %kept : i1
}
func.func @linalg(%a: memref<4x4xf32>, %b: memref<4x4xf32, strided<[?, 1], offset: ?>>, %v: memref<4xf32>, %x: f32) {
  linalg.fill ins(%x : f32) outs(%v : memref<4xf32>)
  linalg.matmul ins(%b, %b : memref<4x4xf32, strided<[?, 1], offset: ?>>, memref<4x4xf32, strided<[?, 1], offset: ?>>) outs(%a : memref<4x4xf32>)
  linalg.reduce { arith.addf } ins(%a : memref<4x4xf32>) outs(%v : memref<4xf32>) dimensions = [1]
  linalg.broadcast ins(%v : memref<4xf32>) outs(%a : memref<4x4xf32>) dimensions = [0]
  linalg.softmax dimension(1) ins(%b : memref<4x4xf32, strided<[?, 1], offset: ?>>) outs(%a : memref<4x4xf32>)
  return
}
func.func @vectors(%m: memref<4x8xf32>, %t: tensor<8xf32>, %i: index, %mask: vector<4xi1>, %at: vector<4xi32>, %x: f32) {
  %v = vector.load %m[%i, %i] : memref<4x8xf32>, vector<4xf32>
  vector.store %v, %m[%i, %i] : memref<4x8xf32>, vector<4xf32>
  %0 = vector.maskedload %m[%i, %i], %mask, %v : memref<4x8xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  %1 = vector.expandload %m[%i, %i], %mask, %0 : memref<4x8xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  vector.maskedstore %m[%i, %i], %mask, %1 : memref<4x8xf32>, vector<4xi1>, vector<4xf32>
  vector.compressstore %m[%i, %i], %mask, %1 : memref<4x8xf32>, vector<4xi1>, vector<4xf32>
  %2 = vector.gather %m[%i, %i] [%at], %mask, %v : memref<4x8xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  vector.scatter %m[%i, %i] [%at], %mask, %2 : memref<4x8xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32>
  %3 = vector.scatter %t[%i] [%at], %mask, %2 : tensor<8xf32>, vector<4xi32>, vector<4xi1>, vector<4xf32> -> tensor<8xf32>
  %4 = vector.transfer_read %m[%i, %i], %x : memref<4x8xf32>, vector<4xf32>
  vector.mask %mask { vector.transfer_write %4, %m[%i, %i] : vector<4xf32>, memref<4x8xf32> } : vector<4xi1>
  %whole = vector.type_cast %m : memref<4x8xf32> to memref<vector<4x8xf32>>
  %rows = vector.type_cast %whole : memref<vector<4x8xf32>> to memref<4xvector<8xf32>>
  %5 = memref.load %rows[%i] : memref<4xvector<8xf32>>
  return
}
func.func @affine(%m: memref<?x8xf32>, %n: index, %x: f32) -> (f32, f32) {
  %sum = affine.for %i = max affine_map<()[s0] -> (0, s0 - 9)>()[%n] to %n step 2 iter_args(%acc = %x) -> (f32) {
    affine.for %j = 0 to min affine_map<(d0) -> (d0 + 1, 4)>(%i) {
      %v = affine.vector_load %m[%i, %j] : memref<?x8xf32>, vector<4xf32>
      affine.vector_store %v, %m[symbol(%n) - %i - 1, %j floordiv 2] : memref<?x8xf32>, vector<4xf32>
      affine.prefetch %m[%i + 1, %j], write, locality<1>, instr : memref<?x8xf32>
    }
    %next = affine.if affine_set<(d0)[s0] : (d0 <= s0 - 2, d0 mod 4 == 0)>(%i)[%n] -> f32 {
      %item = affine.load %m[%i, 3] : memref<?x8xf32>
      affine.yield %item : f32
    } else {
      affine.yield %acc : f32
    }
    affine.if affine_set<() : ()>() {
      affine.store %next, %m[%i, %i mod 8] {tag} : memref<?x8xf32>
    }
    affine.yield %next : f32
  }
  %most = affine.parallel (%i, %j) = (0, max(1, symbol(%n) - 4)) to (min(symbol(%n), 5), 8) step (1, 2) reduce ("maximumf") -> f32 {
    affine.parallel (%k) = (%j) to (%i + %j) {
    }
    %item = affine.load %m[%i, %j] : memref<?x8xf32>
    affine.yield %item : f32
  }
  return %sum, %most : f32, f32
}
func.func @scf(%m: memref<?xf32>, %n: index, %x: f32) -> (f32, index) {
  %c0 = index.constant 0
  %c1 = index.constant 1
  %both:2 = scf.parallel (%i) = (%c0) to (%n) step (%c1) init (%x, %n) -> (f32, index) {
    %item = memref.load %m[%i] : memref<?xf32>
    scf.reduce(%item, %i : f32, index) {
    ^bb0(%a: f32, %b: f32):
      %sum = arith.addf %a, %b : f32
      scf.reduce.return %sum : f32
    }, {
    ^bb0(%a: index, %b: index):
      %most = index.maxu %a, %b
      scf.reduce.return %most : index
    }
  }
  scf.parallel (%i, %j) = (%c0, %c0) to (%n, %c1) step (%c1, %c1) {
    memref.store %x, %m[%i] : memref<?xf32>
  }
  %last:2 = scf.while (%i = %c0) : (index) -> (index, f32) {
    %more = index.cmp ult(%i, %n)
    scf.condition(%more) %i, %x : index, f32
  } do {
  ^bb0(%i: index, %y: f32):
    %next = index.add %i, %c1
    scf.yield %next : index
  } attributes {tag}
  %no = index.bool.constant false
  scf.while : () -> () {
    scf.condition(%no)
  } do {
    scf.yield
  }
  %picked = scf.index_switch %n -> index
  case 2 {
    %bits = index.sizeof
    scf.yield %bits : index
  }
  case -5 {
    %narrow = index.casts %n : index to i32
    %wide = index.castu %narrow {tag} : i32 to index
    %plain = arith.index_castui %narrow : i32 to index
    scf.yield %wide : index
  }
  default {
    scf.yield %last#0 : index
  }
  %same = scf.execute_region -> index no_inline {
    scf.yield %picked : index
  }
  scf.execute_region {
    scf.yield
  }
  return %both#0, %same : f32, index
}
