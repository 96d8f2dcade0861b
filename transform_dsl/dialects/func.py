"""Functions and calls."""

from __future__ import annotations

from collections.abc import Sequence

from transform_dsl.dialects.builtin import Module
from transform_dsl.ir import Attribute, Block, FunctionType, Op, Type, Value
from transform_dsl.ir.fields import operands, prop, region, result_types


class Func(Op, name="func.func"):
    """A function; an external one has no body."""

    is_pinned = is_isolated = True

    symbol: str = prop()
    signature: FunctionType = prop()
    body: Block | None = region()
    visibility: str | None = prop(default=None)
    argument_attrs: Attribute | None = prop(default=None)
    result_attrs: Attribute | None = prop(default=None)

    @property
    def qualified_name(self) -> str:
        """Its symbol, after those of the named nested modules around it: `inner::f`."""
        modules = [op.symbol for op in self.ancestors() if isinstance(op, Module) and op.parent and op.symbol]
        return "::".join([*reversed(modules), self.symbol])


class Call(Op, name="func.call"):
    has_effects = True

    callee: str = prop()
    arguments: Sequence[Value] = operands()
    types: Sequence[Type] = result_types()

    def resolve(self) -> Func | None:
        module = self.enclosing(Module)
        return (
            next((f for f in module.body if isinstance(f, Func) and f.symbol == self.callee), None) if module else None
        )


def functions(module: Module) -> list[Func]:
    """The functions of a module and of the modules in it."""
    found: list[Func] = []
    for op in module.body:
        found += functions(op) if isinstance(op, Module) else [op] if isinstance(op, Func) else []
    return found
