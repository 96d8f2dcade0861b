"""Running a function on NumPy arrays."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from transform_dsl.dialects.func import Func
from transform_dsl.dialects.preconditions import preconditions
from transform_dsl.execute import (
    plan,
    rules,  # noqa: F401 (importing them registers them)
)
from transform_dsl.execute.batching.arrays import Array, Owner, deepened, expanded, read_only, tidied
from transform_dsl.execute.batching.batch import Batch
from transform_dsl.execute.batching.loops import SplitHistory
from transform_dsl.execute.batching.windows import Window
from transform_dsl.execute.buffers import Storage, View, holding, load
from transform_dsl.execute.clock import Clock
from transform_dsl.execute.convention import Convention, Output, given_types, own_convention, variables_of
from transform_dsl.execute.domains.field import CODE, all_codes
from transform_dsl.execute.domains.numbers import Domain
from transform_dsl.execute.domains.widened import Widened
from transform_dsl.execute.dtypes import Plane
from transform_dsl.execute.faults import CannotRun, Fault, RunError
from transform_dsl.execute.machine import Machine, Options
from transform_dsl.execute.rules.control import body_of
from transform_dsl.execute.rules.memrefs import global_memory
from transform_dsl.execute.symbolic import Passed, SymbolicMachine
from transform_dsl.ir import Block, MemRefType, Type

SMALLEST_CHUNK = 1 << 21  # elements; smaller chunks would save little memory and starve BLAS

MachineT = TypeVar("MachineT", bound=Machine)


class Tracked(NamedTuple):
    """A result. Its undefined elements, if it has any, hold zero."""

    values: Plane
    undefined: Plane | None


class Hazards(NamedTuple):
    """The codes of the conditions on data that decide whether a function fails."""

    assertions: Plane  # those that must hold, sorted
    undefined: Mapping[Passed, list[Plane]]  # those under which it is undefined behaviour, by the asserts before them
    implied: Mapping[Passed, list[Plane]]  # conditions that can hold only if one of `undefined` does

    def covers(self, other: Hazards) -> bool:
        """Whether this function is undefined wherever the other is, given that they assert the same."""
        own = [*self.undefined.items(), *self.implied.items()]
        return all(
            np.isin(all_codes(codes), all_codes([x for passed, each in own if passed <= guards for x in each])).all()
            for guards, codes in other.undefined.items()
        )


class Program:
    """A function to be run several times, and not to be edited meanwhile. Each run learns from those before.

    Memref arguments are laid out as those of `reference`, and out-parameters are made as large as its outputs.
    """

    def __init__(self, func: Func, convention: Convention | None = None, reference: Program | None = None) -> None:
        self.func, self.convention, self.reference = func, convention or own_convention(func), reference
        self._facts: dict[tuple[Any, ...], Any] = {}
        self._histories: dict[object, SplitHistory] = {}

    def run(self, inputs: Sequence[Plane], options: Options | None = None) -> list[Tracked]:
        """The outputs for inputs that fit the signature. They are not written to."""
        return self._run(Machine, inputs, options or Options())[0]

    def fingerprint(
        self, inputs: Sequence[Plane], options: Options, overwrites: bool = False
    ) -> tuple[list[Tracked], Hazards]:
        """As `run`, in a domain of fingerprints. It also gives the conditions under which the function fails.

        With `overwrites`, it may update the inputs in place.
        """
        results, machine = self._run(SymbolicMachine, inputs, options, overwrites)
        asserted = np.setdiff1d(machine.domain.conjuncts(all_codes(machine.asserted)), np.ones(1, CODE))
        return results, Hazards(asserted, machine.hazards, machine.implied)

    @property
    def blocks_run(self) -> set[Block]:
        return {key[1] for key in self._facts if key[0] is plan.schedule}

    def _run(
        self, kind: type[MachineT], inputs: Sequence[Plane], options: Options, overwrites: bool = False
    ) -> tuple[list[Tracked], MachineT]:
        largest = max((np.size(array) for array in inputs), default=0)
        domain = options.domain or (Widened() if options.widen else Domain())
        chunk = max(SMALLEST_CHUNK, 2 * largest if domain.holds_numbers else largest // 8)  # codes are wide
        chunk = min(chunk, max(1, options.memory_budget // 64))
        dtypes = (array.dtype for array in map(np.asarray, inputs))  # loops may batch only if an index is no code
        history = self._histories.setdefault((type(domain), domain.is_strict, chunk, *dtypes), {})
        batch = Batch(domain, options.clock or Clock(), options.batching, chunk, options.memory_budget)
        machine = kind(options, batch, self._facts, history)
        try:
            with np.errstate(all="ignore"):
                _check_preconditions(self.func, inputs)
                arguments = self._arguments(machine, inputs, overwrites)
                machine.globals.update(
                    {each: global_memory(each, machine) for each in machine.fact(variables_of, self.func)}
                )
                with machine.stack_frame():
                    results = machine.run(body_of(self.func), arguments)
                outputs = [self._output(machine, each, arguments, results) for each in self.convention.outputs]
                machine.batch.afford(sum(math.prod(output.shape) for output in outputs), "it has results")
                tracked = [_tracked(machine, array, each.type) for array, each in zip(outputs, self.convention.outputs)]
                return _unshared(tracked), machine
        except RunError as error:
            error.blame(self.func)
            raise
        except MemoryError:
            raise CannotRun("the machine is out of memory", "use smaller sizes") from None
        except RecursionError:
            raise CannotRun("its calls or loops nest too deeply", "write a recursion as a loop") from None

    def _arguments(self, machine: Machine, inputs: Sequence[Plane], overwrites: bool) -> list[Array]:
        types, outputs = given_types(self.func, (self.reference or self).func), self.convention.outputs
        watched = {output.key: place for place, output in enumerate(outputs) if output.kind == "argument"}
        arguments: list[Array] = []
        for position, (given, type) in enumerate(zip(inputs, types[: self.convention.given], strict=True)):
            data = machine.domain.argument(given, type.element)
            if isinstance(type, MemRefType):
                storage = Storage.HEAP if position in watched else Storage.BORROWED
                arguments.append(_in_memory(machine, type, Array(read_only(data), data.shape), storage))
            elif overwrites and data.ndim and position not in watched:
                arguments.append(Array(data, data.shape, owner=Owner(0)))
            else:
                arguments.append(Array(read_only(data), data.shape))
        expected: list[Tracked] = []
        for position, type in enumerate(types[len(arguments) :], len(arguments)):
            assert isinstance(type, MemRefType)
            if not (type.is_static or expected):
                assert self.reference is not None
                expected = self.reference._run(machine.__class__, inputs, machine.options)[0]
            shape = type.static_shape if type.is_static else expected[watched[position]].values.shape
            arguments.append(_in_memory(machine, type, machine.undefined(type, shape), Storage.BORROWED))
        return arguments

    def _output(self, machine: Machine, output: Output, arguments: list[Array], results: list[Array]) -> Array:
        if isinstance(output.key, str):
            held: Array = next(machine.globals[each] for each in machine.globals if each.symbol == output.key)
        else:
            held = (results if output.kind == "result" else arguments)[output.key]
        if not isinstance(held, View):
            return held
        if end := held.buffer.lifetime.end:
            if output.kind == "result":
                raise Fault("memory", f"gives memory that {end} as {output}")
            return machine.undefined(output.type, held.shape + held.lanes)
        return load(machine.batch, held, Window.whole(held.shape))


def run_function(func: Func, inputs: Sequence[Plane], options: Options | None = None) -> list[Tracked]:
    return Program(func).run(inputs, options)


def _check_preconditions(func: Func, inputs: Sequence[Plane]) -> None:
    for condition in preconditions(func):
        sizes = [0] * (max(condition.places, default=0) + 1)
        for symbol, (position, dim) in condition.places.items():
            sizes[symbol] = int(inputs[position]) if dim is None else inputs[position].shape[dim]
        if (slack := condition.slack.evaluate([], sizes)) < 0 or (slack and condition.is_exact):
            found = " and ".join(
                f"{name} is {sizes[symbol]}" for symbol, name in zip(condition.places, condition.names)
            )
            raise Fault("shape", f"does not take these sizes: {found}", "check the arguments' shapes")


def _in_memory(machine: Machine, type: MemRefType, elements: Array, storage: Storage) -> View:
    view = holding(machine.batch, type, elements, storage, machine.options.spreads_arguments)
    if not type.is_static and view.repeats_elements:
        raise Fault("shape", f"cannot take a {type} of shape {list(view.shape)}, since its elements would overlap")
    return view


def _unshared(results: list[Tracked]) -> list[Tracked]:
    """Results that are views of one buffer, such as a value returned twice, each get their own."""
    buffers, separate = set(), []
    for values, undefined in results:
        root: object = values
        while (base := getattr(root, "base", None)) is not None:
            root = base
        separate.append(Tracked(values.copy() if id(root) in buffers else values, undefined))
        buffers.add(id(root))
    return separate


def _tracked(machine: Machine, result: Array, type: Type) -> Tracked:
    shape = result.shape
    values = expanded(deepened(machine.domain.result(result.data, type.element), len(shape)), shape)
    undefined = None if 0 in shape else tidied(result.undefined, len(shape))
    if undefined is None:
        return Tracked(np.require(values, requirements=["C", "W"]), None)
    undefined = expanded(deepened(undefined, len(shape)), shape).copy()
    return Tracked(np.where(undefined, np.zeros((), values.dtype), values), undefined)
