// The quick paths of the sanitizer. `shadow.py` owns the memory, describes its layout, and is told of each fault.
// Addresses are integers here. A point is the number of a place in the instrumented program.

func.func private @imlir_shadow_new_chunk(i64) -> i64
func.func private @imlir_shadow_find_extent(i64, i64)
func.func private @imlir_shadow_reached(i64, i64) -> i1
func.func private @imlir_shadow_fault(i64, i64, i64, i64, i64, i64, i64, i64, i64) -> i1
func.func private @imlir_fail(i64, i64, i64)

llvm.mlir.global internal @registers(0 : i64) : i64

func.func @imlir_shadow_use(%registers: i64) {
  %cell = llvm.mlir.addressof @registers : !llvm.ptr
  llvm.store %registers, %cell : i64, !llvm.ptr
  return
}

func.func private @item(%base: i64, %number: i64, %size: i64) -> !llvm.ptr {
  %offset = arith.muli %number, %size : i64
  %address = arith.addi %base, %offset : i64
  %item = llvm.inttoptr %address : i64 to !llvm.ptr
  return %item : !llvm.ptr
}

func.func private @register(%number: i64) -> !llvm.ptr {
  %word = arith.constant 8 : i64
  %cell = llvm.mlir.addressof @registers : !llvm.ptr
  %registers = llvm.load %cell : !llvm.ptr -> i64
  %register = call @item(%registers, %number, %word) : (i64, i64, i64) -> !llvm.ptr
  return %register : !llvm.ptr
}

// A row of the table whose address a register holds.
func.func private @row(%table: i64, %number: i64, %size: i64) -> !llvm.ptr {
  %register = call @register(%table) : (i64) -> !llvm.ptr
  %base = llvm.load %register : !llvm.ptr -> i64
  %row = call @item(%base, %number, %size) : (i64, i64, i64) -> !llvm.ptr
  return %row : !llvm.ptr
}

// Its words are: the point's last record, the kinds of fault that it has reported, and the block that it last served.
func.func private @point(%point: i64) -> !llvm.ptr {
  %points = arith.constant 2 : i64
  %size = arith.constant 24 : i64
  %row = call @row(%points, %point, %size) : (i64, i64, i64) -> !llvm.ptr
  return %row : !llvm.ptr
}

func.func private @is_first(%point: i64, %kind: i64) -> i1 {
  %row = call @point(%point) : (i64) -> !llvm.ptr
  %cell = llvm.getelementptr %row[1] : (!llvm.ptr) -> !llvm.ptr, i64
  %before = llvm.load %cell : !llvm.ptr -> i64
  %after = arith.ori %before, %kind : i64
  llvm.store %after, %cell : i64, !llvm.ptr
  %is_first = arith.cmpi ne, %before, %after : i64
  return %is_first : i1
}

func.func private @stop_if(%must_stop: i1) {
  scf.if %must_stop {
    %stopped = arith.constant -2 : i64
    func.call @imlir_fail(%stopped, %stopped, %stopped) : (i64, i64, i64) -> ()
  }
  return
}

// Records. One says where a value went wrong, and its number is the shadow of all that is computed from that value.

func.func private @record_at(%number: i64) -> !llvm.ptr {
  %records = arith.constant 1 : i64
  %size = arith.constant 72 : i64
  %row = call @row(%records, %number, %size) : (i64, i64, i64) -> !llvm.ptr
  return %row : !llvm.ptr
}

