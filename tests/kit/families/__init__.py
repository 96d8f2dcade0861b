"""A family is one file, which the kit finds by itself: some steps, and the themes that try them.

    @drawn(4)  # the step's weight among those that a draw lists
    def lower_pad(c):  # named as the step; `c` is a `Chooser`
        return {"target": c.pick(PAD)}

    THEMES = {"pads": Theme([ARGUMENT, some([pad])], [some("lower_pad")], share=share(20, VERIFIED, lower_pad=8))}

Makers that only one family needs live in its file too.
"""

import importlib
import pkgutil

from kit.cases import ALL, Theme, share, some
from kit.makers.groups import COMPUTING, MOVING, START
from kit.steps import DRAWN


def all_themes():
    """Those of every family by name, and "anything", which draws the steps of all families."""
    families = [importlib.import_module(f"{__name__}.{file.name}") for file in pkgutil.iter_modules(__path__)]
    anything = Theme(
        [START, some(COMPUTING + MOVING, 0, 2), some(COMPUTING), some(COMPUTING + MOVING, 0, 2)],
        [some(sorted(name for name, step in DRAWN.items() if step.anywhere), 1, 6)],
        share=share(70, (*ALL, "bufferized"), fuse=8, vectorize=8, tile=8, canonicalize=5, pack=4),
    )
    themes = [("anything", anything), *(entry for family in families for entry in family.THEMES.items())]
    assert len(dict(themes)) == len(themes), "two themes have one name"
    return {name: theme._replace(name=name) for name, theme in themes}
