"""Checking and timing compiled kernels."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

from transform_dsl.dialects.func import Func
from transform_dsl.errors import BadInput, Error
from transform_dsl.native.arrays import aligned_copy
from transform_dsl.verifier.samples import Sample, sample_for
from transform_dsl.verifier.sizes import GivenSizes

if TYPE_CHECKING:
    from transform_dsl.native.kernel import Kernel

_SAMPLE_SECONDS = 200e-6  # quicker calls are timed in batches
_TURN_SECONDS = 0.02
_LEAST_TURNS = 3


class WrongKernel(Error):
    """Native code disagrees with the executor."""

    exit_status = 1


class Timing(NamedTuple):
    """Seconds per call."""

    median: float
    spread: float  # the interquartile range
    samples: int


def timing_sample(
    function: Func, sizes: GivenSizes | None, memory_budget: int | None = None, time_limit: float | None = None
) -> Sample:
    """Inputs to time on, with their expected results. Dynamic sizes must be given, since the time depends on them."""
    for position, type in enumerate(function.signature.inputs):
        if not type.is_static and position not in (sizes or {}):
            example = "x".join(str(128 if size is None else size) for size in type.shape)
            cause = f"argument {position} of @{function.symbol}, a {type}, has no size to be timed at"
            raise BadInput(cause, function.location, f"give one, as in --size {position}={example}")
    return sample_for(function, sizes, memory_budget=memory_budget, time_limit=time_limit)


def checked_call(kernel: Kernel, sample: Sample) -> Callable[[], object]:
    """Check the kernel's results on the sample, and give a function that repeats that call."""
    inputs = [aligned_copy(array) for array in sample.inputs]  # chance alignment changes a time by about 10%
    if departure := sample.departure(kernel.outputs(inputs)):
        fix = "this is a bug; please report it with the recipe and the payload"
        raise WrongKernel(f"the compiled kernel disagrees with the executor: {departure}", fix=fix)
    return lambda: kernel(*inputs)


def check_seconds(seconds: float) -> None:
    if not seconds >= 0:
        raise BadInput(f"cannot time for {seconds} seconds", fix="give 0 or more")


def time_calls(calls: Sequence[Callable[[], object]], seconds: float) -> list[Timing]:
    """Time the calls for about `seconds`. They take turns, so that noise from the machine affects all alike."""
    warm_ups = [_per_call(call, 1) for call in calls]
    batches = [max(1, int(_SAMPLE_SECONDS / took)) for took in warm_ups]
    samples: list[list[float]] = [[took] if took > seconds else [] for took in warm_ups]  # too slow to repeat
    repeated = [index for index, taken in enumerate(samples) if not taken]
    end, turns = perf_counter() + seconds, 0
    while repeated and (turns < _LEAST_TURNS or perf_counter() < end):
        turns += 1
        for index in repeated:
            turn_end = perf_counter() + min(_TURN_SECONDS, seconds / _LEAST_TURNS / len(repeated))
            samples[index].append(_per_call(calls[index], batches[index]))
            while perf_counter() < turn_end:
                samples[index].append(_per_call(calls[index], batches[index]))
    return [_summary(taken) for taken in samples]


def _per_call(call: Callable[[], object], count: int) -> float:
    start = perf_counter()
    for _ in range(count):
        call()
    return (perf_counter() - start) / count


def _summary(samples: list[float]) -> Timing:
    low, median, high = statistics.quantiles(samples, method="inclusive") if len(samples) > 1 else samples * 3
    return Timing(median, high - low, len(samples))


def duration_text(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:#.4g} {unit}"
