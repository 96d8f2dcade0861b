/* The C interface of a kernel. abi.py and runtime/runtime.ll repeat this layout. */
#ifndef TRANSFORM_DSL_ABI_H
#define TRANSFORM_DSL_ABI_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A row-major array with one size for each dim. A scalar is an array of rank 0. */
typedef struct { void *data; int64_t *sizes; } td_tensor;

/* A block of scratch memory. It starts zeroed, and only grows until it is released. */
typedef struct { void *data; int64_t capacity; } td_slot;

/* Runs the iterations from `begin` up to `end`. No two running tasks of a loop have the same `thread`. */
typedef int32_t td_task(void *closure, int64_t thread, int64_t begin, int64_t end);

/* Serves one call at a time. The caller fills in the fields from `constants` on. */
typedef struct td_runtime td_runtime;
struct td_runtime {
  int64_t failed_check; /* what the kernel returned */
  int64_t numbers[3];   /* the numbers in that check's message */
  const void *const *constants;
  td_slot *scratch;    /* as many slots as the kernel asks for; it reuses their memory in later calls */
  int64_t memory_left; /* how many more bytes of scratch memory the kernel may take */
  /* Memory for a result of dynamic shape, or null. The caller owns it, even if the kernel then fails. */
  void *(*allocate)(td_runtime *rt, int64_t position, const int64_t *sizes, int64_t bytes);
  /* The functions declared below, or the caller's own. */
  void *(*reserve)(td_runtime *rt, td_slot *slot, int64_t bytes);
  void (*release)(td_runtime *rt, td_slot *slots, int64_t count);
  int32_t (*parallel_for)(td_task *task, void *closure, int64_t count, int64_t threads);
  int32_t (*with_stack)(td_task *task, void *closure, int64_t bytes);
};

/* Returns 0, or the number of the check that failed, counted from 1.
 * It writes to no argument but a memref, and one that it writes must overlap no other argument. The `data` of a memref
 * is its first element, and its strides are those of its type. For each memref whose layout has a dynamic stride, one
 * more td_tensor follows the arguments: an array of all its strides, as int64_t, counted in elements.
 * For a result of static shape the caller gives `data`, which must overlap no other array.
 * For any other result the caller gives room for `sizes`, and the kernel fills in both fields. */
typedef int32_t td_kernel(const td_tensor *arguments, td_tensor *results, td_runtime *rt);

/* At least `bytes` of memory in the slot, aligned to 64, or null. Growing a slot loses its contents. */
void *td_reserve(td_runtime *rt, td_slot *slot, int64_t bytes);
/* Frees the slots' memory, and zeroes them. */
void td_release(td_runtime *rt, td_slot *slots, int64_t count);
/* Runs `count` iterations on up to `threads` threads, each with 16 MiB of stack or the caller's.
 * Returns 0, or what a failed task returned. */
int32_t td_parallel_for(td_task *task, void *closure, int64_t count, int64_t threads);
/* Runs iteration 0 on a stack of `bytes`. Returns what the task returned, or -1 if no such stack can be had. */
int32_t td_with_stack(td_task *task, void *closure, int64_t bytes);

#ifdef __cplusplus
}
#endif

#endif
