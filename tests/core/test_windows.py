"""Each method of `Window` against the sets of indices that the windows stand for."""

import itertools
import random
from collections import Counter

from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import Term
from transform_dsl.analysis.windows import Span, Window
from transform_dsl.ir import Block, Const
from transform_dsl.rewrite import Rewriter
from transform_dsl.transforms.common.loops import emit_for

TRIPS = range(0, 6, 2)


def random_window(rng, i, rank):
    def span():
        offset = rng.choice([0, 0, 1, -1]) * i + rng.randrange(5)
        size = rng.choice([Const(rng.randrange(4)), Const(rng.randrange(12)), bounds.minimum(3, 5 - i)])
        return Span(offset, size, rng.choice([*map(Const, (1, 1, 1, 1, 2, 4, 0, -1)), i]))

    return Window(span() for _ in range(rank))


def indices(window, at):
    """For each dim, the indices in order, in the iteration `at`."""
    numbers = [[part.substitute(lambda _: Const(at)).value for part in span] for span in window]
    return [[offset + k * stride for k in range(size)] for offset, size, stride in numbers]


def elements(window, at):
    return set(itertools.product(*indices(window, at)))


def test_what_is_proved_of_windows_holds_in_every_iteration():
    rng, proved = random.Random(0), Counter()
    i = Term(emit_for(Rewriter().at_end(Block()), TRIPS.start, TRIPS.stop, TRIPS.step, []).induction)
    for _ in range(1500):
        rank = rng.choice([1, 1, 2])
        a, b, shape = random_window(rng, i, rank), random_window(rng, i, rank), rng.choices(range(12), k=rank)
        b = rng.choice([b, a.compose(b)])  # such a one is often covered
        claims = {"covers": a.covers(b), "apart": a.is_disjoint(b), "inside": a.is_inside(shape), "equal": a.equals(b)}
        proved.update(name for name, claim in claims.items() if claim)
        for at in TRIPS:
            first, second = elements(a, at), elements(b, at)
            assert not claims["covers"] or first >= second
            assert not claims["apart"] or not first & second
            assert not claims["inside"] or first <= set(itertools.product(*map(range, shape)))
            assert not claims["equal"] or first == second
    assert min(proved["covers"], proved["apart"], proved["inside"]) > 30
    assert proved["equal"]


def test_a_composed_window_picks_what_two_slices_in_a_row_pick():
    rng, compared = random.Random(1), 0
    i = Term(emit_for(Rewriter().at_end(Block()), TRIPS.start, TRIPS.stop, TRIPS.step, []).induction)
    for _ in range(500):
        outer, inner, kept = random_window(rng, i, 2), random_window(rng, i, 1), rng.randrange(2)
        for at in TRIPS:
            expected, (picked,) = indices(outer, at), indices(inner, at)
            if all(0 <= index < len(expected[kept]) for index in picked):
                expected[kept] = [expected[kept][index] for index in picked]
                assert indices(outer.compose(inner, [kept]), at) == expected
                compared += bool(picked)
    assert compared > 100
