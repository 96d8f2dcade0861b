"""The lists of makers that several families draw from."""

from kit.cases import some
from kit.makers.control import loop
from kit.makers.movement import (
    cast,
    collapse,
    concat,
    expand,
    extract,
    insert,
    overwrite,
    pack,
    pad,
    padded_reshape,
    unpack,
)
from kit.makers.structured import (
    argument,
    broadcast,
    elementwise,
    generic,
    mapped,
    named,
    product,
    reduce,
    softmax,
    transpose,
)

COMPUTING = [generic] * 7 + [elementwise, product] * 2 + [transpose, broadcast, reduce, softmax, mapped]
MOVING = [expand, collapse, pad, pack, unpack, extract] * 2 + [insert, overwrite, cast, concat, loop]
ELEMENTWISE = [generic] * 4 + [elementwise, transpose]
RESHAPING = ELEMENTWISE + [expand, collapse] * 3 + [pad, padded_reshape, padded_reshape]

ARGUMENT, START = some([argument]), some([argument] * 3 + [named])
EXACT = ("i32",) * 3 + ("f32",)  # mostly integers, in which the smallest error shows


def opaque_size(w, source):
    """An index for steps to take as a size. Nothing is known of it, and it may be 0 or negative."""
    w.emit(f"arith.index_cast {w.argument((), 'i32', kind='scalar', least=-1, most=5).name} : i32 to index")
    return generic(w, source)
