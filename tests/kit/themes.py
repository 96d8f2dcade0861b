"""The families of random cases. Many steps have work only after others, or on certain ops, so each has its own."""

from kit.cases import Theme, some
from kit.makers.control import aliases, loop, nest
from kit.makers.models import below_row_maximum, convolution, dense, matrix, normalization
from kit.makers.movement import (
    cast,
    collapse,
    concat,
    expand,
    extract,
    insert,
    margin,
    overwrite,
    pack,
    pad,
    padded_pack,
    padded_reshape,
    repack,
    transposed_pack,
    unpack,
    unpacked_argument,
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
from kit.steps import WEIGHTS

COMPUTING = [generic] * 7 + [elementwise, product] * 2 + [transpose, broadcast, reduce, softmax, mapped]
MOVING = [expand, collapse, pad, pack, unpack, extract] * 2 + [insert, overwrite, cast, concat, loop]
ELEMENTWISE = [generic] * 4 + [elementwise, transpose]
RESHAPING = ELEMENTWISE + [expand, collapse] * 3 + [pad, padded_reshape, padded_reshape]

ARGUMENT, START = some([argument]), some([argument] * 3 + [named])
ANY_OPS = [START, some(COMPUTING + MOVING, 0, 2), some(COMPUTING), some(COMPUTING + MOVING, 0, 2)]
EXACT = ("i32",) * 3 + ("f32",)  # mostly integers, in which the smallest error shows
LAYOUT_STEPS = "pack pad pack_transpose lower_pack lower_pad pack_propagate fold_packs canonicalize"


def _opaque_size(w, source):
    """An index for steps to take as a size. Nothing is known of it, and it may be 0 or negative."""
    w.emit(f"arith.index_cast {w.argument((), 'i32', kind='scalar', least=-1, most=5).name} : i32 to index")
    return generic(w, source)


def _packed_layers(rng):
    """Pack every matmul alike, so that the unpack of one layer may cancel the pack of the next."""
    rows, columns = rng.choice([0, 2, 3]), rng.choice([2, 3, 4])
    layout = {"sizes": [rows, columns, rng.choice([0, columns, columns, 2])]} | rng.choice(
        [{}, {"outer_order": [1, 2]}]
    )
    return [{"match": {"op": "linalg.matmul", "as": "layers"}}, {"pack": {"target": "layers"} | layout}]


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


def _beside(w, _):
    return mapped(w, w.values[0])


def _layer(w, _):
    return below_row_maximum(w, *dense(w, *pad(w, *matrix(w, None))))


def _dense_layer(w, _):
    return dense(w, *matrix(w, None))


def _normalized(w, _):
    return normalization(w, *matrix(w, None))


_THEMES = {
    "anything": Theme(ANY_OPS, [some(list(WEIGHTS), 1, 6)]),
    "tiling": Theme(
        [START, some([_opaque_size, generic]), some([generic, reduce, product] + MOVING[:6], 0, 2)],
        [
            some("tile split tile_reduction split_reduction"),
            some("tile split peel peel forall_to_for insert_to_copy", 1, 3),
        ],
        EXACT,
    ),
    "rewriting": Theme(
        [some([argument, named, convolution]), some([softmax, product, elementwise, generic], 1, 2)],
        [some("decompose interchange interchange generalize generalize generalize to_loops", 1, 3)],
        ("f32",),
    ),
    "loop_fusion": Theme(
        [ARGUMENT, some([_opaque_size, generic, generic]), some(ELEMENTWISE * 2 + MOVING[:6], 1, 4)],
        [some("tile fuse"), some("tile fuse fuse_producer fuse_producer fuse_consumer fuse_sibling peel", 2, 4)],
        EXACT,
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
    ),
    "elementwise": Theme(
        [ARGUMENT, some(ELEMENTWISE + [mapped], 2, 6)], [some("collapse", 0, 1), some("fuse_elementwise")], EXACT
    ),
    "reshapes": Theme(
        [ARGUMENT, some(RESHAPING, 3, 7)], [some("fuse_reshapes"), some("fuse_elementwise canonicalize", 0, 1)], EXACT
    ),
    "clean_ups": Theme(
        [ARGUMENT, some(RESHAPING + [extract, overwrite, cast, loop] * 3, 2, 7)],
        [some("cse dce", 0, 1), some("licm fuse_elementwise", 0, 1), some("canonicalize")],
        EXACT,
    ),
    "packing": Theme(
        [START, some([generic])],
        [some("pack pad"), some(LAYOUT_STEPS, 0, 2), some("lower_pad pack_transpose", 0, 1)],
        ("f32", "i32"),
    ),
    "propagation": Theme(
        [
            some([unpacked_argument, unpacked_argument, argument]),
            some(ELEMENTWISE + [pad, margin, margin, expand, collapse, extract, extract, repack, repack], 0, 4),
            some([pack] * 3 + [padded_pack, padded_pack, transposed_pack], 0, 1),
        ],
        [some("pack_propagate pack_propagate fold_packs"), some(LAYOUT_STEPS, 0, 2)],
        ("f32", "i32"),
    ),
    "packed_layers": Theme(
        [some([matrix]), some([dense], 2, 3)],
        [_packed_layers, some("pack_propagate"), some(LAYOUT_STEPS, 0, 1)],
        ("f32", "i32"),
    ),
    "vectors": Theme(
        [START, some([generic] * 6 + [pack, unpack, pad])],
        [some("tile", 0, 2), some("vectorize"), some("unroll unroll_and_jam hoist unroll_vector", 0, 2)],
        ("f32", "i32"),
    ),
    "layer": Theme([some([_layer])], [_layer_schedule], ("f32",)),
    "nests": Theme([some([nest])], [some("hoist hoist unroll_and_jam unroll canonicalize", 3)]),
    "aliases": Theme([some([aliases])], optimized_every=1),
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
    ),
}
THEMES = {name: theme._replace(name=name) for name, theme in _THEMES.items()}
