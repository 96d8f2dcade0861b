; The functions that abi.h declares: scratch memory, the thread pool, and large stacks.
; services.py fills in the numbers that start with a dollar sign.

%slot = type { ptr, i64 }

; A parallel loop gives each thread the same range of its iterations every time, so a thread finds in its own cache what it
; wrote in the last loop. One that has finished its range helps with the others. The caller is thread 0. It waits only
; for threads that joined in, so the loop ends even if no thread is awake.
%range = type { i64, i64, [112 x i8] } ; the next iteration and the end, on cache lines of their own
%pool = type {
  i64,        ; 0 whether a loop is under way
  i64,        ; 1 the offer: from bit 32 the loop's serial, from bit 16 the last thread wanted, below that how many joined
  i64,        ; 2 threads that joined and have finished
  i64,        ; 3 threads asleep
  i64,        ; 4 how many ranges there are
  ptr,        ; 5 the td_task
  ptr,        ; 6 its closure
  i32,        ; 7 the status of a task that failed, or 0
  [16 x i64], ; 8 a pthread mutex
  [16 x i64], ; 9 a pthread condition variable
  i64,        ; 10 how many threads there are, without the caller
  i32,        ; 11 the process that started them: a forked child has none
  i32         ; 12 how many loops have run
}
@pool = internal global %pool zeroinitializer, align 64
@ranges = internal global [$most_threads x %range] zeroinitializer, align 128

declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)
declare i32 @getpid()
declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()

; The limit in `memory_left` is needed because the system grants more memory than it has.
define ptr @td_reserve(ptr %rt, ptr %slot, i64 %bytes) nounwind {
  %capacity.at = getelementptr %slot, ptr %slot, i32 0, i32 1
  %capacity = load i64, ptr %capacity.at
  %old = load ptr, ptr %slot
  %enough = icmp ult i64 %bytes, %capacity
  br i1 %enough, label %keep, label %bound
keep:
  ret ptr %old
bound:
  %is.possible = icmp ult i64 %bytes, u0x1000000000000
  br i1 %is.possible, label %grow, label %refuse
grow:
  %padded = add i64 %bytes, 64
  %size = and i64 %padded, -64
  %more = sub i64 %size, %capacity
  %left.at = getelementptr i64, ptr %rt, i64 $memory_left
  %left = atomicrmw sub ptr %left.at, i64 %more monotonic
  %allowed = icmp sge i64 %left, %more
  br i1 %allowed, label %allocate, label %undo
allocate:
  %new = call ptr @aligned_alloc(i64 64, i64 %size)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %undo, label %replace
replace:
  call void @free(ptr %old)
  store ptr %new, ptr %slot
  store i64 %size, ptr %capacity.at
  ret ptr %new
undo:
  atomicrmw add ptr %left.at, i64 %more monotonic
  br label %refuse
refuse:
  ret ptr null
}

define void @td_release(ptr %rt, ptr %slots, i64 %count) nounwind {
entry:
  %left.at = getelementptr i64, ptr %rt, i64 $memory_left
  br label %next
next:
  %i = phi i64 [0, %entry], [%following, %free]
  %any = icmp slt i64 %i, %count
  br i1 %any, label %free, label %done
free:
  %slot.at = getelementptr %slot, ptr %slots, i64 %i
  %slot = load %slot, ptr %slot.at
  %data = extractvalue %slot %slot, 0
  %capacity = extractvalue %slot %slot, 1
  call void @free(ptr %data)
  atomicrmw add ptr %left.at, i64 %capacity monotonic
  store %slot zeroinitializer, ptr %slot.at
  %following = add i64 %i, 1
  br label %next
done:
  ret void
}

; Returns the new thread, or null.
define internal ptr @start_thread(ptr %function, ptr %argument, i64 %stack.bytes) nounwind {
  %attributes = alloca [16 x i64]
  %thread.at = alloca ptr
  call i32 @pthread_attr_init(ptr %attributes)
  %size.error = call i32 @pthread_attr_setstacksize(ptr %attributes, i64 %stack.bytes)
  %has.size = icmp eq i32 %size.error, 0
  br i1 %has.size, label %create, label %done
create:
  %create.error = call i32 @pthread_create(ptr %thread.at, ptr %attributes, ptr %function, ptr %argument)
  br label %done
done:
  %error = phi i32 [%size.error, %0], [%create.error, %create]
  call i32 @pthread_attr_destroy(ptr %attributes)
  %started = icmp eq i32 %error, 0
  %thread = load ptr, ptr %thread.at
  %result = select i1 %started, ptr %thread, ptr null
  ret ptr %result
}

