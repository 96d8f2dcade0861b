// torch-mlir's export of scaled_dot_product_attention with a boolean mask.
#map = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, d3)>
#map1 = affine_map<(d0, d1, d2, d3) -> ()>
#map2 = affine_map<(d0, d1, d2, d3) -> (d0, 0, d2, d3)>
#map3 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2)>
#map4 = affine_map<(d0, d1, d2, d3) -> (d0, d1, d2, 0)>
module {
  func.func @f(%arg0: tensor<2x3x12x8xf32>, %arg1: tensor<2x3x40x8xf32>, %arg2: tensor<2x3x40x6xf32>, %arg3: tensor<2x1x12x40xi1>) -> tensor<2x3x12x6xf32> {
    %cst = arith.constant 0.000000e+00 : f32
    %c0_i64 = arith.constant 0 : i64
    %cst_0 = arith.constant 0xFF800000 : f32
    %true = arith.constant true
    %cst_1 = arith.constant dense<0.000000e+00> : tensor<2x3x12x40xf32>
    %cst_2 = arith.constant 0.59460355750136051 : f64
    %cst_3 = arith.constant 0xFFF0000000000000 : f64
    %cst_4 = arith.constant dense<0xFF800000> : tensor<f32>
    %cst_5 = arith.constant dense<0.000000e+00> : tensor<f32>
    %0 = tensor.empty() : tensor<2x1x12x40xf32>
    %1 = linalg.generic {indexing_maps = [#map, #map1, #map1, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%arg3, %cst_5, %cst_4 : tensor<2x1x12x40xi1>, tensor<f32>, tensor<f32>) outs(%0 : tensor<2x1x12x40xf32>) {
    ^bb0(%in: i1, %in_11: f32, %in_12: f32, %out: f32):
      %31 = arith.select %in, %in_11, %in_12 : f32
      linalg.yield %31 : f32
    } -> tensor<2x1x12x40xf32>
    %2 = tensor.empty() : tensor<2x3x12x8xf32>
    %3 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%arg0 : tensor<2x3x12x8xf32>) outs(%2 : tensor<2x3x12x8xf32>) {
    ^bb0(%in: f32, %out: f32):
      %31 = arith.truncf %cst_2 : f64 to f32
      %32 = arith.mulf %in, %31 : f32
      linalg.yield %32 : f32
    } -> tensor<2x3x12x8xf32>
    %4 = tensor.empty() : tensor<2x3x8x40xf32>
    %transposed = linalg.transpose ins(%arg1 : tensor<2x3x40x8xf32>) outs(%4 : tensor<2x3x8x40xf32>) permutation = [0, 1, 3, 2] 
    %5 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%transposed : tensor<2x3x8x40xf32>) outs(%4 : tensor<2x3x8x40xf32>) {
    ^bb0(%in: f32, %out: f32):
      %31 = arith.truncf %cst_2 : f64 to f32
      %32 = arith.mulf %in, %31 : f32
      linalg.yield %32 : f32
    } -> tensor<2x3x8x40xf32>
    %collapsed = tensor.collapse_shape %3 [[0, 1], [2], [3]] : tensor<2x3x12x8xf32> into tensor<6x12x8xf32>
    %collapsed_6 = tensor.collapse_shape %5 [[0, 1], [2], [3]] : tensor<2x3x8x40xf32> into tensor<6x8x40xf32>
    %6 = tensor.empty() : tensor<6x12x40xf32>
    %7 = linalg.fill ins(%cst : f32) outs(%6 : tensor<6x12x40xf32>) -> tensor<6x12x40xf32>
    %8 = linalg.batch_matmul ins(%collapsed, %collapsed_6 : tensor<6x12x8xf32>, tensor<6x8x40xf32>) outs(%7 : tensor<6x12x40xf32>) -> tensor<6x12x40xf32>
    %expanded = tensor.expand_shape %8 [[0, 1], [2], [3]] output_shape [2, 3, 12, 40] : tensor<6x12x40xf32> into tensor<2x3x12x40xf32>
    %9 = tensor.empty() : tensor<2x3x12x40xf32>
    %10 = linalg.generic {indexing_maps = [#map, #map2, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%expanded, %1 : tensor<2x3x12x40xf32>, tensor<2x1x12x40xf32>) outs(%9 : tensor<2x3x12x40xf32>) {
    ^bb0(%in: f32, %in_11: f32, %out: f32):
      %31 = arith.addf %in, %in_11 : f32
      linalg.yield %31 : f32
    } -> tensor<2x3x12x40xf32>
    %11 = tensor.empty() : tensor<2x3x12xi64>
    %12 = linalg.fill ins(%c0_i64 : i64) outs(%11 : tensor<2x3x12xi64>) -> tensor<2x3x12xi64>
    %13 = tensor.empty() : tensor<2x3x12xf32>
    %14 = linalg.fill ins(%cst_0 : f32) outs(%13 : tensor<2x3x12xf32>) -> tensor<2x3x12xf32>
    %15:2 = linalg.generic {indexing_maps = [#map, #map3, #map3], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%10 : tensor<2x3x12x40xf32>) outs(%14, %12 : tensor<2x3x12xf32>, tensor<2x3x12xi64>) {
    ^bb0(%in: f32, %out: f32, %out_11: i64):
      %31 = linalg.index 3 : index
      %32 = arith.index_cast %31 : index to i64
      %33 = arith.maximumf %in, %out : f32
      %34 = arith.cmpf ogt, %in, %out : f32
      %35 = arith.select %34, %32, %out_11 : i64
      linalg.yield %33, %35 : f32, i64
    } -> (tensor<2x3x12xf32>, tensor<2x3x12xi64>)
    %expanded_7 = tensor.expand_shape %15#0 [[0], [1], [2, 3]] output_shape [2, 3, 12, 1] : tensor<2x3x12xf32> into tensor<2x3x12x1xf32>
    %16 = linalg.generic {indexing_maps = [#map, #map4, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%10, %expanded_7 : tensor<2x3x12x40xf32>, tensor<2x3x12x1xf32>) outs(%9 : tensor<2x3x12x40xf32>) {
    ^bb0(%in: f32, %in_11: f32, %out: f32):
      %31 = arith.subf %in, %in_11 : f32
      linalg.yield %31 : f32
    } -> tensor<2x3x12x40xf32>
    %17 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%16 : tensor<2x3x12x40xf32>) outs(%9 : tensor<2x3x12x40xf32>) {
    ^bb0(%in: f32, %out: f32):
      %31 = math.exp %in : f32
      linalg.yield %31 : f32
    } -> tensor<2x3x12x40xf32>
    %18 = tensor.empty() : tensor<2x3x12x1xf32>
    %19 = linalg.fill ins(%cst : f32) outs(%18 : tensor<2x3x12x1xf32>) -> tensor<2x3x12x1xf32>
    %20 = linalg.generic {indexing_maps = [#map, #map4], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%17 : tensor<2x3x12x40xf32>) outs(%19 : tensor<2x3x12x1xf32>) {
    ^bb0(%in: f32, %out: f32):
      %31 = arith.addf %in, %out : f32
      linalg.yield %31 : f32
    } -> tensor<2x3x12x1xf32>
    %21 = linalg.generic {indexing_maps = [#map, #map4, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%17, %20 : tensor<2x3x12x40xf32>, tensor<2x3x12x1xf32>) outs(%9 : tensor<2x3x12x40xf32>) {
    ^bb0(%in: f32, %in_11: f32, %out: f32):
      %31 = arith.divf %in, %in_11 : f32
      linalg.yield %31 : f32
    } -> tensor<2x3x12x40xf32>
    %22 = tensor.empty() : tensor<2x3x12x40xi1>
    %23 = linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%10 : tensor<2x3x12x40xf32>) outs(%22 : tensor<2x3x12x40xi1>) {
    ^bb0(%in: f32, %out: i1):
      %31 = arith.extf %in : f32 to f64
      %32 = arith.cmpf oeq, %31, %cst_3 : f64
      linalg.yield %32 : i1
    } -> tensor<2x3x12x40xi1>
    %24 = tensor.empty() : tensor<2x3x12x1xi1>
    %25 = linalg.fill ins(%true : i1) outs(%24 : tensor<2x3x12x1xi1>) -> tensor<2x3x12x1xi1>
    %26 = linalg.generic {indexing_maps = [#map, #map4], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%23 : tensor<2x3x12x40xi1>) outs(%25 : tensor<2x3x12x1xi1>) {
    ^bb0(%in: i1, %out: i1):
      %31 = arith.andi %in, %out : i1
      linalg.yield %31 : i1
    } -> tensor<2x3x12x1xi1>
    %27 = linalg.generic {indexing_maps = [#map4, #map, #map, #map], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} ins(%26, %cst_1, %21 : tensor<2x3x12x1xi1>, tensor<2x3x12x40xf32>, tensor<2x3x12x40xf32>) outs(%9 : tensor<2x3x12x40xf32>) {
    ^bb0(%in: i1, %in_11: f32, %in_12: f32, %out: f32):
      %31 = arith.select %in, %in_11, %in_12 : f32
      linalg.yield %31 : f32
    } -> tensor<2x3x12x40xf32>
    %collapsed_8 = tensor.collapse_shape %27 [[0, 1], [2], [3]] : tensor<2x3x12x40xf32> into tensor<6x12x40xf32>
    %collapsed_9 = tensor.collapse_shape %arg2 [[0, 1], [2], [3]] : tensor<2x3x40x6xf32> into tensor<6x40x6xf32>
    %28 = tensor.empty() : tensor<6x12x6xf32>
    %29 = linalg.fill ins(%cst : f32) outs(%28 : tensor<6x12x6xf32>) -> tensor<6x12x6xf32>
    %30 = linalg.batch_matmul ins(%collapsed_8, %collapsed_9 : tensor<6x12x40xf32>, tensor<6x40x6xf32>) outs(%29 : tensor<6x12x6xf32>) -> tensor<6x12x6xf32>
    %expanded_10 = tensor.expand_shape %30 [[0, 1], [2], [3]] output_shape [2, 3, 12, 6] : tensor<6x12x6xf32> into tensor<2x3x12x6xf32>
    return %expanded_10 : tensor<2x3x12x6xf32>
  }
}
