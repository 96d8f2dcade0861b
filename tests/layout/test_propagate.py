import numpy as np
import pytest
from layout.checks import after, is_masked, names, packed_shapes, relayouts
from layout.programs import Program
from support import PAYLOADS, TRAPS, ops_named, recipe, refusal

import transform_dsl as td

PROPAGATE = "pack_propagate: {}"
MATMUL = "match: {op: linalg.matmul, as: mm, dims: [m, n, k]}"
DOUBLE = "%r = arith.addf %x, %x : T"
SUM = "%r = arith.addf %x, %acc : T"
DENSE = (PAYLOADS / "dense.mlir").read_text().replace("256", "16").replace("1024", "32")


def notes(text, *steps):
    result = td.apply(td.parse_recipe(recipe(*steps)), td.parse_module(text), verify="none")
    return "\n".join(map(str, result.report.steps[-1].notes))


def doubled(p, source):
    loops = "ijkl"[: len(source.sizes)]
    return p.generic(f"{loops}->{loops}", DOUBLE, source, p.empty(*source.sizes))


@pytest.mark.parametrize("sizes", ["{m: 4, n: 16}", "{m: 6, n: 16}", "{m: 6, n: 5, k: 7}"])
def test_dense_layer_ends_in_its_only_unpack(sizes):
    module = after(DENSE, MATMUL, f"pack: {{target: mm, sizes: {sizes}}}", PROPAGATE, "canonicalize: {}")
    assert names(module) == "pack pack fill generic pack generic generic unpack"
    assert not is_masked(module)


@pytest.mark.parametrize("payload", ["mlp", "mlp_dynamic_batch"])
@pytest.mark.parametrize("sizes", ["[4, 4, 4]", "[3, 5, 5]", "[4, 8]", "[3, 5]"])
def test_mlp_stays_packed_and_its_weights_are_constants(payload, sizes):
    text = (PAYLOADS / "torch" / f"{payload}.mlir").read_text()
    module = after(
        text, MATMUL, f"pack: {{target: mm, sizes: {sizes}}}", PROPAGATE, "fold_packs: {}", "canonicalize: {}"
    )
    first, *between, last = names(module).split()
    assert (first, sorted(between), last) == ("pack", ["fill"] * 3 + ["generic"] * 8, "unpack")


def test_handles_and_dim_names_follow():
    steps = [
        "match: {op: linalg.generic, index: -1, as: relu, dims: [i, j]}",
        "pack: {target: mm, sizes: {m: 4, n: 16}, unpacks: out}",
        "pack_propagate: {target: out}",
        "tile: {target: relu, sizes: {j: 1, i_inner: 2}}",
        "lower_pack: {target: out}",
    ]
    module = after(DENSE, MATMUL, *steps)
    assert ops_named(module, "linalg.generic")[-1].loop_shape == (4, 1, 2, 16)
    assert not ops_named(module, "linalg.unpack")


@pytest.mark.parametrize(
    ("direction", "ops"), [("up", "unpack generic pack generic"), ("down", "generic unpack generic pack")]
)
def test_direction(direction, ops):
    p = Program()
    first, second = doubled(p, p.unpacked_argument((8,), {0: 4})), p.pack(doubled(p, p.argument(8)), {0: 2})
    module = after(p.text(first, second), f"pack_propagate: {{direction: {direction}}}")
    assert names(module) == ops


def test_only_the_target_moves():
    p = Program()
    text = p.text(*(doubled(p, p.unpacked_argument((8,), {0: 4})) for _ in range(2)))
    module = after(text, "match: {op: linalg.unpack, index: 1, as: second}", "pack_propagate: {target: second}")
    assert names(module) == "unpack generic generic unpack"


def test_report_says_where_each_stopped_and_why():
    p = Program()
    padded = p.pad(doubled(p, p.unpacked_argument((8,), {0: 4})), [1], [0])
    shared = doubled(p, p.argument(8))
    report = notes(p.text(padded, shared, p.pack(shared, {0: 2})), PROPAGATE)
    assert "stays above tensor.pad (line 11): it pads dim 0, which is tiled" in report
    assert "it has other users" in report


def test_both_arms_of_a_residual_stay_packed():
    p = Program()
    source = p.unpacked_argument((7, 6), {0: 2, 1: 4}, [1, 0])
    text = p.text(p.named("add", source, doubled(p, source), p.empty(7, 6)))
    assert names(after(text, PROPAGATE)) == "generic generic unpack"


def test_equal_packs_of_one_value_move_as_one():
    p = Program()
    value = doubled(p, p.argument(8))
    assert names(after(p.text(p.pack(value, {0: 4}), p.pack(value, {0: 4})), PROPAGATE)) == "pack generic"


