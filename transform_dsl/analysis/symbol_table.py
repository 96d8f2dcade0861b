"""The functions and globals of a module, and which of them each one needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from transform_dsl.analysis.identity import is_same_ir
from transform_dsl.dialects.builtin import Module, Unread, qualified_name
from transform_dsl.dialects.func import Call, Func, named
from transform_dsl.dialects.memref import GetGlobal
from transform_dsl.ir import Op


class Symbols:
    """Everything goes by its qualified name."""

    def __init__(self, module: Module) -> None:
        self.ops = {qualified_name(op): op for op in _defined_in(module)}
        self.functions = {name: op for name, op in self.ops.items() if isinstance(op, Func | Unread)}

    def named(self, wanted: str) -> list[str]:
        return [qualified_name(op) for op in named(self.functions.values(), wanted)]

    @cached_property
    def users(self) -> dict[str, list[str]]:
        """For each symbol, the other functions that name it."""
        users = defaultdict(list)
        for name, function in self.functions.items():
            for symbol in set(_references(function)) - {function.symbol}:
                users[name.removesuffix(function.symbol) + symbol].append(name)
        return users

    def reaching(self, names: Iterable[str]) -> dict[str, str]:
        """Those symbols and all that need one of them, each with the one that it needs."""
        reached = {name: name for name in names}
        pending = list(reached)
        for name in pending:
            for user in self.users.get(name, ()):
                if user not in reached:
                    reached[user] = reached[name]
                    pending.append(user)
        return reached

    def changed_in(self, other: Symbols) -> set[str]:
        """The symbols that differ in the other module, or need one that does."""
        return set(self.reaching(name for name, op in self.ops.items() if not _is_same(op, other.ops.get(name))))

    @cached_property
    def unread(self) -> dict[str, Unread]:
        """For each function that cannot be run because something was not read, that thing."""
        found = {name: op for name, op in self.ops.items() if isinstance(op, Unread)}
        return {name: found[needed] for name, needed in self.reaching(found).items()}


def _defined_in(module: Module) -> Iterable[Op]:
    for op in module.body:
        yield from _defined_in(op) if isinstance(op, Module) else [op] * ("symbol" in op.props)


def _references(function: Func | Unread) -> Iterable[str]:
    if isinstance(function, Unread):
        return function.references
    return [
        op.callee if isinstance(op, Call) else op.global_name
        for op in function.walk()
        if isinstance(op, Call | GetGlobal)
    ]


def _is_same(first: Op, second: Op | None) -> bool:
    if isinstance(first, Unread) and isinstance(second, Unread):
        # A resource's data and another module's symbols are not followed.
        return first.text == second.text and "dense_resource" not in first.text and "::@" not in first.text
    return second is not None and is_same_ir(first, second)
