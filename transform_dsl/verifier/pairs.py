"""The verdict on one pair of functions: a proof if there is one, and otherwise a search for a witness."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product

from numpy.typing import ArrayLike

from transform_dsl.analysis.symbolic import Term
from transform_dsl.dialects.func import Func
from transform_dsl.errors import counted
from transform_dsl.execute import CannotRun, Clock, Options, checked_arguments
from transform_dsl.execute.clock import Abandoned, OutOfTime
from transform_dsl.ir import F32, I1, MemRefType
from transform_dsl.verifier.conventions import pairings
from transform_dsl.verifier.inventory import Inventory, freedom_for, place_of
from transform_dsl.verifier.proof import CHANCE_OF_ERROR, Invalid, Prover, Unproved
from transform_dsl.verifier.search import Differs, Search
from transform_dsl.verifier.sizes import Assignment, GivenSizes, afford_inputs, choices, described
from transform_dsl.verifier.verdict import FunctionVerdict, Status

# A proof runs dependent iterations one by one. Past the first count of ops, the plainest inputs are tried before it
# goes on. Past the second it is given up, unless it is required.
_QUICK_OPS, _OPS_PER_OP, _PATIENT_OPS = 20_000, 100, 400_000
_MOST_FLAGS = 4
_THOROUGH_CHOICES = 2  # of sizes without a proof, that get the whole search


@dataclass(frozen=True)
class Settings:
    sizes: GivenSizes
    inputs: Sequence[ArrayLike] | None
    seed: int
    tolerance: float | None
    must_prove: bool
    memory_budget: int
    clock: Clock
    spreads_arguments: bool = False
    reverses_parallel_loops: bool = False
    changed_globals: Sequence[str] = ()
    pairing: int = 0  # which of `pairings` to use


class Pair:
    """`stages` gives the versions between the two, if they are known. Proving each from the last may be easier."""

    def __init__(
        self, name: str, before: Func, after: Func, settings: Settings, stages: Callable[[], list[Func]]
    ) -> None:
        self.name, self.settings, self._stages = name, settings, stages
        old, new = pairings(before, after)[settings.pairing]
        self.before = Inventory(before, old)
        self.after = Inventory(after, new, self.before)
        self.options = Options(
            spreads_arguments=settings.spreads_arguments,
            reverses_parallel_loops=settings.reverses_parallel_loops,
            changed_globals=settings.changed_globals,
            memory_budget=settings.memory_budget,
            clock=settings.clock,
        )
        self.prover = self._prover(self.before, self.after)
        self.search = Search(self.before, self.after, self.options, settings.seed, settings.tolerance)
        self.proved_sizes: list[str] = []
        self.obstacle: str | None = None  # why the proof first failed
        self._thorough_searches = 0

    def _prover(self, before: Inventory, after: Inventory) -> Prover:
        return Prover(self.before, before, after, self.options, self.settings.seed)

    def verdict(self) -> FunctionVerdict:
        compared = {output.key for output in self.before.outputs}
        for each in self.before.variables:
            if each.visibility != "private" and each.symbol not in compared:
                return self._ending("different", f"the second program has no {each.type} @{each.symbol} to write")
        try:
            is_proved = self._check()
            if self.obstacle and not is_proved and (found := self._difference_with_changed_globals()):
                return found
            if self.after.may_see_order and not (self.before.may_see_order or self.settings.reverses_parallel_loops):
                return self._with_another_order(is_proved)
            if (self.before.may_see_layout or self.after.may_see_layout) and not self.settings.spreads_arguments:
                return self._with_another_layout(is_proved)
            return self._proved() if is_proved else self._tested()
        except Differs as found:
            tried = (*self.proved_sizes, *self.search.tried)
            return FunctionVerdict(
                self.name, "different", found.reason, None, tried, found.mismatch, tuple(found.inputs)
            )
        except CannotRun as error:
            return self._ending("undecided", error.described, error.fix)

    def _again(self, settings: Settings) -> FunctionVerdict:
        settings = replace(settings, must_prove=False)
        return Pair(self.name, self.before.function, self.after.function, settings, self._stages).verdict()

    def _difference_with_changed_globals(self) -> FunctionVerdict | None:
        """So far the search had their initial values, which are often all alike or undefined."""
        if self.settings.changed_globals or not (names := self.before.changeable_globals):
            return None
        found = self._again(replace(self.settings, changed_globals=names))
        reason = f"if @{' and @'.join(names)} had been written before the call, {found.reason}"
        return replace(found, reason=reason) if found.status == "different" else None

    def _with_another_order(self, is_proved: bool) -> FunctionVerdict:
        """So far parallel loops ran from their first iteration to their last, which they do not promise."""
        backwards = self._again(replace(self.settings, reverses_parallel_loops=True))
        if backwards.status == "different":
            return replace(backwards, reason=f"if its parallel loops run backwards, {backwards.reason}")
        if not is_proved:
            return self._tested()
        return self._only(f"tested with its parallel loops in two orders, and in one proved{self._assumptions()}")

    def _with_another_layout(self, is_proved: bool) -> FunctionVerdict:
        """So far the memref arguments were contiguous, which dynamic strides do not promise."""
        spread = self._again(replace(self.settings, spreads_arguments=True))
        if spread.status == "different":
            return replace(spread, reason=f"if its memref arguments have gaps between their elements, {spread.reason}")
        if not is_proved:
            return self._tested()
        layouts = "two layouts" if spread.basis == "proved" else "one layout"
        return self._only(
            f"tested at {layouts} of its memref arguments, and proved for all values{self._assumptions()}"
        )

    def _check(self) -> bool:
        """Whether they are proved equal for all arguments."""
        settings, function = self.settings, self.before.function
        is_static = all(type.is_static for type in function.signature.inputs)
        if settings.inputs is not None:
            self.search.try_given(checked_arguments(function, settings.inputs))
            self.obstacle = "the inputs were given"
            return bool(self.search.tried) and is_static and self._proves({}) is None
        functions, as_data = [function, self.after.function], None
        for number, sizes in enumerate(choices(functions, settings.sizes)):
            if sizes and is_static and not number and (as_data := self._proves({})) is None:
                return True  # its integer arguments are data
            with _if_it_fits() if self.proved_sizes else nullcontext():
                if self._check_at(sizes) and not sizes:
                    return True
        for sizes in choices(functions, settings.sizes, long=True):
            with _if_it_fits():
                self._check_at_length(sizes)
        if isinstance(as_data, Unproved) and as_data.may_yield and not settings.sizes:
            self.search.try_first_sets({})
            self.search.try_further_sets({})
        return False

    def _check_at(self, sizes: Assignment) -> bool:
        """Whether they are proved equal at these sizes."""
        failure = self._proves(sizes)
        if isinstance(failure, Invalid) and not self.search.try_one_set(sizes):
            return False
        # Recurrences that do not match as wholes seldom match step by step, which is slower than the search.
        searches_first = isinstance(failure, Abandoned) and bool(self.before.long_recurrences)
        if failure is not None:
            self.search.try_first_sets(sizes)
            if searches_first:
                self._search_further(sizes)
            if isinstance(failure, Abandoned):
                failure = self._proves(sizes, float("inf") if self.settings.must_prove else _PATIENT_OPS)
        if failure is None:
            self.proved_sizes.append(", ".join(["all values", *described(sizes)]))
            return True
        self.obstacle = self.obstacle or _obstacle(failure, sizes)
        if not searches_first:
            self._search_further(sizes)
        return False

    def _search_further(self, sizes: Assignment) -> None:
        if self._thorough_searches < _THOROUGH_CHOICES:
            self._thorough_searches += 1
            self.search.try_further_sets(sizes)

    def _check_at_length(self, sizes: Assignment) -> None:
        """A fixed capacity, or a count or sum in too few bits, shows only there."""
        failure = self._proves(sizes)
        if failure is None:
            self.proved_sizes.append(", ".join(["all values", *described(sizes)]))
        elif not isinstance(failure, Invalid):
            if isinstance(failure, Unproved):
                self.obstacle = self.obstacle or _obstacle(failure, sizes)
            self.search.try_long_sets(sizes, is_suspected=self.obstacle is not None)

    def _proves_each_case(self, sizes: Assignment) -> bool:
        """Whether they are proved equal for each value of their i1 arguments, if those are few."""
        flags = [Term(each) for each in self.before.arguments if each.type == I1 and Term(each) not in sizes]
        cases = product((0, 1), repeat=len(flags))
        return 0 < len(flags) <= _MOST_FLAGS and all(
            self._proves(sizes | dict(zip(flags, case)), chance=CHANCE_OF_ERROR / 10) is None for case in cases
        )

    def _proves(
        self, sizes: Assignment, ops: float | None = None, chance: float = CHANCE_OF_ERROR
    ) -> Unproved | Abandoned | None:
        """What stands in the way of a proof at these sizes, if anything does."""
        afford_inputs(self.before.arguments, sizes, self.settings.memory_budget)
        clock = self.settings.clock
        clock.announce(f"verifying @{self.name}: " + ", ".join(["proving", *described(sizes)]))
        allowed = ops or _QUICK_OPS + _OPS_PER_OP * (len(self.before.ops) + len(self.after.ops))
        try:
            with clock.allowing(ops=allowed):
                self.prover.prove(sizes, 0.8 * chance)  # the rest is for the stages, and for the cases
        except Abandoned as abandoned:
            return abandoned.with_traceback(None)  # its frames hold the codes
        except Unproved as unproved:
            with suppress(Unproved, Abandoned):
                for link in self._chain if unproved.may_yield else ():
                    with clock.allowing(ops=max(allowed, _PATIENT_OPS)):
                        link.prove(sizes, chance / 10)
                    if link is self._chain[-1]:
                        self.prover.defines_something = self._chain[0].defines_something
                        return None
            return None if unproved.may_yield and self._proves_each_case(sizes) else unproved
        return None

    @cached_property
    def _chain(self) -> list[Prover]:
        stages = [
            Inventory(stage, new, self.before)
            for stage in self._stages()
            for old, new in pairings(self.before.function, stage)[:1]
            if old == self.before.convention
        ]
        return [self._prover(*pair) for pair in pairwise([self.before, *stages, self.after])] if stages else []

    def _ending(self, status: Status, reason: str, fix: str | None = None) -> FunctionVerdict:
        return FunctionVerdict(self.name, status, reason, fix, (*self.proved_sizes, *self.search.tried))

    def _proved(self) -> FunctionVerdict:
        claim = f"proved for all inputs{self._assumptions()}"
        if self.before.outputs and not self.prover.defines_something:
            claim = "proved, but only because the original leaves every result undefined"
        return FunctionVerdict(self.name, "equal", claim, tried=("all values", *self.search.tried), basis="proved")

    def _assumptions(self) -> str:
        freedom = freedom_for(self.before, self.after)
        words = {each.word[:3] for each in self.before.combiners if each.source.is_float or each.flags}
        kinds = [kind for kind, word in (("sums", "add"), ("products", "mul")) if word in words]
        has_additions = any(each.word == "addf" for each in self.before.operations | self.after.operations)
        parts = [f"the order of {' and '.join(kinds)}"] * bool(kinds) + ["fused multiply-adds"] * bool(freedom.fused)
        parts += ["the sign of a zero sum"] * has_additions
        text = f", up to {', '.join(parts[:-1])}{' and ' * (len(parts) > 1)}{parts[-1]}" if parts else ""
        narrow = [
            f"the {each.source} sum at {place_of(op)}"
            for op, each in self.before.reductions.items()
            if each.word == "addf" and each.source.width < F32.width
        ]
        named = list(dict.fromkeys(narrow))
        shown = ", ".join(named[:3]) + f" and {len(named) - 3} more" * (len(named) > 3)
        if sum(isinstance(type, MemRefType) for type in self.before.function.signature.inputs) > 1:
            text += ", if its memref arguments do not overlap"
        return f"{text} (chance of error under 1e-9)" + f"; order matters most in {shown}" * bool(named)

    def _tested(self) -> FunctionVerdict:
        search, fault = self.search, self.search.fault
        if not (search.tried or self.proved_sizes):
            why = f"the original fails on each: {fault.described}" if fault else "no sizes fit its ops"
            fix = "give valid ones with --size or --inputs, or mend the original"
            return self._ending("undecided", f"found no valid inputs; {why}", fix)
        if self.obstacle is None:
            count = counted(len(self.proved_sizes), "choice")
            reason = f"tested at {count} of its dynamic sizes, and at each proved for all values{self._assumptions()}"
        elif blind := self._blind_spot():
            return self._ending("undecided", f"{self.obstacle}, and {blind}", "give telling inputs with --inputs")
        else:
            outcome = "the same results"
            if self.settings.tolerance is not None:
                outcome = f"a relative error of at most {search.largest_error:.1e}, beyond rounding,"
            sets = counted(len(search.tried), "input set" if self.settings.tolerance is None else "finite input set")
            reason = f"tested, with {outcome} on {sets}; not proved, since {self.obstacle}"
        return self._only(reason)

    def _only(self, reason: str) -> FunctionVerdict:
        if self.settings.must_prove:
            fix = "give static shapes, or drop --require proved" if self.obstacle is None else "drop --require proved"
            return self._ending("undecided", f"a proof is required, but it was only {reason}", fix)
        return self._ending("equal", reason)

    def _blind_spot(self) -> str | None:
        """Why the search shows too little, if it does."""
        for index, kinds in enumerate(self.search.seen):
            if kinds == {"NaN"}:
                return f"{self.before.outputs[index]} of the original is never finite, so comparing it shows nothing"
        if self.settings.inputs is None:
            for proved, searched in zip(self.prover.programs, self.search.programs):
                missed = proved.blocks_run - searched.blocks_run if not self.proved_sizes else ()
                for op in sorted((block.parent for block in missed if block.parent), key=place_of):
                    return f"no input that was tried enters a region of {op.name} at {place_of(op)}"
        return None


@contextmanager
def _if_it_fits() -> Iterator[None]:
    """A choice of sizes that is past the memory budget is left out."""
    try:
        yield
    except OutOfTime:
        raise
    except CannotRun:
        pass


def _obstacle(failure: Unproved | Abandoned, sizes: Assignment) -> str:
    reason = failure.reason if isinstance(failure, Unproved) else "too many iterations depend on each other"
    return reason + f" (with {', '.join(described(sizes))})" * bool(sizes)