// Once there are many, a point overwrites its last.
func.func @imlir_shadow_record(%point: i64, %a: i64, %b: i64, %c: i64, %d: i64, %e: i64, %f: i64, %g: i64, %h: i64) -> i32 {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %many = arith.constant 65536 : i64
  %count_at = arith.constant 5 : i64
  %counter = call @register(%count_at) : (i64) -> !llvm.ptr
  %count = llvm.load %counter : !llvm.ptr -> i64
  %row = call @point(%point) : (i64) -> !llvm.ptr
  %last = llvm.load %row : !llvm.ptr -> i64
  %has_room = arith.cmpi slt, %count, %many : i64
  %has_none = arith.cmpi eq, %last, %zero : i64
  %is_new = arith.ori %has_room, %has_none : i1
  %next = arith.addi %count, %one : i64
  %number = arith.select %is_new, %next, %last : i64
  %counted = arith.select %is_new, %next, %count : i64
  llvm.store %counted, %counter : i64, !llvm.ptr
  llvm.store %number, %row : i64, !llvm.ptr
  %record = call @record_at(%number) : (i64) -> !llvm.ptr
  %words = vector.from_elements %point, %a, %b, %c, %d, %e, %f, %g, %h : vector<9xi64>
  llvm.store %words, %record {alignment = 8} : vector<9xi64>, !llvm.ptr
  %shadow = arith.trunci %number : i64 to i32
  return %shadow : i32
}

// A value with this shadow is put to a use that shows.
func.func @imlir_shadow_reach(%point: i64, %shadow: i32) {
  %zero = arith.constant 0 : i64
  %reached = arith.constant 1 : i64
  %number = arith.extsi %shadow : i32 to i64
  %is_dirty = arith.cmpi sgt, %number, %zero : i64
  scf.if %is_dirty {
    %record = func.call @record_at(%number) : (i64) -> !llvm.ptr
    %origin = llvm.load %record : !llvm.ptr -> i64
    %is_first = func.call @is_first(%origin, %reached) : (i64, i64) -> i1
    scf.if %is_first {
      %must_stop = func.call @imlir_shadow_reached(%point, %number) : (i64, i64) -> i1
      func.call @stop_if(%must_stop) : (i1) -> ()
    }
  }
  return
}

// Shadow memory. Each 4 MiB of addresses has a chunk with three planes: states, extents and accesses.

func.func private @chunk(%address: i64) -> (i64, i64) {
  %zero = arith.constant 0 : i64
  %word = arith.constant 8 : i64
  %bits = arith.constant 22 : i64
  %last_chunk = arith.constant 0x3FFFFFF : i64
  %last_byte = arith.constant 0x3FFFFF : i64
  %high = arith.shrui %address, %bits : i64
  %number = arith.andi %high, %last_chunk : i64
  %offset = arith.andi %address, %last_byte : i64
  %row = call @row(%zero, %number, %word) : (i64, i64, i64) -> !llvm.ptr
  %known = llvm.load %row : !llvm.ptr -> i64
  %is_new = arith.cmpi eq, %known, %zero : i64
  %chunk = scf.if %is_new -> i64 {
    %new = func.call @imlir_shadow_new_chunk(%number) : (i64) -> i64
    %has_failed = arith.cmpi eq, %new, %zero : i64
    func.call @stop_if(%has_failed) : (i1) -> ()
    scf.yield %new : i64
  } else {
    scf.yield %known : i64
  }
  return %chunk, %offset : i64, i64
}

func.func private @state(%address: i64) -> !llvm.ptr {
  %size = arith.constant 4 : i64
  %chunk, %offset = call @chunk(%address) : (i64) -> (i64, i64)
  %cell = call @item(%chunk, %offset, %size) : (i64, i64, i64) -> !llvm.ptr
  return %cell : !llvm.ptr
}

// The start and the end of the buffer that holds an address, for each 16 bytes.
func.func private @extent(%address: i64) -> !llvm.ptr {
  %plane = arith.constant 0x1000000 : i64
  %size = arith.constant 16 : i64
  %chunk, %offset = call @chunk(%address) : (i64) -> (i64, i64)
  %base = arith.addi %chunk, %plane : i64
  %number = arith.divui %offset, %size : i64
  %cell = call @item(%base, %number, %size) : (i64, i64, i64) -> !llvm.ptr
  return %cell : !llvm.ptr
}

