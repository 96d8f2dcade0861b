"""Timing a recipe's kernel beside the untransformed payload."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from transform_dsl.application import Result, VerifiedRun
from transform_dsl.dialects.builtin import Module, require_module
from transform_dsl.dialects.func import entry_function
from transform_dsl.errors import counted
from transform_dsl.native import compile_module
from transform_dsl.native.kernel import Kernel
from transform_dsl.recipe import Recipe, require_recipe
from transform_dsl.tuning.costs import Costs
from transform_dsl.tuning.profiling import Profile, Profiler
from transform_dsl.tuning.timing import Timing, check_seconds, checked_call, duration_text, time_calls, timing_sample
from transform_dsl.verifier import Verdict, VerifyOptions
from transform_dsl.verifier.sizes import GivenSizes

_COMPUTE_BOUND = 4  # operations per byte moved


@dataclass(frozen=True)
class Benchmark:
    kernel: Kernel
    verdict: Verdict
    threads: int
    original: Timing
    transformed: Timing
    operations: int | None  # arithmetic in the original, if it can be counted
    bytes_moved: int  # arguments and results, once each
    profile: Profile | None = None

    @property
    def speedup(self) -> float:
        return self.original.median / self.transformed.median

    def rates(self, timing: Timing) -> dict[str, float | None]:
        gflops = self.operations and self.operations / timing.median / 1e9
        return {"gflops": gflops, "gbytes_per_second": self.bytes_moved / timing.median / 1e9}

    def to_json(self) -> dict[str, Any]:
        timings = {"original": self.original, "transformed": self.transformed}
        rows = {name: timing._asdict() | self.rates(timing) for name, timing in timings.items()}
        totals = {"speedup": self.speedup, "threads": self.threads, "verdict": self.verdict.to_json()}
        return rows | totals | ({"profile": self.profile.to_json()} if self.profile else {})

    def __str__(self) -> str:
        is_compute_bound = (self.operations or 0) >= _COMPUTE_BOUND * self.bytes_moved > 0
        key, unit = ("gflops", "GFLOP/s") if is_compute_bound else ("gbytes_per_second", "GB/s")
        rows = [f"{'':<12}{'median':>11}{'spread':>9}{unit:>10}{'samples':>9}"]
        for name, timing in {"original": self.original, "transformed": self.transformed}.items():
            spread = f"{timing.spread / timing.median:.1%}" if timing.samples > 1 else "-"
            rate = self.rates(timing)[key]
            rows.append(f"{name:<12}{duration_text(timing.median):>11}{spread:>9}{rate:>10.1f}{timing.samples:>9}")
        threads = counted(self.threads, "thread")
        rows.append(f"speed-up {self.speedup:.2f}x on {threads}; verified, and the kernel's output checked")
        return "\n".join(rows) + (f"\n\n{self.profile}" if self.profile else "")


def bench(
    recipe: Recipe,
    module: Module,
    params: Mapping[str, Any] | None = None,
    *,
    threads: int = 1,
    function: str | None = None,
    sizes: GivenSizes | None = None,
    seconds: float = 1.0,
    profile: bool = False,
    memory_budget: int | None = None,
    time_limit: float | None = None,
    progress: Callable[[str], None] | None = None,
) -> Benchmark:
    """Apply, verify, compile and check the recipe, then time it and the untransformed module for about `seconds`.

    With `profile`, each loop nest is then timed for as long again.
    `memory_budget` and `time_limit` hold for the NumPy executor. A kernel that has started cannot be stopped.
    """
    require_recipe(recipe)
    require_module(module)
    check_seconds(seconds)
    entry = entry_function(module, function)
    name, tell = entry.qualified_name, progress or (lambda _: None)
    options = VerifyOptions(
        function=name, sizes=sizes, memory_budget=memory_budget, time_limit=time_limit, progress=progress
    )
    working, run = module.clone(), VerifiedRun(recipe, module, params, "final", options)
    profiler = Profiler(module, working, threads, options) if profile else None
    report = run.on(working, lambda step, _: profiler and profiler.after_step(step))
    verdict = run.verdict(working)
    assert verdict is not None
    tell(f"running @{name}")
    growth = Result(working, report, verdict).error_growth
    sample = replace(timing_sample(entry, sizes, memory_budget, time_limit), error_growth=growth)
    tell(f"compiling @{name}")
    kernels = [compile_module(each, name, threads) for each in (module, working)]
    tell(f"timing @{name}")
    original, transformed = time_calls([checked_call(kernel, sample) for kernel in kernels], seconds)
    results = zip(sample.expected, entry.signature.results)  # a memref is among the inputs
    moved = sum(x.nbytes for x in sample.inputs) + sum(r.values.size * t.element.byte_size for r, t in results)
    operations = Costs(sample.sizes).operations(entry)
    count = None if math.isnan(operations) else int(operations)
    nests = profiler.measure(sample.inputs, seconds) if profiler else None
    return Benchmark(kernels[1], verdict, threads, original, transformed, count, moved, nests)
