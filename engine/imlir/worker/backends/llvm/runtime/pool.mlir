// A pool of threads for the fast path. One job runs at a time: the steps of a loop, which cannot fail.
//
// The caller offers each helper a ticket, and starts on the job itself. When no step is left, it takes back the
// tickets that nobody has picked up, and waits for the others. So a helper that wakes late costs nothing.

llvm.func @sem_init(!llvm.ptr, i32, i32) -> i32
llvm.func @sem_post(!llvm.ptr) -> i32
llvm.func @sem_wait(!llvm.ptr) -> i32
llvm.func @sem_trywait(!llvm.ptr) -> i32
llvm.func @sched_yield() -> i32
llvm.func @pthread_create(!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr) -> i32

// Its function, that function's first argument, the number of steps, and how many a thread takes at once.
!job = !llvm.struct<(ptr, ptr, i64, i64)>
llvm.mlir.global internal @job(#llvm.zero) : !job
llvm.mlir.global internal @next_step(0 : i64) {alignment = 128} : i64
llvm.mlir.global internal @helpers(0 : i64) : i64
llvm.mlir.global internal @tickets(#llvm.zero) {alignment = 64} : !llvm.array<8 x i64>
llvm.mlir.global internal @finished(#llvm.zero) {alignment = 64} : !llvm.array<8 x i64>

// Kernels come in bursts, and to wake a thread takes longer than a small one runs. So it polls a while first.
func.func private @take(%semaphore: !llvm.ptr) {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %patience = arith.constant 500 : i32
  scf.while (%tries = %zero) : (i32) -> i32 {
    %is_patient = arith.cmpi ult, %tries, %patience : i32
    %status = scf.if %is_patient -> i32 {
      %polled = llvm.call @sem_trywait(%semaphore) : (!llvm.ptr) -> i32
      scf.yield %polled : i32
    } else {
      %waited = llvm.call @sem_wait(%semaphore) : (!llvm.ptr) -> i32
      scf.yield %waited : i32
    }
    %failed = arith.cmpi ne, %status, %zero : i32
    scf.condition(%failed) %tries : i32
  } do {
  ^bb0(%tries: i32):
    %ignored = llvm.call @sched_yield() : () -> i32
    %more = arith.addi %tries, %one : i32
    scf.yield %more : i32
  }
  return
}

func.func private @work() {
  %cell = llvm.mlir.addressof @job : !llvm.ptr
  %next = llvm.mlir.addressof @next_step : !llvm.ptr
  %job = llvm.load %cell : !llvm.ptr -> !job
  %function = llvm.extractvalue %job[0] : !job
  %argument = llvm.extractvalue %job[1] : !job
  %steps = llvm.extractvalue %job[2] : !job
  %share = llvm.extractvalue %job[3] : !job
  scf.while : () -> i64 {
    %start = llvm.atomicrmw add %next, %share monotonic : !llvm.ptr, i64
    %is_left = arith.cmpi slt, %start, %steps : i64
    scf.condition(%is_left) %start : i64
  } do {
  ^bb0(%start: i64):
    %end = arith.addi %start, %share : i64
    %stop = arith.minsi %end, %steps : i64
    llvm.call %function(%argument, %start, %stop) : !llvm.ptr, (!llvm.ptr, i64, i64) -> ()
    scf.yield
  }
  return
}

llvm.func @help(%unused: !llvm.ptr) -> !llvm.ptr {
  %tickets = llvm.mlir.addressof @tickets : !llvm.ptr
  %finished = llvm.mlir.addressof @finished : !llvm.ptr
  llvm.br ^again
^again:
  func.call @take(%tickets) : (!llvm.ptr) -> ()
  func.call @work() : () -> ()
  %ignored = llvm.call @sem_post(%finished) : (!llvm.ptr) -> i32
  llvm.br ^again
}

// A thread that fails to start leaves its ticket to be taken back.
func.func @imlir_start_pool(%count: i64) {
  %no = arith.constant 0 : i32
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %null = llvm.mlir.zero : !llvm.ptr
  %helpers = llvm.mlir.addressof @helpers : !llvm.ptr
  %tickets = llvm.mlir.addressof @tickets : !llvm.ptr
  %finished = llvm.mlir.addressof @finished : !llvm.ptr
  %help = llvm.mlir.addressof @help : !llvm.ptr
  %thread = llvm.alloca %one x i64 : (i64) -> !llvm.ptr
  llvm.store %count, %helpers : i64, !llvm.ptr
  %0 = llvm.call @sem_init(%tickets, %no, %no) : (!llvm.ptr, i32, i32) -> i32
  %1 = llvm.call @sem_init(%finished, %no, %no) : (!llvm.ptr, i32, i32) -> i32
  scf.for %i = %zero to %count step %one : i64 {
    %2 = llvm.call @pthread_create(%thread, %null, %help, %null) : (!llvm.ptr, !llvm.ptr, !llvm.ptr, !llvm.ptr) -> i32
  }
  return
}

// Call `%function(%argument, start, stop)` for ranges that together cover the steps.
func.func @imlir_share(%function: !llvm.ptr, %argument: !llvm.ptr, %steps: i64) {
  %no = arith.constant 0 : i32
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %shares_per_thread = arith.constant 16 : i64
  %cell = llvm.mlir.addressof @job : !llvm.ptr
  %next = llvm.mlir.addressof @next_step : !llvm.ptr
  %helpers_cell = llvm.mlir.addressof @helpers : !llvm.ptr
  %tickets = llvm.mlir.addressof @tickets : !llvm.ptr
  %finished = llvm.mlir.addressof @finished : !llvm.ptr
  %helpers = llvm.load %helpers_cell : !llvm.ptr -> i64
  %threads = arith.addi %helpers, %one : i64
  %shares = arith.muli %threads, %shares_per_thread : i64
  %fair = arith.divsi %steps, %shares : i64
  %share = arith.maxsi %fair, %one : i64
  %0 = llvm.mlir.poison : !job
  %1 = llvm.insertvalue %function, %0[0] : !job
  %2 = llvm.insertvalue %argument, %1[1] : !job
  %3 = llvm.insertvalue %steps, %2[2] : !job
  %job = llvm.insertvalue %share, %3[3] : !job
  llvm.store %job, %cell : !job, !llvm.ptr
  llvm.store %zero, %next : i64, !llvm.ptr
  %spare = arith.subi %steps, %one : i64
  %offered = arith.minsi %helpers, %spare : i64
  scf.for %i = %zero to %offered step %one : i64 {
    %ignored = llvm.call @sem_post(%tickets) : (!llvm.ptr) -> i32
  }
  call @work() : () -> ()
  scf.for %i = %zero to %offered step %one : i64 {
    %status = llvm.call @sem_trywait(%tickets) : (!llvm.ptr) -> i32
    %was_picked_up = arith.cmpi ne, %status, %no : i32
    scf.if %was_picked_up {
      func.call @take(%finished) : (!llvm.ptr) -> ()
    }
  }
  return
}
