import math

import pytest
from support import applied, ops_named, recipe, refusal
from tiling.payloads import HORNER, LAST, MM, SUM, function, generic, matmul, placed

from transform_dsl.dialects.arith import constant_int


def tile(fields, *more):
    return recipe(MM, f"tile: {{target: mm, {fields}}}", *more)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("sizes: [5, 4]", (2, (5, 4))),
        ("sizes: [4, 4]", (2, (None, 4))),
        ("sizes: {k: 2}", (1, (10, 12))),
        ("sizes: [64, 1]", (2, (10, 1))),
        ("sizes: [5, 5], loop: forall", (1, (5, None))),
        ("threads: [2, 3]", (1, (5, 4))),
        ("threads: [7, 24]", (1, (None, None))),
    ],
)
def test_a_tile_is_static_wherever_its_size_is_sure(fields, expected):
    assert placed(applied(tile(fields), matmul()), "linalg.matmul") == [expected]


@pytest.mark.parametrize("fields", ["sizes: [4, 5, 3]", "threads: [3, 2]", "sizes: [4, 5], remainder: peel"])
@pytest.mark.parametrize("sizes", [("?", "?", "?"), (1, 1, 1), (3, 5, 0)])
def test_dynamic_unit_and_empty_dims(fields, sizes):
    assert all(depth > 0 for depth, _ in placed(applied(tile(fields), matmul(*sizes)), "linalg.matmul"))


def test_order_names_the_outermost_loop_first():
    loops = ops_named(applied(tile("sizes: [2, 3, 4], order: [k, m]"), matmul()), "scf.for")
    assert [constant_int(loop.step) for loop in loops] == [4, 2, 3]


def test_mapping_is_written_on_the_forall():
    module = applied(tile("threads: [2, 2], mapping: ['#gpu.block<y>', '#gpu.block<x>']"), matmul())
    assert "mapping = [#gpu.block<y>, #gpu.block<x>]" in str(module)


def test_a_size_from_the_payload_may_be_anything():
    text = matmul().replace("@f(", "@f(%n: index, ").replace("%init =", "%size = arith.subi %n, %n : index\n%init =")
    steps = recipe(MM, "match: {op: arith.subi, as: size}", "tile: {target: mm, sizes: {n: size}}")
    assert placed(applied(steps, text), "linalg.matmul")[0][0] == 1


def test_peeling_leaves_static_tiles_that_later_steps_treat_alike():
    module = applied(tile("sizes: [4, 5], remainder: peel", "tile: {target: mm, sizes: {k: 1}}"), matmul())
    assert placed(module, "linalg.matmul") == [(3, (4, 5)), (2, (4, 2)), (2, (2, 5)), (1, (2, 2))]


def test_full_and_edge_tiles_have_their_own_handles():
    module = applied(tile("sizes: [4], remainder: peel, edges: rest", "generalize: {target: rest}"), matmul())
    assert (placed(module, "linalg.matmul"), placed(module, "linalg.generic")) == ([(1, (4, 12))], [(0, (2, 12))])


def test_peeling_a_dim_smaller_than_its_tile_keeps_the_loop_handle():
    steps = tile("sizes: [16], remainder: peel, loops: [rows]", "unroll: {target: rows}")
    assert placed(applied(steps, matmul()), "linalg.matmul") == [(0, (10, 12))]


def test_a_peeled_dynamic_dim_has_static_full_tiles():
    module = applied(tile("sizes: [4], remainder: peel"), matmul(m="?"))
    assert placed(module, "linalg.matmul") == [(1, (4, 12)), (1, (None, 12))]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("sizes: [1, 1, 1, 1]", "has 3 loops"),
        ("sizes: [0, 0]", "linalg.matmul is not tiled"),
        ("sizes: [2, 2], order: [0, 0]", "at most once"),
        ("sizes: {k: 2}, loop: forall", "tile_reduction"),
        ("sizes: [2], threads: [2]", "either 'sizes' or 'threads'"),
        ("sizes: [2], mapping: ['#gpu.thread<x>']", "only an scf.forall"),
        ("threads: [2], mapping: ['x] } evil']", "not a known mapping"),
        ("threads: [2, 2], mapping: ['#gpu.thread<x>']", "1 entries for the 2 tiled dims of linalg.matmul"),
        ("threads: [100000, 100000]", "over the limit of 1,048,576"),
        ("threads: [3], remainder: peel", "cannot be peeled"),
    ],
)
def test_refusals(fields, message):
    assert message in refusal(tile(fields), matmul())


def through(index, size):
    return function(
        {"a": size, "d": "12"}, generic("r", "i", "p", ("a", size, index), ("d", "12", "i"), SUM), ("r", "12")
    )


@pytest.mark.parametrize(("index", "size"), [("i * 2 + 1", "24"), ("i floordiv 3", "4"), ("i mod 3", "3")])
def test_indices_that_shift_with_the_tile(index, size):
    module = applied(recipe(LAST, "tile: {target: op, sizes: [6]}"), through(index, size))
    assert placed(module, "linalg.generic") == [(1, (6,))]


@pytest.mark.parametrize(("index", "size"), [("11 - i", "12"), ("i floordiv 3", "4"), ("i mod 3", "3")])
def test_indices_that_do_not_are_refused(index, size):
    assert "leave dims [0] whole" in refusal(recipe(LAST, "tile: {target: op, sizes: [4]}"), through(index, size))


