/* Calls a threaded matmul of dynamic size. The test defines SLOT_COUNT. */
#include <stdio.h>
#include <stdlib.h>

#include "abi.h"

td_kernel matmul;

static int parallel_loops;

static void *allocate(td_runtime *rt, int64_t position, const int64_t *sizes, int64_t bytes) {
  return malloc(bytes + 1);
}

static int32_t counted_parallel_for(td_task *task, void *closure, int64_t count, int64_t threads) {
  parallel_loops += count > 1 && threads == 3;
  return td_parallel_for(task, closure, count, threads);
}

static td_tensor matrix(int64_t *sizes) {
  float *data = malloc(sizes[0] * sizes[1] * sizeof(float));
  for (int64_t i = 0; i < sizes[0] * sizes[1]; i++) data[i] = rand() % 7 - 3;
  return (td_tensor){data, sizes};
}

/* Prints the result's sizes and how many of its elements are wrong, or the check that failed. */
static void multiply(td_runtime *rt, int64_t m, int64_t n, int64_t k, int64_t rows_of_b) {
  int64_t sizes[4][2] = {{m, k}, {rows_of_b, n}, {m, n}}, wrong = 0;
  td_tensor arguments[] = {matrix(sizes[0]), matrix(sizes[1]), matrix(sizes[2])}, result = {NULL, sizes[3]};
  float *a = arguments[0].data, *b = arguments[1].data, *c = arguments[2].data;
  int32_t status = matmul(arguments, &result, rt);
  if (status) {
    printf("failed %d %d\n", status, (int)rt->failed_check);
    return;
  }
  for (int64_t i = 0; i < m * n; i++) {
    float sum = c[i];
    for (int64_t j = 0; j < k; j++) sum += a[i / n * k + j] * b[j * n + i % n];
    wrong += sum != ((float *)result.data)[i];
  }
  printf("%dx%d %d\n", (int)result.sizes[0], (int)result.sizes[1], (int)wrong);
}

int main(void) {
  static td_slot scratch[SLOT_COUNT];
  td_runtime rt = {
    .scratch = scratch, .memory_left = 1 << 30, .allocate = allocate, .reserve = td_reserve, .release = td_release,
    .parallel_for = counted_parallel_for, .with_stack = td_with_stack,
  };
  multiply(&rt, 301, 203, 67, 67);
  multiply(&rt, 8, 8, 7, 12);
  multiply(&rt, 1, 5, 3, 3);
  td_release(&rt, scratch, SLOT_COUNT);
  printf("%s, %s\n", parallel_loops ? "threaded" : "sequential", rt.memory_left == 1 << 30 ? "released" : "leaked");
  return 0;
}