%job = type { ptr, ptr, i32 } ; a td_task, its closure and its status

define internal ptr @run_job(ptr %job.at) nounwind {
  %job = load %job, ptr %job.at
  %task = extractvalue %job %job, 0
  %closure = extractvalue %job %job, 1
  %status = call i32 %task(ptr %closure, i64 0, i64 0, i64 1)
  %finished = insertvalue %job %job, i32 %status, 2
  store %job %finished, ptr %job.at
  ret ptr null
}

define i32 @td_with_stack(ptr %task, ptr %closure, i64 %bytes) nounwind {
  %job.at = alloca %job
  %with.task = insertvalue %job { ptr null, ptr null, i32 -1 }, ptr %task, 0
  %job = insertvalue %job %with.task, ptr %closure, 1
  store %job %job, ptr %job.at
  %thread = call ptr @start_thread(ptr @run_job, ptr %job.at, i64 %bytes)
  %failed = icmp eq ptr %thread, null
  br i1 %failed, label %done, label %join
join:
  call i32 @pthread_join(ptr %thread, ptr null)
  br label %done
done:
  %status.at = getelementptr %job, ptr %job.at, i32 0, i32 2
  %status = load i32, ptr %status.at
  ret i32 %status
}

; Starts threads until the pool has `wanted`, or the system refuses one.
; Noticing a fork takes a system call, so a full pool whose threads are all awake looks only every 256th time.
define internal void @grow(i64 %wanted, i32 %serial) nounwind {
  %asleep.at = getelementptr %pool, ptr @pool, i32 0, i32 3
  %mutex = getelementptr %pool, ptr @pool, i32 0, i32 8
  %wake = getelementptr %pool, ptr @pool, i32 0, i32 9
  %size.at = getelementptr %pool, ptr @pool, i32 0, i32 10
  %process.at = getelementptr %pool, ptr @pool, i32 0, i32 11
  %loops = trunc i32 %serial to i8
  %is.early = icmp ne i8 %loops, 0
  %old.size = load i64, ptr %size.at
  %is.full = icmp sge i64 %old.size, %wanted
  %asleep = load atomic i64, ptr %asleep.at seq_cst, align 8
  %all.awake = icmp eq i64 %asleep, 0
  %is.ready = and i1 %is.full, %all.awake
  %skips = and i1 %is.ready, %is.early
  br i1 %skips, label %done, label %check
check:
  %owner = load i32, ptr %process.at
  %process = call i32 @getpid()
  %is.ours = icmp eq i32 %owner, %process
  br i1 %is.ours, label %count, label %reset
reset:
  store i32 %process, ptr %process.at
  store i64 0, ptr %size.at
  store i64 0, ptr %asleep.at
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %wake, ptr null)
  br label %count
count:
  %size = load i64, ptr %size.at
  %is.short = icmp slt i64 %size, %wanted
  br i1 %is.short, label %start, label %done
start:
  %larger = add i64 %size, 1
  %number = inttoptr i64 %larger to ptr
  %thread = call ptr @start_thread(ptr @serve, ptr %number, i64 $pool_stack)
  %failed = icmp eq ptr %thread, null
  br i1 %failed, label %done, label %started
started:
  store i64 %larger, ptr %size.at
  br label %count
done:
  ret void
}

