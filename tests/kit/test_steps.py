"""Random steps provably keep the meaning of random programs, or are refused and change nothing.

These are a quick share of the cases. `python tests/kit/run.py` runs any number of them.
"""

import pytest
from support import HAS_MLIR

import kit
from kit.steps import DRAWN
from transform_dsl.recipe.registry import all_steps


@pytest.mark.parametrize("theme", kit.THEMES)
def test_the_judges_agree_with_the_original(theme):
    seeds, judges, floors = kit.THEMES[theme].share
    cases = kit.judged(kit.THEMES[theme], range(seeds), judges)
    cases.assert_sound(**floors)
    for judge in judges:
        if HAS_MLIR or judge in ("executor", "verifier", "native"):
            assert cases.counts[f"{judge}: agreed"] > 0.8 * len(cases.scheduled) > 0


def test_every_editing_step_is_drawn_and_has_a_floor():
    editing = {step.name for step in all_steps() if step.group not in ("Select", "Control")}
    assert set(DRAWN) == editing
    assert {step for theme in kit.THEMES.values() for step, floor in theme.share.floors.items() if floor} == editing
    assert all(theme.share.floors for theme in kit.THEMES.values() if theme.steps)
