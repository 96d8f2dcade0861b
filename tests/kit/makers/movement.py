"""Makers of ops that only move data."""

import math

from kit.makers import bodies
from kit.makers.structured import transpose
from kit.writer import Tensor


def cast(w, source, shape=None):
    value = source._replace(shape=shape or tuple(w.rng.choice([None, size]) for size in source.sizes))
    return [w.define(value, f"tensor.cast {source} to {value.type}")]


def concat(w, source):
    dim = w.rng.randrange(len(source.sizes))
    sizes, shape = ((*known[:dim], known[dim] and 2 * known[dim], *known[dim + 1 :]) for known in source[1:3])
    value, other = Tensor("", sizes, shape, source.element), w.defined(*source.like())
    text = f"tensor.concat dim({dim}) {source.name}, {other.name} : ({source.type}, {other.type}) -> {value.type}"
    return [w.define(value, text)]


def pad(w, source, low=None, high=None):
    if low is None:
        dims = range(len(source.sizes))
        padded = w.rng.choice([dims, [w.rng.choice(dims)]])
        low, high = ([w.rng.choice([0, 0, 0, 1, 1, 2, 3]) * (dim in padded) for dim in dims] for _ in range(2))
    known = [None if w.chance(w.dynamic_share / 3) else n for n in high]
    sizes = tuple(map(sum, zip(source.sizes, low, high)))
    shape = tuple(None if None in parts else sum(parts) for parts in zip(source.shape, low, known))
    value, element = Tensor("", sizes, shape, source.element), source.element
    body = [f"^bb0({', '.join(f'%p{dim}: index' for dim in range(len(sizes)))}):"]
    filler = bodies.from_index(w, "%p0", element, body) if w.chance(0.15) else w.scalar(element)
    region = "\n".join(["{", *body, f"tensor.yield {filler} : {element} }}"])
    text = f"tensor.pad {source.name} low{low} high{w.mixed(high, known)} {region} : {source.type} to {value.type}"
    return [w.define(value, text)]


def margin(w, source):
    """A pad of one dim, if possible one that the last layout does not tile. Such a pad can move past other ops."""
    dims, (tiles, _) = range(len(source.sizes)), w.layouts.get(len(source.sizes), ({}, ()))
    padded = w.rng.choice([dim for dim in dims if dim not in tiles] or dims)
    low, high = ([w.rng.choice(amounts) * (dim == padded) for dim in dims] for amounts in ([0, 0, 1], [1, 2]))
    return pad(w, source, low, high)


# Reshapes


def _merged(shape, groups):
    parts = ([shape[dim] for dim in group] for group in groups)
    return tuple(None if None in sizes else math.prod(sizes) for sizes in parts)


def collapse(w, source):
    if (rank := len(source.sizes)) < 2:
        return None
    groups, joined = [[0]], w.rng.randrange(1, rank)
    for dim in range(1, rank):
        groups += [] if dim == joined or w.chance(0.3) else [[]]
        groups[-1].append(dim)
    value = Tensor("", _merged(source.sizes, groups), _merged(source.shape, groups), source.element)
    return [w.define(value, f"tensor.collapse_shape {source.name} {groups} : {source.type} into {value.type}")]


