; The XLA custom call around @program: it shares a batch among threads, and moves worlds in and out of lanes.
; `runtime.py` fills in the names in capitals. Byte offsets are those of XLA's ffi/api/c_api.h.
;
; The first operand is a header of int32: the batch size, the threads to use, and for each further
; operand whether it is batched. A job is one allocation: this struct, then a frame for each thread.
; A helper may start after the call has returned, so the last user frees the job, and no thread touches
; a buffer unless it holds a world that is not yet counted as done.
;
; The orderings hold on a weakly ordered processor too. XLA's pool publishes the job to a helper. Results are
; published by the release on `done`, and the last use of the job by that on `users`. `next` and `taken` only
; hand out numbers.

;             next  done  users  frames taken  size  each buffer, and whether it is batched; from malloc
%Job = type { i64,  i64,  i64,   i64,          i64,  [${BUFFERS} x { ptr, i64 }],            ptr }

@no_memory = private constant [39 x i8] c"no memory for the lane kernel's frames\00"

declare ptr @malloc(i64)
declare void @free(ptr)
declare i32 @${YIELD}()
declare i32 @usleep(i32)
declare i32 @llvm.ctpop.i32(i32)
declare i32 @llvm.cttz.i32(i32, i1)
declare i64 @llvm.umin.i64(i64, i64)

define internal ptr @pointer_at(ptr %base, i64 %offset) {
  %address = getelementptr i8, ptr %base, i64 %offset
  %value = load ptr, ptr %address
  ret ptr %value
}

; The data of buffer `index` in an array of XLA_FFI_Buffer pointers.
define internal ptr @data_of(ptr %buffers, i64 %index) {
  %address = getelementptr ptr, ptr %buffers, i64 %index
  %buffer = load ptr, ptr %address
  %data = call ptr @pointer_at(ptr %buffer, i64 24)
  ret ptr %data
}

