"""Fusion into loops, of elementwise ops, and through reshapes."""

from kit.cases import VERIFIED, Theme, share, some
from kit.families.tiling import tile
from kit.makers.groups import ARGUMENT, ELEMENTWISE, EXACT, MOVING, RESHAPING, opaque_size
from kit.makers.models import dense, matrix
from kit.makers.movement import collapse as collapsed
from kit.makers.movement import concat, expand, pad
from kit.makers.structured import (
    elementwise,
    generic,
    mapped,
)
from kit.steps import LOOP, PAD, RESHAPES, STRUCTURED, TILEABLE, drawn, is_computed, is_of
from kit.writer import is_float


@drawn(10)
def fuse(c):
    fields = tile(c, lambda op: any(is_computed(value) for value in op.operands))
    stops = c.options(0.1, stop_at=["linalg.pack", "linalg.fill"], keep_out=[c.pick(TILEABLE)])
    return fields and fields | stops | c.options(shared=["recompute"], gather=["always", "always", "never"]) | c.flags(
        "innermost"
    )


@drawn(10)
def fuse_producer(c):
    loop = c.pick(LOOP)
    read = loop and [value.producer for op in loop.walk() for value in op.operands if is_computed(value)]
    read = read and read + [op.source.producer for op in read if is_of(op, RESHAPES)]
    producer = read and c.pick(test=lambda op: op in read and not loop.contains(op))
    options = c.options(shared=["recompute", "mlir"]) | c.flags("innermost")
    return {"target": producer or None, "into": loop} | options


def _follows_loop(value):
    while value.producer and is_of(value.producer, RESHAPES):
        value = value.producer.source
    return value.producer and is_of(value.producer, LOOP)


@drawn(14)
def fuse_consumer(c):
    op = c.pick(TILEABLE + RESHAPES + ("tensor.concat",), lambda op: any(map(_follows_loop, op.operands)))
    return {"target": op} | c.flags("keep_results")


@drawn(4)
def hoist_layout(c):
    op = c.pick(PAD + ("linalg.pack",), lambda op: is_of(op.parent_op, LOOP))
    order = op and c.options(0.15, transpose=[c.shuffled(range(op.result.type.rank))])
    return op and {"target": op, "loops_out": c.rng.choice([1, 1, 2, 3])} | order


@drawn(8)
def fuse_sibling(c):
    loop = c.pick(LOOP)
    other = loop and c.pick((loop.name,), lambda op: op is not loop and op.parent is loop.parent)
    return {"target": loop, "into": other}


@drawn(5)
def fuse_elementwise(c):
    op = c.pick(STRUCTURED, lambda op: any(is_computed(value) for value in op.inputs))
    flags = c.flags("multi_use", "avoid_recompute", "generic_only", "through_reshapes")
    return op and flags | c.options(target=[op])


@drawn(7)
def fuse_reshapes(c):
    reshape = c.pick(RESHAPES)
    return reshape and c.whole_function(STRUCTURED + PAD, by=c.rng.choice(["expansion", "collapsing"]))


@drawn(2)
def collapse(c):
    op = c.pick(STRUCTURED, lambda op: op.loop_count > 1)
    return op and {"target": op} | c.options(0.8, dims=[[1, 0], *([dim, dim + 1] for dim in range(op.loop_count - 1))])


def _beside(w, _):
    return mapped(w, w.values[0])


def _twins(w, source):
    """A concat of two results that are computed from one tensor."""
    w.values += mapped(w, source)
    return concat(w, *mapped(w, source))


def _search(w, source):
    """An argmax or argmin along one or two dims, with any rule for ties, and the value chosen by a select or not."""
    element, loops = source.element, "abcdefgh"[: len(source.sizes)]
    reduced = w.rng.sample(range(len(loops)), min(len(loops), w.rng.choice([1, 1, 2])))
    kept = [dim for dim in range(len(loops)) if dim not in reduced]
    sizes, _, shape = source.like(kept)
    order, extreme = w.rng.choice([("g", "max"), ("l", "min")])
    compare, extreme = (
        (f"cmpf o{order}", f"{extreme}imumf") if is_float(element) else (f"cmpi s{order}", f"{extreme}si")
    )
    body = [
        f"%j = linalg.index {reduced[-1]} : index",
        "%here = arith.index_cast %j : index to i32",
        f"%wins = arith.{compare}{w.rng.choice('te')}, %x0, %o0 : {element}",
        f"%best = arith.{w.rng.choice(['select %wins,', extreme])} %x0, %o0 : {element}",
        "%at = arith.select %wins, %here, %o1 : i32",
        f"linalg.yield %best, %at : {element}, i32",
    ]
    outs = [(w.accumulator(sizes, each, shape), ", ".join(loops[dim] for dim in kept)) for each in (element, "i32")]
    return w.generic([(source, ", ".join(loops))], outs, body, loops, [loops[dim] for dim in reduced])