// Two words: a write and a read, each a time in its high half. Aligned addresses lie together, to touch fewer pages.
func.func private @accesses(%address: i64) -> !llvm.ptr {
  %plane = arith.constant 0x1400000 : i64
  %size = arith.constant 16 : i64
  %four = arith.constant 4 : i64
  %quarter = arith.constant 0x100000 : i64
  %chunk, %offset = call @chunk(%address) : (i64) -> (i64, i64)
  %base = arith.addi %chunk, %plane : i64
  %word = arith.divui %offset, %four : i64
  %byte = arith.remui %offset, %four : i64
  %first = arith.muli %byte, %quarter : i64
  %number = arith.addi %first, %word : i64
  %cell = call @item(%base, %number, %size) : (i64, i64, i64) -> !llvm.ptr
  return %cell : !llvm.ptr
}

func.func private @set_state(%address: i64, %state: i32) {
  %cell = call @state(%address) : (i64) -> !llvm.ptr
  %old = llvm.load %cell : !llvm.ptr -> i32
  %differs = arith.cmpi ne, %old, %state : i32
  scf.if %differs {
    llvm.store %state, %cell : i32, !llvm.ptr
  }
  return
}

func.func @imlir_shadow_fill(%start: i64, %size: i64, %state: i32) {
  %one = arith.constant 1 : i64
  %end = arith.addi %start, %size : i64
  scf.for %address = %start to %end step %one : i64 {
    func.call @set_state(%address, %state) : (i64, i32) -> ()
  }
  return
}

// As `memmove` does.
func.func @imlir_shadow_move(%target: i64, %source: i64, %size: i64) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %last = arith.subi %size, %one : i64
  %is_upwards = arith.cmpi ult, %target, %source : i64
  scf.for %count = %zero to %size step %one : i64 {
    %from_end = arith.subi %last, %count : i64
    %offset = arith.select %is_upwards, %count, %from_end : i64
    %from = arith.addi %source, %offset : i64
    %to = arith.addi %target, %offset : i64
    %cell = func.call @state(%from) : (i64) -> !llvm.ptr
    %state = llvm.load %cell : !llvm.ptr -> i32
    func.call @set_state(%to, %state) : (i64, i32) -> ()
  }
  return
}

// Fresh memory. An earlier iteration or thread may have had the same addresses.
func.func @imlir_shadow_allocate(%point: i64, %start: i64, %size: i64) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %minus_one = arith.constant -1 : i64
  %none = arith.constant 0 : i128
  %twice = arith.addi %point, %point : i64
  %wide = arith.subi %minus_one, %twice : i64
  %unset = arith.trunci %wide : i64 to i32
  call @imlir_shadow_fill(%start, %size, %unset) : (i64, i64, i32) -> ()
  %depth = call @depth() : () -> i64
  %is_parallel = arith.cmpi ne, %depth, %zero : i64
  scf.if %is_parallel {
    %end = arith.addi %start, %size : i64
    scf.for %address = %start to %end step %one : i64 {
      %cell = func.call @accesses(%address) : (i64) -> !llvm.ptr
      %old = llvm.load %cell : !llvm.ptr -> i128
      %is_used = arith.cmpi ne, %old, %none : i128
      scf.if %is_used {
        llvm.store %none, %cell : i128, !llvm.ptr
      }
    }
  }
  return
}

// Workgroup memory is fresh when the first thread of a block comes to it.
func.func @imlir_shadow_workgroup(%point: i64, %start: i64, %size: i64) {
  %block_at = arith.constant 9 : i64
  %register = call @register(%block_at) : (i64) -> !llvm.ptr
  %block = llvm.load %register : !llvm.ptr -> i64
  %row = call @point(%point) : (i64) -> !llvm.ptr
  %cell = llvm.getelementptr %row[2] : (!llvm.ptr) -> !llvm.ptr, i64
  %served = llvm.load %cell : !llvm.ptr -> i64
  %is_fresh = arith.cmpi ne, %served, %block : i64
  scf.if %is_fresh {
    llvm.store %block, %cell : i64, !llvm.ptr
    func.call @imlir_shadow_allocate(%point, %start, %size) : (i64, i64, i64) -> ()
  }
  return
}

