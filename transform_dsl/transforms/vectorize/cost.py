"""How much straight-line code vector ops become. A compiler's time grows faster than that, so it must be limited."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from transform_dsl.dialects import tensor
from transform_dsl.errors import Refused
from transform_dsl.ir import Block, Op

_REGISTER_LANES = 8  # the same on every machine, so that a recipe gives the same code on each
_ALWAYS_FINE = 16  # instructions: no more than the op's scalar loops would take
_MOST_FOR_AN_OP = 5000
_MOST_FOR_A_BLOCK = 2 * _MOST_FOR_AN_OP
_FUNCTION_COST = 20  # of a polynomial, or of a library call for each lane
_CHEAP_FUNCTIONS = ("absf", "absi", "ceil", "copysign", "floor", "fma", "roundeven", "rsqrt", "sqrt", "trunc")


def registers(shape: Sequence[int]) -> int:
    """How many registers a vector takes: each row has its own."""
    return math.prod(shape[:-1]) * -(-shape[-1] // _REGISTER_LANES) if shape else 1


def transfer_cost(shape: Sequence[int], is_contiguous: bool = True) -> int:
    """Elements that are not side by side are moved one by one, and so are those of a row's odd last register."""
    if not is_contiguous or not shape:
        return 2 * math.prod(shape)
    rest = shape[-1] % _REGISTER_LANES
    return registers(shape) + math.prod(shape[:-1]) * (2 * rest if rest.bit_count() > 1 else 0)


def body_cost(body: Block) -> int:
    """The instructions for one register of lanes."""
    return sum(_op_cost(inner) for op in body.inner_ops for inner in op.walk())


def _op_cost(op: Op) -> int:
    dialect, _, name = op.name.partition(".")
    if isinstance(op, tensor.Extract) or (name.startswith(("div", "rem", "ceildiv", "floordiv")) and name != "divf"):
        return _REGISTER_LANES
    return _FUNCTION_COST if dialect == "math" and name not in _CHEAP_FUNCTIONS else 1


def too_costly(costs: Mapping[Op, int]) -> dict[Op, Refused]:
    """The ops to leave out so that no op, and no block, becomes too long. In a block, the cheapest are taken first."""
    spent, left = Counter[Block | None](), {}
    for op in sorted((op for op, cost in costs.items() if cost > _ALWAYS_FINE), key=costs.__getitem__):
        spent[op.parent] += costs[op]
        if costs[op] > _MOST_FOR_AN_OP or spent[op.parent] > _MOST_FOR_A_BLOCK:
            company = "" if costs[op] > _MOST_FOR_AN_OP else " beside the other untiled ops"
            cause = f"{op.name} would become about {costs[op]:,} instructions, too many to compile quickly{company}"
            left[op] = Refused(cause, op, "tile it first, or make it the step's target")
    return left
