// Ops that people type by hand, with all their types. The tests delete the types, and expect the same IR.
memref.global "private" constant @table : memref<4xf32> = dense<1.0>

func.func @scalars(%a: f32, %n: i32, %i: index) -> (f32, i1) {
  %sum = arith.addf %a, %a : f32
  %less = arith.cmpf olt, %a, %sum : f32
  %pick = arith.select %less, %a, %sum : f32
  %low, %high = arith.mulsi_extended %n, %n : i32
  %root = math.sqrt %pick : f32
  %fused = math.fma %a, %a, %root : f32
  %power = math.fpowi %fused, %low : f32, i32
  %nan = math.isnan %power : f32
  %z = complex.create %a, %power : complex<f32>
  %zz = complex.mul %z, %z : complex<f32>
  %size = complex.abs %zz : complex<f32>
  %j = index.add %i, %i
  %same = index.cmp eq(%i, %j)
  return %size, %same : f32, i1
}

func.func @control(%a: f32, %n: i32, %i: index) -> f32 {
  %x, %flag = func.call @scalars(%a, %n, %i) : (f32, i32, index) -> (f32, i1)
  %either = scf.if %flag -> (f32) {
    scf.yield %x : f32
  } else {
    %total = scf.for %k = %i to %i step %i iter_args(%acc = %a) -> (f32) {
      %next = arith.addf %acc, %x : f32
      scf.yield %next : f32
    }
    scf.yield %total : f32
  }
  %last = scf.while (%before = %either) : (f32) -> f32 {
    %more = arith.cmpf olt, %before, %a : f32
    scf.condition(%more) %before : f32
  } do {
  ^bb0(%after: f32):
    %doubled = arith.addf %after, %after : f32
    scf.yield %doubled : f32
  }
  cf.cond_br %flag, ^done(%last : f32), ^done(%a : f32)
^done(%result: f32):
  return %result : f32
}

func.func @buffers(%m: memref<8x?xf32>, %i: index) -> f32 {
  %table = memref.get_global @table : memref<4xf32>
  %x = memref.load %table[%i] : memref<4xf32>
  %view = memref.subview %m[1, 0] [4, %i] [2, 1] : memref<8x?xf32> to memref<4x?xf32, strided<[?, 1], offset: ?>>
  %width = memref.dim %m, %i : memref<8x?xf32>
  memref.store %x, %view[%i, %width] : memref<4x?xf32, strided<[?, 1], offset: ?>>
  memref.copy %m, %m : memref<8x?xf32> to memref<8x?xf32>
  %sum = affine.for %k = 0 to 4 iter_args(%acc = %x) -> (f32) {
    %item = affine.load %table[%k] : memref<4xf32>
    affine.store %item, %m[%k, %k + 1] : memref<8x?xf32>
    %next = arith.addf %acc, %item : f32
    affine.yield %next : f32
  }
  return %sum : f32
}

func.func @tensors(%a: tensor<2x3xf32>, %b: tensor<3x2xf32>, %c: tensor<2x2xf32>, %x: f32, %i: index) -> tensor<8xf32> {
  %filled = linalg.fill ins(%x : f32) outs(%c : tensor<2x2xf32>) -> tensor<2x2xf32>
  %product = linalg.matmul ins(%a, %b : tensor<2x3xf32>, tensor<3x2xf32>) outs(%filled : tensor<2x2xf32>) -> tensor<2x2xf32>
  %turned = linalg.transpose ins(%a : tensor<2x3xf32>) outs(%b : tensor<3x2xf32>) permutation = [1, 0]
  %item = tensor.extract %product[%i, %i] : tensor<2x2xf32>
  %changed = tensor.insert %item into %product[%i, %i] : tensor<2x2xf32>
  %part = tensor.extract_slice %a[0, 1] [2, 2] [1, 1] : tensor<2x3xf32> to tensor<2x2xf32>
  %back = tensor.insert_slice %part into %a[0, 0] [2, 2] [1, 1] : tensor<2x2xf32> into tensor<2x3xf32>
  %joined = tensor.concat dim(0) %changed, %part : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<4x2xf32>
  %flat = tensor.collapse_shape %joined [[0, 1]] : tensor<4x2xf32> into tensor<8xf32>
  return %flat : tensor<8xf32>
}

func.func @vectors(%v: vector<4xf32>, %w: vector<2x4xf32>) -> f32 {
  %row = vector.extract %w[1] : vector<4xf32> from vector<2x4xf32>
  %put = vector.insert %v, %w[0] : vector<4xf32> into vector<2x4xf32>
  %fused = vector.fma %v, %v, %row : vector<4xf32>
  %mixed = vector.shuffle %v, %fused [0, 5, 2] : vector<4xf32>, vector<4xf32>
  %turned = vector.transpose %put, [1, 0] : vector<2x4xf32> to vector<4x2xf32>
  %outer = vector.outerproduct %v, %mixed : vector<4xf32>, vector<3xf32>
  %sum = vector.reduction <add>, %mixed : vector<3xf32> into f32
  vector.print %turned : vector<4x2xf32>
  return %sum : f32
}

func.func @graphs(%a: tensor<2x3xf32>, %row: tensor<1x3xf32>, %zero: tensor<f32>) -> tensor<2xf32> {
  %sum = tosa.add %a, %row : (tensor<2x3xf32>, tensor<1x3xf32>) -> tensor<2x3xf32>
  %most = tosa.reduce_max %sum {axis = 0 : i32} : (tensor<2x3xf32>) -> tensor<1x3xf32>
  %squared = stablehlo.multiply %sum, %sum : tensor<2x3xf32>
  %turned = stablehlo.transpose %squared, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %dot = stablehlo.dot_general %a, %turned, contracting_dims = [1] x [0] : (tensor<2x3xf32>, tensor<3x2xf32>) -> tensor<2x2xf32>
  %above = stablehlo.compare GT, %dot, %dot : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xi1>
  %rows = stablehlo.reduce(%dot init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<2x2xf32>, tensor<f32>) -> tensor<2xf32>
  return %rows : tensor<2xf32>
}
