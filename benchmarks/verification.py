"""Times a proof beside MLIR's route: lowering, compiling and running both programs once. One thread."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import statistics
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np

import transform_dsl as td

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support import real_mlir as mlir  # noqa: E402

RECIPES = {
    "matmul": "matmul", "matmul_odd": "matmul", "dense": "dense", "conv": "conv2d",
    "softmax": "softmax", "layernorm": "layernorm", "chain": "elementwise",
}  # fmt: skip


def with_mlir(texts):
    ins, outs = mlir.signatures(texts[0])["f"]
    inputs = mlir.make_inputs(ins)
    want, got = (mlir.call(mlir.jit(mlir.lower(text, "f", ins, outs), optimise=True), inputs, outs) for text in texts)
    assert not mlir.mismatch([np.ma.masked_array(array) for array in want], got)


def with_us(texts):
    assert td.verify(*map(td.parse_module, texts)).basis == "proved"


def seconds(route, texts):
    start = time.perf_counter()
    route(texts)
    return time.perf_counter() - start


def speedup(before, after):
    texts = [mlir.payload_of(before), mlir.payload_of(after)]
    rounds = [(seconds(with_mlir, texts), seconds(with_us, texts)) for _ in range(3)]
    theirs, ours = map(min, zip(*rounds))
    return theirs / ours


def peak_mib(before, after):
    tracemalloc.start()
    td.verify(before, after)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak >> 20


def main():
    print(f"{'payload':<12}{'MLIR schedule':>15}{'shipped recipe':>16}{'its peak MiB':>14}")
    rows = []
    for name, recipe in RECIPES.items():
        payload = td.load_module(ROOT / "recipes" / "payloads" / f"{name}.mlir")
        script = (ROOT / "tests" / "vectorize" / "schedules" / f"{name}.sched.mlir").read_text()
        scheduled = mlir.payload_of(script, "--transform-interpreter"), td.apply(td.load_recipe(recipe), payload).module
        rows.append([speedup(str(payload), str(after)) for after in scheduled])
        print(f"{name:<12}{rows[-1][0]:>14.1f}x{rows[-1][1]:>15.1f}x{peak_mib(payload, scheduled[1]):>14}", flush=True)
    theirs, ours = map(statistics.geometric_mean, zip(*rows))
    print(f"{'geomean':<12}{theirs:>14.1f}x{ours:>15.1f}x")


if __name__ == "__main__":
    main()
