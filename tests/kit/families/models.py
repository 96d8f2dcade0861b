"""Schedules for the layers of neural networks, and programs with no steps. It has no step of its own."""

from kit.cases import VERIFIED, Theme, share, some
from kit.makers.control import aliases
from kit.makers.groups import COMPUTING, MOVING, START
from kit.makers.models import below_row_maximum, convolution, dense, matrix, normalization
from kit.makers.movement import (
    pad,
)


def _layer_schedule(rng):
    """One recipe whose handles are matched first, and must follow their ops through all the steps."""

    def sizes(count):
        return rng.choices([0, 1, 2, 3, 4, 8], k=count)

    def maybe(step, **fields):
        return [{step: fields | {"optional": True}}] * rng.randint(0, 1)

    return [
        {"match": {"op": "linalg.matmul", "as": "mm"}},
        {"match": {"op": "linalg.generic", "index": -2, "as": "max"}},
        {"match": {"op": "linalg.generic", "index": -1, "as": "out"}},
        *maybe("pack", target="mm", sizes=sizes(3)),
        *maybe("fuse", target="out", sizes=sizes(2), loop=rng.choice(["for", "forall"])),
        *maybe("fuse", target="mm", sizes=sizes(2)),
        *maybe("tile", target="mm", sizes=[0, 0, *sizes(1)]),
        *maybe("tile_reduction", target="max", sizes=[0, *sizes(1)]),
        {"match": {"op": "scf.for", "index": -1, "as": "loop", "optional": True}},
        *maybe("peel", target="loop"),
        *maybe("canonicalize"),
        *maybe("hoist"),
        {"vectorize": {"optional": True}},
        *maybe(rng.choice(["unroll", "unroll_and_jam"]), target="loop", factor=2),
        *maybe("canonicalize"),
        *maybe("hoist"),
    ]


def _layer(w, _):
    return below_row_maximum(w, *dense(w, *pad(w, *matrix(w, None))))


def _dense_layer(w, _):
    return dense(w, *matrix(w, None))


def _normalized(w, _):
    return normalization(w, *matrix(w, None))


def _shipped_model(rng):
    return [{"include": {"file": "model", "params": {"rows": rng.choice([2, 3]), "cols": 4, "lanes": 4}}}]


THEMES = {
    "shipped": Theme(
        [START, some(COMPUTING * 2 + MOVING + [convolution, _dense_layer, _normalized] * 6, 1, 4)],
        [_shipped_model],
        ("f32",),
        share=share(12, ("executor", "native"), vectorize=8, tile=6),
    ),
    "layer": Theme(
        [some([_layer])],
        [_layer_schedule],
        ("f32",),
        share=share(8, VERIFIED, vectorize=4, fuse=3, pack=2),
    ),
    "aliases": Theme(
        [some([aliases])],
        optimized_every=1,
        share=share(40, ("native",)),
    ),
    "models": Theme(
        [some([_dense_layer, _normalized, convolution])],
        [
            some(
                "tile fuse tile_reduction pack pad to_loops unroll unroll_and_jam pack_propagate fuse_elementwise hoist canonicalize",
                1,
                4,
            ),
            some("vectorize", 0, 1),
        ],
        ("f32",),
        (1, 2, 3, 7, 8, 17, 20),
        optimized_every=1,
        share=share(10, ("executor", "native"), fuse=4, vectorize=2, tile=2),
    ),
}
