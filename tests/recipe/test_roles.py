"""Dims by role, in groups and from the end; sizes from the payload; and the conditions that read them."""

import re

import pytest
from support import PAYLOADS, applied, layers, recipe, refusal

import transform_dsl as td
from transform_dsl.analysis.roles import FAMILIES, roles_of, slides
from transform_dsl.dialects.arith import constant_int
from transform_dsl.dialects.linalg import Structured
from transform_dsl.dialects.linalg.named import DEFINITIONS
from transform_dsl.dialects.scf import For
from transform_dsl.tuning.study import magnitudes

MM = "match: {kind: contraction, as: mm}"
MATMUL = layers.product("mk,kn->mn", "mnk", m=36, n=45, k=21)


@pytest.fixture(autouse=True)
def _avx2(monkeypatch):
    monkeypatch.setattr("transform_dsl.native.host.vector_isa", lambda: "avx2")


def tiles(module):
    """The extents of the loops of each op that reduces."""
    return [op.loop_shape for op in module.find(Structured) if op.reduction_dims]


def found(conditions, text):
    session = td.Session(td.parse_module(text))
    return [op.name.partition(".")[2] for op in session.ops(session.match(optional=True, **conditions))]


WINDOWED = [name[7:] for name in DEFINITIONS if re.search("conv|pool", name) and not name.endswith(("_q", "unsigned"))]
LETTERS = {"batch": "n", "groups": "g", "filters": "f", "channels": "c", "planes": "d", "rows": "h", "cols": "w"}


@pytest.mark.parametrize("name", WINDOWED)
def test_each_named_convolution_and_pool_has_the_roles_that_its_name_spells(name):
    op = td.parse_module(layers.windowed(name)).find(Structured)[0]
    loops = DEFINITIONS[op.name].loops
    letters = LETTERS | {f"window_{role}": LETTERS[role].upper() for role in ("planes", "rows", "cols")}
    letters |= {"groups": "c", "filters": "m", "channels": "-"} if "m" in loops else {}
    expected = {role: (loops.index(letter),) if letter in loops else () for role, letter in letters.items()}
    assert roles_of(op, ["convolution", "pooling"]) == expected
    assert FAMILIES["depthwise"].includes(op) == ("depthwise" in name and "m" not in loops)


def test_slides_give_strides_and_dilations():
    op = td.parse_module(layers.windowed("conv_2d_nchw_fchw", stride=2, dilation=3)).find(Structured)[0]
    assert slides(op) == [(2, 2, 5, 2, 3), (3, 3, 6, 2, 3)]


@pytest.mark.parametrize(
    ("einsum", "loops", "sizes", "tile"),
    [
        ("km,nk->nm", "knm", "{batch: 1, m: 2, n: 3, k: 4}", (4, 3, 2)),
        ("bmk,bnk->bmn", "bmnk", "{batch: 1, m: 2, n: 3, k: 4}", (1, 2, 3, 4)),
        ("k,kn->n", "nk", "{m: 2, n: 3, m_inner: 1}", (3, 12)),
        ("bmk,kn->bmn", "bmnk", "{m: 2}", (12, 2, 12, 12)),
        ("bmk,kn->bmn", "bmnk", "{m_outer: 2}", (2, 12, 12, 12)),
        ("bmk,kn->bmn", "bmnk", "{all_m: 1, m: 2}", (1, 2, 12, 12)),
        ("bmk,kn->bmn", "bmnk", "{all: 4, all_parallel: 3, all_m: 2, m: 0}", (2, 12, 3, 4)),
        ("bmk,kn->bmn", "bmnk", "{all_reduction: 1, -2: 6, -5: 2}", (12, 12, 6, 1)),
    ],
)
def test_sizes_by_role_group_and_position(einsum, loops, sizes, tile):
    text = layers.product(einsum, loops, **dict.fromkeys(loops, 12))
    assert tiles(applied(recipe(MM, f"tile: {{target: mm, sizes: {sizes}}}"), text)) == [tile]


def test_a_quantized_matmul_is_a_contraction():
    a, c = "tensor<4x4xi8>", "tensor<4x4xi32>"
    text = f"""func.func @f(%a: {a}, %z: i32, %c: {c}) -> {c} {{
      %r = linalg.quantized_matmul ins(%a, %a, %z, %z : {a}, {a}, i32, i32) outs(%c : {c}) -> {c}
      return %r : {c} }}"""
    assert tiles(applied(recipe(MM, "tile: {target: mm, sizes: {n: 2}}"), text)) == [(4, 2, 4)]


