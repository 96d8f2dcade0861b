import numpy as np
import pytest
from support import PAYLOADS, applied, needs_mlir, ops_named, recipe, refusal, run_with_mlir
from tiling.payloads import LAST, MM, RELU, SUM, fill, function, generic, layer, matmul, named, notes, placed

FILL = "match: {op: linalg.fill, as: fill}"


def fuse(fields, *more):
    return recipe(MM, RELU, f"fuse: {{target: relu, {fields}}}", *more)


@pytest.mark.parametrize(
    ("fields", "text", "expected"),
    [
        ("sizes: [5, 4]", layer(), [(2, (5, 4))]),
        ("sizes: [4, 4], loop: forall", layer(), [(1, (None, 4))]),
        ("threads: [3, 3]", layer("?", "?", "?"), [(1, (None, None))]),
        ("sizes: [64, 64]", layer(), [(2, (10, 12))]),
        ("sizes: [4], remainder: peel", layer(), [(1, (4, 12)), (0, (2, 12))]),
    ],
)
def test_producers_come_in_and_leave_no_original(fields, text, expected):
    module = applied(fuse(fields), text)
    assert [placed(module, f"linalg.{name}") for name in ("fill", "matmul", "max")] == [expected] * 3


def test_handles_follow_a_producer_to_its_full_and_edge_tiles():
    module = applied(fuse("sizes: [4], remainder: peel", "tile: {target: mm, sizes: {k: 1}}"), layer())
    assert placed(module, "linalg.matmul") == [(2, (4, 12)), (1, (2, 12))]


@pytest.mark.parametrize("stop", ["stop_at: linalg.matmul", "keep_out: mm"])
def test_stops(stop):
    module = applied(fuse(f"sizes: [5, 4], {stop}"), layer())
    assert placed(module, "linalg.fill") == placed(module, "linalg.matmul") == [(0, (10, 12))]


@pytest.mark.parametrize(
    ("order", "expected"), [("[m, n, k]", (2, (5, 4))), ("[m, k, n]", (0, (10, 12))), ("[k, m, n]", (0, (10, 12)))]
)
def test_an_init_is_made_outside_the_reduction_loop(order, expected):
    module = applied(recipe(MM, f"fuse: {{target: mm, sizes: [5, 4, 2], order: {order}}}"), matmul())
    assert placed(module, "linalg.fill") == [expected]


@pytest.mark.parametrize("fields", ["sizes: [4, 5]", "threads: [3, 2]", "sizes: [4], remainder: peel"])
@pytest.mark.parametrize("sizes", [(10, 12, 7), ("?", "?", "?")])
def test_a_producer_with_other_users_is_yielded(fields, sizes):
    module = applied(fuse(fields), layer(*sizes, results=["relu", "mm"]))
    assert placed(module, "linalg.matmul") == placed(module, "linalg.fill") == placed(module, "linalg.max")


def test_or_recomputed_on_request_and_the_report_says_so():
    steps, text = fuse("sizes: [5], shared: recompute"), layer(results=["relu", "mm"])
    assert placed(applied(steps, text), "linalg.matmul") == [(0, (10, 12)), (1, (5, 12))]
    assert "about 2 times" in notes(steps, text)


def after_exp(shape, body, *results, **arguments):
    """A function that starts with p = exp(a)."""
    return function({"a": shape, **arguments}, named("p", "exp", [("a", shape)], ("a", shape)) + body, *results)


def test_a_user_before_the_loop_moves_below_it():
    body = named("early", "abs", [("p", "8")], ("a", "8")) + generic(
        "r", "i", "p", ("p", "8", "i"), ("a", "8", "i"), SUM
    )
    module = applied(recipe(LAST, "fuse: {target: op, sizes: [2]}"), after_exp("8", body, ("r", "8"), ("early", "8")))
    assert placed(module, "linalg.exp") == [(1, (2,))]


def test_asking_for_its_size_does_not_keep_a_producer_alive():
    body = "%c0 = arith.constant 0 : index\n%n = tensor.dim %p, %c0 : tensor<?xf32>\n%e = tensor.empty(%n) : tensor<?xf32>\n"
    text = after_exp("?", body + named("r", "abs", [("p", "?")], ("e", "?")), ("r", "?"))
    module = applied(recipe("match: {op: linalg.abs, as: op}", "fuse: {target: op, sizes: [4]}"), text)
    assert placed(module, "linalg.exp") == [(1, (None,))]
    assert len(ops_named(module, "scf.for")[0].results) == 1


