"""Tunes from poor values: the rate of trials, and the winner's speed beside the shipped defaults and NumPy."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import time
from functools import partial

import numpy as np

import transform_dsl as td
from transform_dsl.native.arrays import aligned_copy
from transform_dsl.tuning.timing import time_calls

TRIALS = 60


def matmul(m, n, k):
    return "matmul", td.build(lambda a, b: td.einsum("mk,kn->mn", a, b), (m, k), (k, n)), [(m, k), (k, n)]


def conv(size, channels):
    shapes = [(1, size, size, channels), (3, 3, channels, channels)]
    relu = partial(td.elementwise, lambda y: np.maximum(y, 0))
    return "conv2d", td.build(lambda x, w: relu(td.conv2d(x, w, padding=1)), *shapes), shapes


PROBLEMS = {
    "matmul 250x500x123": matmul(250, 500, 123),
    "matmul 97x1031x211": matmul(97, 1031, 211),
    "matmul 1009x37x509": matmul(1009, 37, 509),
    "conv 56x56x64": conv(56, 64),
}


def main():
    print(f"{'':<20}{'trials/s':>9}   the winner's speed over{'start':>8}{'defaults':>10}{'NumPy':>8}")
    for title, (name, module, shapes) in PROBLEMS.items():
        shipped = td.load_recipe(name)
        poor = shipped.with_defaults({key: p.choices[0] for key, p in shipped.params.items() if p.choices})
        start = time.perf_counter()
        tuned = td.tune(poor, module, trials=TRIALS)
        rate = len(tuned.trials) / (time.perf_counter() - start)
        inputs = [aligned_copy(np.random.default_rng(0).standard_normal(shape, np.float32)) for shape in shapes]
        kernels = [td.compile(td.apply(recipe, module).module) for recipe in (tuned.recipe, poor, shipped)]
        calls = [partial(call, *inputs) for call in kernels + [np.matmul] * (name == "matmul")]
        ours, *others = time_calls(calls, 2.0)
        ratios = "".join(f"{other.median / ours.median:>{width}.2f}x" for other, width in zip(others, (33, 9, 7)))
        print(f"{title:<20}{rate:>9.1f}{ratios}   {tuned.best.params}", flush=True)


if __name__ == "__main__":
    main()
