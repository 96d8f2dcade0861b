"""Requests that MLIR accepts, often with a wrong result. Each ends right, or is refused by the step's own check."""

import pytest
from support import TRAPS, assert_same_meaning

import transform_dsl as td
from transform_dsl.errors import Refused


def apply(name):
    before = td.load_module(TRAPS / name / "before.mlir")
    return before, td.apply(td.load_recipe(TRAPS / name / "script.mlir"), before, verify="none").module


@pytest.mark.parametrize(
    "name",
    [
        "tile_forall_init_is_slice",
        "tile_index_offset",
        "tile_reduction_index",
        "split_reduction_init",
        "fuse_fill_into_reduction_loop",
        "fuse_producer_as_input_and_init",
        "fuse_producer_untiled_mod_dim",
        "peel_front_upper_bound_use",
    ],
)
def test_right(name):
    before, after = apply(name)
    assert str(after) != str(before)
    assert_same_meaning(before, after)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("tile_forall_reduction_dim", "all write one tile"),
        ("tile_floordiv_map", "floordiv 3"),
        ("tile_reversed_map", "not a shifted slice"),
        ("tile_softmax_axis", "would sum to 1"),
        ("split_reduction_not_associative", "associative"),
        ("fuse_consumer_into_reduction_loop", "partial sums"),
        ("fuse_consumer_pack_misaligned", "whole inner tiles"),
        ("fuse_sibling_dependent", "uses a result of the other"),
    ],
)
def test_refused(name, reason):
    with pytest.raises(Refused, match=reason):
        apply(name)
