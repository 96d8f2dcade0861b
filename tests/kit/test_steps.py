"""Random steps keep the meaning of random programs, or are refused and change nothing.

These are a quick share of the cases. `python tests/kit/run.py` runs any number of them.
"""

from typing import NamedTuple

import pytest
from support import HAS_MLIR

import kit
from kit.steps import WEIGHTS
from transform_dsl.recipe.registry import all_steps

QUICK = ("executor", "mlir-opt")
VERIFIED = (*QUICK, "verifier")


class Share(NamedTuple):
    seeds: int
    judges: tuple
    floors: dict  # how many programs each step must change: about half of what it does


SHARES = {
    "anything": Share(70, ("executor", "verifier", "native", "mlir"), dict(fuse=12, vectorize=12, tile=11, canonicalize=8, pack=7, fuse_elementwise=6, pad=6, tile_reduction=5)),
    "tiling": Share(60, QUICK, dict(tile=25, peel=8, insert_to_copy=6, tile_reduction=5, forall_to_for=5, split=4, split_reduction=3)),
    "rewriting": Share(20, QUICK, dict(generalize=5, interchange=4, decompose=3, to_loops=3)),
    "loop_fusion": Share(50, QUICK, dict(fuse=22, tile=18, fuse_producer=9, fuse_consumer=4, peel=3)),
    "siblings": Share(12, QUICK, dict(tile=6, fuse_sibling=3)),
    "elementwise": Share(40, QUICK, dict(fuse_elementwise=20, collapse=6)),
    "reshapes": Share(50, QUICK, dict(fuse_reshapes=13, canonicalize=7, fuse_elementwise=5)),
    "clean_ups": Share(60, QUICK, dict(canonicalize=28, cse=9, fuse_elementwise=6, licm=3, dce=3)),
    "packing": Share(30, VERIFIED, dict(lower_pad=4, pack_transpose=3, pack=9, pad=8, canonicalize=4)),
    "propagation": Share(50, VERIFIED, dict(pack_propagate=9, lower_pack=7, pack=4, fold_packs=3, pack_transpose=2, canonicalize=2, pad=2)),
    "packed_layers": Share(12, VERIFIED, dict(pack=6, pack_propagate=5)),
    "vectors": Share(45, VERIFIED, dict(vectorize=20, tile=17, unroll_vector=7, unroll=5)),
    "layer": Share(8, VERIFIED, dict(vectorize=4, fuse=3, pack=2)),
    "nests": Share(30, VERIFIED, dict(canonicalize=10, unroll=10, hoist=5, unroll_and_jam=4)),
    "aliases": Share(40, ("native",), {}),
    "models": Share(10, ("executor", "native"), dict(fuse=4, vectorize=2, tile=2)),
}  # fmt: skip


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
    assert {step for share in SHARES.values() for step, floor in share.floors.items() if floor} == editing
    assert all(SHARES[name].floors for name, theme in kit.THEMES.items() if theme.steps)