def total(body):
    return function(
        {"a": "3x4", "d": ""}, generic("r", "i, j", "rr", ("a", "3x4", "i, j"), ("d", "", ""), body), ("r", "")
    )


@pytest.mark.parametrize("step", ["tile: {target: op, sizes: [0, 2]}", "interchange: {target: op, order: [1, 0]}"])
def test_only_a_commutative_reduction_may_change_its_order(step):
    assert "depends on that order" in refusal(recipe(LAST, step), total(HORNER))
    applied(recipe(LAST, step), total(SUM))


@pytest.mark.parametrize("sizes", [[2], [1, 3]])
def test_any_reduction_may_be_tiled_in_order(sizes):
    module = applied(recipe(LAST, f"tile: {{target: op, sizes: {sizes}}}"), total(HORNER))
    assert placed(module, "linalg.generic") == [(len(sizes), ())]


def test_a_dim_marked_parallel_that_the_output_lacks_is_no_forall():
    text = total(SUM).replace("reduction", "parallel")
    assert "all write one tile" in refusal(recipe(LAST, "tile: {target: op, threads: [3]}"), text)


SOFTMAX = function(
    {"a": "6x8", "d": "6x8"},
    "%r = linalg.softmax dimension(1) ins(%a : tensor<6x8xf32>) outs(%d : tensor<6x8xf32>) -> tensor<6x8xf32>",
    ("r", "6x8"),
)
LAYOUT = "outer_dims_perm = [1, 0] inner_dims_pos = [0, 1] inner_tiles = [4, 3]"
PACK = function(
    {"a": "10x9", "d": "3x3x4x3"},
    f"%r = linalg.pack %a padding_value(%zero : f32) {LAYOUT} into %d : tensor<10x9xf32> -> tensor<3x3x4x3xf32>",
    ("r", "3x3x4x3"),
)
UNPACK = function(
    {"a": "3x3x4x3", "d": "10x9"},
    f"%r = linalg.unpack %a {LAYOUT} into %d : tensor<3x3x4x3xf32> -> tensor<10x9xf32>",
    ("r", "10x9"),
)
PAD = function(
    {"a": "3x4"},
    """%r = tensor.pad %a low[5, 0] high[4, 2] {
      ^bb0(%i: index, %j: index):
        %n = arith.index_cast %i : index to i32
        %v = arith.sitofp %n : i32 to f32
        tensor.yield %v : f32
      } : tensor<3x4xf32> to tensor<12x6xf32>""",
    ("r", "12x6"),
)


@pytest.mark.parametrize(
    ("text", "name", "fields", "expected"),
    [
        (SOFTMAX, "linalg.softmax", "sizes: [2, 8]", [(2, (2, 8))]),
        (PACK, "linalg.pack", "sizes: [1, 2]", [(2, (1, None, 4, 3))]),
        (PACK, "linalg.pack", "sizes: [0, 2], remainder: peel", [(1, (3, 2, 4, 3)), (0, (3, 1, 4, 3))]),
        (UNPACK, "linalg.unpack", "sizes: [4, 3]", [(2, (None, 3))]),
        (UNPACK, "linalg.unpack", "sizes: [4], remainder: peel", [(1, (4, 9)), (0, (2, 9))]),
        (UNPACK, "linalg.unpack", "sizes: [5, 2]", [(2, (8, None))]),
        (PAD, "tensor.pad", "sizes: [2, 3]", [(2, (2, 3))]),
    ],
)
def test_the_other_tileable_ops(text, name, fields, expected):
    assert (
        placed(applied(recipe(f"match: {{op: {name}, as: op}}", f"tile: {{target: op, {fields}}}"), text), name)
        == expected
    )


def test_softmax_is_not_cut_along_its_axis():
    steps = recipe("match: {op: linalg.softmax, as: op}", "tile: {target: op, sizes: [0, 4]}")
    assert "would sum to 1" in refusal(steps, SOFTMAX)


def test_the_maximum_of_a_decomposed_softmax_starts_from_nan_as_in_mlir():
    module = applied(recipe("match: {op: linalg.softmax, as: op}", "decompose: {target: op}"), SOFTMAX)
    assert math.isnan(ops_named(module, "linalg.fill")[0].inputs[0].owner.value.value)


def test_a_decomposed_softmax_can_be_cut_anywhere():
    steps = recipe(
        "match: {op: linalg.softmax, as: op}", "decompose: {target: op}", "fuse: {target: op, sizes: [2, 4]}"
    )
    module = applied(steps, SOFTMAX)
    assert placed(module, "linalg.generic") == [(1, (2,)), (1, (2, 8)), (1, (2,)), (2, (2, 4))]


def test_the_offsets_of_two_dims_do_not_add_up_to_a_multiple_by_chance():
    body = generic("r", "i, j", "pp", ("a", "3", "(i + j) mod 3"), ("d", "12x12", "i, j"), SUM)
    payload = function({"a": "3", "d": "12x12"}, body, ("r", "12x12"))
    assert "leave dims [0, 1] whole" in refusal(recipe(LAST, "tile: {target: op, sizes: [2, 4]}"), payload)
    module = applied(recipe(LAST, "tile: {target: op, sizes: [3, 6]}"), payload)
    assert placed(module, "linalg.generic") == [(2, (3, 6))]
