"""The steps that tidy a whole function."""

from kit.cases import VERIFIED, Theme, share, some
from kit.makers.control import loop
from kit.makers.groups import ARGUMENT, EXACT, RESHAPING
from kit.makers.movement import (
    cast,
    extract,
    overwrite,
)
from kit.steps import LOOP, drawn


@drawn(4)
def canonicalize(c):
    return c.options(0.1, target=[c.pick(LOOP)])


@drawn(0.7)
def cse(c):
    return canonicalize(c)


@drawn(0.5)
def dce(c):
    return canonicalize(c)


@drawn(2)
def licm(c):
    return c.whole_function(LOOP)


THEMES = {
    "clean_ups": Theme(
        [ARGUMENT, some(RESHAPING + [extract, overwrite, cast, loop] * 3, 2, 7)],
        [some("cse dce", 0, 1), some("licm fuse_elementwise", 0, 1), some("canonicalize")],
        EXACT,
        share=share(80, VERIFIED, canonicalize=28, cse=9, fuse_elementwise=6, licm=3, dce=3),
    ),
}