; Goes through the ranges, its own first. Each claim is a share of what is left of one, so claims are few and the threads
; still finish together.
define internal void @work(i64 %thread) nounwind {
entry:
  %ranges.at = getelementptr %pool, ptr @pool, i32 0, i32 4
  %task.at = getelementptr %pool, ptr @pool, i32 0, i32 5
  %closure.at = getelementptr %pool, ptr @pool, i32 0, i32 6
  %status.at = getelementptr %pool, ptr @pool, i32 0, i32 7
  %ranges = load i64, ptr %ranges.at
  %task = load ptr, ptr %task.at
  %closure = load ptr, ptr %closure.at
  br label %visit
visit:
  %visited = phi i64 [0, %entry], [%more.visited, %move.on]
  %unwrapped = add i64 %thread, %visited
  %number = urem i64 %unwrapped, %ranges
  %next.at = getelementptr %range, ptr @ranges, i64 %number
  %stop.at = getelementptr %range, ptr %next.at, i32 0, i32 1
  %stop = load i64, ptr %stop.at
  br label %look
look:
  %begin = load atomic i64, ptr %next.at seq_cst, align 8
  %left = sub i64 %stop, %begin
  %any = icmp sgt i64 %left, 0
  br i1 %any, label %check, label %move.on
check:
  %earlier.status = load atomic i32, ptr %status.at monotonic, align 4
  %goes.on = icmp eq i32 %earlier.status, 0
  br i1 %goes.on, label %claim, label %done
claim:
  %share = udiv i64 %left, 3
  %length = call i64 @llvm.umax.i64(i64 %share, i64 1)
  %end = add i64 %begin, %length
  %attempt = cmpxchg ptr %next.at, i64 %begin, i64 %end seq_cst seq_cst
  %claimed = extractvalue { i64, i1 } %attempt, 1
  br i1 %claimed, label %start, label %look
start:
  %status = call i32 %task(ptr %closure, i64 %thread, i64 %begin, i64 %end)
  %succeeded = icmp eq i32 %status, 0
  br i1 %succeeded, label %look, label %failed
failed:
  store atomic i32 %status, ptr %status.at seq_cst, align 4
  br label %done
move.on:
  %more.visited = add i64 %visited, 1
  %has.more = icmp ult i64 %more.visited, %ranges
  br i1 %has.more, label %visit, label %done
done:
  ret void
}

; Cuts `count` iterations into ranges whose lengths differ by at most one.
define internal void @share_out(i64 %count, i64 %ranges) nounwind {
entry:
  br label %cut
cut:
  %number = phi i64 [0, %entry], [%following, %cut]
  %begin = phi i64 [0, %entry], [%end, %cut]
  %left = sub i64 %count, %begin
  %sharers = sub i64 %ranges, %number
  %length = udiv i64 %left, %sharers
  %end = add i64 %begin, %length
  %next.at = getelementptr %range, ptr @ranges, i64 %number
  %stop.at = getelementptr %range, ptr %next.at, i32 0, i32 1
  store i64 %begin, ptr %next.at
  store i64 %end, ptr %stop.at
  %following = add i64 %number, 1
  %has.more = icmp ult i64 %following, %ranges
  br i1 %has.more, label %cut, label %done
done:
  ret void
}

define i32 @td_parallel_for(ptr %task, ptr %closure, i64 %count, i64 %threads) nounwind {
  %offer.at = getelementptr %pool, ptr @pool, i32 0, i32 1
  %finished.at = getelementptr %pool, ptr @pool, i32 0, i32 2
  %asleep.at = getelementptr %pool, ptr @pool, i32 0, i32 3
  %ranges.at = getelementptr %pool, ptr @pool, i32 0, i32 4
  %task.at = getelementptr %pool, ptr @pool, i32 0, i32 5
  %closure.at = getelementptr %pool, ptr @pool, i32 0, i32 6
  %status.at = getelementptr %pool, ptr @pool, i32 0, i32 7
  %mutex = getelementptr %pool, ptr @pool, i32 0, i32 8
  %wake = getelementptr %pool, ptr @pool, i32 0, i32 9
  %loops.at = getelementptr %pool, ptr @pool, i32 0, i32 12
  %useful = call i64 @llvm.smin.i64(i64 %threads, i64 %count)
  %ranges = call i64 @llvm.smin.i64(i64 %useful, i64 $most_threads)
  %is.shared = icmp sgt i64 %ranges, 1
  br i1 %is.shared, label %take.pool, label %alone
take.pool:
  %attempt = cmpxchg ptr @pool, i64 0, i64 1 seq_cst seq_cst
  %ours = extractvalue { i64, i1 } %attempt, 1
  br i1 %ours, label %prepare, label %alone
alone:
  %own.status = call i32 %task(ptr %closure, i64 0, i64 0, i64 %count)
  ret i32 %own.status
prepare:
  %loops = load i32, ptr %loops.at
  %serial = add i32 %loops, 1
  store i32 %serial, ptr %loops.at
  %last = sub i64 %ranges, 1
  call void @grow(i64 %last, i32 %serial)
  call void @share_out(i64 %count, i64 %ranges)
  store i64 0, ptr %finished.at
  store i64 %ranges, ptr %ranges.at
  store ptr %task, ptr %task.at
  store ptr %closure, ptr %closure.at
  store i32 0, ptr %status.at
  %wide.serial = zext i32 %serial to i64
  %high = shl i64 %wide.serial, 32
  %middle = shl i64 %last, 16
  %offer = or i64 %high, %middle
  store atomic i64 %offer, ptr %offer.at seq_cst, align 8
  %asleep = load atomic i64, ptr %asleep.at seq_cst, align 8
  %all.awake = icmp eq i64 %asleep, 0
  br i1 %all.awake, label %join.in, label %rouse
rouse:
  call i32 @pthread_mutex_lock(ptr %mutex)
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_broadcast(ptr %wake)
  br label %join.in
join.in:
  call void @work(i64 0)
  %closed = atomicrmw xchg ptr %offer.at, i64 0 seq_cst
  %joined = and i64 %closed, u0xFFFF
  br label %count.finished
count.finished:
  %finished = load atomic i64, ptr %finished.at seq_cst, align 8
  %all.finished = icmp eq i64 %finished, %joined
  br i1 %all.finished, label %done, label %wait
wait:
  call i32 @sched_yield()
  br label %count.finished
done:
  %status = load i32, ptr %status.at
  store atomic i64 0, ptr @pool seq_cst, align 8
  ret i32 %status
}

