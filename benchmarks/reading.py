"""How fast MLIR text is read and printed: `python benchmarks/reading.py [LAYERS]...`

Times are CPU seconds, the best of three runs. Reading includes checking. Ops are counted as the text spells them,
so the hidden body of a named linalg op does not count.
"""

import random
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from transform_dsl.dialects.reading import load_module, parse_module

HEAD = """#id = affine_map<(d0, d1) -> (d0, d1)>
#row = affine_map<(d0, d1) -> (d1)>
func.func @f(%x0: tensor<8x64xf32>, %w: tensor<64x64xf32>, %b: tensor<64xf32>) -> tensor<8x64xf32> {
  %zero = arith.constant 0.0 : f32
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  %c64 = arith.constant 64 : index
"""
# A dense layer as torch-mlir writes it, and as it looks after tiling and vectorizing. N is its number, M the next.
DENSE = """  %eN = tensor.empty() : tensor<8x64xf32>
  %fN = linalg.fill ins(%zero : f32) outs(%eN : tensor<8x64xf32>) -> tensor<8x64xf32>
  %mN = linalg.matmul ins(%xN, %w : tensor<8x64xf32>, tensor<64x64xf32>) outs(%fN : tensor<8x64xf32>) \
-> tensor<8x64xf32>
  %sN = linalg.generic {indexing_maps = [#id, #row, #id], iterator_types = ["parallel", "parallel"]} \
ins(%mN, %b : tensor<8x64xf32>, tensor<64xf32>) outs(%eN : tensor<8x64xf32>) {
  ^bb0(%in: f32, %in_0: f32, %out: f32):
    %0 = arith.addf %in, %in_0 : f32
    linalg.yield %0 : f32
  } -> tensor<8x64xf32>
  %xM = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel", "parallel"]} \
ins(%sN : tensor<8x64xf32>) outs(%eN : tensor<8x64xf32>) {
  ^bb0(%in: f32, %out: f32):
    %0 = arith.cmpf ugt, %in, %zero : f32
    %1 = arith.select %0, %in, %zero : f32
    linalg.yield %1 : f32
  } -> tensor<8x64xf32>
"""
TILED = """  %xM = scf.for %j = %c0 to %c64 step %c16 iter_args(%out = %xN) -> (tensor<8x64xf32>) {
    %0 = affine.apply affine_map<(d0) -> (d0 floordiv 16 * 16)>(%j)
    %1 = tensor.extract_slice %out[0, %0] [8, 16] [1, 1] : tensor<8x64xf32> to tensor<8x16xf32>
    %2 = vector.transfer_read %1[%c0, %c0], %zero {in_bounds = [true, true]} : tensor<8x16xf32>, vector<8x16xf32>
    %3 = vector.broadcast %zero : f32 to vector<8x16xf32>
    %4 = arith.mulf %2, %2 : vector<8x16xf32>
    %5 = arith.maximumf %4, %3 : vector<8x16xf32>
    %6 = vector.transfer_write %5, %1[%c0, %c0] {in_bounds = [true, true]} : vector<8x16xf32>, tensor<8x16xf32>
    %7 = tensor.insert_slice %6 into %out[0, %0] [8, 16] [1, 1] : tensor<8x16xf32> into tensor<8x64xf32>
    scf.yield %7 : tensor<8x64xf32>
  }
"""
OPS_PER_LAYER = 10
WEIGHT_BYTES = 50_000_000  # 100 MB of hex digits


def model(layer: str, count: int) -> str:
    layers = (layer.replace("N", str(number)).replace("M", str(number + 1)) for number in range(count))
    return f"{HEAD}{''.join(layers)}  return %x{count} : tensor<8x64xf32>\n}}\n"


def weights(as_resource: bool) -> str:
    digits, type = random.Random(0).randbytes(WEIGHT_BYTES).hex(), f"tensor<{WEIGHT_BYTES // 4}xf32>"
    value = "dense_resource<w>" if as_resource else f'dense<"0x{digits}">'
    section = f'{{-# dialect_resources: {{builtin: {{w: "0x04000000{digits}"}}}} #-}}\n' if as_resource else ""
    return f"func.func @f() -> {type} {{\n  %w = arith.constant {value} : {type}\n  return %w : {type}\n}}\n{section}"


def seconds(job: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.process_time()
        result = job()
        times.append(time.process_time() - start)
        del result
    return min(times)


def main() -> None:
    for name, layer in (("dense", DENSE), ("tiled", TILED)):
        for count in map(int, sys.argv[1:] or (2_000, 20_000)):
            text, ops = model(layer, count), count * OPS_PER_LAYER
            read, write = seconds(partial(parse_module, text)), seconds(partial(str, parse_module(text)))
            print(f"{name}, {ops:,} ops: read {read:.2f} s ({ops / read:,.0f} ops/s), print {write:.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        for name, as_resource in (("dense_resource", True), ("dense hex", False)):
            path = Path(folder, "weights.mlir")
            path.write_text(weights(as_resource))
            read, write = seconds(partial(load_module, path)), seconds(partial(str, load_module(path)))
            print(f"{name}, 100 MB: read {read:.2f} s, print {write:.2f} s")


if __name__ == "__main__":
    main()
