"""`td.profile`: where a kernel's time goes, loop nest by loop nest."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from time import perf_counter
from typing import Any, Unpack

import numpy as np

from transform_dsl.analysis.bounds import known_value
from transform_dsl.analysis.symbolic import extents, loop_extents
from transform_dsl.application import VerifiedRun
from transform_dsl.dialects import vector
from transform_dsl.dialects.builtin import Module, require_module
from transform_dsl.dialects.func import Func, entry_function, functions
from transform_dsl.dialects.interfaces import Counted
from transform_dsl.dialects.linalg import Structured
from transform_dsl.dialects.scf import Forall
from transform_dsl.errors import BadInput, Location, counted, printable
from transform_dsl.execute import checked_arguments
from transform_dsl.ir import INDEX, Op, Scalar
from transform_dsl.native import check_can_compile
from transform_dsl.native.arrays import Array, aligned_copy
from transform_dsl.native.codegen.timers import TimedNest, Timers
from transform_dsl.native.kernel import Kernel
from transform_dsl.native.link.objects import host_target
from transform_dsl.recipe import Recipe, StepRecord, require_recipe
from transform_dsl.tuning import peaks
from transform_dsl.tuning.costs import Costs
from transform_dsl.tuning.timing import check_seconds, duration_text, timing_sample
from transform_dsl.verifier import VerifyOptions

_STEP = "transform_dsl.step"  # on a loop: the position, among the run's steps, of the one that made it
_LEAST_PART = 4096  # points in each run of a part, so that reading the clock costs little beside it
_LEAST_CALLS = 3
_LEAST_SHARE = 0.002  # of a row in the table


@dataclass
class Nest:
    """The loop nests of a kernel that have the same code, summed. Figures are for one call; None is unknown."""

    op: str  # the payload's op that most of its work comes from
    lines: list[int]  # of that op, for each of the nests
    step: str | None  # the recipe's step that made the loop
    seconds: float
    share: float  # of the time of all the nests
    operations: float | None
    is_vectorized: bool
    is_parallel: bool
    bytes: float | None = None
    bound: str | None = None  # "compute" or "memory": which of the machine's peaks allows less
    of_peak: float | None = None  # the least time that this peak allows, over `seconds`
    parts: list[Nest] = field(default_factory=list)  # the large loops inside it, if there are several

    def row(self, depth: int) -> str:
        rate = f"{self.operations / self.seconds / 1e9:.1f}" if self.operations else "-"
        peak = "-" if self.of_peak is None else f"{self.of_peak:.0%} {self.bound}"
        marks = ", scalar" * (not self.is_vectorized) + ", parallel" * self.is_parallel
        what = f"{'  ' * depth}{self.op}{marks}{f'; {self.step}' if self.step else ''}"
        figures = f"{duration_text(self.seconds):>10}{self.share:>7.1%}{rate:>9}{peak:>13}"
        return printable(f"{figures}{len(self.lines):>7}{self.lines[0] or '-':>6}  {what}")


@dataclass
class Profile:
    seconds: float  # of the quickest call
    threads: int
    peak_gflops: float
    nests: list[Nest]  # the slowest first

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        rows = [f"{'time':>10}{'share':>7}{'GFLOP/s':>9}{'of peak':>13}{'nests':>7}{'line':>6}  op"]
        shown = [nest for nest in self.nests if nest.share >= _LEAST_SHARE]
        for nest in shown:
            rows += [nest.row(0), *(part.row(1) for part in nest.parts if part.share >= _LEAST_SHARE)]
        if small := self.nests[len(shown) :]:
            figures = f"{duration_text(sum(nest.seconds for nest in small)):>10}{sum(n.share for n in small):>7.1%}"
            rows.append(f"{figures}{sum(len(nest.lines) for nest in small):>29}{'-':>6}  smaller nests")
        in_nests = duration_text(sum(nest.seconds for nest in self.nests))
        total = f"{in_nests} in the nests; the quickest call took {duration_text(self.seconds)}"
        peak = f"on {counted(self.threads, 'thread')}, whose peak is {self.peak_gflops:.0f} GFLOP/s in f32"
        return "\n".join([*rows, f"{total} {peak}"])


class _LoopMakers:
    """Watches a run of a recipe, and finds the step that made each outermost loop."""

    def __init__(self, working: Module) -> None:
        self.module, self.steps = working, list[StepRecord]()
        self._makers: dict[Op, int | None] = dict.fromkeys(self._loops())

    def after_step(self, step: StepRecord) -> None:
        if step.changed:
            now = dict.fromkeys(self._loops())
            rebuilt = {op.location: maker for op, maker in self._makers.items() if op not in now}
            self._makers = {op: self._makers.get(op, rebuilt.get(op.location, len(self.steps))) for op in now}
            self.steps.append(step)

    def mark_loops(self) -> None:
        """The marks last through the copies that the back end makes."""
        for op, maker in self._makers.items():
            if maker is not None:
                op.attrs = {**op.attrs, _STEP: Scalar(INDEX, maker)}

    def step_of(self, op: Op) -> str | None:
        if not isinstance(mark := op.attrs.get(_STEP), Scalar):
            return None
        step = self.steps[int(mark.value)]
        return f"{step.label} at {os.path.basename(step.location.file)}:{step.location.line}"

    def _loops(self) -> list[Op]:
        return [op for function in functions(self.module) for op in function.body or () if isinstance(op, Counted)]


def profile(
    recipe: Recipe,
    module: Module,
    params: Mapping[str, Any] | None = None,
    *,
    threads: int = 1,
    arguments: Sequence[Any] | None = None,
    seconds: float = 1.0,
    verify: bool = True,
    **options: Unpack[VerifyOptions],
) -> Profile:
    """Apply, verify and compile the recipe, and time each loop nest of the kernel for about `seconds`.

    `arguments` are the arrays to call it on; by default they are made up. `options` go to `td.verify`.
    """
    require_recipe(recipe)
    require_module(module)
    check_seconds(seconds)
    working, run = module.clone(), VerifiedRun(recipe, module, params, "final" if verify else "none", options)
    profiler = Profiler(module, working, threads, options)
    run.on(working, lambda step, _: profiler.after_step(step))
    run.verdict(working)
    return profiler.measure(arguments, seconds)


class Profiler:
    """Watches a recipe run on `working`, a copy of `original`, and then profiles the result."""

    def __init__(self, original: Module, working: Module, threads: int, options: VerifyOptions) -> None:
        check_can_compile(threads)
        name = options.get("function")
        if not isinstance(name, str | None):
            raise BadInput("a profile is of one function", fix="give its name")
        self._entry, self._threads, self._options = entry_function(original, name), threads, options
        self._makers = _LoopMakers(working)
        self.after_step = self._makers.after_step

    def measure(self, arguments: Sequence[Any] | None = None, seconds: float = 1.0) -> Profile:
        entry, threads, options = self._entry, self._threads, self._options
        if tell := options.get("progress"):
            tell(f"profiling @{entry.symbol}")
        if arguments is None:
            limits = options.get("memory_budget"), options.get("time_limit")
            arguments = timing_sample(entry, options.get("sizes"), *limits).inputs
        arrays = [aligned_copy(array) for array in checked_arguments(entry, arguments)]
        self._makers.mark_loops()
        timers = Timers(_part_test())
        kernel = Kernel(entry_function(self._makers.module, entry.qualified_name), host_target(), threads, timers)
        total, times = _least_times(kernel, arrays, seconds)
        nests = _Nests(entry, self._makers, timers.nests, arrays, threads).summed(times)
        return Profile(total, threads, peaks.operations_per_second(threads) / 1e9, nests)


def _part_test() -> Callable[[Op], bool]:
    """A part is a large loop or op that has another beside it."""
    costs = Costs({})

    def is_large(op: Op) -> bool:
        return isinstance(op, Counted | Structured) and costs.points(op) >= _LEAST_PART

    return lambda op: is_large(op) and any(other is not op and is_large(other) for other in op.parent or ())


def _least_times(kernel: Kernel, arrays: Sequence[Array], seconds: float) -> tuple[float, Array]:
    """The least time of a call, and of each counter. Other work on the machine only ever adds to them."""
    counters = kernel.constants[0].view(np.int64)
    total, least, calls, end = math.inf, np.full(counters.shape, math.inf), 0, perf_counter() + seconds
    while calls < _LEAST_CALLS or perf_counter() < end:
        counters.fill(0)
        start = perf_counter()
        kernel(*arrays)
        total, least, calls = min(total, perf_counter() - start), np.minimum(least, counters), calls + 1
    return total, np.maximum(least, 1) / 1e9


class _Nests:
    """Turns counters into `Nest`s."""

    def __init__(
        self, original: Func, makers: _LoopMakers, timed: Sequence[TimedNest], arrays: Sequence[Array], threads: int
    ) -> None:
        self._makers, self._timed, self._threads = makers, timed, threads
        self._origins = {
            op.location: op for op in reversed(original.walk()) if op.location and (op.results or op.regions)
        }
        values = timed[0].op.parent.arguments if timed and timed[0].op.parent else []
        sizes = {size: n for value, array in zip(values, arrays) for size, n in zip(extents(value), array.shape)}
        self._costs = Costs(sizes)
        self._traffic = {nest.op: self._costs.traffic(nest.op) for nest in timed}
        self._all_weights = sum(traffic.weights for traffic in self._traffic.values())

    def summed(self, times: Array) -> list[Nest]:
        total = sum(times[nest.counter] for nest in self._timed)
        equal: dict[object, list[TimedNest]] = {}
        for nest in self._timed:
            equal.setdefault((nest.code, len(nest.parts), repr(self._costs.operations(nest.op))), []).append(nest)
        return sorted((self._whole(group, times, total) for group in equal.values()), key=lambda nest: -nest.seconds)

    def _whole(self, group: Sequence[TimedNest], times: Array, total: float) -> Nest:
        first, threads = group[0], self._threads
        nest = self._nest([each.op for each in group], sum(times[each.counter] for each in group), total)
        for offset, part in enumerate(first.parts, 1):
            if not any(part in inner.ancestors() for inner in first.parts):
                sharers = threads if any(isinstance(outer, Forall) for outer in part.ancestors()) else 1
                seconds = sum(times[each.counter + offset] for each in group) / sharers
                nest.parts.append(self._nest([each.parts[offset - 1] for each in group], seconds, total))
        weights, others = self._traffic[first.op]
        if math.isnan(weights + others) or nest.operations is None:
            return nest
        # A call reads every weight before it reads this one again.
        memory = weights and weights / peaks.bytes_per_second(self._all_weights, threads)
        memory = len(group) * (memory + others / peaks.bytes_per_second(others, threads))
        nest = replace(nest, bytes=len(group) * (weights + others))
        is_memory_bound = memory / nest.seconds > (nest.of_peak or 0)
        return replace(nest, bound="memory", of_peak=memory / nest.seconds) if is_memory_bound else nest

    def _nest(self, ops: Sequence[Op], seconds: float, total: float) -> Nest:
        first, places = ops[0], [self._busiest(op) for op in ops]
        count = len(ops) * self._costs.operations(first) * self._costs.runs(first)
        inside = first.walk()
        nest = Nest(
            op=_described(self._origins.get(places[0], first) if places[0] else first),
            lines=[place.line if place else 0 for place in places],
            step=self._makers.step_of(first),
            seconds=float(seconds),
            share=float(seconds / total),
            operations=None if math.isnan(count) else count,
            is_vectorized=any(
                isinstance(op, vector.TransferRead | vector.TransferWrite | vector.Load) for op in inside
            ),
            is_parallel=self._threads > 1 and any(isinstance(op, Forall) for op in inside),
        )
        if nest.operations:
            nest.bound, nest.of_peak = "compute", count / peaks.operations_per_second(self._threads) / nest.seconds
        return nest

    def _busiest(self, op: Op) -> Location | None:
        """Where the op that does most of its work stands in the payload."""
        while inner := [each for block in op.regions for each in block if not isinstance(op, Structured)]:
            busiest = max(inner, key=self._costs.operations)
            if not (busiest.location and self._costs.operations(busiest) > 0):
                break
            op = busiest
        return op.location


def _described(op: Op) -> str:
    sizes = loop_extents(op) if isinstance(op, Structured) else extents(op.results[0]) if op.results else []
    return f"{op.name} {'x'.join('?' if (n := known_value(size)) is None else str(n) for size in sizes)}".rstrip()
