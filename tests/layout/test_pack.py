import math

import numpy as np
import pytest
from layout.checks import after, is_masked, names, packed_shapes
from layout.programs import Program
from support import TRAPS, mlir_opt, needs_mlir, ops_named, recipe, refusal

import transform_dsl as td
from transform_dsl.dialects.arith import uniform_constant
from transform_dsl.dialects.linalg import Pack
from transform_dsl.dialects.tensor import Pad
from transform_dsl.recipe import export_script

MATMUL = "match: {op: linalg.matmul, as: op, dims: [m, n, k]}"
GENERIC = "match: {op: linalg.generic, as: op}"


def matmul(m, n, k):
    p = Program()
    return p.text(p.named("matmul", p.argument(m, k), p.argument(k, n), p.argument(m, n)))


def row_reduction(body, element="f32", spec="ik->i"):
    p = Program(element)
    return p.text(p.generic(spec, body, *(p.argument(3, 5) for _ in range(spec.count(",") + 1)), p.argument(3)))


@pytest.mark.parametrize(
    ("options", "shapes"),
    [
        ("sizes: [2, 3, 4]", [(4, 3, 2, 4), (3, 3, 3, 4), (4, 3, 2, 3)]),
        ("sizes: [2, 3, 4], inner_order: [m, k, n]", [(4, 3, 2, 4), (3, 3, 4, 3), (4, 3, 2, 3)]),
        ("sizes: {n: 4}, outer_order: [n, k]", [(2, 11, 4), (7, 2, 4)]),
        ("sizes: {n: 4}, outer_order: [n, k], operand: 1", [(2, 11, 4)]),
        ("sizes: {m: 2, k: 4}, operand: [0]", [(4, 3, 2, 4)]),
    ],
)
def test_layouts_of_a_ragged_matmul(options, shapes):
    module = after(matmul(7, 8, 11), MATMUL, f"pack: {{target: op, {options}}}")
    assert packed_shapes(module) == shapes
    assert not is_masked(module)


def test_one_operand_is_packed_and_the_others_only_reshaped():
    module = after(matmul(4, 8, 3), MATMUL, "pack: {target: op, sizes: {n: 4}, operand: 1}")
    assert names(module) == "pack expand_shape generic collapse_shape"


def test_dynamic_sizes():
    module = after(matmul("%m", "%n", "%k"), MATMUL, "pack: {target: op, sizes: [2, 3, 4]}")
    assert packed_shapes(module) == [(None, None, 2, 4), (None, None, 3, 4), (None, None, 2, 3)]


def test_handle_and_dim_names_follow():
    steps = "pack: {target: op, sizes: {m: 2, n: 4}}", "tile: {target: op, sizes: {k: 1, n_inner: 2}}"
    (tiled,) = ops_named(after(matmul(6, 8, 5), MATMUL, *steps), "linalg.generic")
    assert tiled.loop_shape == (3, 2, 1, 2, 2)


def test_index_counts_elements_not_tiles():
    module = after((TRAPS / "pack_index" / "before.mlir").read_text(), GENERIC, "pack: {target: op, sizes: [3]}")
    assert names(module) == "pack generic unpack"