class TestPadsAndReshapes:
    def test_pack_above_pad_with_another_user(self):
        p = Program()
        padded = p.pad(p.argument(3, 8), [1, 0], [2, 0], 5)
        assert names(after(p.text(padded, p.pack(padded, {1: 4}, [1, 0])), PROPAGATE)) == "pack pad unpack"

    def test_pack_stays_below_pad_of_another_value(self):
        p = Program()
        text = p.text(p.pack(p.pad(p.argument(3, 7), [1, 0], [2, 0], 5), {1: 4}, padding=0))
        assert "padding value differs" in refusal(recipe(PROPAGATE), text)

    def test_l5_unpack_below_dynamic_pad(self):
        p = Program()
        packed = p.argument("%n", 2, 4)
        text = p.text(p.pad(p.unpack(packed, ("%n", 7), {1: 4}), [1, 0], [2, 0]))
        assert names(after(text, PROPAGATE)) == "pad unpack"

    def test_pack_above_collapse_and_expand(self):
        p = Program()
        text = p.text(p.pack(p.collapse(p.expand(p.argument(3, 16, 5), 1, (2, 8)), 0), {1: 4, 2: 2}, [2, 0, 1], 3))
        assert names(after(text, PROPAGATE)) == "pack expand_shape collapse_shape"

    def test_unpack_below_expand_and_collapse(self):
        p = Program()
        text = p.text(p.collapse(p.expand(p.unpacked_argument((3, 16, 5), {2: 2, 1: 4}), 1, (2, 8)), 0))
        assert names(after(text, PROPAGATE)) == "expand_shape collapse_shape unpack"

    def test_l2_padding_is_not_moved_among_the_data(self):
        p = Program()
        text = p.text(p.pack(p.expand(p.argument(14), 0, (2, 7)), {1: 4}, padding=0))
        assert "the tile does not divide dim 1" in refusal(recipe(PROPAGATE), text)


class TestPaddingLanes:
    def test_l1_padding_keeps_its_value_above_an_op_that_changes_it(self):
        module = after((TRAPS / "propagate_pack_changes_padding" / "before.mlir").read_text(), PROPAGATE)
        assert names(module) == "pack generic"
        assert td.run(module, np.zeros(6, "f")).tolist() == [[1, 1, 1, 1], [1, 1, 0, 0]]

    def test_l1_no_division_by_a_padding_lane(self):
        p = Program("i32")
        divisors = p.unpacked_argument((3,), {0: 4})
        text = p.text(p.generic("i,i->i", "%r = arith.divsi %x, %y : T", p.argument(3), divisors, p.empty(3)))
        module = after(text, PROPAGATE)
        assert names(module).endswith("generic unpack")
        assert td.run(module, np.array([[1, 2, 3, 0]], "i"), np.array([6, 6, 6], "i")).tolist() == [6, 3, 2]

    def test_padding_lanes_stay_out_of_a_reduction(self):
        p = Program()
        module = after(p.text(p.generic("i->", SUM, p.unpacked_argument((3,), {0: 4}), p.argument())), PROPAGATE)
        assert relayouts(module) == (0, 0)
        assert td.run(module, np.array([[1, 2, 3, np.nan]], "f"), np.array(10, "f")) == 16


def test_l3_outer_order_keeps_the_reduction_a_reduction():
    p = Program()
    text = p.text(p.pack(p.generic("ikj->ij", SUM, p.argument(4, 3, 6), p.argument(4, 6)), {1: 2}, [1, 0]))
    module = after(text, PROPAGATE)
    (op,) = ops_named(module, "linalg.generic")
    assert [size for size, kind in zip(op.loop_shape, op.iterators) if kind == "reduction"] == [3]
    assert op.output_maps[0].dims.isdisjoint(op.reduction_dims)
    assert packed_shapes(module) == [(3, 3, 4, 2), (3, 4, 2)]


