"""Pairs the functions of two modules, and checks each pair that is not the same IR."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import TypedDict, Unpack, cast

from numpy.typing import ArrayLike

from transform_dsl.analysis.identity import is_same_ir
from transform_dsl.analysis.symbol_table import Symbols
from transform_dsl.dialects.builtin import Module, Unread, qualified_name, require_module
from transform_dsl.dialects.func import Func, functions
from transform_dsl.errors import BadInput, did_you_mean
from transform_dsl.execute import Clock, Options
from transform_dsl.verifier.conventions import pairings
from transform_dsl.verifier.pairs import Pair, Settings
from transform_dsl.verifier.sizes import GivenSizes
from transform_dsl.verifier.verdict import Basis, FunctionVerdict, Verdict


class VerifyOptions(TypedDict, total=False):
    function: str | Iterable[str] | None  # those to check; by default, all that can be called from outside
    sizes: GivenSizes | None  # by an argument's position: its shape, or its value if it is an index
    inputs: Sequence[ArrayLike] | None  # in place of the generated ones
    seed: int
    tolerance: float | None  # the relative error that is allowed, on finite inputs of ordinary size
    require: Basis | None  # with "proved", a result that is only tested is undecided
    memory_budget: int | None  # bytes
    time_limit: float | None  # seconds
    progress: Callable[[str], None] | None  # told what is running, each time that changes


def verify(before: Module, after: Module, **options: Unpack[VerifyOptions]) -> Verdict:
    """Whether `after` defines and equals every element that `before` defines, and whether that is proved."""
    return verify_stages(before, after, list, options)


def _settings(options: VerifyOptions) -> Settings:
    if unknown := options.keys() - VerifyOptions.__optional_keys__:
        raise TypeError(f"unknown option {unknown.pop()!r}; they are {', '.join(VerifyOptions.__annotations__)}")
    seed, tolerance, require = options.get("seed", 0), options.get("tolerance"), options.get("require")
    if seed < 0:
        raise BadInput("the seed is negative", fix="give 0 or more")
    if tolerance is not None and not 0 <= tolerance < 1:
        raise BadInput(f"the tolerance is {tolerance}", fix="give a relative error from 0 to less than 1, such as 1e-4")
    if require not in (None, "tested", "proved"):
        raise BadInput(f"require={require!r} is not a choice", fix="use 'proved' or 'tested'")
    budget = options.get("memory_budget") or Options().memory_budget
    clock = Clock(options.get("time_limit"), options.get("progress"))
    return Settings(
        options.get("sizes") or {}, options.get("inputs"), seed, tolerance, require == "proved", budget, clock
    )


def verify_stages(
    before: Module,
    after: Module,
    stages: Callable[[], list[Module]],
    options: VerifyOptions,
    pair: Callable[..., Pair] = Pair,
) -> Verdict:
    """As `verify`. If a direct proof fails, `stages` is asked for the versions between the two."""
    settings, function, stages = _settings(options), options.get("function"), cache(stages)
    require_module(before)
    require_module(after)
    originals, results = Symbols(before), Symbols(after)
    names = _chosen(originals, [function] if isinstance(function, str) else list(function or ())) or [
        name
        for name, each in originals.functions.items()
        if (isinstance(each, Unread) or each.body)
        and (not each.is_private or (name not in originals.users and name in results.functions))
    ]
    if not names and not is_same_ir(before, after):
        reason = "no function of the original is public, or is in both programs with no caller"
        return Verdict((FunctionVerdict("", "undecided", reason, "make one public, or name one with --function"),))

    changed = originals.changed_in(results)
    if (settings.sizes or settings.inputs is not None) and len(run := [name for name in names if name in changed]) > 1:
        raise BadInput("sizes and inputs are for one function", fix=f"pick one of {', '.join(run)} with --function")

    def verdict(name: str) -> FunctionVerdict:
        if name not in changed:
            return FunctionVerdict(name, "equal", "the IR is the same", basis="proved")
        if unread := originals.unread.get(name) or results.unread.get(name):
            subject = "it" if qualified_name(unread) == name else f"it needs @{unread.symbol}, which"
            reason = f"{subject} cannot be read: {unread.cause.location}: {unread.cause.cause}"
            return FunctionVerdict(name, "undecided", reason, unread.cause.fix)
        original, result = originals.functions[name], results.functions.get(name)
        return _check(name, cast("Func", original), cast("Func | None", result), settings, stages, pair)

    return Verdict(tuple(map(verdict, names)))


def _chosen(symbols: Symbols, wanted: list[str]) -> list[str]:
    names = []
    for name in wanted:
        if not (found := symbols.named(name)):
            known, name = list(symbols.functions), name.replace("@", "")
            fix = did_you_mean(name, known) or f"it has: {', '.join(known) or 'none'}"
            raise BadInput(f"the original has no function @{name}", fix=fix)
        names += found
    return names


def _check(
    name: str,
    before: Func,
    after: Func | None,
    settings: Settings,
    stages: Callable[[], list[Module]],
    pair: Callable[..., Pair],
) -> FunctionVerdict:
    if after is None or (before.body and not after.body):
        return FunctionVerdict(name, "different", "the second program does not define it")
    if not (ways := len(pairings(before, after))):
        return FunctionVerdict(name, "different", f"its type changed from {before.signature} to {after.signature}")
    if before.body is None:
        return FunctionVerdict(name, "undecided", "the original only declares it", "give it a body")

    def versions() -> list[Func]:
        return [each for stage in stages() for each in functions(stage) if each.qualified_name == name]

    verdicts = (pair(name, before, after, replace(settings, pairing=way), versions).verdict() for way in range(ways))
    first = next(verdicts)
    return next((each for each in chain([first], verdicts) if each.status != "different"), first)
