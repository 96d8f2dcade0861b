"""Timing a recipe's kernel beside the untransformed payload."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from transform_dsl.analysis.bounds import upper_bound
from transform_dsl.analysis.symbolic import loop_extents
from transform_dsl.analysis.work import executions, product
from transform_dsl.application import apply
from transform_dsl.dialects import vector
from transform_dsl.dialects.arith import Arith
from transform_dsl.dialects.builtin import Module
from transform_dsl.dialects.func import Call, entry_function
from transform_dsl.dialects.linalg import Structured
from transform_dsl.errors import BadInput, counted
from transform_dsl.ir import Const, Expr
from transform_dsl.native import compile_module
from transform_dsl.native.kernel import Kernel
from transform_dsl.recipe import Recipe
from transform_dsl.tuning.timing import Timing, checked_call, duration_text, time_calls, timing_sample
from transform_dsl.verifier import Verdict
from transform_dsl.verifier.samples import Sample
from transform_dsl.verifier.sizes import GivenSizes

_COMPUTE_BOUND = 4  # operations per byte moved


@dataclass(frozen=True)
class Benchmark:
    kernel: Kernel
    verdict: Verdict
    threads: int
    original: Timing
    transformed: Timing
    operations: int | None  # arithmetic in the original's structured ops, if it can be counted
    bytes_moved: int  # arguments and results, once each

    @property
    def speedup(self) -> float:
        return self.original.median / self.transformed.median

    def rates(self, timing: Timing) -> dict[str, float | None]:
        gflops = self.operations and self.operations / timing.median / 1e9
        return {"gflops": gflops, "gbytes_per_second": self.bytes_moved / timing.median / 1e9}

    def to_json(self) -> dict[str, Any]:
        timings = {"original": self.original, "transformed": self.transformed}
        rows = {name: timing._asdict() | self.rates(timing) for name, timing in timings.items()}
        return rows | {"speedup": self.speedup, "threads": self.threads, "verdict": self.verdict.to_json()}

    def __str__(self) -> str:
        is_compute_bound = (self.operations or 0) >= _COMPUTE_BOUND * self.bytes_moved > 0
        key, unit = ("gflops", "GFLOP/s") if is_compute_bound else ("gbytes_per_second", "GB/s")
        rows = [f"{'':<12}{'median':>11}{'spread':>9}{unit:>10}{'samples':>9}"]
        for name, timing in {"original": self.original, "transformed": self.transformed}.items():
            spread = f"{timing.spread / timing.median:.1%}" if timing.samples > 1 else "-"
            rate = self.rates(timing)[key]
            rows.append(f"{name:<12}{duration_text(timing.median):>11}{spread:>9}{rate:>10.1f}{timing.samples:>9}")
        threads = counted(self.threads, "thread")
        return "\n".join(
            [*rows, f"speed-up {self.speedup:.2f}x on {threads}; verified, and the kernel's output checked"]
        )


def bench(
    recipe: Recipe,
    module: Module,
    params: Mapping[str, Any] | None = None,
    *,
    threads: int = 1,
    function: str | None = None,
    sizes: GivenSizes | None = None,
    seconds: float = 1.0,
    memory_budget: int | None = None,
    time_limit: float | None = None,
    progress: Callable[[str], None] | None = None,
) -> Benchmark:
    """Apply, verify, compile and check the recipe, then time it and the untransformed module for about `seconds`.

    `memory_budget` and `time_limit` hold for the NumPy executor. A kernel that has started cannot be stopped.
    """
    if not seconds >= 0:
        raise BadInput(f"cannot time for {seconds} seconds", fix="give 0 or more")
    entry = entry_function(module, function)
    name, tell = entry.qualified_name, progress or (lambda _: None)
    result = apply(
        recipe,
        module,
        params,
        function=name,
        sizes=sizes,
        memory_budget=memory_budget,
        time_limit=time_limit,
        progress=progress,
    )
    assert result.verdict is not None
    tell(f"running @{name}")
    sample = timing_sample(entry, sizes, memory_budget, time_limit)
    tell(f"compiling @{name}")
    kernels = [compile_module(each, name, threads) for each in (module, result.module)]
    tell(f"timing @{name}")
    original, transformed = time_calls([checked_call(kernel, sample) for kernel in kernels], seconds)
    results = zip(sample.expected, entry.signature.results)  # a memref is among the inputs
    moved = sum(x.nbytes for x in sample.inputs) + sum(r.values.size * t.element.byte_size for r, t in results)
    return Benchmark(kernels[1], result.verdict, threads, original, transformed, _operations(sample), moved)


def _operations(sample: Sample) -> int | None:
    def concrete(leaf: Expr) -> Expr:
        return Const(sample.sizes[leaf]) if leaf in sample.sizes else leaf

    total = 0
    for op in sample.function.walk():
        if isinstance(op, Call | vector.Contract):
            return None
        if isinstance(op, Structured):
            sizes = [upper_bound(size.substitute(concrete)) for size in loop_extents(op)]
            per_point = sum(not inner.scalar.is_cast for inner in op.find(Arith))
            if (count := product([*sizes, executions(op), per_point])) is None:
                return None
            total += count
    return total