@pytest.mark.parametrize("step", ["pack: {target: op, sizes: [2, 4]}", "pad: {target: op, multiple_of: [2, 4]}"])
class TestPaddingValues:
    """P3: padding on a reduced dim must leave the accumulator as it is."""

    @pytest.mark.parametrize(
        ("body", "element", "value"),
        [
            ("%r = arith.maximumf %x, %acc : T", "f32", -math.inf),
            ("%r = arith.mulf %acc, %x : T", "f32", 1),
            ("%r = arith.subf %acc, %x : T", "f32", 0),
            ("%e = math.exp %x : T; %r = arith.addf %e, %acc fastmath<nsz> : T", "f32", -math.inf),
            ("%r = arith.minsi %x, %acc : T", "i8", 127),
            ("%r = arith.andi %x, %acc : T", "i32", -1),
        ],
    )
    def test_value_is_worked_out(self, step, body, element, value):
        module = after(row_reduction(body, element), GENERIC, step)
        first = (module.find(Pack) or module.find(Pad))[0]
        assert uniform_constant(first.padding if isinstance(first, Pack) else first.uniform_value).value == value
        assert not is_masked(module)

    def test_divisor_is_padded_with_one(self, step):
        p = Program("i32")
        one = p.generic(
            "ij->ij", "%c = arith.constant 1 : T; %r = arith.ori %x, %c : T", p.argument(3, 5), p.empty(3, 5)
        )
        text = p.text(p.generic("ij,ij->ij", "%r = arith.divui %x, %y : T", p.argument(3, 5), one, p.empty(3, 5)))
        assert not is_masked(after(text, "match: {op: linalg.generic, index: 1, as: op}", step))

    @pytest.mark.parametrize(
        "body",
        [
            "%c = arith.constant 2.5 : T; %d = arith.subf %x, %c : T; %r = arith.addf %d, %acc : T",
            "%r = arith.maximumf %x, %acc fastmath<ninf> : T",
            "%r = arith.subf %x, %acc : T",
        ],
    )
    def test_body_is_masked_where_no_value_will_do(self, step, body):
        assert is_masked(after(row_reduction(body), GENERIC, step))

    def test_zero_times_a_real_element_is_not_taken_for_zero(self, step):
        p = Program()
        body = "%t = arith.mulf %x, %y : T; %r = arith.addf %t, %acc : T"
        assert is_masked(
            after(p.text(p.generic("ik,i->i", body, p.argument(3, 5), p.argument(3), p.argument(3))), GENERIC, step)
        )

    def test_look_up_stays_inside_its_table(self, step):
        p = Program()
        table = p.argument(5)
        body = f"%j = linalg.index 1 : index; %r = tensor.extract {table.name}[%j] : {table.type}"
        assert is_masked(after(p.text(p.generic("ij->ij", body, p.argument(3, 5), p.empty(3, 5))), GENERIC, step))

    def test_value_that_changes_the_result_is_refused(self, step):
        text = row_reduction("%r = arith.maximumf %x, %acc : T")
        assert "padding linalg.generic with 0.0, 0.0 would change the result" in refusal(
            recipe(GENERIC, step[:-1] + ", padding: 0}"), text
        )
        assert not is_masked(after(text, GENERIC, step[:-1] + ", padding: [-.inf, auto]}"))


@pytest.mark.parametrize(
    ("spec", "shape", "sizes", "cause"),
    [
        ("[i+k]->i", None, "[2]", "indexes operand 0 as (d0 + d1)"),
        ("ii->i", (4, 4), "[2]", "indexes operand 0 as (d0, d0)"),
        ("ijk->i", (4, 4, 4), "[0, 2]", "not associative"),
        ("ij->i", (4, 4), "[1, 1, 1]", "linalg.generic has 2 loops, but there are 3 sizes"),
    ],
)
def test_refusals(spec, shape, sizes, cause):
    p, body = Program(), "%r = arith.subf %x, %acc : T"
    operands = [p.argument(*shape)] if shape else [p.argument(6), p.argument(3)]
    text = p.text(p.generic(spec if shape else "[i+k],k->i", body, *operands, p.argument(4)))
    assert cause in refusal(recipe(GENERIC, f"pack: {{target: op, sizes: {sizes}}}"), text)


class TestPackTranspose:
    PACK = "pack: {target: op, sizes: [2, 3, 4], unpacks: out}"

    def test_input(self):
        steps = "producer: {target: op, operand: 1, as: b}", "pack_transpose: {target: b, inner_order: [1, 0]}"
        assert (3, 3, 4, 3) in packed_shapes(after(matmul(7, 8, 11), MATMUL, self.PACK, *steps))

    def test_result_and_init_change_together(self):
        step = "pack_transpose: {target: out, outer_order: [1, 0], inner_order: [1, 0]}"
        assert packed_shapes(after(matmul(7, 8, 11), MATMUL, self.PACK, step))[2] == (3, 4, 3, 2)

    def test_order_must_be_a_permutation(self):
        steps = recipe(MATMUL, self.PACK, "pack_transpose: {target: out, inner_order: [0, 0]}")
        assert "not a permutation" in refusal(steps, matmul(4, 4, 4))


class TestPad:
    def test_named_op_keeps_its_name(self):
        module = after(matmul(7, 8, 11), MATMUL, "pad: {target: op, multiple_of: {m: 4, n: 4}, copy_back: copy}")
        assert names(module) == "pad pad matmul extract_slice copy"

    def test_ragged_tiles_become_static(self):
        module = after(matmul(7, 8, 11), MATMUL, "tile: {target: op, sizes: [4, 0, 4]}", "pad: {target: op}")
        assert ops_named(module, "linalg.matmul")[0].loop_shape == (4, 8, 4)

    def test_window_grows_with_its_loops(self):
        p, body = Program(), "%t = arith.mulf %x, %y : T; %r = arith.addf %t, %acc : T"
        text = p.text(p.generic("[2*i+k],k->i", body, p.argument(11), p.argument(3), p.argument(5)))
        module = after(text, GENERIC, "pad: {target: op, sizes: [8, 4]}")
        assert [pad.type.shape for pad in module.find(Pad)] == [(18,), (4,), (8,)]

    def test_nofold_pads_an_operand_that_fits(self):
        (pad,) = after(matmul(4, 4, 4), MATMUL, "pad: {target: op, nofold: 1}").find(Pad)
        assert pad.nofold

    def test_size_below_the_loop_is_refused(self):
        assert "may be longer than 4" in refusal(recipe(MATMUL, "pad: {target: op, sizes: [4]}"), matmul(7, 4, 4))


