// Programs that use each part of the way to a GPU. A dynamic size may be any multiple of 8.

module attributes {gpu.container_module} {

gpu.module @kernels {
  gpu.func @saxpy(%a: f32, %x: memref<?xf32>, %y: memref<?xf32>, %n: index) kernel {
    %i = gpu.global_id x
    %is_inside = arith.cmpi ult, %i, %n : index
    scf.if %is_inside {
      %xi = memref.load %x[%i] : memref<?xf32>
      %yi = memref.load %y[%i] : memref<?xf32>
      %scaled = arith.mulf %a, %xi : f32
      %sum = arith.addf %scaled, %yi : f32
      memref.store %sum, %y[%i] : memref<?xf32>
    }
    gpu.return
  }
}

// A kernel in a module, on a buffer that is allocated and copied by hand.
func.func @saxpy(%a: f32, %x: memref<?xf32>, %y: memref<?xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %n = memref.dim %x, %c0 : memref<?xf32>
  %blocks = arith.ceildivui %n, %c64 : index
  %start = gpu.wait async
  %copy, %allocated = gpu.alloc async [%start] (%n) : memref<?xf32>
  %sent = gpu.memcpy async [%allocated] %copy, %y : memref<?xf32>, memref<?xf32>
  %done = gpu.launch_func async [%sent] @kernels::@saxpy blocks in (%blocks, %c1, %c1) threads in (%c64, %c1, %c1)
    args(%a : f32, %x : memref<?xf32>, %copy : memref<?xf32>, %n : index)
  %back = gpu.memcpy async [%done] %y, %copy : memref<?xf32>, memref<?xf32>
  %freed = gpu.dealloc async [%back] %copy : memref<?xf32>
  gpu.wait [%freed]
  return
}

// Each block keeps a tile of each operand in workgroup memory.
func.func @tiled_matmul(%a: memref<?x?xf32>, %b: memref<?x?xf32>, %c: memref<?x?xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %zero = arith.constant 0.0 : f32
  %m = memref.dim %a, %c0 : memref<?x?xf32>
  %k = memref.dim %a, %c1 : memref<?x?xf32>
  %n = memref.dim %b, %c1 : memref<?x?xf32>
  %across = arith.divui %n, %c8 : index
  %down = arith.divui %m, %c8 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %across, %gy = %down, %gz = %c1)
             threads(%tx, %ty, %tz) in (%sx = %c8, %sy = %c8, %sz = %c1)
             workgroup(%left : memref<8x8xf32, #gpu.address_space<workgroup>>,
                       %right : memref<8x8xf32, #gpu.address_space<workgroup>>) {
    %column = gpu.global_id x
    %row = gpu.global_id y
    %total = scf.for %tile = %c0 to %k step %c8 iter_args(%before = %zero) -> f32 {
      %ka = arith.addi %tile, %tx : index
      %kb = arith.addi %tile, %ty : index
      %from_a = memref.load %a[%row, %ka] : memref<?x?xf32>
      %from_b = memref.load %b[%kb, %column] : memref<?x?xf32>
      memref.store %from_a, %left[%ty, %tx] : memref<8x8xf32, #gpu.address_space<workgroup>>
      memref.store %from_b, %right[%ty, %tx] : memref<8x8xf32, #gpu.address_space<workgroup>>
      gpu.barrier
      %after = scf.for %i = %c0 to %c8 step %c1 iter_args(%sum = %before) -> f32 {
        %l = memref.load %left[%ty, %i] : memref<8x8xf32, #gpu.address_space<workgroup>>
        %r = memref.load %right[%i, %tx] : memref<8x8xf32, #gpu.address_space<workgroup>>
        %more = math.fma %l, %r, %sum : f32
        scf.yield %more : f32
      }
      gpu.barrier
      scf.yield %after : f32
    }
    memref.store %total, %c[%row, %column] : memref<?x?xf32>
    gpu.terminator
  }
  return
}

