"""What a function requires of its arguments' sizes, kept in an attribute once its ops no longer show it.

A matmul states that two sizes agree, but its tiles do not. Each entry of `transform_dsl.requires = {not_negative = ...,
zero = ...}` is an affine map whose symbols are the function's dynamic sizes and index arguments, in order.
"""

from __future__ import annotations

from typing import NamedTuple

from transform_dsl.dialects.func import Func
from transform_dsl.ir import INDEX, AffineMap, Dictionary, Expr, Symbol

REQUIRES = "transform_dsl.requires"
KINDS = ("not_negative", "zero")

Place = tuple[int, int | None]  # an argument's position, and one of its dims unless it is an index


class Precondition(NamedTuple):
    slack: Expr
    is_exact: bool  # whether the slack must be 0, and not only at least 0
    places: dict[int, Place]  # of the symbols that it mentions

    @property
    def names(self) -> list[str]:
        return [f"dim {dim} of " * (dim is not None) + f"argument {position}" for position, dim in self.places.values()]


def size_places(function: Func) -> list[Place]:
    places: list[Place] = []
    for position, type in enumerate(function.signature.inputs):
        dims = [None] if type == INDEX else [dim for dim, size in enumerate(type.shape) if size is None]
        places += [(position, dim) for dim in dims]
    return places


def preconditions(function: Func) -> list[Precondition]:
    """A map that does not fit the signature, which another tool has changed, is ignored."""
    if not isinstance(attribute := function.attrs.get(REQUIRES), Dictionary):
        return []
    found, places = [], size_places(function)
    for kind, map in attribute.entries:
        if kind in KINDS and isinstance(map, AffineMap) and (map.dim_count, map.symbol_count) == (0, len(places)):
            for slack in map.results:
                symbols = sorted(leaf.position for leaf in slack.leaves() if isinstance(leaf, Symbol))
                found.append(Precondition(slack, kind == "zero", {symbol: places[symbol] for symbol in symbols}))
    return found
