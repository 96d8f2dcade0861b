"""Changing the order of the dims of one packed operand."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from transform_dsl.analysis.symbolic import extents
from transform_dsl.dialects.linalg import Pack, Structured, Unpack
from transform_dsl.dialects.tensor import Empty
from transform_dsl.errors import Refused
from transform_dsl.ir import AffineMap, Type, Use, Value
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.rebuild import emit_rebuilt
from transform_dsl.transforms.common.tensors import emit_empty
from transform_dsl.transforms.layout.layouts import Layout, emit_pack, emit_unpack, permuted, readers
from transform_dsl.transforms.layout.lower import emit_transposed


class Transposed(NamedTuple):
    op: Structured
    pack: Pack | None
    unpack: Unpack | None
    type: Type  # of the operand


def pack_transpose(
    target: Pack | Unpack, outer: Sequence[int], inner: Sequence[int], rw: Rewriter, expected: Structured | None = None
) -> Transposed:
    """Permute the outer dims and the tiles of a pack or unpack, and the map of the op that it serves.

    The pack of an init and the unpack of its result change together. An empty permutation changes nothing.
    """
    op, use = _served_operand(target, expected)
    rank = len(target.outer_order)
    outer = _checked_permutation(target, "outer", outer, rank)
    inner = _checked_permutation(target, "inner", inner, len(target.tiles))
    axes = [*outer, *(rank + axis for axis in inner)]
    old, index, result = use.value, use.operand, use.result
    pack = old.owner if isinstance(old.owner, Pack) else None
    unpack = _only_unpack(result) if result else None
    if pack and unpack and len(pack.tiles) != len(unpack.tiles):
        counts = f"{len(pack.tiles)} and {len(unpack.tiles)}"
        cause = f"the pack and the unpack around {op.name} have different numbers of tiles: {counts}"
        raise Refused(cause, op, "use `pack_transpose` right after `pack`")

    rw = rw.before(op)
    new_pack = emit_pack(rw, pack.source, Layout.of(pack).transposed(outer, inner), pack.padding) if pack else None
    operands, maps = list(op.operands), list(op.maps)
    operands[index] = new_pack.result if new_pack else _emit_transposed(rw, old, axes)
    maps[index] = AffineMap(op.loop_count, permuted(maps[index].results, axes))
    new = emit_rebuilt(rw, op, operands, maps)
    new_unpack = None
    if result and unpack:
        layout = Layout.of(unpack).transposed(outer, inner)
        new_unpack = emit_unpack(rw.before(unpack), new.results[result.index], unpack.dest, layout)
        rw.replace(unpack, new_unpack)
    for before, after in zip(op.results, new.results):
        rw.replace_uses(before, after)
    rw.follow(op, new)
    rw.erase(op)
    if pack and new_pack and pack.is_dead:
        rw.follow(pack, new_pack)
    rw.erase_dead([old])
    return Transposed(new, new_pack, new_unpack, operands[index].type)


def _served_operand(target: Pack | Unpack, expected: Structured | None) -> tuple[Structured, Use]:
    if isinstance(target, Unpack):
        op = target.source.owner
        if not isinstance(op, Structured) or expected not in (None, op):
            cause = (
                f"the source of this linalg.unpack is not a result of {expected.name if expected else 'a linalg op'}"
            )
            raise Refused(cause, target, "target the packed op's own unpack")
        return op, Use(op, op.input_count + target.source.index)
    uses = [use for use in readers(target.result) if expected in (None, use.user)]
    if len(uses) != 1 or not isinstance(user := uses[0].user, Structured):
        cause = f"this linalg.pack is not exactly one operand of {expected.name if expected else 'one structured op'}"
        raise Refused(cause, target, "target the pack of one operand, and give its op as `packed_op`")
    return user, uses[0]


def _checked_permutation(op: Pack | Unpack, which: str, permutation: Sequence[int], length: int) -> Sequence[int]:
    if permutation and sorted(permutation) != list(range(length)):
        cause = f"the {which} order {list(permutation)} is not a permutation of the {length} {which} dims of {op.name}"
        raise Refused(cause, op, f"list each of {list(range(length))} once")
    return permutation or range(length)


def _only_unpack(result: Value) -> Unpack:
    user = result.users[0] if len(result.uses) == 1 else None
    if not isinstance(user, Unpack) or user.source is not result:
        cause = (
            f"the packed {result.type} has a user other than one unpack: {', '.join(op.name for op in result.users)}"
        )
        raise Refused(cause, result.producer, "transpose before `pack_propagate`, or give `pack` the order")
    return user


def _emit_transposed(rw: Rewriter, init: Value, axes: Sequence[int]) -> Value:
    if isinstance(init.owner, Empty):
        return emit_empty(rw, permuted(extents(init), axes), init.type.element)
    return emit_transposed(rw, init, axes).result
