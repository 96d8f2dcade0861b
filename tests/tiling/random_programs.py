"""Random chains of tileable ops on integers, which are exact, and random steps to apply to them."""

import math
from typing import NamedTuple

import numpy as np

from transform_dsl.dialects.linalg import Structured
from transform_dsl.dialects.scf import For, Forall
from transform_dsl.transforms.fusion.consumer import fuse_consumer
from transform_dsl.transforms.fusion.producer import fuse_producers
from transform_dsl.transforms.fusion.sibling import fuse_sibling
from transform_dsl.transforms.fusion.tile_and_fuse import Policy, tile_and_fuse
from transform_dsl.transforms.tiling.decompose import decompose
from transform_dsl.transforms.tiling.forall_to_for import forall_to_for
from transform_dsl.transforms.tiling.generalize import interchange
from transform_dsl.transforms.tiling.nest import Schedule
from transform_dsl.transforms.tiling.peel import peel_first, peel_last, peel_nest
from transform_dsl.transforms.tiling.reduction import split_reduction, tile_reduction
from transform_dsl.transforms.tiling.split import split
from transform_dsl.transforms.tiling.tile import tile
from transform_dsl.transforms.tiling.tileable import Tileable, tiling_of
from transform_dsl.transforms.tiling.to_loops import to_loops

SIZES = [1, 1, 2, 3, 4, 4, 5, 6, 6, 7, 8, 12] * 4 + [0]
UPDATES = {
    "overwrite": "%r{k} = arith.addi %t, %t : i32",
    "sum": "%r{k} = arith.addi %o{k}, %t : i32",
    "max": "%r{k} = arith.maxsi %t, %o{k} : i32",
    "ordered": "%m{k} = arith.muli %o{k}, %three : i32\n%r{k} = arith.addi %m{k}, %t : i32",
    "scan": "%r{k} = arith.addi %o0, %t : i32",
}


class Tensor(NamedTuple):
    name: str
    shape: tuple
    static: tuple  # for each dim, whether its type tells the size

    @property
    def type(self):
        return "tensor<" + "".join(f"{n if s else '?'}x" for n, s in zip(self.shape, self.static)) + "i32>"