@pytest.mark.parametrize("step", ["pack: {target: op, sizes: [4]}", "pad: {target: op, multiple_of: [4]}"])
def test_parallel_loop_of_one_trip_that_reduces_gains_no_race(step):
    p = Program()
    text = p.text(p.generic("i->", "%r = arith.addf %x, %acc : T", p.argument(1), p.argument()))
    (op,) = ops_named(after(text.replace("reduction", "parallel"), GENERIC, step), "linalg.generic")
    assert op.iterators[-1] == "reduction"


def test_argmax_keeps_both_results_through_padding():
    text = """
    func.func @f(%a: tensor<3x5xf32>, %best: tensor<3xf32>, %at: tensor<3xi32>) -> (tensor<3xf32>, tensor<3xi32>) {
      %r:2 = linalg.generic {
          indexing_maps = [affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (i)>, affine_map<(i, k) -> (i)>],
          iterator_types = ["parallel", "reduction"]}
          ins(%a : tensor<3x5xf32>) outs(%best, %at : tensor<3xf32>, tensor<3xi32>) {
      ^bb0(%x: f32, %m: f32, %p: i32):
        %k = linalg.index 1 : index
        %n = arith.index_cast %k : index to i32
        %wins = arith.cmpf oge, %x, %m : f32
        %m2 = arith.select %wins, %x, %m : f32
        %p2 = arith.select %wins, %n, %p : i32
        linalg.yield %m2, %p2 : f32, i32
      } -> (tensor<3xf32>, tensor<3xi32>)
      return %r#0, %r#1 : tensor<3xf32>, tensor<3xi32>
    }"""
    module = after(text, GENERIC, "pack: {target: op, sizes: [2, 4]}")
    assert names(module) == "pack pack pack generic unpack unpack"


@needs_mlir
@pytest.mark.parametrize(
    "steps",
    [
        [
            "pack: {target: op, sizes: {m: 2, n: 4}, outer_order: [n, k], unpacks: out}",
            "lower_pack: {target: out, only: unpack}",
        ],
        ["pack: {target: op, sizes: [2, 4, 4]}", "match: {op: linalg.pack, as: packs}", "lower_pack: {target: packs}"],
        ["pad: {target: op, multiple_of: {m: 4, k: 4}, padding: [0.0, 0.0, 0.0], copy_back: copy}"],
    ],
)
def test_exported_script_gives_the_same_shapes_in_mlir(steps, tmp_path):
    def shapes(module):
        ops = td.parse_module(mlir_opt(module, "--canonicalize")).walk()
        return sorted(f"{op.name} {op.result.type}" for op in ops if op.name.startswith("linalg.") and op.results)

    text, script = matmul(7, 8, 11), tmp_path / "script.mlir"
    script.write_text(export_script(td.parse_recipe(recipe(MATMUL, *steps))))
    theirs = mlir_opt(text, f"--transform-preload-library=transform-library-paths={script}", "--transform-interpreter")
    assert shapes(theirs) == shapes(after(text, MATMUL, *steps))


def test_rank_limit():
    p, shape = Program(), [1] * 17
    steps = recipe("match: {op: linalg.copy, as: op}", f"pack: {{target: op, sizes: {shape}}}")
    assert "over 32 dims" in refusal(steps, p.text(p.named("copy", p.argument(*shape), p.empty(*shape))))


def test_a_computed_tile_size_may_be_zero():
    text = """func.func @f(%x: tensor<3xf32>, %other: tensor<?xf32>) -> tensor<3xf32> {
      %c0 = arith.constant 0 : index
      %n = tensor.dim %other, %c0 : tensor<?xf32>
      %r = linalg.negf ins(%x : tensor<3xf32>) outs(%x : tensor<3xf32>) -> tensor<3xf32>
      return %r : tensor<3xf32>
    }"""
    steps = ["match: {op: tensor.dim, as: n}", "match: {op: linalg.negf, as: op}", "pack: {target: op, sizes: [n]}"]
    x = np.array([1, 2, 3], np.float32)
    assert td.run(after(text, *steps), x, x[:0]).tolist() == [-1, -2, -3]
