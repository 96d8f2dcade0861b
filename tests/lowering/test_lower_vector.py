import random
import re

import numpy as np
import pytest
from lowering import vector_programs as programs
from support import applied, ops_named, recipe, refusal

import transform_dsl as td


def lowered(text, fields):
    return applied(recipe(f"lower_vector: {{{fields}}}"), text)


def counts(module, *names):
    return [len(ops_named(module, name)) for name in names]


def with_known_mask(text):
    """A mask that is an argument rules out a proof, so it becomes a constant with every other lane active."""
    if not (found := re.search(r", %mask: (vector<([\dx]+)xi1>)", text)):
        return text
    lanes = np.indices(list(map(int, found[2].split("x")))).sum(0) % 2 == 0
    constant = f"%mask = arith.constant dense<{str(lanes.tolist()).lower()}> : {found[1]}"
    return text.replace(found[0], "").replace("  %r =", f"{constant}\n%r =")


@pytest.mark.parametrize(
    "maker, fields, gone",
    [
        *(
            (programs.contract, f"ops: contract, contraction: {strategy}", "vector.contract")
            for strategy in ("auto", "outer_products", "dot_products", "elementwise")
        ),
        (programs.contract, "", "vector.contract vector.multi_reduction vector.transpose vector.shape_cast"),
        (programs.outerproduct, "", "vector.outerproduct"),
        (programs.multi_reduction, "ops: multi_reduction", "vector.multi_reduction vector.reduction"),
        (programs.multi_reduction, "ops: multi_reduction, reduction: reductions", "vector.multi_reduction"),
        (programs.transpose, "ops: transpose", "vector.transpose vector.shuffle"),
        (programs.transpose, "ops: transpose, transpose: shuffle", "vector.transpose"),
        (programs.shape_cast, "", "vector.shape_cast"),
        (programs.mask, "", "vector.create_mask"),
    ],
)
def test_random_ops_are_lowered_and_proved(maker, fields, gone):
    rng = random.Random(fields)
    for _ in range(6):
        text = with_known_mask(maker(rng))
        result = td.apply(td.parse_recipe(recipe(f"lower_vector: {{{fields}}}")), td.parse_module(text))
        assert result.verdict.basis == "proved", text
        assert not any(counts(result.module, *gone.split())), text


@pytest.mark.parametrize("seed", range(4))
def test_only_scalars_are_still_broadcast(seed):
    module = lowered(programs.broadcast(random.Random(seed)), "")
    assert all(op.source.type.rank == 0 for op in ops_named(module, "vector.broadcast"))


@pytest.mark.parametrize("seed", range(5))
def test_transfers_keep_the_order_of_the_tensor(seed):
    module = lowered(programs.transfer(random.Random(seed)), "ops: transfer")
    (transfer,) = [op for op in module.walk() if op.name.startswith("vector.transfer")]
    assert list(transfer.map.positions) == sorted(transfer.map.positions)


MATMUL = """func.func @f(%a: vector<2x3xf32>, %b: vector<3x4xf32>, %c: vector<2x4xf32>) -> vector<2x4xf32> {
  %r = vector.contract {indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
    affine_map<(m, n, k) -> (m, n)>], iterator_types = ["parallel", "parallel", "reduction"]}
    %a, %b, %c : vector<2x3xf32>, vector<3x4xf32> into vector<2x4xf32>
  return %r : vector<2x4xf32>
}"""


@pytest.mark.parametrize(
    "fields, expected",
    [
        ("ops: contract, contraction: outer_products", [3, 0, 0]),
        ("ops: contract, contraction: dot_products", [0, 8, 0]),
        ("ops: contract", [0, 0, 3]),
        ("ops: [contract, outerproduct], contraction: outer_products", [0, 0, 6]),
        ("ops: transpose", [0, 0, 0]),
    ],
)
def test_strategies(fields, expected):
    assert counts(lowered(MATMUL, fields), "vector.outerproduct", "vector.reduction", "vector.fma") == expected


def test_rows_pass_from_one_outer_product_to_the_next():
    module = lowered(MATMUL, "ops: [contract, outerproduct], contraction: outer_products")
    assert counts(module, "vector.insert") == [2]


def test_a_huge_op_is_refused():
    huge = MATMUL.replace("2x", "512x").replace("x4", "x512")
    assert "262,144 lanes" in refusal(recipe("lower_vector: {}"), huge)