func.func private @fault(%kind: i64, %point: i64, %address: i64, %other: i64, %level: i64, %indices: vector<4xi64>) {
  %is_first = call @is_first(%point, %kind) : (i64, i64) -> i1
  scf.if %is_first {
    %i:4 = vector.to_elements %indices : vector<4xi64>
    %must_stop = func.call @imlir_shadow_fault(%kind, %point, %address, %other, %level, %i#0, %i#1, %i#2, %i#3)
        : (i64, i64, i64, i64, i64, i64, i64, i64, i64) -> i1
    func.call @stop_if(%must_stop) : (i1) -> ()
  }
  return
}

// Comes before each access, whose mode is 0 to read, 1 to write and 2 to do both atomically. Returns the state there.
func.func @imlir_shadow_access(%point: i64, %mode: i64, %base: i64, %address: i64, %size: i64, %i: i64, %j: i64, %k: i64, %l: i64) -> i32 {
  %zero = arith.constant 0 : i64
  %out_of_bounds = arith.constant 2 : i64
  %use_after_free = arith.constant 4 : i64
  %indices = vector.from_elements %i, %j, %k, %l : vector<4xi64>
  %extent = call @extent(%base) : (i64) -> !llvm.ptr
  %end_at = llvm.getelementptr %extent[1] : (!llvm.ptr) -> !llvm.ptr, i64
  %cached = llvm.load %end_at : !llvm.ptr -> i64
  %is_unknown = arith.cmpi eq, %cached, %zero : i64
  scf.if %is_unknown {
    %where = llvm.ptrtoint %extent : !llvm.ptr to i64
    func.call @imlir_shadow_find_extent(%base, %where) : (i64, i64) -> ()
  }
  %start = llvm.load %extent : !llvm.ptr -> i64
  %end = llvm.load %end_at : !llvm.ptr -> i64
  %last_start = arith.subi %end, %size : i64
  %is_before = arith.cmpi ult, %address, %start : i64
  %is_after = arith.cmpi ugt, %address, %last_start : i64
  %is_outside = arith.ori %is_before, %is_after : i1
  scf.if %is_outside {
    func.call @fault(%out_of_bounds, %point, %address, %base, %size, %indices) : (i64, i64, i64, i64, i64, vector<4xi64>) -> ()
  }
  %cell = call @state(%address) : (i64) -> !llvm.ptr
  %state = llvm.load %cell : !llvm.ptr -> i32
  %telling_bits = arith.constant 0x80000001 : i32
  %negative_and_even = arith.constant 0x80000000 : i32
  %told = arith.andi %state, %telling_bits : i32
  %is_freed = arith.cmpi eq, %told, %negative_and_even : i32
  scf.if %is_freed {
    func.call @fault(%use_after_free, %point, %address, %zero, %zero, %indices) : (i64, i64, i64, i64, i64, vector<4xi64>) -> ()
  }
  %depth = call @depth() : () -> i64
  %is_parallel = arith.cmpi ne, %depth, %zero : i64
  scf.if %is_parallel {
    func.call @race(%point, %mode, %address, %indices) : (i64, i64, i64, vector<4xi64>) -> ()
  }
  return %state : i32
}

// Returns the shadow of what is read.
func.func @imlir_shadow_load(%point: i64, %mode: i64, %base: i64, %address: i64, %size: i64, %i: i64, %j: i64, %k: i64, %l: i64) -> i32 {
  %clean = arith.constant 0 : i32
  %zero = arith.constant 0 : i64
  %state = call @imlir_shadow_access(%point, %mode, %base, %address, %size, %i, %j, %k, %l)
      : (i64, i64, i64, i64, i64, i64, i64, i64, i64) -> i32
  %is_unset = arith.cmpi slt, %state, %clean : i32
  %shadow = scf.if %is_unset -> i32 {
    %wide = arith.extsi %state : i32 to i64
    %record = func.call @imlir_shadow_record(%point, %i, %j, %k, %l, %wide, %zero, %zero, %zero)
        : (i64, i64, i64, i64, i64, i64, i64, i64, i64) -> i32
    scf.yield %record : i32
  } else {
    scf.yield %state : i32
  }
  return %shadow : i32
}

func.func @imlir_shadow_store(%point: i64, %mode: i64, %base: i64, %address: i64, %size: i64, %i: i64, %j: i64, %k: i64, %l: i64, %shadow: i32) {
  %state = call @imlir_shadow_access(%point, %mode, %base, %address, %size, %i, %j, %k, %l)
      : (i64, i64, i64, i64, i64, i64, i64, i64, i64) -> i32
  call @imlir_shadow_fill(%address, %size, %shadow) : (i64, i64, i32) -> ()
  return
}

// Races. Iterations and threads run one at a time, each at a time of its own. Each open parallel loop is a level, whose
// words are: the time of its first iteration, the times from and to which the running one lasts, and its point.

func.func private @depth() -> i64 {
  %depth_at = arith.constant 6 : i64
  %register = call @register(%depth_at) : (i64) -> !llvm.ptr
  %depth = llvm.load %register : !llvm.ptr -> i64
  return %depth : i64
}

// The outermost is 1.
func.func private @level(%depth: i64) -> !llvm.ptr {
  %levels = arith.constant 3 : i64
  %size = arith.constant 32 : i64
  %row = call @row(%levels, %depth, %size) : (i64, i64, i64) -> !llvm.ptr
  return %row : !llvm.ptr
}

// The level at which nothing orders an earlier access before this one, or 0.
func.func private @concurrent(%access: i64) -> i64 {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %half = arith.constant 32 : i64
  %time = arith.shrui %access, %half : i64
  %depth = call @depth() : () -> i64
  %end = arith.addi %depth, %one : i64
  %found = scf.for %number = %one to %end step %one iter_args(%outer = %zero) -> i64 : i64 {
    %level = func.call @level(%number) : (i64) -> !llvm.ptr
    %words = llvm.load %level {alignment = 8} : !llvm.ptr -> vector<3xi64>
    %start, %from, %to = vector.to_elements %words : vector<3xi64>
    %is_within = arith.cmpi uge, %time, %start : i64
    %is_before = arith.cmpi ult, %time, %from : i64
    %is_after = arith.cmpi uge, %time, %to : i64
    %is_other = arith.ori %is_before, %is_after : i1
    %is_concurrent = arith.andi %is_within, %is_other : i1
    %inner = arith.select %is_concurrent, %number, %outer : i64
    scf.yield %inner : i64
  }
  return %found : i64
}

// The low half of an access is four times its point, plus its mode. One read is kept: a concurrent one if there is one.
func.func private @race(%point: i64, %mode: i64, %address: i64, %indices: vector<4xi64>) {
  %zero = arith.constant 0 : i64
  %atomic = arith.constant 2 : i64
  %four = arith.constant 4 : i64
  %race = arith.constant 8 : i64
  %now_at = arith.constant 8 : i64
  %half = arith.constant 32 : i64
  %register = call @register(%now_at) : (i64) -> !llvm.ptr
  %now = llvm.load %register : !llvm.ptr -> i64
  %high = arith.shli %now, %half : i64
  %scaled = arith.muli %point, %four : i64
  %low = arith.ori %scaled, %mode : i64
  %mine = arith.ori %high, %low : i64
  %write_at = call @accesses(%address) : (i64) -> !llvm.ptr
  %read_at = llvm.getelementptr %write_at[1] : (!llvm.ptr) -> !llvm.ptr, i64
  %write = llvm.load %write_at : !llvm.ptr -> i64
  %read = llvm.load %read_at : !llvm.ptr -> i64
  %write_level = call @concurrent(%write) : (i64) -> i64
  %read_level = call @concurrent(%read) : (i64) -> i64
  %meets_write = arith.cmpi ne, %write_level, %zero : i64
  %meets_read = arith.cmpi ne, %read_level, %zero : i64
  %modes = arith.andi %write, %mode : i64
  %atomic_modes = arith.andi %modes, %atomic : i64
  %has_plain = arith.cmpi eq, %atomic_modes, %zero : i64
  %races_write = arith.andi %meets_write, %has_plain : i1
  %writes = arith.cmpi ne, %mode, %zero : i64
  %races_read = arith.andi %meets_read, %writes : i1
  %races = arith.ori %races_write, %races_read : i1
  scf.if %races {
    %other = arith.select %races_write, %write, %read : i64
    %level = arith.select %races_write, %write_level, %read_level : i64
    func.call @fault(%race, %point, %address, %other, %level, %indices) : (i64, i64, i64, i64, i64, vector<4xi64>) -> ()
  }
  scf.if %writes {
    %kept = arith.select %meets_write, %write, %mine : i64
    llvm.store %kept, %write_at : i64, !llvm.ptr
  } else {
    %kept = arith.select %meets_read, %read, %mine : i64
    llvm.store %kept, %read_at : i64, !llvm.ptr
  }
  return
}

// Sets aside `count` times, and returns the first.
func.func private @tick(%count: i64) -> i64 {
  %clock_at = arith.constant 7 : i64
  %register = call @register(%clock_at) : (i64) -> !llvm.ptr
  %first = llvm.load %register : !llvm.ptr -> i64
  %next = arith.addi %first, %count : i64
  llvm.store %next, %register : i64, !llvm.ptr
  return %first : i64
}

func.func private @deepen(%change: i64) -> !llvm.ptr {
  %depth_at = arith.constant 6 : i64
  %register = call @register(%depth_at) : (i64) -> !llvm.ptr
  %outer = llvm.load %register : !llvm.ptr -> i64
  %depth = arith.addi %outer, %change : i64
  llvm.store %depth, %register : i64, !llvm.ptr
  %level = call @level(%depth) : (i64) -> !llvm.ptr
  return %level : !llvm.ptr
}

func.func @imlir_shadow_fork(%point: i64) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %never = arith.constant -1 : i64
  %level = call @deepen(%one) : (i64) -> !llvm.ptr
  %start = call @tick(%zero) : (i64) -> i64
  %words = vector.from_elements %start, %start, %never, %point : vector<4xi64>
  llvm.store %words, %level {alignment = 8} : vector<4xi64>, !llvm.ptr
  return
}

