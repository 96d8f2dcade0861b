; The NumPy shim: a built-in Python function that passes its arguments, which are arrays, to any td_kernel.
; It returns the kernel's status, or -1 if Python has to convert or refuse an array.
; services.py fills in the size of the header. workspace.py makes the %call and %expected records.

; The start of NumPy's PyArrayObject. This layout is its ABI: its headers compile it into every extension.
%array = type {
  [$header x i8], ; 0 the object's header, up to its type
  ptr,            ; 1 type
  ptr,            ; 2 data
  i32,            ; 3 rank
  ptr,            ; 4 shape
  [2 x ptr],      ; 5 strides and base
  ptr,            ; 6 dtype
  i32             ; 7 flags
}
%tensor = type { ptr, ptr }
%expected = type { ptr, i64 } ; dtype and rank; a null dtype marks a result that the kernel allocates
%call = type {
  ptr, ; 0 the td_kernel
  ptr, ; 1 its td_runtime
  ptr, ; 2 a td_tensor for each argument, and then for each result
  ptr, ; 3 the first td_tensor of a result
  ptr, ; 4 an %expected for each td_tensor
  i64, ; 5 how many there are
  ptr  ; 6 numpy.ndarray
}

declare ptr @PyLong_AsVoidPtr(ptr)
declare ptr @PyLong_FromLong(i64)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)

define ptr @shim(ptr %self, ptr %objects, i64 %given) nounwind {
entry:
  %call.at = call ptr @PyLong_AsVoidPtr(ptr %self)
  %call = load %call, ptr %call.at
  %tensors = extractvalue %call %call, 2
  %expectations = extractvalue %call %call, 4
  %count = extractvalue %call %call, 5
  %ndarray = extractvalue %call %call, 6
  %is.complete = icmp eq i64 %given, %count
  br i1 %is.complete, label %next, label %answer
next:
  %i = phi i64 [0, %entry], [%following, %look], [%following, %accept]
  %following = add i64 %i, 1
  %is.done = icmp eq i64 %i, %count
  br i1 %is.done, label %run, label %look
look:
  %expected.at = getelementptr %expected, ptr %expectations, i64 %i
  %expected = load %expected, ptr %expected.at
  %wanted.dtype = extractvalue %expected %expected, 0
  %is.skipped = icmp eq ptr %wanted.dtype, null
  br i1 %is.skipped, label %next, label %check.type
check.type:
  %object.at = getelementptr ptr, ptr %objects, i64 %i
  %object = load ptr, ptr %object.at
  %type.at = getelementptr %array, ptr %object, i32 0, i32 1
  %type = load ptr, ptr %type.at
  %is.array = icmp eq ptr %type, %ndarray
  br i1 %is.array, label %check.layout, label %answer
check.layout:
  %array = load %array, ptr %object
  %dtype = extractvalue %array %array, 6
  %has.dtype = icmp eq ptr %dtype, %wanted.dtype
  %short.rank = extractvalue %array %array, 3
  %rank = zext i32 %short.rank to i64
  %wanted.rank = extractvalue %expected %expected, 1
  %has.rank = icmp eq i64 %rank, %wanted.rank
  %flags = extractvalue %array %array, 7
  %layout = and i32 %flags, u0x101 ; C_CONTIGUOUS and ALIGNED
  %has.layout = icmp eq i32 %layout, u0x101
  %has.type = and i1 %has.dtype, %has.rank
  %fits = and i1 %has.type, %has.layout
  br i1 %fits, label %accept, label %answer
accept:
  %data = extractvalue %array %array, 2
  %data.at = getelementptr %tensor, ptr %tensors, i64 %i, i32 0
  store ptr %data, ptr %data.at
  %shape = extractvalue %array %array, 4
  %sizes.at = getelementptr %tensor, ptr %tensors, i64 %i, i32 1
  store ptr %shape, ptr %sizes.at
  br label %next
run:
  %kernel = extractvalue %call %call, 0
  %rt = extractvalue %call %call, 1
  %results = extractvalue %call %call, 3
  %thread = call ptr @PyEval_SaveThread()
  %returned = call i32 %kernel(ptr %tensors, ptr %results, ptr %rt)
  call void @PyEval_RestoreThread(ptr %thread)
  %wide = zext i32 %returned to i64
  br label %answer
answer:
  %status = phi i64 [-1, %entry], [-1, %check.type], [-1, %check.layout], [%wide, %run]
  %number = call ptr @PyLong_FromLong(i64 %status)
  ret ptr %number
}