def test_roles_follow_a_pack_and_a_later_match_does_not_move_them():
    steps = [MM, "pack: {target: mm, sizes: {n: 15}}", MM, "interchange: {target: mm, order: [batch, -1, all_k]}"]
    module = applied(recipe(*steps, "tile: {target: mm, sizes: {n: 1, n_inner: 5, m: 2}}"), MATMUL)
    assert tiles(module) == [(5, 21, 2, 1)]


def test_given_names_win_over_roles():
    steps = ["match: {kind: contraction, dims: [n, m, k], as: mm}", MM, "tile: {target: mm, sizes: {n: 2}}"]
    assert tiles(applied(recipe(*steps), MATMUL)) == [(2, 45, 21)]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("split: {target: mm, dim: batch, at: 1}", "linalg.generic has no dim 'batch'"),
        ("split: {target: mm, dim: all_parallel, at: 1}", "'all_parallel' stands for 2 dims"),
        ("collapse: {target: mm, dims: [all_batch]}", 'has none of the dims ["all_batch"]'),
        ("tile: {target: mm, sizes: {k: 1, -1: 3}}", "two of the dims k, -1 are the same loop"),
        ("tile: {target: mm, sizes: {rows: 1}}", "no dim is named 'rows'"),
        ("tile: {target: mm, sizes: {m: {at_mots: 4}}}", "did you mean 'at_most'?"),
        ("tile: {target: mm, sizes: {m: {at_most: 0}}}", "but holds 0"),
        ("tile: {target: mm, sizes: {m: {at_most: 4, vectors: 1}}}", "needs exactly one rule"),
        ("tile: {target: mm, sizes: {m: {halving: 4, multiple_of: 2}}}", "takes no 'multiple_of'"),
        ("pack: {target: mm, sizes: {m: {two_sizes: 4}}}", "the keys that can stand here are: at_most"),
        ("match: {target: mm, extents: {mm: 4}}", "has no dim of that name"),
    ],
)
def test_mistakes_are_named(step, message):
    assert message in refusal(recipe(MM, step), MATMUL)


@pytest.mark.parametrize(
    ("size", "widths"),
    [
        ("{at_most: 16}", [15]),
        ("{at_most: 64}", [45]),
        ("{at_most: 14, multiple_of: 5}", [5]),
        ("{at_most: {vectors: 1}}", [5]),
        ("{balanced: 20}", [15]),
        ("{two_sizes: 8}", [7, 8]),
        ("{two_sizes: 8, multiple_of: 2}", [6, 8, 1]),
        ("{two_sizes: 15}", [15]),
        ("{halving: 16}", [16, 8, 4, 1]),
        ("{halving: {vectors: 8}}", [32, 8, 4, 1]),
    ],
)
def test_rules_give_static_tiles(size, widths):
    module = applied(recipe(MM, f"tile: {{target: mm, sizes: {{n: {size}}}}}"), MATMUL)
    assert tiles(module) == [(36, width, 21) for width in widths]


@pytest.mark.parametrize("size", ["{at_most: 8}", "{balanced: 8}", "{two_sizes: 8}", "{halving: 8}", "{vectors: 1}"])
def test_on_a_dynamic_extent_a_rule_gives_its_own_number(size):
    module = applied(recipe(MM, f"tile: {{target: mm, sizes: [{size}]}}"), MATMUL.replace("36x", "?x"))
    assert [constant_int(loop.step) for loop in module.find(For)] == [8]


def test_several_sizes_in_two_dims_give_handles_to_every_part():
    steps = [
        MM,
        "tile: {target: mm, sizes: {m: {two_sizes: 8}, n: {halving: 32}}, loops: [outer, inner], as: parts}",
        "expect: {target: parts, count: 8}",
        "expect: {target: inner, count: 8}",
        "tile: {target: mm, sizes: {k: 7}}",
    ]
    assert sorted(tiles(applied(recipe(*steps), MATMUL))) == [(m, n, 7) for m in (7, 8) for n in (1, 4, 8, 32)]


@pytest.mark.parametrize(
    ("step", "element", "shapes"),
    [
        ("pack: {target: mm, sizes: {n: {vectors: 2}}}", "f32", [(36, 3, 21, 16)]),
        ("pack: {target: mm, sizes: {n: {vectors: 2}}}", "f64", [(36, 6, 21, 8)]),
        ("pad: {target: mm, multiple_of: {n: {vectors: 1}}}", "f16", [(36, 48, 21)]),
        ("split: {target: mm, dim: -2, at: {vectors: 4}}", "f32", [(36, 32, 21), (36, 13, 21)]),
        ("tile: {target: mm, threads: {m: {at_most: 5}}}", "f32", [(9, 45, 21)]),
        ("split_reduction: {target: mm, factor: {at_most: 8}}", "f32", [(7, 36, 45, 3), (7, 36, 45)]),
    ],
)
def test_other_steps_take_rules(step, element, shapes):
    assert tiles(applied(recipe(MM, step), MATMUL.replace("f32", element))) == shapes