; Whether an offer is for that thread, and is not the one whose serial it has served.
define internal i1 @is_wanted(i64 %offer, i64 %thread, i64 %served) nounwind {
  %upper = lshr i64 %offer, 16
  %last = and i64 %upper, u0xFFFF
  %is.included = icmp ule i64 %thread, %last
  %serial = lshr i64 %offer, 32
  %is.new = icmp ne i64 %serial, %served
  %is.wanted = and i1 %is.included, %is.new
  ret i1 %is.wanted
}

; A pool thread's whole life. It looks for an offer a thousand times, under a millisecond, before it sleeps.
define internal ptr @serve(ptr %number) nounwind {
entry:
  %thread = ptrtoint ptr %number to i64
  %offer.at = getelementptr %pool, ptr @pool, i32 0, i32 1
  %finished.at = getelementptr %pool, ptr @pool, i32 0, i32 2
  %asleep.at = getelementptr %pool, ptr @pool, i32 0, i32 3
  %mutex = getelementptr %pool, ptr @pool, i32 0, i32 8
  %wake = getelementptr %pool, ptr @pool, i32 0, i32 9
  br label %rest
rest:
  %served = phi i64 [-1, %entry], [%serial, %joined]
  br label %look
look:
  %looks = phi i64 [0, %rest], [0, %join], [%more.looks, %idle], [0, %get.up]
  %offer = load atomic i64, ptr %offer.at seq_cst, align 8
  %is.wanted = call i1 @is_wanted(i64 %offer, i64 %thread, i64 %served)
  br i1 %is.wanted, label %join, label %idle
join:
  %one.more = add i64 %offer, 1
  %attempt = cmpxchg ptr %offer.at, i64 %offer, i64 %one.more seq_cst seq_cst
  %ours = extractvalue { i64, i1 } %attempt, 1
  br i1 %ours, label %joined, label %look
joined:
  call void @work(i64 %thread)
  atomicrmw add ptr %finished.at, i64 1 seq_cst
  %serial = lshr i64 %offer, 32
  br label %rest
idle:
  call i32 @sched_yield()
  %more.looks = add i64 %looks, 1
  %patient = icmp ult i64 %more.looks, 1000
  br i1 %patient, label %look, label %lie.down
lie.down:
  call i32 @pthread_mutex_lock(ptr %mutex)
  atomicrmw add ptr %asleep.at, i64 1 seq_cst
  %last.offer = load atomic i64, ptr %offer.at seq_cst, align 8
  %is.now.wanted = call i1 @is_wanted(i64 %last.offer, i64 %thread, i64 %served)
  br i1 %is.now.wanted, label %get.up, label %sleep
sleep:
  call i32 @pthread_cond_wait(ptr %wake, ptr %mutex)
  br label %get.up
get.up:
  atomicrmw sub ptr %asleep.at, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %look
}