def expand(w, source):
    parts, groups, split = [], [], w.rng.randrange(len(source.sizes))  # parts are (size, size in the type)
    for dim, (size, known) in enumerate(zip(source.sizes, source.shape)):
        new = [(size, known)]
        if dim == split or (len(source.sizes) < 4 and w.chance(0.2)):
            factor = w.rng.choice([n for n in range(1, 7) if size % n == 0])
            is_hidden = known is None and w.chance(0.3)
            new = w.shuffled([(factor, None if is_hidden else factor), (size // factor, known and size // factor)])
        groups.append(list(range(len(parts), len(parts) + len(new))))
        parts += new
    value = Tensor("", *zip(*parts), source.element)
    text = f"{source.name} {groups} output_shape {w.mixed(value.sizes, value.shape)}"
    return [w.define(value, f"tensor.expand_shape {text} : {source.type} into {value.type}")]


def padded_reshape(w, source):
    first, second = w.shuffled([margin, w.rng.choice([expand, collapse])])
    return second(w, *(first(w, source) or [source]))


# Packs. A layout is the tile size of some dims, and the order of the outer dims.


def _layout(w, rank):
    """Often the last one of that rank, so that packs meet unpacks that they cancel."""
    if rank not in w.layouts or w.chance(0.4):
        dims = w.rng.sample(range(rank), w.rng.randint(1, min(rank, 3 if rank < 4 else 2)))
        w.layouts[rank] = {dim: w.rng.choice([1, 2, 2, 3, 4]) for dim in dims}, w.shuffled(range(rank), 0.45)
    return w.layouts[rank]


def _packed_like(w, plain, tiles, order):
    outer = [-(-plain.sizes[dim] // tiles.get(dim, 1)) for dim in order]
    is_hidden = w.chance(w.dynamic_share / 4)  # the tile sizes are values
    shape = [None if is_hidden and dim in tiles else plain.shape[dim] and size for dim, size in zip(order, outer)]
    return [*outer, *tiles.values()], plain.element, shape + [None if is_hidden else n for n in tiles.values()]


def _relayout(w, op, source, dest, tiles, order):
    packed = source if op.startswith("unpack") else dest
    inner = w.mixed(packed.sizes[len(order) :], packed.shape[len(order) :])
    outer = "" if order == sorted(order) and w.chance(0.7) else f"outer_dims_perm = {order}"
    layout = f"{outer} inner_dims_pos = {list(tiles)} inner_tiles = {inner}"
    return [w.define(dest, f"linalg.{op} {layout} into {dest.name} : {source.type} -> {dest.type}")]


def pack(w, source, layout=None):
    tiles, order = layout or _layout(w, len(source.sizes))
    dest = w.destination(*_packed_like(w, source, tiles, order))
    is_padded = any(source.sizes[dim] % size for dim, size in tiles.items()) or w.chance(0.3)
    padding = f"padding_value({w.scalar(source.element)} : {source.element})" if is_padded else ""
    return _relayout(w, f"pack {source.name} {padding}", source, dest, tiles, order)


def unpack(w, source):
    count = w.rng.randint(1, 2) if len(source.sizes) > 3 else 1
    rank = len(source.sizes) - count
    if rank < 1 or not all(source.sizes[rank:]):
        return None
    order, tiles = w.shuffled(range(rank), 0.5), dict(zip(w.rng.sample(range(rank), count), source.sizes[rank:]))
    sizes = [source.sizes[order.index(dim)] * tiles.get(dim, 1) for dim in range(rank)]
    sizes = [size and size - w.rng.choice([0, w.rng.randrange(tiles.get(dim, 1))]) for dim, size in enumerate(sizes)]
    dest = w.destination(sizes, source.element, [source.shape[order.index(d)] and n for d, n in enumerate(sizes)])
    return _relayout(w, f"unpack {source.name}", source, dest, tiles, order)


def unpacked_argument(w, _):
    """An unpack of an argument, whose padding holds anything."""
    plain = w.tensor([w.size() for _ in range(w.rng.randint(1, 3))], w.element)
    layout = _layout(w, len(plain.sizes))
    source = w.argument(*_packed_like(w, plain, *layout))
    return _relayout(w, f"unpack {source.name}", source, w.empty(*plain.like()), *layout)


def repack(w, source):
    """A pack, and the unpack that undoes it."""
    layout = _layout(w, len(source.sizes))
    (packed,) = pack(w, source, layout)
    return _relayout(w, f"unpack {packed.name}", packed, w.empty(*source.like()), *layout)


def padded_pack(w, source):
    layout = _layout(w, len(source.sizes))
    return pack(w, *margin(w, source), layout)


def transposed_pack(w, source):
    (packed,), rank = pack(w, source), len(source.sizes)
    return transpose(w, packed, [*w.shuffled(range(rank)), *range(rank, len(packed.sizes))])


# Slices


def _window(w, source):
    """The type of a random slice, and its offsets, sizes and strides as text."""
    rng, dims = w.rng, range(len(source.sizes))
    cut = rng.choice([dims, dims, [rng.choice(dims)]])
    offsets = [rng.choice([0, rng.randrange(size)]) * (dim in cut) for dim, size in enumerate(source.sizes)]
    strides = [rng.choice([1, 1, 1, 1, 2]) if dim in cut else 1 for dim in dims]
    room = [-((offset - size) // stride) for offset, size, stride in zip(offsets, source.sizes, strides)]
    full = w.tensor([rng.choice([n, rng.randint(1, n)]) if d in cut else n for d, n in enumerate(room)], source.element)
    sizes, element, shape = full.like([dim for dim, known in enumerate(full.shape) if known != 1 or w.chance(0.6)])
    offsets, strides = (w.mixed(numbers) if w.chance(0.4) else numbers for numbers in (offsets, strides))
    return Tensor("", sizes, shape, element), f"{offsets} {w.mixed(full.sizes, full.shape)} {strides}"


def extracted(w, source, like, window):
    return w.define(like, f"tensor.extract_slice {source.name}{window} : {source.type} to {like.type}")


def inserted(w, part, dest, window):
    return w.define(dest, f"tensor.insert_slice {part.name} into {dest.name}{window} : {part.type} into {dest.type}")


def extract(w, source):
    return all(source.sizes) and [extracted(w, source, *_window(w, source))]


def insert(w, source):
    if not all(source.sizes):
        return None
    like, window = _window(w, source)
    return [inserted(w, w.defined(*like.like()), source, window)]


def overwrite(w, source):
    """Write a window once or twice, with what it holds or with something else, and read it back."""
    if not all(source.sizes):
        return None
    like, window = _window(w, source)
    for _ in range(w.rng.randint(1, 2)):
        part = extracted(w, source, like, window) if w.chance(0.3) else w.defined(*like.like())
        source = inserted(w, part, source, window)
    return w.shuffled([source, extracted(w, source, like, window)])
