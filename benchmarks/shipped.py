"""Times the shipped recipes beside their peers, in f32, and gives ratios: above 1 we are faster.

Usage: python benchmarks/shipped.py [SECTION]...

  peers     the example payloads against NumPy and, if MLIR 22 is installed, against MLIR's own schedules
  lowering  the recipes' output through `transform-dsl passes` and MLIR, against our own back end
  sizes     other sizes against NumPy: primes and skinny shapes too
  threads   two threads against one
  overhead  the cost of a call
  models    a BERT-base MLP and attention block against PyTorch eager, if it is installed

Each time is the best of many calls, which take turns so that a noisy spell hits all of them.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import ctypes
import gc
import statistics
import sys
import time
import timeit
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import transform_dsl as td
from transform_dsl.dialects.func import entry_function
from transform_dsl.native.arrays import aligned_empty
from transform_dsl.native.host import cpu_name

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from native import models, workloads  # noqa: E402
from support import HAS_MLIR  # noqa: E402

EXAMPLES = {
    "matmul": workloads.matmul(512, 512, 512),
    "matmul_odd": workloads.matmul(250, 500, 123),
    "dense": workloads.dense(256, 1024, 1024),
    "conv": workloads.conv(1, 56, 56, 64, 64),
    "softmax": workloads.softmax(1024, 1024),
    "layernorm": workloads.layernorm(1024, 1024),
    "chain": workloads.chain(1024, 1024),
}
PRODUCTS = [
    *[(n, n, n) for n in (64, 67, 127, 256, 509, 1021, 2048)],
    (64, 2048, 2048), (2048, 64, 2048), (2048, 2048, 64), (64, 64, 2048), (2048, 64, 64),
    (64, 67, 211), (97, 97, 97), (2039, 67, 2039), (67, 2039, 67),
]  # fmt: skip
MATRICES = [(64, 64), (67, 67), (64, 2048), (2048, 64), (1021, 1021), (2048, 2048)]
IMAGES = [(1, 64, 64, 64, 64), (1, 61, 67, 31, 131), (1, 224, 224, 3, 64), (4, 14, 14, 256, 256)]
SIZES = {
    workloads.matmul: PRODUCTS, workloads.dense: PRODUCTS[:6], workloads.conv: IMAGES,
    workloads.softmax: MATRICES, workloads.layernorm: MATRICES, workloads.chain: MATRICES,
}  # fmt: skip


def best_times(calls, seconds=1.0):
    best, end = [float("inf")] * len(calls), time.perf_counter() + seconds
    while time.perf_counter() < end:
        best = [min(so_far, *timeit.repeat(call, number=1, repeat=2)) for so_far, call in zip(best, calls)]
    return best


def random_inputs(module):
    rng = np.random.default_rng(0)
    arrays = [aligned_empty(type.shape, np.dtype("f4")) for type in entry_function(module).signature.inputs]
    for array in arrays:
        rng.standard_normal(dtype="f4", out=array)
    return arrays


def checked_call(workload, threads=1):
    """A call of the kernel, whose result has been checked; its inputs; and the seconds that compiling took."""
    module = td.apply(td.load_recipe(workload.recipe), td.parse_module(workload.text), verify="none").module
    inputs, start = random_inputs(module), time.perf_counter()
    kernel = td.compile(module, threads=threads)
    seconds, expected = time.perf_counter() - start, workload.reference(*inputs)
    assert np.abs(kernel(*inputs) - expected).max() < 2e-5 * np.abs(expected).max()
    return partial(kernel, *inputs), inputs, seconds


def compiled_by_mlir(script, arrays):
    """The payload after its own transform script, if it has one. The last of the arrays takes the result."""
    from support import real_mlir as mlir

    payload = mlir.payload_of(script, "--transform-interpreter") if "transform." in script else script
    lowered = mlir.opt(payload, f"--pass-pipeline={td.lowering_pipeline()}")
    engine = mlir.jit(mlir.tool("mlir-translate", lowered, "--mlir-to-llvmir"), optimise=True)
    function = ctypes.CFUNCTYPE(None)(engine.get_function_address("_mlir_ciface_f"))
    arguments = [ctypes.byref(mlir.describe(array)) for array in arrays]
    return lambda: (engine, arrays, function(*arguments))


def summarize(speedups):
    print(f"geometric mean {statistics.geometric_mean(speedups):.2f}x, worst {min(speedups):.2f}x")


def peers():
    print(f"{'':12}{'ms':>8}{'compile s':>11}{'NumPy':>8}{'MLIR':>8}")
    speedups = []
    for name, workload in EXAMPLES.items():
        call, inputs, seconds = checked_call(workload)
        others = [partial(workload.reference, *inputs)]
        script = (ROOT / "tests" / "vectorize" / "schedules" / f"{name}.sched.mlir").read_text()
        others += [compiled_by_mlir(script, [*inputs, call()])] if HAS_MLIR else []
        ours, *theirs = best_times([call, *others])
        speedups.append(min(theirs) / ours)
        print(f"{name:12}{ours * 1e3:8.3f}{seconds:11.2f}" + "".join(f"{peer / ours:7.2f}x" for peer in theirs))
    summarize(speedups)


def lowering():
    if not HAS_MLIR:
        print("MLIR 22 is not installed")
        return
    speeds = []
    for name, workload in EXAMPLES.items():
        call, inputs, _ = checked_call(workload)
        module = td.apply(td.load_recipe(workload.recipe), td.parse_module(workload.text), verify="none").module
        ours, theirs = best_times([call, compiled_by_mlir(str(module), [*inputs, call()])])
        speeds.append(ours / theirs)
        print(f"{name:12}{theirs * 1e3:8.3f} ms{speeds[-1]:7.2f}x")
    summarize(speeds)


def sizes():
    print(f"{'':28}{'ms':>10}{'compile s':>11}{'NumPy':>8}")
    speedups = []
    for make, shapes in SIZES.items():
        for shape in shapes:
            workload = make(*shape)
            call, inputs, seconds = checked_call(workload)
            ours, theirs = best_times([call, partial(workload.reference, *inputs)], 0.4)
            speedups.append(theirs / ours)
            name = f"{make.__name__} {'x'.join(map(str, shape))}"
            print(f"{name:28}{ours * 1e3:10.4f}{seconds:11.2f}{theirs / ours:7.2f}x")
    summarize(speedups)


def threads():
    print(f"{'':12}{'one, ms':>9}{'two, ms':>9}")
    for name, workload in (EXAMPLES | {"matmul 1024": workloads.matmul(1024, 1024, 1024)}).items():
        one, two = best_times([checked_call(workload, count)[0] for count in (1, 2)])
        print(f"{name:12}{one * 1e3:9.3f}{two * 1e3:9.3f}{one / two:7.2f}x")


def overhead():
    call = checked_call(workloads.matmul(1, 1, 1))[0]
    for name, variant in (("a call", call), ("a call with out=", partial(call, out=call()))):
        print(f"{name:28}{min(timeit.repeat(variant, number=1000, repeat=20)) * 1e3:8.2f} µs")


def bert_blocks(width=768, length=128, heads=12):
    import torch
    from torch.nn import functional

    shapes = [(width, 4 * width), (4 * width, width), (width, 3 * width), (width, width)]
    up, down, qkv, projection = (models.linear_weights(*shape, seed) for seed, shape in enumerate(shapes))
    norm = models.linear_weights(width, 2, len(shapes))[0]

    def linear(x, layer):
        return functional.linear(x, *map(torch.from_numpy, layer))

    def mlp(x):
        return linear(functional.gelu(linear(torch.from_numpy(x), up)), down).numpy()

    def attention(x):
        x = torch.from_numpy(x)
        parts = linear(functional.layer_norm(x, [width], *map(torch.from_numpy, norm)), qkv).split(width, -1)
        mixed = functional.scaled_dot_product_attention(*(p.view(1, length, heads, -1).transpose(1, 2) for p in parts))
        return (x + linear(mixed.transpose(1, 2).reshape(x.shape), projection)).numpy()

    yield workloads.Workload("mlp", models.mlp(length, up, down), mlp)
    yield workloads.Workload("attention", models.attention(length, heads, norm, qkv, projection), attention)


def models_beside_pytorch():
    if find_spec("torch") is None:
        print("PyTorch is not installed")
        return
    import torch

    print(f"{'':12}{'threads':>8}{'ms':>8}{'compile s':>11}{'PyTorch':>9}")
    for workload in bert_blocks():
        for count in (1, 2):
            torch.set_num_threads(count)
            call, inputs, seconds = checked_call(workload, count)
            # Not in turns: each side's idle threads spin for a while, and would slow the other's.
            (ours,), (theirs,) = best_times([call]), best_times([partial(workload.reference, *inputs)])
            print(f"{workload.recipe:12}{count:8}{ours * 1e3:8.2f}{seconds:11.2f}{theirs / ours:8.2f}x")


SECTIONS = {
    "peers": peers,
    "lowering": lowering,
    "sizes": sizes,
    "threads": threads,
    "overhead": overhead,
    "models": models_beside_pytorch,
}


def main():
    names = sys.argv[1:] or list(SECTIONS)
    if not set(names) <= set(SECTIONS):
        sys.exit(__doc__)
    if sys.platform == "linux":  # keep freed arrays on the heap, so that no side is timed on page faults
        mmap_threshold, trim_threshold = -3, -1
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
    print(f"on {cpu_name()}")
    for name in names:
        print(f"\n{name}")
        gc.collect()  # or a later compile is timed on what the last section left
        SECTIONS[name]()


if __name__ == "__main__":
    main()
