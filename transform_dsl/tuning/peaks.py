"""The best that this machine can do, measured with two small kernels: multiply-adds, and reads of memory."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from time import perf_counter

import numpy as np

from transform_dsl.dialects.reading import parse_module
from transform_dsl.native import compile_module
from transform_dsl.native.arrays import aligned_empty
from transform_dsl.native.kernel import Kernel
from transform_dsl.native.link.objects import host_target

_CHAINS = 12  # independent results, enough to hide the latency of an instruction
_SECONDS = 0.05
_SMALLEST_READ, _LARGEST_READ = 1 << 14, 1 << 28  # bytes
_BYTES_PER_CALL = 1 << 24

# Each thread makes `passes` passes over its own row of %x.
_KERNEL = """
!rows = tensor<{threads}x?x{lanes}xf32>
func.func @peak(%x: !rows, %passes: index) -> tensor<{threads}x{lanes}xf32> {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %pad = arith.constant 0.0 : f32
  %half = arith.constant dense<0.5> : {vector}
  %count = tensor.dim %x, %c1 : !rows
  %empty = tensor.empty() : tensor<{threads}x{lanes}xf32>
  %all = scf.forall (%t) in ({threads}) shared_outs(%out = %empty) -> tensor<{threads}x{lanes}xf32> {{
    %first = vector.transfer_read %x[%t, %c0, %c0], %pad {{in_bounds = [true]}} : !rows, {vector}
    %total = scf.for %pass = %c0 to %passes step %c1 iter_args(%outer = %first) -> {vector} {{
      %sum = scf.for %i = %c0 to %count step %c1 iter_args(%acc = %outer) -> {vector} {{
        %read = vector.transfer_read %x[%t, %i, %c0], %pad {{in_bounds = [true]}} : !rows, {vector}
        %next = {step} : {vector}
        scf.yield %next : {vector}
      }}
      scf.yield %sum : {vector}
    }}
    %row = tensor.empty() : tensor<{lanes}xf32>
    %full = vector.transfer_write %total, %row[%c0] {{in_bounds = [true]}} : {vector}, tensor<{lanes}xf32>
    scf.forall.in_parallel {{
      tensor.parallel_insert_slice %full into %out[%t, 0] [1, {lanes}] [1, 1]
        : tensor<{lanes}xf32> into tensor<{threads}x{lanes}xf32>
    }}
  }}
  return %all : tensor<{threads}x{lanes}xf32>
}}"""


@cache
def operations_per_second(threads: int) -> float:
    """The rate of f32 multiply-adds in registers, each counted as two operations."""
    kernel, rows, passes = _kernel("vector.fma %acc, %half, %half", threads), 100, np.array(2000)
    data = _ones(threads, rows)
    return 2 * data.size * int(passes) / _best_time(lambda: kernel(data, passes))


def bytes_per_second(size: float, threads: int) -> float:
    """How fast that many bytes are read again and again, from the cache or the memory that they fit in."""
    rounded = 1 << (int(min(max(size, _SMALLEST_READ), _LARGEST_READ)).bit_length() - 1)
    return _read_rate(rounded, threads)


@cache
def _read_rate(size: int, threads: int) -> float:
    kernel, data = _kernel("arith.addf %acc, %read", threads), _ones(threads, max(size // threads // (4 * _lanes()), 1))
    passes = np.array(max(_BYTES_PER_CALL // size, 1))
    return data.nbytes * int(passes) / _best_time(lambda: kernel(data, passes))


def _lanes() -> int:
    return _CHAINS * host_target().lanes


def _ones(threads: int, rows: int) -> np.ndarray:
    data = aligned_empty((threads, rows, _lanes()), np.dtype(np.float32))
    data.fill(1)
    return data


@cache
def _kernel(step: str, threads: int) -> Kernel:
    text = _KERNEL.format(threads=threads, lanes=_lanes(), vector=f"vector<{_lanes()}xf32>", step=step)
    return compile_module(parse_module(text), threads=threads)


def _best_time(call: Callable[[], object]) -> float:
    times, end = list[float](), perf_counter() + _SECONDS
    while len(times) < 3 or perf_counter() < end:
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
    return min(times)
