; What surrounds the kernel in a library. wrapper.py adds the C function and the tables, and fills in the names that
; start with a dollar sign. All of this runs on any processor of its architecture.

%needed = type { i32, i32, i32, i64 } ; the arguments of td_feature_bits, and the bits that must be set
%span = type { ptr, i64, i1 }         ; a buffer: its start, its bytes, and whether it is written

; The state of one call.
%workspace = type {
  [$runtime_words x i64],  ; 0 a td_runtime
  ptr,                     ; 1 the call's %span for each result
  i1,                      ; 2 whether a result was too large for its buffer
  [$slot_count x [2 x i64]] ; 3 the td_slots
}

; Workspaces that no call is using. They are taken and given back without a lock, so a fork can come at any time.
@td_idle = internal global [$most_idle x ptr] zeroinitializer
@td_is_supported = internal global i8 0 ; 1 once it is known: CPUID is slow in a virtual machine

declare i32 @td_kernel(ptr, ptr, ptr)
declare i64 @td_feature_bits(i32, i32, i32)
declare ptr @td_reserve(ptr, ptr, i64)
declare void @td_release(ptr, ptr, i64)
declare i32 @td_parallel_for(ptr, ptr, i64, i64)
declare i32 @td_with_stack(ptr, ptr, i64)
declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare i64 @sysconf(i32)

define internal i32 @td_check_processor() #0 {
entry:
  %known = load atomic i8, ptr @td_is_supported monotonic, align 1
  %is.known = trunc i8 %known to i1
  br i1 %is.known, label %done, label %next
next:
  %i = phi i64 [0, %entry], [%following, %test]
  %any = icmp ult i64 %i, $needed_count
  br i1 %any, label %test, label %supported
test:
  %needed.at = getelementptr %needed, ptr @td_needed, i64 %i
  %needed = load %needed, ptr %needed.at
  %leaf = extractvalue %needed %needed, 0
  %subleaf = extractvalue %needed %needed, 1
  %register = extractvalue %needed %needed, 2
  %mask = extractvalue %needed %needed, 3
  %bits = call i64 @td_feature_bits(i32 %leaf, i32 %subleaf, i32 %register)
  %present = and i64 %bits, %mask
  %has.all = icmp eq i64 %present, %mask
  %following = add i64 %i, 1
  br i1 %has.all, label %next, label %lacking
lacking:
  ret i32 $PROCESSOR
supported:
  store atomic i8 1, ptr @td_is_supported monotonic, align 1
  br label %done
done:
  ret i32 0
}

; Whether no buffer that has bytes is null, and none that is written overlaps another.
define internal i1 @td_are_apart(ptr %spans, i64 %count) #0 {
entry:
  br label %next
next:
  %i = phi i64 [0, %entry], [%following, %look], [%following, %check], [%following, %others]
  %following = add i64 %i, 1
  %any = icmp ult i64 %i, %count
  br i1 %any, label %look, label %apart
look:
  %span.at = getelementptr %span, ptr %spans, i64 %i
  %span = load %span, ptr %span.at
  %start = extractvalue %span %span, 0
  %bytes = extractvalue %span %span, 1
  %has.bytes = icmp sgt i64 %bytes, 0
  br i1 %has.bytes, label %locate, label %next
locate:
  %end = getelementptr i8, ptr %start, i64 %bytes
  %is.null = icmp eq ptr %start, null
  br i1 %is.null, label %clash, label %check
check:
  %is.written = extractvalue %span %span, 2
  br i1 %is.written, label %others, label %next
others:
  %j = phi i64 [0, %check], [%later, %compare]
  %later = add i64 %j, 1
  %more = icmp ult i64 %j, %count
  br i1 %more, label %compare, label %next
compare:
  %other.at = getelementptr %span, ptr %spans, i64 %j
  %other = load %span, ptr %other.at
  %other.start = extractvalue %span %other, 0
  %other.bytes = extractvalue %span %other, 1
  %other.end = getelementptr i8, ptr %other.start, i64 %other.bytes
  %is.other = icmp ne i64 %i, %j
  %other.has.bytes = icmp sgt i64 %other.bytes, 0
  %counts = and i1 %is.other, %other.has.bytes
  %starts.before = icmp ult ptr %other.start, %end
  %ends.after = icmp ugt ptr %other.end, %start
  %meets = and i1 %starts.before, %ends.after
  %overlaps = and i1 %counts, %meets
  br i1 %overlaps, label %clash, label %others
clash:
  ret i1 false
apart:
  ret i1 true
}

; The td_runtime's `allocate`: a result of dynamic shape goes to the caller's buffer, if it fits.
define internal ptr @td_allocate(ptr %workspace, i64 %position, ptr %sizes, i64 %bytes) #0 {
  %spans.at = getelementptr %workspace, ptr %workspace, i32 0, i32 1
  %spans = load ptr, ptr %spans.at
  %span.at = getelementptr %span, ptr %spans, i64 %position
  %span = load %span, ptr %span.at
  %start = extractvalue %span %span, 0
  %room = extractvalue %span %span, 1
  %is.empty = icmp eq i64 %bytes, 0
  br i1 %is.empty, label %anywhere, label %measure
anywhere:
  ret ptr %workspace