def test_a_parameter_may_be_a_rule_or_hold_one_of_its_numbers():
    b = td.Builder()
    cols, limit = b.param("cols", {"vectors": 1}, choices=[{"vectors": 1}, {"vectors": 2}]), b.param("limit", 8)
    mm = b.match(kind="contraction")
    b.pack(mm, sizes={"n": cols})
    b.tile(mm, sizes={0: {"at_most": limit}})
    built = b.build()
    assert td.parse_recipe(built.to_yaml()) == built
    assert tiles(applied(built.to_yaml(), MATMUL)) == [(6, 6, 21, 8)]
    assert tiles(applied(built.to_yaml(), MATMUL, cols=9, limit=4)) == [(4, 5, 21, 9)]
    assert built.parse_definitions(["cols={at_most: 16}"]) == {"cols": {"at_most": 16}}
    with pytest.raises(td.BadInput, match="but holds"):
        applied(built.to_yaml(), MATMUL, cols={"vectors": 0})


def test_tune_orders_sizes_of_one_rule():
    assert magnitudes([{"vectors": 4}, {"vectors": 1}]) == [4, 1]
    assert magnitudes([{"vectors": 4}, {"at_most": 1}]) is None
    assert magnitudes([{"vectors": 4}, 8]) is None


@pytest.mark.parametrize("sizes", ["{0: {at_most: 4}}", "[{vectors: 1}]", "{-1: 4}", "{all: 4}"])
def test_export_refuses_what_needs_the_payload(sizes):
    steps = ["match: {op: linalg.generic, as: mm}", f"tile: {{target: mm, sizes: {sizes}}}"]
    with pytest.raises(td.BadInput, match="payload"):
        td.export_script(td.parse_recipe(recipe(*steps)))


@pytest.mark.parametrize(
    ("conditions", "count"),
    [
        ({"kind": "contraction", "extents": {"k": 21, "batch": 1, "m": "?"}}, 1),
        ({"kind": "contraction", "extents": {"m": {"at_least": 10**9}}}, 1),
        ({"kind": "contraction", "extents": {"m": {"at_most": 10**9}}}, 0),
        ({"kind": "contraction", "extents": {"batch": {"at_least": 2}}}, 0),
        ({"extents": {-1: {"multiple_of": 15}}}, 1),
        ({"extents": {2: {"at_least": 0}}}, 1),
        ({"extents": {"all_reduction": 1}}, 1),
        ({"kind": "structured", "rank": {"at_least": 2}, "input_dtype": "f32", "in_loop": False}, 2),
        ({"kind": "structured", "rank": 3}, 0),
        ({"kind": "structured", "in_loop": True}, 0),
    ],
)
def test_ops_are_selected_by_extent_and_rank(conditions, count):
    assert len(found(conditions, MATMUL.replace("36x", "?x"))) == count


def test_a_transposed_weight_counts_as_constant_and_an_argument_does_not():
    text = (PAYLOADS / "torch" / "mlp.mlir").read_text()
    assert found({"kind": "contraction", "constant": 1}, text) == ["matmul"] * 3
    assert found({"kind": "contraction", "constant": [0, 1]}, text) == []
    assert found({"kind": "contraction", "constant": -1}, text) == ["matmul"] * 3


@pytest.mark.parametrize("kind", ["softmax", "layernorm"])
def test_only_the_last_op_of_a_normalization_is_one(kind):
    module = td.parse_module(layers.normalization(kind, (2, 3, 4, 5), [1, 2]))
    roles = [roles_of(op, ["normalization"]) for op in module.find(Structured)]
    assert roles == [{}] * (len(roles) - 1) + [{"kept": (0, 3), "reduced": (1, 2), "across": (3,)}]


def test_a_step_on_memrefs_says_how_to_lift_them():
    text = """func.func @f(%a: memref<4x4xf32>) {
      linalg.matmul ins(%a, %a : memref<4x4xf32>, memref<4x4xf32>) outs(%a : memref<4x4xf32>)
      return }"""
    assert "to_tensors" in refusal(recipe(MM, "tile: {target: mm, sizes: [2]}"), text)


def test_fuse_takes_the_producers_into_each_part():
    steps = ["match: {kind: elementwise, as: relu}", "fuse: {target: relu, sizes: {rows: {two_sizes: 8}}}"]
    assert tiles(applied(recipe(*steps), MATMUL)) == [(7, 45, 21), (8, 45, 21)]