@pytest.mark.parametrize(("index", "size"), [("i", "6"), ("i * 2", "4"), ("i + 2", "6")])
def test_tiles_that_do_not_cover_a_shared_producer_cannot_rebuild_it(index, size):
    crop = "%q = tensor.extract_slice %p[0] [6] [1] : tensor<8xf32> to tensor<6xf32>\n"
    source = ("q", "6", index) if index == "i" else ("p", "8", index)
    body = crop + generic("r", "i", "p", source, ("d", size, "i"), SUM)
    steps, text = recipe(LAST, "fuse: {target: op, sizes: [2]}"), after_exp("8", body, ("r", size), ("p", "8"), d=size)
    assert placed(applied(steps, text), "linalg.exp") == [(0, (8,))]
    assert "other users" in notes(steps, text)


ROWS_TIMES_B = after_exp(
    "10x7", named("mm", "matmul", [("p", "10x7"), ("b", "7x12")], ("d", "10x12")), ("mm", "10x12"), b="7x12", d="10x12"
)


def test_a_producer_leaves_the_loops_that_would_only_repeat_it():
    steps = recipe(MM, "fuse: {target: mm, sizes: [5, 4]}")
    assert placed(applied(steps, ROWS_TIMES_B), "linalg.exp") == [(1, (5, 7))]
    assert not notes(steps, ROWS_TIMES_B)


@pytest.mark.parametrize("fields", ["innermost: true", "order: [n, m]", "loop: forall"])
def test_the_report_gives_the_factor_of_repeated_work(fields):
    assert "about 3 times" in notes(recipe(MM, f"fuse: {{target: mm, sizes: [5, 4], {fields}}}"), ROWS_TIMES_B)


@pytest.mark.parametrize(
    ("source", "view", "shape", "sizes", "expected"),
    [
        ("24", "expand_shape %p [[0, 1]] output_shape [4, 6] : SOURCE into", "4x6", [2], (1, (12,))),
        ("24", "expand_shape %p [[0, 1]] output_shape [4, 6] : SOURCE into", "4x6", [1, 3], (2, (3,))),
        ("24", "expand_shape %p [[0, 1]] output_shape [4, 6] : SOURCE into", "4x6", [2, 3], (3, (3,))),
        ("4x6", "collapse_shape %p [[0, 1]] : SOURCE into", "24", [12], (1, (2, 6))),
        ("4x6", "collapse_shape %p [[0, 1]] : SOURCE into", "24", [3], (1, (1, 3))),
        ("4x6", "collapse_shape %p [[0, 1]] : SOURCE into", "24", [4], (2, (1, None))),
        ("4x6", "extract_slice %p[2, 1] [1, 4] [1, 1] : SOURCE to", "4", [2], (1, (1, 2))),
        ("8", "cast %p : SOURCE to", "?", [4], (1, (4,))),
    ],
)
def test_fusion_sees_through_views(source, view, shape, sizes, expected):
    body = f"%q = tensor.{view.replace('SOURCE', f'tensor<{source}xf32>')} tensor<{shape}xf32>\n"
    text = after_exp(source, body + named("r", "abs", [("q", shape)], ("q", shape)), ("r", shape))
    text = text.replace("outs(%q", "outs(%d").replace("@f(", f"@f(%d: tensor<{shape}xf32>, ")
    steps = recipe("match: {op: linalg.abs, as: op}", f"fuse: {{target: op, sizes: {sizes}}}")
    assert placed(applied(steps, text), "linalg.exp") == [expected]


def test_a_chain_of_diamonds_gives_each_op_one_tile():
    body = "".join(
        named(f"v{i + 2}", "add", [(f"v{i + 1}", "8"), (f"v{i}", "8")], (f"v{i + 1}", "8")) for i in range(40)
    )
    steps = recipe("match: {op: linalg.add, index: -1, as: op}", "fuse: {target: op, sizes: [4]}")
    assert (
        placed(applied(steps, function({"v0": "8", "v1": "8"}, body, ("v41", "8"))), "linalg.add") == [(1, (4,))] * 40
    )


