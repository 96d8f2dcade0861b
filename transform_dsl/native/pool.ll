; The thread pool. A launch offers seats; the threads that take one, and the caller, claim tasks until none is left.
; The caller waits only for threads that took a seat, so a launch ends even if no thread is awake.

%pool = type {
  i64,        ; 0 whether a launch is under way
  i64,        ; 1 seats on offer; a thread's seat number picks its scratch memory
  i64,        ; 2 seated threads that have finished
  i64,        ; 3 threads asleep
  i64,        ; 4 the next task
  i64,        ; 5 how many tasks there are
  i64,        ; 6 how many threads may share them
  ptr,        ; 7 the function that runs a range of tasks
  ptr,        ; 8 its closure
  i32,        ; 9 the status of a task that failed, or 0
  [16 x i64], ; 10 a pthread mutex
  [16 x i64]  ; 11 a pthread condition variable
}

declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()

define void @initialize(ptr %p) nounwind {
  %mutex = getelementptr %pool, ptr %p, i32 0, i32 10
  %wake = getelementptr %pool, ptr %p, i32 0, i32 11
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %wake, ptr null)
  ret void
}

; Each claim is a share of what is left, so claims are few and the threads still finish together.
define internal void @work(ptr %p, i64 %seat) nounwind {
  %next.at = getelementptr %pool, ptr %p, i32 0, i32 4
  %count.at = getelementptr %pool, ptr %p, i32 0, i32 5
  %threads.at = getelementptr %pool, ptr %p, i32 0, i32 6
  %run.at = getelementptr %pool, ptr %p, i32 0, i32 7
  %closure.at = getelementptr %pool, ptr %p, i32 0, i32 8
  %status.at = getelementptr %pool, ptr %p, i32 0, i32 9
  %count = load i64, ptr %count.at
  %threads = load i64, ptr %threads.at
  %run = load ptr, ptr %run.at
  %closure = load ptr, ptr %closure.at
  %shares = mul i64 %threads, 4
  br label %look
look:
  %begin = load atomic i64, ptr %next.at seq_cst, align 8
  %left = sub i64 %count, %begin
  %any = icmp sgt i64 %left, 0
  br i1 %any, label %claim, label %done
claim:
  %share = udiv i64 %left, %shares
  %length = call i64 @llvm.umax.i64(i64 %share, i64 1)
  %end = add i64 %begin, %length
  %attempt = cmpxchg ptr %next.at, i64 %begin, i64 %end seq_cst seq_cst
  %claimed = extractvalue { i64, i1 } %attempt, 1
  br i1 %claimed, label %start, label %look
start:
  %status = call i32 %run(ptr %closure, i64 %seat, i64 %begin, i64 %end)
  %succeeded = icmp eq i32 %status, 0
  br i1 %succeeded, label %look, label %failed
failed:
  store atomic i32 %status, ptr %status.at seq_cst, align 4
  store atomic i64 %count, ptr %next.at seq_cst, align 8
  br label %done
done:
  ret void
}

define i32 @launch(ptr %p, i64 %threads, ptr %run, ptr %closure, i64 %count) nounwind {
  %seats.at = getelementptr %pool, ptr %p, i32 0, i32 1
  %finished.at = getelementptr %pool, ptr %p, i32 0, i32 2
  %asleep.at = getelementptr %pool, ptr %p, i32 0, i32 3
  %next.at = getelementptr %pool, ptr %p, i32 0, i32 4
  %count.at = getelementptr %pool, ptr %p, i32 0, i32 5
  %threads.at = getelementptr %pool, ptr %p, i32 0, i32 6
  %run.at = getelementptr %pool, ptr %p, i32 0, i32 7
  %closure.at = getelementptr %pool, ptr %p, i32 0, i32 8
  %status.at = getelementptr %pool, ptr %p, i32 0, i32 9
  %mutex = getelementptr %pool, ptr %p, i32 0, i32 10
  %wake = getelementptr %pool, ptr %p, i32 0, i32 11
  %attempt = cmpxchg ptr %p, i64 0, i64 1 seq_cst seq_cst
  %ours = extractvalue { i64, i1 } %attempt, 1
  br i1 %ours, label %offer, label %alone
alone:
  %own.status = call i32 %run(ptr %closure, i64 0, i64 0, i64 %count)
  ret i32 %own.status
offer:
  store i64 0, ptr %finished.at
  store i64 0, ptr %next.at
  store i64 %count, ptr %count.at
  store i64 %threads, ptr %threads.at
  store ptr %run, ptr %run.at
  store ptr %closure, ptr %closure.at
  store i32 0, ptr %status.at
  %offered = sub i64 %threads, 1
  store atomic i64 %offered, ptr %seats.at seq_cst, align 8
  %asleep = load atomic i64, ptr %asleep.at seq_cst, align 8
  %all.awake = icmp eq i64 %asleep, 0
  br i1 %all.awake, label %join.in, label %rouse
rouse:
  call i32 @pthread_mutex_lock(ptr %mutex)
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_broadcast(ptr %wake)
  br label %join.in
join.in:
  call void @work(ptr %p, i64 0)
  %untaken = atomicrmw xchg ptr %seats.at, i64 0 seq_cst
  %taken = sub i64 %offered, %untaken
  br label %count.finished
count.finished:
  %finished = load atomic i64, ptr %finished.at seq_cst, align 8
  %all.finished = icmp eq i64 %finished, %taken
  br i1 %all.finished, label %done, label %wait
wait:
  call i32 @sched_yield()
  br label %count.finished
done:
  %status = load i32, ptr %status.at
  store atomic i64 0, ptr %p seq_cst, align 8
  ret i32 %status
}

; A pool thread's whole life. It looks for a seat a thousand times, under a millisecond, before it sleeps.
define void @serve(ptr %p) nounwind {
entry:
  %seats.at = getelementptr %pool, ptr %p, i32 0, i32 1
  %finished.at = getelementptr %pool, ptr %p, i32 0, i32 2
  %asleep.at = getelementptr %pool, ptr %p, i32 0, i32 3
  %mutex = getelementptr %pool, ptr %p, i32 0, i32 10
  %wake = getelementptr %pool, ptr %p, i32 0, i32 11
  br label %look
look:
  %looks = phi i64 [0, %entry], [0, %sit], [0, %seated], [%more.looks, %idle], [0, %get.up]
  %seat = load atomic i64, ptr %seats.at seq_cst, align 8
  %none = icmp eq i64 %seat, 0
  br i1 %none, label %idle, label %sit
sit:
  %fewer = sub i64 %seat, 1
  %attempt = cmpxchg ptr %seats.at, i64 %seat, i64 %fewer seq_cst seq_cst
  %ours = extractvalue { i64, i1 } %attempt, 1
  br i1 %ours, label %seated, label %look
seated:
  call void @work(ptr %p, i64 %seat)
  atomicrmw add ptr %finished.at, i64 1 seq_cst
  br label %look
idle:
  call i32 @sched_yield()
  %more.looks = add i64 %looks, 1
  %patient = icmp ult i64 %more.looks, 1000
  br i1 %patient, label %look, label %lie.down
lie.down:
  call i32 @pthread_mutex_lock(ptr %mutex)
  atomicrmw add ptr %asleep.at, i64 1 seq_cst
  %seats = load atomic i64, ptr %seats.at seq_cst, align 8
  %still.none = icmp eq i64 %seats, 0
  br i1 %still.none, label %sleep, label %get.up
sleep:
  call i32 @pthread_cond_wait(ptr %wake, ptr %mutex)
  br label %get.up
get.up:
  atomicrmw sub ptr %asleep.at, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %look
}
