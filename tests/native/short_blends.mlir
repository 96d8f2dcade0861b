module {
  func.func @f(%v1: tensor<5x5xbf16>, %v2: tensor<5xbf16>, %v8: tensor<7xbf16>) -> (tensor<5x5xbf16>, tensor<5x5xbf16>, tensor<6xbf16>, tensor<25xbf16>) {
    %0 = arith.constant 0 : index
    %1 = ub.poison : bf16
    %2 = arith.constant dense<1.000000e+00> : vector<7x6xbf16>
    %3 = arith.constant 5 : index
    %4 = arith.constant 1.000000e+00 : bf16
    %5 = arith.constant dense<-2.000000e+00> : vector<6xbf16>
    %6 = arith.constant dense<-1.000000e+00> : vector<6x7x6xbf16>
    %7 = vector.transfer_read %v1[%0, %0], %1 {in_bounds = [true, true]} : tensor<5x5xbf16>, vector<5x5xbf16>
    %8 = vector.transfer_read %v2[%0], %1 {in_bounds = [true]} : tensor<5xbf16>, vector<5xbf16>
    %9 = vector.shape_cast %8 : vector<5xbf16> to vector<5x1xbf16>
    %10 = vector.broadcast %9 : vector<5x1xbf16> to vector<5x5xbf16>
    %11 = arith.addf %7, %10 : vector<5x5xbf16>
    %12 = vector.extract_strided_slice %7 {offsets = [0, 0], sizes = [2, 5], strides = [1, 1]} : vector<5x5xbf16> to vector<2x5xbf16>
    %13 = vector.extract_strided_slice %11 {offsets = [0, 0], sizes = [2, 5], strides = [1, 1]} : vector<5x5xbf16> to vector<2x5xbf16>
    %14 = arith.minnumf %12, %13 : vector<2x5xbf16>
    %15 = vector.extract_strided_slice %7 {offsets = [2, 0], sizes = [2, 5], strides = [1, 1]} : vector<5x5xbf16> to vector<2x5xbf16>
    %16 = vector.extract_strided_slice %11 {offsets = [2, 0], sizes = [2, 5], strides = [1, 1]} : vector<5x5xbf16> to vector<2x5xbf16>
    %17 = arith.minnumf %15, %16 : vector<2x5xbf16>
    %18 = vector.extract_strided_slice %7 {offsets = [4, 0], sizes = [1, 5], strides = [1, 1]} : vector<5x5xbf16> to vector<1x5xbf16>
    %19 = vector.extract_strided_slice %11 {offsets = [4, 0], sizes = [1, 5], strides = [1, 1]} : vector<5x5xbf16> to vector<1x5xbf16>
    %20 = arith.minnumf %18, %19 : vector<1x5xbf16>
    %21 = arith.constant dense<0.000000e+00> : vector<5x5xbf16>
    %22 = vector.insert_strided_slice %14, %21 {offsets = [0, 0], strides = [1, 1]} : vector<2x5xbf16> into vector<5x5xbf16>
    %23 = vector.insert_strided_slice %17, %22 {offsets = [2, 0], strides = [1, 1]} : vector<2x5xbf16> into vector<5x5xbf16>
    %24 = vector.insert_strided_slice %20, %23 {offsets = [4, 0], strides = [1, 1]} : vector<1x5xbf16> into vector<5x5xbf16>
    %25 = vector.transfer_write %24, %v1[%0, %0] {in_bounds = [true, true]} : vector<5x5xbf16>, tensor<5x5xbf16>
    %26 = vector.create_mask %3, %3 : vector<5x6xi1>
    %27 = vector.transfer_read %25[%0, %0], %4, %26 {in_bounds = [true, true]} : tensor<5x5xbf16>, vector<5x6xbf16>
    %28 = vector.insert_strided_slice %27, %2 {offsets = [2, 0], strides = [1, 1]} : vector<5x6xbf16> into vector<7x6xbf16>
    %v16 = tensor.empty() : tensor<6xbf16>
    %29 = vector.transfer_read %v8[%0], %1 {in_bounds = [true]} : tensor<7xbf16>, vector<7xbf16>
    %30 = vector.shape_cast %29 : vector<7xbf16> to vector<7x1xbf16>
    %31 = vector.broadcast %30 : vector<7x1xbf16> to vector<7x6xbf16>
    %32 = arith.subf %28, %31 : vector<7x6xbf16>
    %33 = vector.broadcast %32 : vector<7x6xbf16> to vector<6x7x6xbf16>
    %34 = arith.addf %33, %6 : vector<6x7x6xbf16>
    %35 = vector.multi_reduction <add>, %34, %5 [0, 1] : vector<6x7x6xbf16> to vector<6xbf16>
    %36 = vector.transfer_write %35, %v16[%0] {in_bounds = [true]} : vector<6xbf16>, tensor<6xbf16>
    %v21 = tensor.collapse_shape %v1 [[0, 1]] : tensor<5x5xbf16> into tensor<25xbf16>
    return %v1, %25, %36, %v21 : tensor<5x5xbf16>, tensor<5x5xbf16>, tensor<6xbf16>, tensor<25xbf16>
  }
}