def test_the_dense_layer_has_static_packed_tiles_although_its_rows_are_ragged():
    text = (PAYLOADS / "dense.mlir").read_text().replace("1024", "32").replace("256", "16")
    steps = recipe(
        MM,
        "pack: {target: mm, sizes: {m: 6, n: 16}}",
        "pack_propagate: {}",
        "canonicalize: {}",
        "match: {op: linalg.unpack, as: out}",
        "fuse: {target: out, sizes: [6, 16], stop_at: [linalg.pack]}",
    )
    module = applied(steps, text)
    assert placed(module, "linalg.generic") == [(2, (1, 1, 6, 16))] * 3
    assert ops_named(module, "linalg.fill")[0].outputs[0].producer.name == "tensor.empty"


# fuse_producer


@pytest.mark.parametrize(("loop", "expected"), [("rows", (1, (5, 12))), ("columns", (2, (5, 4)))])
def test_a_producer_computes_what_one_iteration_of_the_chosen_loop_reads(loop, expected):
    steps = recipe(
        "match: {op: [linalg.fill, linalg.matmul], as: both}",
        RELU,
        "tile: {target: relu, sizes: [5, 4], loops: [rows, columns]}",
        f"fuse_producer: {{target: both, into: {loop}}}",
    )
    module = applied(steps, layer())
    assert placed(module, "linalg.matmul") == placed(module, "linalg.fill") == [expected]


def test_a_producer_is_found_behind_the_slices_of_an_outer_tiling():
    steps = recipe(
        MM,
        RELU,
        "tile: {target: relu, sizes: [4]}",
        "tile: {target: relu, sizes: [3, 4], loops: [rows, columns]}",
        "fuse_producer: {target: mm, into: columns}",
    )
    assert placed(applied(steps, layer(results=["relu", "mm"])), "linalg.matmul") == [(3, (None, 4))]


def test_an_init_is_not_fused_into_a_reduction_loop():
    steps = recipe(
        MM, FILL, "tile: {target: mm, sizes: {k: 2}, loops: [depth]}", "fuse_producer: {target: fill, into: depth}"
    )
    assert "start again on every trip" in refusal(steps, matmul())


def test_an_op_that_is_read_whole_is_copied_in():
    steps = recipe(
        MM,
        "match: {op: linalg.exp, as: p}",
        "tile: {target: mm, sizes: {n: 4}, loops: [columns]}",
        "fuse_producer: {target: p, into: columns}",
    )
    assert placed(applied(steps, ROWS_TIMES_B), "linalg.exp") == [(1, (10, 7))]
    assert "recomputed" in notes(steps, ROWS_TIMES_B)


def test_a_consumer_is_no_producer():
    steps = recipe(
        MM, RELU, "tile: {target: mm, sizes: [5], loops: [rows]}", "fuse_producer: {target: relu, into: rows}"
    )
    assert "use `fuse_consumer`" in refusal(steps, layer())


# fuse_consumer


@pytest.mark.parametrize(
    ("fields", "text", "expected"),
    [
        ("sizes: [4, 4]", layer(), (2, (None, 4))),
        ("sizes: [5, 4, 2]", layer(), (2, (5, 4))),
        ("sizes: [64]", layer(), (1, (10, 12))),
        ("threads: [3, 2]", layer("?", "?", "?"), (1, (None, None))),
        ("sizes: [5]", layer().replace("tensor<10x12xf32>) outs(%d", "tensor<10x12xf32>) outs(%mm"), (1, (5, 12))),
    ],
)
def test_a_consumer_works_on_each_finished_tile(fields, text, expected):
    module = applied(recipe(MM, RELU, f"tile: {{target: mm, {fields}}}", "fuse_consumer: {target: relu}"), text)
    assert placed(module, "linalg.max") == [expected]
    assert all(len(op.results) == 1 for op in module.walk() if op.name in ("scf.for", "scf.forall"))


def test_a_consumer_goes_down_to_the_chosen_loop_and_loop_handles_survive():
    steps = recipe(
        MM,
        RELU,
        "tile: {target: mm, sizes: [5], loops: [rows]}",
        "tile: {target: mm, sizes: {n: 4}, loops: [columns]}",
        "fuse_consumer: {target: relu, into: columns}",
        "unroll: {target: rows}",
    )
    assert placed(applied(steps, layer(results=["relu", "mm"])), "linalg.max") == [(1, (5, 4))] * 2


@pytest.mark.parametrize("fields", ["sizes: {k: 2}", "sizes: [5, 0, 2], order: [k, m]"])
def test_a_consumer_never_sees_partial_sums(fields):
    assert "partial sums" in refusal(
        recipe(MM, RELU, f"tile: {{target: mm, {fields}}}", "fuse_consumer: {target: relu}"), layer()
    )