class Program:
    """`text` is a function, and `inputs` are arguments of shapes that suit it."""

    def __init__(self, rng):
        self.rng, self.lines, self.arguments, self.made, self.used = rng, [], [], [], set()
        self.dynamic_share = rng.choice([0, 0, 0.3, 1])
        self.made.append(self.argument([rng.choice(SIZES) for _ in range(rng.randint(1, 3))]))
        makers = [self.generic] * 9 + [self.pad, self.pack, self.unpack, self.expand, self.collapse, self.slice]
        makers.append(self.transpose)
        for _ in range(rng.randint(0, 4)):
            rng.choice(makers)(self.made[-1] if rng.random() < 0.8 else rng.choice(self.made))
        rng.choice([self.generic] * 6 + [self.transpose, self.pad, self.pack, self.unpack])(self.made[-1])
        results = [t for t in self.made if t.name not in self.used or rng.random() < 0.15]
        types = ", ".join(t.type for t in results)
        self.text = "\n".join(
            [
                f"func.func @f(%size: index, {', '.join(f'{t.name}: {t.type}' for t in self.arguments)}) -> ({types}) {{",
                "%three = arith.constant 3 : i32",
                *(f"%c{n} = arith.constant {n} : index" for n in range(8)),
                *self.lines,
                f"return {', '.join(t.name for t in results)} : {types}\n}}",
            ]
        )
        numbers = np.random.default_rng(rng.randrange(1 << 30))
        arrays = [numbers.integers(-9, 10, t.shape, dtype=np.int32) for t in self.arguments]
        self.inputs = [np.array(rng.randint(-1, 5)), *arrays]

    def argument(self, shape, static=None):
        static = [self.rng.random() >= self.dynamic_share for _ in shape] if static is None else static
        self.arguments.append(Tensor(f"%a{len(self.arguments)}", tuple(shape), tuple(static)))
        return self.arguments[-1]

    def define(self, text, shape, static, *operands):
        made = Tensor(f"%v{len(self.lines)}", tuple(shape), tuple(static))
        self.lines.append(f"{made.name} = {text.replace('TYPE', made.type)}")
        self.used.update(t.name for t in operands)
        return made

    def size_of(self, tensor, dim):
        return self.define(f"tensor.dim {tensor.name}, %c{dim} : {tensor.type}", (), ()).name

    def init(self, shape, is_read):
        alike = [t for t in self.made if t.shape == tuple(shape)]
        if alike and self.rng.random() < 0.3:
            return self.rng.choice(alike)
        dest = self.rng.choice(alike) if alike else self.argument(shape)
        if self.rng.random() < 0.6:
            sizes = ", ".join(self.size_of(dest, dim) for dim, static in enumerate(dest.static) if not static)
            dest = self.define(f"tensor.empty({sizes}) : TYPE", dest.shape, dest.static)
            if is_read:
                dest = self.define(f"linalg.fill ins(%three : i32) outs({dest.name} : TYPE) -> TYPE", *dest[1:])
        return dest

    def generic(self, source):
        rng = self.rng
        extents, first = [], []
        for size in source.shape:
            if size > 2 and len(extents) < 3 and rng.random() < 0.15:  # a sliding window
                stride, width = rng.randint(1, 2), rng.randint(1, 2)
                first.append(f"d{len(extents)} * {stride} + d{len(extents) + 1}")
                extents += [(size - width) // stride + 1, width]
            else:
                first.append(f"d{len(extents)}")
                extents.append(size)
        extents += [rng.choice(SIZES)] * (len(extents) < 4 and rng.random() < 0.3)
        dims = range(len(extents))
        reduced = [dim for dim in dims if rng.random() < 0.25]
        inputs = [(source, first)]
        for other in rng.sample(self.made, min(len(self.made), rng.randint(0, 2))):
            places = [[dim for dim in dims if extents[dim] == size] for size in other.shape]
            if all(places):
                inputs.append((other, [f"d{rng.choice(choices)}" for choices in places]))
        if extents and rng.random() < 0.25:
            dim = rng.choice(dims)
            n = extents[dim]
            forms = {f"d{dim} floordiv 2": n, f"d{dim} mod 3": 3, f"{n} - d{dim}": n + 2, f"d{dim} * 2 + 1": 2 * n}
            index = rng.choice(list(forms))
            inputs.append((self.argument([forms[index]]), [index]))
        outputs, body = [], []
        output_count = 1 + (rng.random() < 0.2)
        for k in range(output_count):
            kept = [dim for dim in dims if dim not in reduced or (k and rng.random() < 0.5)]
            kept = rng.sample(kept, len(kept)) if rng.random() < 0.3 else kept
            update = rng.choice(["sum", "sum", "max", "ordered"] + ["overwrite"] * 4 * (not reduced) + ["scan"] * k)
            is_read = update != "overwrite" or (output_count > 1)
            outputs.append((self.init([extents[dim] for dim in kept], is_read), [f"d{dim}" for dim in kept]))
            body.append(UPDATES[update].format(k=k))
        unbound = [dim for dim in dims if not any(f"d{dim}" in indices for _, indices in inputs + outputs)]
        inputs.append((self.argument([extents[dim] for dim in unbound]), [f"d{dim}" for dim in unbound]))
        self.add_generic(inputs, outputs, reduced, len(extents), body)

    def add_generic(self, inputs, outputs, reduced, rank, updates):
        terms = [f"%i{k}" for k in range(len(inputs))]
        body = []
        for dim in range(rank):
            if self.rng.random() < 0.2:
                body += [f"%x{dim} = linalg.index {dim} : index", f"%y{dim} = arith.index_cast %x{dim} : index to i32"]
                terms.append(f"%y{dim}")
        total = terms[0]
        for k, term in enumerate(terms[1:]):
            body += [f"%p{k} = arith.muli {total}, %three : i32", f"%s{k} = arith.addi %p{k}, {term} : i32"]
            total = f"%s{k}"
        loops = ", ".join(f"d{dim}" for dim in range(rank))
        maps = ", ".join(f"affine_map<({loops}) -> ({', '.join(indices)})>" for _, indices in inputs + outputs)
        kinds = ", ".join('"reduction"' if dim in reduced else '"parallel"' for dim in range(rank))
        ins, outs = (
            f"{', '.join(t.name for t, _ in side)} : {', '.join(t.type for t, _ in side)}" for side in (inputs, outputs)
        )
        names = [f"%v{len(self.lines)}_{k}" for k in range(len(outputs))]
        arguments = [f"%i{k}: i32" for k in range(len(inputs))] + [f"%o{k}: i32" for k in range(len(outputs))]
        self.lines += [
            f"{', '.join(names)} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}",
            f"ins({ins}) outs({outs}) {{\n^bb0({', '.join(arguments)}):",
            *body,
            f"%t = arith.subi {total}, %three : i32",
            *updates,
            f"linalg.yield {', '.join(f'%r{k}' for k in range(len(outputs)))} : {', '.join(['i32'] * len(outputs))}",
            f"}} -> ({', '.join(t.type for t, _ in outputs)})",
        ]
        self.used.update(t.name for t, _ in inputs + outputs)
        self.made += [t._replace(name=name) for name, (t, _) in zip(names, outputs)]

    def transpose(self, source):
        if not source.shape:
            return self.generic(source)
        order = self.rng.sample(range(len(source.shape)), len(source.shape))
        dest = self.argument([source.shape[dim] for dim in order], [source.static[dim] for dim in order])
        text = f"linalg.transpose ins({source.name} : {source.type}) outs({dest.name} : TYPE) permutation = {order}"
        self.made.append(self.define(text, *dest[1:], source))

    def pad(self, source):
        if not source.shape:
            return self.generic(source)
        low, high = ([self.rng.choice([0, 0, 1, 3]) for _ in source.shape] for _ in range(2))
        indices = ", ".join(f"%i{dim}: index" for dim in range(len(low)))
        body = self.rng.choice(["tensor.yield %three", "%p = arith.index_cast %i0 : index to i32\ntensor.yield %p"])
        text = f"tensor.pad {source.name} low{low} high{high} {{\n^bb0({indices}):\n{body} : i32\n}} : {source.type} to TYPE"
        self.made.append(self.define(text, map(sum, zip(source.shape, low, high)), source.static, source))

    def pack(self, source):
        rng, rank = self.rng, len(source.shape)
        if not 0 < rank < 4:
            return self.generic(source)
        tiles = {dim: rng.randint(1, 4) for dim in rng.sample(range(rank), rng.randint(1, min(rank, 2)))}
        order = rng.sample(range(rank), rank)
        shape = [-(-source.shape[dim] // tiles.get(dim, 1)) for dim in order] + list(tiles.values())
        known = not self.dynamic_share or rng.random() < 0.7
        outer = [source.static[dim] and (known or dim not in tiles) for dim in order]
        dest = self.argument(shape, outer + [known] * len(tiles))
        inner = ", ".join(str(n) if known else self.size_of(dest, axis) for axis, n in enumerate(tiles.values(), rank))
        is_ragged = any(source.shape[dim] % size for dim, size in tiles.items())
        padding = "padding_value(%three : i32)" if is_ragged or rng.random() < 0.3 else ""
        layout = f"outer_dims_perm = {order} inner_dims_pos = {list(tiles)} inner_tiles = [{inner}]"
        text = f"linalg.pack {source.name} {padding} {layout} into {dest.name} : {source.type} -> TYPE"
        self.made.append(self.define(text, *dest[1:], source))

    def unpack(self, source):
        rng, rank = self.rng, len(source.shape) - 1
        if rank < 1 or 0 in source.shape:
            return self.generic(source)
        order, tiled, size = rng.sample(range(rank), rank), rng.randrange(rank), source.shape[-1]
        shape = [source.shape[order.index(dim)] for dim in range(rank)]
        shape[tiled] = shape[tiled] * size - rng.choice([0, rng.randrange(size)])
        dest = self.argument(shape, [source.static[order.index(dim)] for dim in range(rank)])
        inner = size if source.static[-1] else self.size_of(source, rank)
        layout = f"outer_dims_perm = {order} inner_dims_pos = [{tiled}] inner_tiles = [{inner}]"
        text = f"linalg.unpack {source.name} {layout} into {dest.name} : {source.type} -> TYPE"
        self.made.append(self.define(text, *dest[1:], source))

    def expand(self, source):
        if not all(source.static) or not 0 < len(source.shape) < 4:
            return self.generic(source)
        dim = self.rng.randrange(len(source.shape))
        factor = self.rng.choice([n for n in range(1, 7) if source.shape[dim] % n == 0])
        shape = [*source.shape[:dim], source.shape[dim] // factor, factor, *source.shape[dim + 1 :]]
        text = f"tensor.expand_shape {source.name} {_groups(len(shape), dim)} output_shape {shape} : {source.type} into TYPE"
        self.made.append(self.define(text, shape, [True] * len(shape), source))

    def collapse(self, source):
        if len(source.shape) < 2:
            return self.generic(source)
        groups = _groups(len(source.shape), self.rng.randrange(len(source.shape) - 1))
        shape = [math.prod(source.shape[dim] for dim in group) for group in groups]
        static = [all(source.static[dim] for dim in group) for group in groups]
        text = f"tensor.collapse_shape {source.name} {groups} : {source.type} into TYPE"
        self.made.append(self.define(text, shape, static, source))

    def slice(self, source):
        if not source.shape or 0 in source.shape:
            return self.generic(source)
        sizes = [self.rng.randint(1, size) for size in source.shape]
        offsets = [self.rng.randint(0, whole - size) for whole, size in zip(source.shape, sizes)]
        shape = [size for size in sizes if size > 1] if self.rng.random() < 0.5 else sizes
        text = f"tensor.extract_slice {source.name}{offsets} {sizes} {[1] * len(sizes)} : {source.type} to TYPE"
        self.made.append(self.define(text, shape, [True] * len(shape), source))


def _groups(rank, joined):
    return [[dim, dim + 1] if dim == joined else [dim] for dim in range(rank) if dim != joined + 1]


def random_step(rng, function, rw):
    """A name, and a call that may be refused; None if the function has nothing for the step that was drawn."""
    ops = [op for op in function.walk() if isinstance(op, Tileable)]
    if not ops:
        return None
    op = ops[-1] if rng.random() < 0.5 else rng.choice(ops)
    count = len(tiling_of(op).extents)
    payload_size = function.body.arguments[0]
    sizes = [rng.choice([0, 0, 0, 1, 1, 2, 2, 2, 3, 4, 4, 5, 9, payload_size]) for _ in range(count)]
    order = rng.sample(range(count), rng.choice([0, count]))
    by_threads, parallel = rng.choice([(False, False)] * 4 + [(False, True), (True, True)])
    schedule = Schedule(sizes, by_threads, order, parallel)
    loops = [inner for inner in function.walk() if isinstance(inner, For | Forall)]
    flags = [rng.random() < 0.3 for _ in range(2)]

    def peeled(made):
        peel_nest([loop for loop in made.loops if isinstance(loop, For) and flags[0]], [], rw)

    steps = [("tile", lambda: peeled(tile(op, schedule, rw)))] * 3
    steps += [
        ("fuse", lambda: peeled(tile_and_fuse(op, schedule, rw, Policy((), (), flags[1], rng.random() < 0.3))))
    ] * 5
    steps.append(("split", lambda: split(op, rng.randrange(count + 1), rng.choice([1, 2, 4, payload_size]), rw)))
    if isinstance(op, Structured):
        steps += [
            ("tile_reduction", lambda: tile_reduction(op, schedule, rw)),
            ("split_reduction", lambda: split_reduction(op, rng.randint(1, 3), rw, None, rng.randint(0, 1), flags[0])),
            rng.choice(
                [
                    ("interchange", lambda: interchange(op, order, rw)),
                    ("to_loops", lambda: to_loops(op, rw)),
                    ("decompose", lambda: decompose(op, rw)),
                ]
            ),
        ]
    if loops:
        loop, other = rng.choice(loops), rng.choice(loops)
        outside = rng.choice([inner for inner in ops if not loop.contains(inner)] or ops)
        users = [user for giver in loops for value in giver.results for user in value.users if user in ops]
        steps += [("fuse_producer", lambda: fuse_producers([outside], {loop}, rw, "yield", flags[0]))] * 8
        steps += [("fuse_consumer", lambda: fuse_consumer(rng.choice(users), None, rw, flags[0]))] * 14 * bool(users)
        steps += [("fuse_sibling", lambda: fuse_sibling(loop, other, rw))] * 2
        if isinstance(loop, For):
            steps += [("peel", lambda: (peel_first if flags[0] else peel_last)(loop, rw))] * 2
        else:
            steps += [("forall_to_for", lambda: forall_to_for(loop, rw))] * 2
    return rng.choice(steps)