// Each block adds up its part in a tree, and adds that to the total atomically.
func.func @tree_sum(%x: memref<?xf32>) -> f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c6 = arith.constant 6 : index
  %c32 = arith.constant 32 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  %n = memref.dim %x, %c0 : memref<?xf32>
  %blocks = arith.ceildivui %n, %c64 : index
  %total = gpu.alloc () : memref<f32>
  gpu.memset %total, %zero : memref<f32>, f32
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %blocks, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%sx = %c64, %sy = %c1, %sz = %c1)
             workgroup(%sums : memref<64xf32, #gpu.address_space<workgroup>>) {
    %i = gpu.global_id x
    %is_inside = arith.cmpi ult, %i, %n : index
    %own = scf.if %is_inside -> f32 {
      %xi = memref.load %x[%i] : memref<?xf32>
      scf.yield %xi : f32
    } else {
      scf.yield %zero : f32
    }
    memref.store %own, %sums[%tx] : memref<64xf32, #gpu.address_space<workgroup>>
    scf.for %level = %c0 to %c6 step %c1 {
      gpu.barrier
      %half = arith.shrui %c32, %level : index
      %is_adding = arith.cmpi ult, %tx, %half : index
      scf.if %is_adding {
        %partner = arith.addi %tx, %half : index
        %mine = memref.load %sums[%tx] : memref<64xf32, #gpu.address_space<workgroup>>
        %theirs = memref.load %sums[%partner] : memref<64xf32, #gpu.address_space<workgroup>>
        %both = arith.addf %mine, %theirs : f32
        memref.store %both, %sums[%tx] : memref<64xf32, #gpu.address_space<workgroup>>
      }
    }
    %is_first = arith.cmpi eq, %tx, %c0 : index
    scf.if %is_first {
      %sum = memref.load %sums[%c0] : memref<64xf32, #gpu.address_space<workgroup>>
      %old = memref.atomic_rmw addf %sum, %total[] : (f32, memref<f32>) -> f32
    }
    gpu.terminator
  }
  %result = memref.load %total[] : memref<f32>
  return %result : f32
}

// The running sums of each row, by shuffles within a warp.
func.func @warp_scan(%x: memref<?x32xf64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c32 = arith.constant 32 : index
  %none = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %levels = arith.constant 5 : i32
  %width = arith.constant 32 : i32
  %rows = memref.dim %x, %c0 : memref<?x32xf64>
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %rows, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%sx = %c32, %sy = %c1, %sz = %c1) {
    %own = memref.load %x[%bx, %tx] : memref<?x32xf64>
    %scanned = scf.for %level = %none to %levels step %one iter_args(%sum = %own) -> f64 : i32 {
      %distance = arith.shli %one, %level : i32
      %earlier, %is_there = gpu.shuffle up %sum, %distance, %width : f64
      %both = arith.addf %sum, %earlier : f64
      %next = arith.select %is_there, %both, %sum : f64
      scf.yield %next : f64
    }
    memref.store %scanned, %x[%bx, %tx] : memref<?x32xf64>
    gpu.terminator
  }
  return
}

// A parallel loop whose iterations meet in atomics.
func.func @histogram(%x: memref<?xi32>, %counts: memref<16xi32>) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1 : i32
  %mask = arith.constant 15 : i32
  %n = memref.dim %x, %c0 : memref<?xi32>
  scf.forall (%i) in (%n) {
    %xi = memref.load %x[%i] : memref<?xi32>
    %low = arith.andi %xi, %mask : i32
    %bin = arith.index_cast %low : i32 to index
    %old = memref.atomic_rmw addi %one, %counts[%bin] : (i32, memref<16xi32>) -> i32
  }
  return
}

func.func @greet(%x: f32) {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
             threads(%tx, %ty, %tz) in (%sx = %c2, %sy = %c1, %sz = %c1) {
    gpu.printf "thread %lld has %.1f\n", %tx, %x : index, f32
    gpu.terminator
  }
  return
}

// An elementwise chain, with functions from libdevice.
func.func @chain(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %product = arith.mulf %x, %y : tensor<?xf32>
  %bent = math.tanh %product : tensor<?xf32>
  %grown = math.exp %bent : tensor<?xf32>
  %sum = arith.addf %grown, %product : tensor<?xf32>
  %size = math.absf %sum : tensor<?xf32>
  %root = math.sqrt %size : tensor<?xf32>
  return %root : tensor<?xf32>
}

// Several kernels, with buffers between them that stay on the device.
func.func @attention(%q: tensor<?x?xf32>, %k: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %m = tensor.dim %q, %c0 : tensor<?x?xf32>
  %n = tensor.dim %k, %c1 : tensor<?x?xf32>
  %empty = tensor.empty(%m, %n) : tensor<?x?xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x?xf32>) -> tensor<?x?xf32>
  %scores = linalg.matmul ins(%q, %k : tensor<?x?xf32>, tensor<?x?xf32>) outs(%zeros : tensor<?x?xf32>) -> tensor<?x?xf32>
  %weights = linalg.softmax dimension(1) ins(%scores : tensor<?x?xf32>) outs(%empty : tensor<?x?xf32>) -> tensor<?x?xf32>
  return %weights : tensor<?x?xf32>
}

// StableHLO, which goes through XLA.
func.func @layer(%x: tensor<?x?xf32>, %w: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %product = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0], precision = [HIGHEST, HIGHEST]
    : (tensor<?x?xf32>, tensor<?x?xf32>) -> tensor<?x?xf32>
  %result = stablehlo.tanh %product : tensor<?x?xf32>
  return %result : tensor<?x?xf32>
}

}