def consume(name, fields):
    return recipe(
        "match: {op: linalg.exp, as: p}",
        f"match: {{op: linalg.{name}, as: c}}",
        f"tile: {{target: p, {fields}}}",
        "fuse_consumer: {target: c}",
    )


def test_a_reducing_consumer_accumulates_in_a_for_but_would_race_in_a_forall():
    body = fill("init", "d", "") + generic("r", "i", "r", ("p", "8", "i"), ("init", "", ""), SUM)
    text = after_exp("8", body, ("r", ""), d="")
    assert placed(applied(consume("generic", "sizes: [3]"), text), "linalg.generic") == [(1, ())]
    assert "all write one tile" in refusal(consume("generic", "threads: [2]"), text)


def test_a_consumer_of_a_rank_0_result():
    body = generic("p", "i", "r", ("a", "4", "i"), ("d", "", ""), SUM) + named("r", "abs", [("p", "")], ("d", ""))
    steps = recipe(
        LAST, "match: {op: linalg.abs, as: c}", "tile: {target: op, threads: [1]}", "fuse_consumer: {target: c}"
    )
    assert placed(applied(steps, function({"a": "4", "d": ""}, body, ("r", ""))), "linalg.abs") == [(1, ())]


def test_a_pack_consumes_whole_inner_tiles_only():
    body = "%r = linalg.pack %p padding_value(%zero : f32) inner_dims_pos = [0] inner_tiles = [4] into %d : tensor<14xf32> -> tensor<4x4xf32>"
    text = after_exp("14", body, ("r", "4x4"), d="4x4")
    assert placed(applied(consume("pack", "sizes: [4]"), text), "linalg.pack") == [(1, (1, 4))]
    assert "whole inner tiles" in refusal(consume("pack", "sizes: [6]"), text)


def test_an_unpack_consumes_outer_tiles_only():
    body = "%r = linalg.unpack %p inner_dims_pos = [0] inner_tiles = [4] into %d : tensor<4x4xf32> -> tensor<14xf32>"
    text = after_exp("4x4", body, ("r", "14"), d="14")
    assert placed(applied(consume("unpack", "threads: [2]"), text), "linalg.unpack") == [(1, (None,))]
    assert "cuts the inner tiles" in refusal(consume("unpack", "sizes: [0, 2]"), text)


# fuse_sibling


def siblings(first, second):
    return recipe(
        "match: {op: linalg.exp, as: p}",
        "match: {op: linalg.abs, as: q}",
        f"tile: {{target: p, {first}, loops: [a]}}",
        f"tile: {{target: q, {second}, loops: [b]}}",
        "fuse_sibling: {target: b, into: a}",
    )


def two_ops(source):
    return after_exp("8", named("q", "abs", [(source, "8")], ("a", "8")), ("p", "8"), ("q", "8"))


@pytest.mark.parametrize(("fields", "loop"), [("sizes: [3]", "scf.for"), ("threads: [3]", "scf.forall")])
def test_independent_loops_merge(fields, loop):
    assert [len(op.results) for op in ops_named(applied(siblings(fields, fields), two_ops("a")), loop)] == [2]


def test_loops_that_differ_or_depend_do_not():
    assert "same kind, bounds and steps" in refusal(siblings("sizes: [3]", "sizes: [2]"), two_ops("a"))
    assert "uses a result of the other" in refusal(siblings("sizes: [2]", "sizes: [2]"), two_ops("p"))


@needs_mlir
def test_mlir_reads_a_yielded_tile_that_is_also_the_init_of_its_consumer():
    text = """func.func @f(%a: tensor<4xf32>, %b: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
      %p = linalg.negf ins(%a : tensor<4xf32>) outs(%b : tensor<4xf32>) -> tensor<4xf32>
      %q = linalg.square ins(%p : tensor<4xf32>) outs(%p : tensor<4xf32>) -> tensor<4xf32>
      return %p, %q : tensor<4xf32>, tensor<4xf32>
    }"""
    fused = applied(recipe("match: {op: linalg.square, as: q}", "fuse: {target: q, threads: [2]}"), text)
    values = np.array([1, 2, 3, 4], np.float32)
    assert [result.tolist() for result in run_with_mlir(fused, values, values)] == [[-1, -2, -3, -4], [1, 4, 9, 16]]
