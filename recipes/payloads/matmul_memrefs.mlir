func.func @matmul(%a: memref<256x512xf32>, %b: memref<512x384xf32>, %c: memref<256x384xf32>) {
  %zero = arith.constant 0.0 : f32
  linalg.fill ins(%zero : f32) outs(%c : memref<256x384xf32>)
  linalg.matmul ins(%a, %b : memref<256x512xf32>, memref<512x384xf32>) outs(%c : memref<256x384xf32>)
  return
}