class TestSlices:
    def test_slice_sinks_and_the_unpack_follows(self):
        p = Program()
        window = p.slice(p.unpacked_argument((8, 3), {0: 4}), [1, 0], [6, 3])
        body = "%i = linalg.index 0 : index; %n = arith.index_cast %i : index to i32; %f = arith.sitofp %n : i32 to T;"
        text = p.text(
            p.generic("ij,i->ij", body + "%r = math.fma %x, %y, %f : T", window, p.argument(6), p.empty(6, 3))
        )
        assert names(after(text, PROPAGATE)) == "pad pack generic unpack extract_slice"

    def test_l4_slice_of_a_reduced_dim_stays(self):
        p = Program()
        text = p.text(p.generic("ik->i", SUM, p.slice(p.argument(3, 8), [0, 1], [3, 6]), p.argument(3)))
        assert "reduces over a sliced dim" in refusal(recipe(PROPAGATE), text)

    def test_empty_slice_past_the_end_sinks(self):
        text = """func.func @f(%x: tensor<4xf32>, %y: tensor<?xf32>, %start: index, %n: index) -> tensor<?xf32> {
          %part = tensor.extract_slice %x[%start] [%n] [1] : tensor<4xf32> to tensor<?xf32>
          %r = linalg.negf ins(%part : tensor<?xf32>) outs(%y : tensor<?xf32>) -> tensor<?xf32>
          return %r : tensor<?xf32>
        }"""
        sunk, x = after(text, PROPAGATE), np.arange(4, dtype=np.float32)
        assert names(sunk).endswith("extract_slice")
        assert td.run(sunk, x, x[:2], 1, 2).tolist() == [-1, -2]
        assert td.run(sunk, x, x[:0], 6, 0).tolist() == []

    def test_small_slice_stays(self):
        p = Program()
        assert "50 times the work" in refusal(recipe(PROPAGATE), p.text(doubled(p, p.slice(p.argument(100), [1], [2]))))

    def test_tiles_stay(self):
        steps = recipe("match: {op: linalg.generic, as: ops}", "tile: {target: ops, sizes: [8]}", PROPAGATE)
        assert "changed nothing" in refusal(steps, DENSE)


class TestInits:
    def test_init_that_is_read_is_packed(self):
        module = after((TRAPS / "propagate_unpack_drops_init" / "before.mlir").read_text(), PROPAGATE)
        assert names(module) == "pack generic unpack"

    def test_unread_init_is_not(self):
        p = Program()
        text = p.text(p.generic("i->i", DOUBLE, p.unpacked_argument((8,), {0: 4}), p.argument(8)))
        assert names(after(text, PROPAGATE)) == "generic unpack"

    def test_l6_unread_init_that_is_partly_written_is_kept(self):
        p = Program()
        text = p.text(p.generic("ij->iij", DOUBLE, p.unpacked_argument((3, 8), {1: 4}), p.argument(3, 3, 8)))
        assert names(after(text, PROPAGATE)) == "pack generic unpack"


@pytest.mark.parametrize(
    ("rows", "tiles", "order", "is_shared", "ops"),
    [((8, 4), {0: 4}, (), False, "pack pack concat"), ((8, 3), {0: 4, 1: 4}, (1, 0), False, "pack pack concat"),
     ((3, 2), {1: 3}, (), True, "pack pack concat unpack"), ((3, 5), {0: 4}, (), False, None)],
)  # fmt: skip
def test_a_pack_moves_above_a_concat_if_no_tile_spans_two_parts(rows, tiles, order, is_shared, ops):
    p = Program()
    a, b = (p.argument(count, 6) for count in rows)
    joined = p.emit(f"tensor.concat dim(0) {a.name}, {b.name} : ({a.type}, {b.type}) -> TYPE", (sum(rows), 6))
    text = p.text(p.pack(joined, tiles, order, None if is_shared else 7), *[joined] * is_shared)
    if ops:
        assert names(after(text, PROPAGATE)) == ops
    else:
        assert "would span two" in str(refusal(recipe(PROPAGATE), text))


@pytest.mark.parametrize(
    ("channel", "table", "is_packed"),
    [("linalg.index 0 : index", range(8), True), ("arith.index_cast %w : i64 to index", range(8), True),
     ("arith.index_cast %w : i64 to index", range(-1, 7), False), ("linalg.index 1 : index", range(8), False)],
)  # fmt: skip
def test_a_look_up_that_keeps_the_channel_reads_packed_channels(channel, table, is_packed):
    p = Program()
    source = p.unpacked_argument((8, 3), {0: 4})
    table = p.emit(f"arith.constant dense<{list(table)}> : TYPE", (8,), "i64")
    body = f"""%0 = arith.constant 0 : i64; %8 = arith.constant 8 : i64; %2 = arith.constant 2 : index
      %n = arith.cmpi slt, %x, %0 : i64; %s = arith.addi %x, %8 : i64; %w = arith.select %n, %s, %x : i64
      %c = {channel}; %j = linalg.index 1 : index; %h = arith.divui %j, %2 : index
      %r = tensor.extract {source.name}[%c, %h] : {source.type}"""
    text = p.text(p.pack(p.generic("i->ij", body, table, p.empty(8, 6)), {0: 4})).replace("%x: f32", "%x: i64")
    assert ("unpack" not in names(after(text, PROPAGATE, "canonicalize: {}"))) == is_packed