func.func @imlir_shadow_join() {
  %outwards = arith.constant -1 : i64
  %level = call @deepen(%outwards) : (i64) -> !llvm.ptr
  return
}

// The innermost level runs at the time `now`. The log keeps the counters of the last 2^20 times.
func.func private @run_at(%now: i64, %from: i64, %to: i64, %counters: vector<6xi64>) {
  %zero = arith.constant 0 : i64
  %log = arith.constant 4 : i64
  %now_at = arith.constant 8 : i64
  %last_row = arith.constant 0xFFFFF : i64
  %size = arith.constant 64 : i64
  %register = call @register(%now_at) : (i64) -> !llvm.ptr
  llvm.store %now, %register : i64, !llvm.ptr
  %level = call @deepen(%zero) : (i64) -> !llvm.ptr
  %own = llvm.getelementptr %level[1] : (!llvm.ptr) -> !llvm.ptr, i64
  %times = vector.from_elements %from, %to : vector<2xi64>
  llvm.store %times, %own {alignment = 8} : vector<2xi64>, !llvm.ptr
  %point_at = llvm.getelementptr %level[3] : (!llvm.ptr) -> !llvm.ptr, i64
  %point = llvm.load %point_at : !llvm.ptr -> i64
  %number = arith.andi %now, %last_row : i64
  %row = call @row(%log, %number, %size) : (i64, i64, i64) -> !llvm.ptr
  %rest = llvm.getelementptr %row[2] : (!llvm.ptr) -> !llvm.ptr, i64
  %head = vector.from_elements %now, %point : vector<2xi64>
  llvm.store %head, %row {alignment = 8} : vector<2xi64>, !llvm.ptr
  llvm.store %counters, %rest {alignment = 8} : vector<6xi64>, !llvm.ptr
  return
}