define ptr @handler(ptr %call) {
entry:
  %request = alloca { i64, ptr, ptr, ptr, ptr }
  %extension = call ptr @pointer_at(ptr %call, i64 8)
  %plain = icmp eq ptr %extension, null
  br i1 %plain, label %execute, label %extended
extended:
  %kind.at = getelementptr i8, ptr %extension, i64 8
  %kind = load i32, ptr %kind.at
  %asks.version = icmp eq i32 %kind, 1
  br i1 %asks.version, label %version, label %execute
version:
  %metadata = call ptr @pointer_at(ptr %extension, i64 24)
  %version.at = getelementptr i8, ptr %metadata, i64 24
  store { i32, i32 } { i32 ${MAJOR}, i32 ${MINOR} }, ptr %version.at
  ret ptr null

execute:
  %api = call ptr @pointer_at(ptr %call, i64 16)
  %context = call ptr @pointer_at(ptr %call, i64 24)
  %operands = call ptr @pointer_at(ptr %call, i64 72)
  %results = call ptr @pointer_at(ptr %call, i64 112)
  %header = call ptr @data_of(ptr %operands, i64 0)
  %size.32 = load i32, ptr %header
  %size = zext i32 %size.32 to i64
  %offered.at = getelementptr i32, ptr %header, i64 1
  %offered.32 = load i32, ptr %offered.at
  %offered = zext i32 %offered.32 to i64
  %others = add i64 %size, -1
  %useful.helpers = udiv i64 %others, ${WORLDS_PER_THREAD}
  %useful = add i64 %useful.helpers, 1
  %threads = call i64 @llvm.umin.i64(i64 %offered, i64 %useful)
  %frame.bytes = mul i64 %threads, ${FRAME_BYTES}
  %bytes = add i64 %frame.bytes, ${JOB_BYTES}
  ; Windows has no aligned_alloc.
  %padded = add i64 %bytes, 64
  %memory = call ptr @malloc(i64 %padded)
  %address = ptrtoint ptr %memory to i64
  %negated = sub i64 0, %address
  %padding = and i64 %negated, 63
  %job = getelementptr i8, ptr %memory, i64 %padding
  %request.1 = getelementptr ptr, ptr %request, i64 1
  %request.2 = getelementptr ptr, ptr %request, i64 2
  %request.3 = getelementptr ptr, ptr %request, i64 3
  %request.4 = getelementptr ptr, ptr %request, i64 4
  store ptr null, ptr %request.1
  %failed = icmp eq ptr %memory, null
  br i1 %failed, label %complain, label %describe
complain:
  store i64 32, ptr %request
  store ptr @no_memory, ptr %request.2
  store i64 8, ptr %request.3  ; RESOURCE_EXHAUSTED
  %create.error = call ptr @pointer_at(ptr %api, i64 48)
  %error = call ptr %create.error(ptr %request)
  ret ptr %error

describe:
  store { i64, i64 } zeroinitializer, ptr %job
  %done.at = getelementptr %Job, ptr %job, i32 0, i32 1
  %users.at = getelementptr %Job, ptr %job, i32 0, i32 2
  %taken.at = getelementptr %Job, ptr %job, i32 0, i32 3
  %size.at = getelementptr %Job, ptr %job, i32 0, i32 4
  %memory.at = getelementptr %Job, ptr %job, i32 0, i32 6
  store ptr %memory, ptr %memory.at
  store i64 %threads, ptr %users.at
  store i64 0, ptr %taken.at
  store i64 %size, ptr %size.at
  call void @list_buffers(ptr %job, ptr %header, ptr %operands, ptr %results)
  br label %recruit
recruit:
  %started = phi i64 [1, %describe], [%started.next, %schedule], [%started.next, %refused]
  %enough = icmp uge i64 %started, %threads
  br i1 %enough, label %join, label %schedule
schedule:
  %started.next = add i64 %started, 1
  store i64 40, ptr %request
  store ptr %context, ptr %request.2
  store ptr @help, ptr %request.3
  store ptr %job, ptr %request.4
  %pool.schedule = call ptr @pointer_at(ptr %api, i64 136)
  %refusal = call ptr %pool.schedule(ptr %request)
  %accepted = icmp eq ptr %refusal, null
  br i1 %accepted, label %recruit, label %refused
refused:  ; there is no pool, so the caller does that share too
  store i64 24, ptr %request
  store ptr %refusal, ptr %request.2
  %destroy.error = call ptr @pointer_at(ptr %api, i64 64)
  call void %destroy.error(ptr %request)
  call void @release(ptr %job)
  br label %recruit

join:
  call void @work(ptr %job)
  br label %wait
wait:
  %tries = phi i64 [0, %join], [%tries.next, %yield], [%tries, %sleep]
  %done = load atomic i64, ptr %done.at acquire, align 8
  %complete = icmp eq i64 %done, %size
  br i1 %complete, label %return, label %pause
pause:
  %tries.next = add i64 %tries, 1
  %early = icmp ult i64 %tries, 200
  br i1 %early, label %yield, label %sleep
yield:
  call i32 @${YIELD}()
  br label %wait
sleep:
  call i32 ${SLEEP}
  br label %wait
return:
  call void @release(ptr %job)
  ret ptr null
}

define internal void @help(ptr %job) {
  call void @work(ptr %job)
  call void @release(ptr %job)
  ret void
}

define internal void @release(ptr %job) {
  %users.at = getelementptr %Job, ptr %job, i32 0, i32 2
  %users = atomicrmw sub ptr %users.at, i64 1 acq_rel
  %last = icmp eq i64 %users, 1
  br i1 %last, label %free, label %return
free:
  %memory.at = getelementptr %Job, ptr %job, i32 0, i32 6
  %memory = load ptr, ptr %memory.at
  call void @free(ptr %memory)
  br label %return
return:
  ret void
}

