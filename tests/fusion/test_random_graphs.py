from fusion.graphs import RandomProgram
from hypothesis import given
from hypothesis import strategies as st

SEEDS = st.integers(0, 2**32)
ELEMENTWISE = ["structured"] * 4 + ["named", "transpose"]
RESHAPES = ["structured"] * 3 + ["expand", "collapse"] * 2 + ["named", "transpose", "pad"]
EVERYTHING = RESHAPES + ["slice", "update", "cast", "loop"] * 2


@given(SEEDS, st.sampled_from(["", "multi_use: true,", "avoid_recompute: true,", "generic_only: true,"]))
def test_elementwise_fusion_keeps_results(seed, options):
    RandomProgram(seed, ELEMENTWISE).check(f"[fuse_elementwise: {{{options} optional: true}}]")


@given(SEEDS, st.sampled_from(["expansion", "collapsing"]))
def test_reshape_fusion_keeps_results(seed, by):
    RandomProgram(seed, RESHAPES).check(f"[fuse_reshapes: {{by: {by}, optional: true}}]")


@given(SEEDS, st.sampled_from([[], [0, 1], [1, 0], [1, 2]]))
def test_collapse_keeps_results(seed, dims):
    match = "match: {kind: structured, as: ops, optional: true}"
    RandomProgram(seed, ELEMENTWISE).check(f"[{match}, collapse: {{target: ops, dims: {dims}, optional: true}}]")


@given(SEEDS)
def test_all_fusions_together_keep_results(seed):
    steps = "[fuse_elementwise: {through_reshapes: true, multi_use: true, optional: true}, canonicalize: {}]"
    RandomProgram(seed, EVERYTHING).check(steps)


@given(SEEDS, st.sampled_from(["canonicalize", "canonicalize", "cse", "dce", "licm"]))
def test_clean_ups_keep_results(seed, step):
    RandomProgram(seed, EVERYTHING).check(f"[{step}: {{}}]")