func.func @imlir_shadow_iterate(%a: i64, %b: i64, %c: i64, %d: i64, %e: i64, %f: i64) {
  %one = arith.constant 1 : i64
  %never = arith.constant -1 : i64
  %now = call @tick(%one) : (i64) -> i64
  %counters = vector.from_elements %a, %b, %c, %d, %e, %f : vector<6xi64>
  call @run_at(%now, %now, %never, %counters) : (i64, i64, i64, vector<6xi64>) -> ()
  return
}

// A launch is two levels: its blocks, and a block's threads. The inner one starts again after each barrier.
func.func @imlir_shadow_launch(%point: i64, %threads: i64) {
  %threads_at = arith.constant 10 : i64
  %register = call @register(%threads_at) : (i64) -> !llvm.ptr
  llvm.store %threads, %register : i64, !llvm.ptr
  call @imlir_shadow_fork(%point) : (i64) -> ()
  call @imlir_shadow_fork(%point) : (i64) -> ()
  return
}

// The threads from `first` on are released. With the first warp, a barrier has been passed.
func.func @imlir_shadow_release(%first: i64) {
  %zero = arith.constant 0 : i64
  %threads_at = arith.constant 10 : i64
  %is_barrier = arith.cmpi eq, %first, %zero : i64
  scf.if %is_barrier {
    %register = func.call @register(%threads_at) : (i64) -> !llvm.ptr
    %threads = llvm.load %register : !llvm.ptr -> i64
    %start = func.call @tick(%threads) : (i64) -> i64
    %level = func.call @deepen(%zero) : (i64) -> !llvm.ptr
    llvm.store %start, %level : i64, !llvm.ptr
  }
  return
}