measure:
  %is.too.large = icmp sgt i64 %bytes, %room
  %flag.at = getelementptr %workspace, ptr %workspace, i32 0, i32 2
  store i1 %is.too.large, ptr %flag.at
  %data = select i1 %is.too.large, ptr null, ptr %start
  ret ptr %data
}

; An idle workspace, or null.
define internal ptr @td_take_idle() #0 {
entry:
  br label %look
look:
  %i = phi i64 [0, %entry], [%following, %next]
  %at = getelementptr ptr, ptr @td_idle, i64 %i
  %found = atomicrmw xchg ptr %at, ptr null acquire
  %is.empty = icmp eq ptr %found, null
  br i1 %is.empty, label %next, label %done
next:
  %following = add i64 %i, 1
  %more = icmp ult i64 %following, $most_idle
  br i1 %more, label %look, label %done
done:
  ret ptr %found
}

define internal void @td_give_back(ptr %workspace) #0 {
entry:
  br label %look
look:
  %i = phi i64 [0, %entry], [%following, %next]
  %at = getelementptr ptr, ptr @td_idle, i64 %i
  %attempt = cmpxchg ptr %at, ptr null, ptr %workspace release monotonic
  %is.kept = extractvalue { ptr, i1 } %attempt, 1
  br i1 %is.kept, label %done, label %next
next:
  %following = add i64 %i, 1
  %more = icmp ult i64 %following, $most_idle
  br i1 %more, label %look, label %full
full:
  call void @td_free_workspace(ptr %workspace)
  br label %done
done:
  ret void
}

; A new workspace, or null. Its scratch memory may take as much as the machine has.
define internal ptr @td_new_workspace() #0 {
  %size = ptrtoint ptr getelementptr (%workspace, ptr null, i32 1) to i64
  %workspace = call ptr @calloc(i64 1, i64 %size)
  %failed = icmp eq ptr %workspace, null
  br i1 %failed, label %done, label %fill
fill:
  %fields = load [$runtime_words x ptr], ptr @td_runtime
  store [$runtime_words x ptr] %fields, ptr %workspace
  %slots = getelementptr %workspace, ptr %workspace, i32 0, i32 3
  %scratch.at = getelementptr i64, ptr %workspace, i64 $scratch
  store ptr %slots, ptr %scratch.at
  %pages = call i64 @sysconf(i32 85)      ; _SC_PHYS_PAGES
  %page.bytes = call i64 @sysconf(i32 30) ; _SC_PAGESIZE
  %memory = mul i64 %pages, %page.bytes
  %left.at = getelementptr i64, ptr %workspace, i64 $memory_left
  store i64 %memory, ptr %left.at
  br label %done
done:
  ret ptr %workspace
}

define internal void @td_free_workspace(ptr %workspace) #0 {
  %slots = getelementptr %workspace, ptr %workspace, i32 0, i32 3
  call void @td_release(ptr %workspace, ptr %slots, i64 $slot_count)
  call void @free(ptr %workspace)
  ret void
}

; `spans` has the arguments' buffers, and then those from `result.spans` on.
define internal i32 @td_call(ptr %arguments, ptr %results, ptr %spans, i64 %count, ptr %result.spans) #0 {
entry:
  %processor = call i32 @td_check_processor()
  %is.supported = icmp eq i32 %processor, 0
  br i1 %is.supported, label %check, label %done
check:
  %are.apart = call i1 @td_are_apart(ptr %spans, i64 %count)
  br i1 %are.apart, label %take, label %done
take:
  %idle = call ptr @td_take_idle()
  %none = icmp eq ptr %idle, null
  br i1 %none, label %make, label %run
make:
  %new = call ptr @td_new_workspace()
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %done, label %run
run:
  %workspace = phi ptr [%idle, %take], [%new, %make]
  %spans.at = getelementptr %workspace, ptr %workspace, i32 0, i32 1
  store ptr %result.spans, ptr %spans.at
  %flag.at = getelementptr %workspace, ptr %workspace, i32 0, i32 2
  store i1 false, ptr %flag.at
  %check.number = call i32 @td_kernel(ptr %arguments, ptr %results, ptr %workspace) noinline
  %is.too.large = load i1, ptr %flag.at
  call void @td_give_back(ptr %workspace)
  %code.at = getelementptr i32, ptr @td_codes, i32 %check.number
  %check.code = load i32, ptr %code.at
  %outcome = select i1 %is.too.large, i32 $CAPACITY, i32 %check.code
  br label %done
done:
  %code = phi i32 [%processor, %entry], [$BUFFER, %check], [$MEMORY, %make], [%outcome, %run]
  ret i32 %code
}

define void @${name}_release() #0 {
entry:
  br label %take
take:
  %workspace = call ptr @td_take_idle()
  %none = icmp eq ptr %workspace, null
  br i1 %none, label %done, label %free
free:
  call void @td_free_workspace(ptr %workspace)
  br label %take
done:
  ret void
}

; The last of the messages is for any other code.
define ptr @${name}_error(i32 %code) #0 {
  %distance = sub i32 %code, $least_code
  %position = call i32 @llvm.umin.i32(i32 %distance, i32 $code_count)
  %message.at = getelementptr ptr, ptr @td_messages, i32 %position
  %message = load ptr, ptr %message.at
  ret ptr %message
}

attributes #0 = { nounwind "target-cpu"="$baseline" "target-features"="" }
