"""The dynamic sizes of a function's arguments, and the integer arguments that act as sizes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from transform_dsl.analysis.symbolic import Extent, Term
from transform_dsl.errors import BadInput, require_type
from transform_dsl.execute import CannotRun
from transform_dsl.ir import INDEX, Value

Unknown: TypeAlias = Extent | Term  # a dynamic dim of a tensor argument, or an integer argument
Assignment: TypeAlias = dict[Unknown, int]
GivenSizes: TypeAlias = Mapping[int, int | Sequence[int]]  # by argument: a tensor's shape, or an index's value


def shape_of(argument: Value, sizes: Assignment) -> tuple[int, ...]:
    return tuple(sizes[Extent(argument, dim)] if n is None else n for dim, n in enumerate(argument.type.shape))


def described(sizes: Assignment) -> list[str]:
    arguments = sorted({unknown.value for unknown in sizes}, key=lambda argument: argument.index)
    shown = (shape_of(argument, sizes) or [sizes[Term(argument)]] for argument in arguments)
    return [f"arg{argument.index}={'x'.join(map(str, numbers))}" for argument, numbers in zip(arguments, shown)]


def afford_inputs(arguments: Sequence[Value], sizes: Assignment, memory_budget: int) -> None:
    if (needed := 8 * sum(math.prod(shape_of(argument, sizes)) for argument in arguments)) > memory_budget:
        cause = f"its inputs need {needed / 2**30:,.3g} GiB, over the memory budget of {memory_budget / 2**30:.3g} GiB"
        raise CannotRun(cause, "use smaller sizes, or raise --memory")


def given_sizes(arguments: Sequence[Value], given: GivenSizes) -> Assignment:
    fixed: Assignment = {}
    fix = "give them by the argument's position, as in sizes={0: (12, 7), 2: 5}"
    require_type(given, Mapping, "a mapping of sizes", fix)
    for position, size in given.items():
        numbers = np.ravel(size).tolist()
        for number in (position, *numbers):
            require_type(number, int, "an integer", fix)
        if not 0 <= position < len(arguments):
            cause = f"a size is given for argument {position}, but there are {len(arguments)}"
            raise BadInput(cause, fix="arguments count from 0")
        argument = arguments[position]
        if argument.type == INDEX and len(numbers) == 1:
            fixed[Term(argument)] = numbers[0]
            continue
        shape = argument.type.shape
        if len(numbers) != len(shape) or any(n < 0 or static not in (None, n) for static, n in zip(shape, numbers)):
            cause = f"{'x'.join(map(str, numbers))} is not a shape of argument {position}, a {argument.type}"
            raise BadInput(cause, fix="give the whole shape of a tensor, or the value of an index")
        fixed |= {Extent(argument, dim): numbers[dim] for dim, static in enumerate(shape) if static is None}
    return fixed