func.func @imlir_shadow_enter_block() {
  %zero = arith.constant 0 : i64
  %block_at = arith.constant 9 : i64
  %start = call @tick(%zero) : (i64) -> i64
  %register = call @register(%block_at) : (i64) -> !llvm.ptr
  llvm.store %start, %register : i64, !llvm.ptr
  %threads = call @deepen(%zero) : (i64) -> !llvm.ptr
  %from_of_blocks = llvm.getelementptr %threads[-3] : (!llvm.ptr) -> !llvm.ptr, i64
  llvm.store %start, %from_of_blocks : i64, !llvm.ptr
  call @imlir_shadow_release(%zero) : (i64) -> ()
  return
}

// Threads count as one in groups of `together`.
func.func @imlir_shadow_enter_thread(%thread: i64, %together: i64, %a: i64, %b: i64, %c: i64, %d: i64, %e: i64, %f: i64) {
  %zero = arith.constant 0 : i64
  %level = call @deepen(%zero) : (i64) -> !llvm.ptr
  %start = llvm.load %level : !llvm.ptr -> i64
  %now = arith.addi %start, %thread : i64
  %lane = arith.remui %thread, %together : i64
  %from = arith.subi %now, %lane : i64
  %to = arith.addi %from, %together : i64
  %counters = vector.from_elements %a, %b, %c, %d, %e, %f : vector<6xi64>
  call @run_at(%now, %from, %to, %counters) : (i64, i64, i64, vector<6xi64>) -> ()
  return
}

// The point of a call that is about to print a buffer.
func.func @imlir_shadow_printing(%point: i64) {
  %printing_at = arith.constant 11 : i64
  %register = call @register(%printing_at) : (i64) -> !llvm.ptr
  llvm.store %point, %register : i64, !llvm.ptr
  return
}