def _tiled_first(rng):
    loop = rng.choice([{"sizes": [rng.randint(1, 4)]}] * 2 + [{"threads": [rng.randint(2, 5)]}])
    return [{"match": {"op": "linalg.map", "index": 0, "as": "first"}}, {"tile": {"target": "first"} | loop}]


def _laid_out_in_loops(rng):
    def sizes(*choices):
        return [rng.choice(choices) for _ in range(3)]

    outer = {"sizes": [*sizes(0, 2, 3, 5)[:2], 0], "loop": rng.choice(["for", "forall"])}
    inner = {"sizes": sizes(0, 1, 2, 3, 4), "order": rng.sample(range(3), 3)}
    padding = {"nofold": [rng.randrange(3)], "copy_back": rng.choice(["none", "copy", "materialize"])}
    layout = rng.choice([("pack", {"sizes": sizes(0, 2, 3)}), ("pad", {"multiple_of": sizes(1, 2, 4)} | padding)])
    steps = [("tile", outer)] * (rng.random() < 0.4) + [("tile", inner), layout]
    steps += [("tile", {"sizes": [1, 0, 1]})] * (rng.random() < 0.3)
    match = {"match": {"op": "linalg.matmul", "index": 0, "as": "mm"}}
    return [match, *({name: {"target": "mm", "optional": True} | fields} for name, fields in steps)]


REGROUPING = [expand, collapsed] * 2 + [concat, _twins, pad]

THEMES = {
    "gathering": Theme(
        [ARGUMENT, some([mapped, generic]), some(REGROUPING, 1, 2), some([mapped, elementwise, generic])],
        [some("fuse fuse fuse tile"), some("fuse fuse_producer", 0, 2)],
        EXACT,
        sizes=(1, 2, 3, 4, 4, 6, 6, 8, 12),
        share=share(10, VERIFIED, fuse=4),
    ),
    "scattering": Theme(
        [ARGUMENT, some([mapped]), some(REGROUPING), some(REGROUPING + [mapped] * 4, 0, 2), some([mapped, generic])],
        [_tiled_first, some("fuse_consumer", 2, 4)],
        EXACT,
        sizes=(1, 2, 3, 4, 4, 6, 6, 8, 12),
        share=share(14, VERIFIED, fuse_consumer=5),
    ),
    "hoisted_layouts": Theme(
        [some([matrix]), some([dense])],
        [_laid_out_in_loops, some("hoist_layout", 1, 3)],
        EXACT,
        share=share(8, VERIFIED, hoist_layout=4),
    ),
    "searches": Theme(
        [ARGUMENT, some([_search])],
        [some("tile_reduction split_reduction")],
        EXACT,
        share=share(24, ("executor", "mlir-opt"), tile_reduction=7, split_reduction=2),
        proved=False,
    ),
    "loop_fusion": Theme(
        [ARGUMENT, some([opaque_size, generic, generic]), some(ELEMENTWISE * 2 + MOVING[:6], 1, 4)],
        [some("tile fuse"), some("tile fuse fuse_producer fuse_producer fuse_consumer fuse_sibling peel", 2, 4)],
        EXACT,
        share=share(50, VERIFIED, fuse=22, tile=18, fuse_producer=9, fuse_consumer=4, peel=3),
    ),
    "siblings": Theme(
        [some([matrix]), some([mapped, _beside, _beside], 2, 3)],
        [
            lambda rng: [
                {"match": {"op": "linalg.map", "as": "maps"}},
                {"tile": {"target": "maps", "sizes": [rng.randint(1, 3), 0], "loop": rng.choice(["for", "forall"])}},
            ],
            some("fuse_sibling", 1, 2),
        ],
        EXACT,
        share=share(12, VERIFIED, tile=6, fuse_sibling=3),
    ),
    "elementwise": Theme(
        [ARGUMENT, some(ELEMENTWISE + [mapped], 2, 6)],
        [some("collapse", 0, 1), some("fuse_elementwise")],
        EXACT,
        share=share(40, VERIFIED, fuse_elementwise=20, collapse=6),
    ),
    "reshapes": Theme(
        [ARGUMENT, some(RESHAPING, 3, 7)],
        [some("fuse_reshapes"), some("fuse_elementwise canonicalize", 0, 1)],
        EXACT,
        share=share(80, VERIFIED, fuse_reshapes=13, canonicalize=7, fuse_elementwise=5),
    ),
}
