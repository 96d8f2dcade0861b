"""Fusion into loops, of elementwise ops, and through reshapes."""

from kit.cases import VERIFIED, Theme, share, some
from kit.families.tiling import tile
from kit.makers.groups import ARGUMENT, ELEMENTWISE, EXACT, MOVING, RESHAPING, opaque_size
from kit.makers.models import matrix
from kit.makers.structured import (
    generic,
    mapped,
)
from kit.steps import LOOP, PAD, RESHAPES, STRUCTURED, TILEABLE, drawn, is_computed, is_of


@drawn(10)
def fuse(c):
    fields = tile(c, lambda op: any(is_computed(value) for value in op.operands))
    stops = c.options(0.1, stop_at=["linalg.pack", "linalg.fill"], keep_out=[c.pick(TILEABLE)])
    return fields and fields | stops | c.options(shared=["recompute"]) | c.flags("innermost")


@drawn(10)
def fuse_producer(c):
    loop = c.pick(LOOP)
    read = loop and [value.producer for op in loop.walk() for value in op.operands if is_computed(value)]
    producer = read and c.pick(test=lambda op: op in read and not loop.contains(op))
    options = c.options(shared=["recompute", "mlir"]) | c.flags("innermost")
    return {"target": producer or None, "into": loop} | options


@drawn(14)
def fuse_consumer(c):
    op = c.pick(TILEABLE, lambda op: any(value.producer and is_of(value.producer, LOOP) for value in op.operands))
    return {"target": op} | c.flags("keep_results")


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


THEMES = {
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
