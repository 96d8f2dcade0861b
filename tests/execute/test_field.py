"""The arithmetic of fingerprints, against Python's integers."""

import numpy as np
import pytest

from transform_dsl.execute.domains.field import CODE, LARGEST_FACTOR, Field, in_blocks
from transform_dsl.execute.domains.fingerprints import Fingerprints, Laws
from transform_dsl.execute.domains.operations import Operation
from transform_dsl.execute.dtypes import dtype_of
from transform_dsl.ir import F32, I32

FIELD = Field("test")
PRIME = FIELD.prime


def exact(codes):
    return codes.astype(object)


def test_each_seed_has_its_own_prime():
    primes = {Field(str(seed)).prime for seed in range(5)}
    assert len(primes) == 5
    assert all(2**62 - 2**32 < prime < 2**62 and pow(3, prime - 1, prime) == 1 for prime in primes)


@pytest.mark.parametrize(
    "codes", [FIELD.random("a", (3, 5000)), np.full((3, 5000), PRIME - 1, CODE)], ids=["random", "largest"]
)
def test_linear_arithmetic_is_exact(codes):
    assert (exact(FIELD.add(codes, codes[::-1])) == (exact(codes) + exact(codes[::-1])) % PRIME).all()
    assert (exact(FIELD.sum(codes, (1,))) == exact(codes).sum(1, keepdims=True) % PRIME).all()
    for factor in (0, -3, LARGEST_FACTOR - 1, 1 - LARGEST_FACTOR):
        assert (exact(FIELD.scaled(codes, factor)) == exact(codes) * factor % PRIME).all()


def test_a_permutation_has_its_inverse():
    codes = FIELD.random("a", (1000,))
    permuted = FIELD.permuted("p", codes)
    assert (permuted != codes).all() and (FIELD.permuted("p", permuted, backwards=True) == codes).all()


@pytest.mark.parametrize("length", [1, 5, 2048, 2049, 20_001])
@pytest.mark.parametrize("repeats", [False, True])
def test_a_contraction_is_the_sum_of_its_products(length, repeats):
    a, b = FIELD.random("a", (3, 1, length)), FIELD.random("b", (1, 2, length))
    if repeats:  # no product cancels another, so the sum grows as fast as it can
        a = b = np.broadcast_to(a[:2, :, :1], (2, 2, length))
    products = exact(FIELD.product("m", a, b, keeps_zero=False))
    assert (
        exact(FIELD.sum_of_products("m", a, b, (2,), keeps_zero=False)) == products.sum(2, keepdims=True) % PRIME
    ).all()


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (FIELD.random("a", (700, 1, 2)), FIELD.random("b", (1, 300, 2))),
        (FIELD.random("a", (1, 1, 9001)), FIELD.random("b", (9001, 31, 1)).T),
        (FIELD.random("a", (3, 200, 301)), FIELD.random("b", (3, 1, 301))),
        (FIELD.random("a", (3, 200, 301)),) * 2,
        (np.lib.stride_tricks.sliding_window_view(FIELD.random("a", (2, 70_003)), 3, 1), FIELD.random("b", (1, 1, 3))),
    ],
    ids=["wide", "deep", "batched", "squares", "windows"],
)
def test_sums_in_pieces_give_what_one_call_gives(a, b):
    products = FIELD.product("m", a, b, keeps_zero=False)
    expected = exact(products).sum(2, keepdims=True) % PRIME
    assert (exact(FIELD.sum_of_products("m", a, b, (2,), keeps_zero=False)) == expected).all()
    assert (exact(FIELD.sum(products, (2,))) == expected).all()
    assert (FIELD.sum(a, (2,), of=lambda x: x >> 1) == FIELD.sum(a >> 1, (2,))).all()


def test_no_hash_keeps_a_relation_among_sums():
    x, y, z, w = FIELD.random("a", (4, 1 << 18))
    pairings = [(FIELD.add(x, y), FIELD.add(z, w)), (FIELD.add(x, w), FIELD.add(z, y))]
    for function in (FIELD.hashed, FIELD.permuted, lambda label, codes: FIELD.product(label, codes, x, False)):
        first, second = (FIELD.add(function("f", a), function("f", b)) for a, b in pairings)
        assert not (first == second).any()


def test_blocks_give_what_one_call_gives():
    a, b = FIELD.random("a", (7, 300, 50)).transpose(2, 0, 1), FIELD.random("b", (7, 1))
    assert (in_blocks(FIELD.add, a, b) == FIELD.add(a, b)).all()


def test_the_sum_of_a_lone_code_is_that_code():
    assert Field("seed").sum(np.asarray(5, np.uint64), ()) == 5


@pytest.mark.parametrize("element", [F32, I32], ids=str)
@pytest.mark.parametrize("holds_data", [True, False])
@np.errstate(invalid="ignore")
def test_constants_fold_in_a_contraction_as_they_do_in_its_products(element, holds_data):
    add, dtype = Operation.on("addf" if element.is_float else "addi", element), dtype_of(element)
    domain = Fingerprints(Laws(frozenset([add]), frozenset(), True, folds_lanes=True), "0")
    rng = np.random.default_rng(0)
    numbers = np.array([0, 0, 0, 0, 0, 0, 1, 3, -7, *[-0.0, np.inf, np.nan] * element.is_float], dtype)

    def mixed(name, shape):
        return np.where(
            rng.random(shape) < 0.3, domain.encoded(rng.choice(numbers, shape)), domain.field.random(name, shape)
        )

    a = mixed("a", (3, 20, 1, 4))
    b = mixed("b", (3, 1, 30, 4)) if holds_data else rng.choice(numbers, (3, 1, 30, 4))
    products = domain.compute(add.multiplication, [a, b]).values
    np.testing.assert_array_equal(domain.contract(add, a, b, (3,)).values, domain.reduce(add, products, (3,)).values)
