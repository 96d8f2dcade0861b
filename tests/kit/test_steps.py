"""Random steps provably keep the meaning of random programs, or are refused and change nothing.

These are a quick share of the cases. `python tests/kit/run.py` runs any number of them.
"""

import pytest
from support import HAS_MLIR

import kit
from kit.steps import WEIGHTS
from transform_dsl.recipe.registry import all_steps

VERIFIED = ("verifier", "mlir-opt")
ALL = ("executor", "verifier", "native", "mlir")


def share(seeds, judges, **floors):
    """A floor is how many programs the step must change: about half of those that it does."""
    return seeds, judges, floors


SHARES = {
    "anything": share(70, ALL, fuse=12, vectorize=12, tile=11, canonicalize=8, pack=7),
    "tiling": share(
        60, VERIFIED, tile=25, peel=8, insert_to_copy=6, tile_reduction=5, forall_to_for=5, split=4, split_reduction=3
    ),
    "rewriting": share(20, VERIFIED, generalize=5, interchange=4, decompose=3, to_loops=3),
    "loop_fusion": share(50, VERIFIED, fuse=22, tile=18, fuse_producer=9, fuse_consumer=4, peel=3),
    "siblings": share(12, VERIFIED, tile=6, fuse_sibling=3),
    "elementwise": share(40, VERIFIED, fuse_elementwise=20, collapse=6),
    "reshapes": share(80, VERIFIED, fuse_reshapes=13, canonicalize=7, fuse_elementwise=5),
    "clean_ups": share(80, VERIFIED, canonicalize=28, cse=9, fuse_elementwise=6, licm=3, dce=3),
    "packing": share(30, VERIFIED, lower_pad=4, pack_transpose=3, pack=9, pad=8, canonicalize=4),
    "propagation": share(70, VERIFIED, pack_propagate=9, lower_pack=7, pack=4, fold_packs=3),
    "packed_layers": share(12, VERIFIED, pack=6, pack_propagate=5),
    "vectors": share(45, VERIFIED, vectorize=20, tile=17, unroll_vector=7, unroll=5),
    "layer": share(8, VERIFIED, vectorize=4, fuse=3, pack=2),
    "nests": share(30, VERIFIED, canonicalize=10, unroll=10, hoist=5, unroll_and_jam=4),
    "aliases": share(40, ("native",)),
    "models": share(10, ("executor", "native"), fuse=4, vectorize=2, tile=2),
}


@pytest.mark.parametrize("theme", kit.THEMES)
def test_the_judges_agree_with_the_original(theme):
    seeds, judges, floors = SHARES[theme]
    cases = kit.judged(kit.THEMES[theme], range(seeds), judges)
    cases.assert_sound(**floors)
    for judge in judges:
        if HAS_MLIR or "mlir" not in judge:
            assert cases.counts[f"{judge}: agreed"] > 0.8 * len(cases.scheduled) > 0


def test_every_editing_step_is_drawn_and_has_a_floor():
    editing = {step.name for step in all_steps() if step.group not in ("Select", "Control")}
    assert set(WEIGHTS) == editing
    assert {step for *_, floors in SHARES.values() for step, floor in floors.items() if floor} == editing
    assert all(SHARES[name][-1] for name, theme in kit.THEMES.items() if theme.steps)