; Runs worlds until none is left to take.
define internal void @work(ptr %job) {
entry:
  %worlds = alloca [${WIDTH} x i64]
  %done.at = getelementptr %Job, ptr %job, i32 0, i32 1
  %taken.at = getelementptr %Job, ptr %job, i32 0, i32 3
  %size.at = getelementptr %Job, ptr %job, i32 0, i32 4
  %size = load i64, ptr %size.at
  %ticket = atomicrmw add ptr %taken.at, i64 1 monotonic
  %skipped = mul i64 %ticket, ${FRAME_BYTES}
  %offset = add i64 %skipped, ${JOB_BYTES}
  %frame = getelementptr i8, ptr %job, i64 %offset
  %mode = call i64 @flush_denormals()
  br label %claim

claim:
  %running = phi i32 [0, %entry], [%unfinished, %report]
  %used = phi i32 [0, %entry], [%used.next, %report]
  %idle = xor i32 %running, ${ALL_LANES}
  %wanted.32 = call i32 @llvm.ctpop.i32(i32 %idle)
  %wanted = zext i32 %wanted.32 to i64
  %first = atomicrmw add ptr %job, i64 %wanted monotonic
  br label %fill
fill:
  %empty = phi i32 [%idle, %claim], [%empty.next, %fill.lane]
  %world = phi i64 [%first, %claim], [%world.next, %fill.lane]
  %has.lane = icmp ne i32 %empty, 0
  %has.world = icmp ult i64 %world, %size
  %fills = and i1 %has.lane, %has.world
  br i1 %fills, label %fill.lane, label %filled
fill.lane:
  %lane.32 = call i32 @llvm.cttz.i32(i32 %empty, i1 true)
  %lane = zext i32 %lane.32 to i64
  %bit = shl i32 1, %lane.32
  %world.at = getelementptr i64, ptr %worlds, i64 %lane
  store i64 %world, ptr %world.at
  %seen = and i32 %used, %bit
  %first.use = icmp eq i32 %seen, 0
  call void @move_in(ptr %job, ptr %frame, i64 %lane, i64 %world, i1 %first.use)
  %empty.next = xor i32 %empty, %bit
  %world.next = add i64 %world, 1
  br label %fill
filled:
  %fresh = xor i32 %idle, %empty
  %live = or i32 %running, %fresh
  %used.next = or i32 %used, %fresh
  %nothing = icmp eq i32 %live, 0
  br i1 %nothing, label %return, label %run

run:
  %unfinished = call i32 @program(ptr %frame, i32 %live, i32 %fresh)
  %finished = xor i32 %live, %unfinished
  br label %drain
drain:
  %full = phi i32 [%finished, %run], [%full.next, %drain.lane]
  %drains = icmp ne i32 %full, 0
  br i1 %drains, label %drain.lane, label %report
drain.lane:
  %from.32 = call i32 @llvm.cttz.i32(i32 %full, i1 true)
  %from = zext i32 %from.32 to i64
  %to.at = getelementptr i64, ptr %worlds, i64 %from
  %to = load i64, ptr %to.at
  call void @move_out(ptr %job, ptr %frame, i64 %from, i64 %to, i1 false)
  %from.bit = shl i32 1, %from.32
  %full.next = xor i32 %full, %from.bit
  br label %drain
report:
  %count.32 = call i32 @llvm.ctpop.i32(i32 %finished)
  %count = zext i32 %count.32 to i64
  atomicrmw add ptr %done.at, i64 %count release
  br label %claim

return:
  call void @restore_mode(i64 %mode)
  ret void
}

; Notes a buffer in the job, since a helper cannot rely on the call frame.
define internal void @note_buffer(ptr %job, i64 %slot, ptr %buffers, i64 %index, i32 %batched) {
  %data = call ptr @data_of(ptr %buffers, i64 %index)
  %data.at = getelementptr %Job, ptr %job, i32 0, i32 5, i64 %slot, i32 0
  %batched.at = getelementptr %Job, ptr %job, i32 0, i32 5, i64 %slot, i32 1
  %batched.64 = zext i32 %batched to i64
  store ptr %data, ptr %data.at
  store i64 %batched.64, ptr %batched.at
  ret void
}
