import random

import numpy as np
import pytest
from support import only_function, ops_named
from support.links import check

import transform_dsl as td
from transform_dsl.analysis import bounds
from transform_dsl.analysis.symbolic import extents
from transform_dsl.dialects.arith import Arith, constant
from transform_dsl.ir import F32, Block
from transform_dsl.rewrite import EDITED, Declined, Listener, Outcome, Patterns, Rewriter, apply_patterns
from transform_dsl.transforms.canonicalize import canonicalize
from transform_dsl.transforms.tiling.peel import peel_last
from transform_dsl.transforms.tiling.tile import tile
from transform_dsl.transforms.unroll.unroll import unroll
from transform_dsl.transforms.vectorize.vectorize import vectorize

CHAIN = """func.func @f(%x: f32) -> f32 {
  %a = arith.negf %x : f32
  %b = arith.negf %a : f32
  %c = arith.negf %b : f32
  return %c : f32
}"""


def test_order_follows_the_block_wherever_ops_are_put():
    block, rng = Block(), random.Random(0)
    ops = [Rewriter().at_end(block).add(constant(0))]
    for _ in range(2000):
        anchor = rng.choice([ops[0], ops[-1], rng.choice(ops)])
        ops.append(rng.choice([Rewriter().before, Rewriter().after])(anchor).add(constant(0)))
    orders = [op.order for op in block]
    assert orders == sorted(set(orders))
    assert len(orders) == len(ops)


def test_the_driver_reaches_a_fixed_point_and_tells_the_listener():
    def double_negation(op: Arith, rw: Rewriter) -> Outcome:
        inner = op.inputs[0].producer
        return inner.inputs[0] if inner else Declined("it negates an argument")

    class Erasures(Listener):
        count = 0

        def erasing(self, op):
            self.count += 1

    module, listener = td.parse_module(CHAIN), Erasures()
    applied = apply_patterns(module, Patterns(double_negation), Rewriter(listener))
    (survivor,) = module.find(Arith)
    assert (applied.rewrites, listener.count, applied.declined) == (1, 2, {survivor: "it negates an argument"})


def test_patterns_that_never_settle_are_a_bug_and_not_a_hang():
    def restless(op: Arith, rw: Rewriter) -> Outcome:
        rw.update(op)
        return EDITED

    with pytest.raises(td.Bug, match="do not converge"):
        apply_patterns(td.parse_module(CHAIN), Patterns(restless), Rewriter())


def test_an_op_in_use_cannot_be_erased():
    with pytest.raises(td.Bug, match="in use"):
        Rewriter().erase(td.parse_module(CHAIN).find(Arith)[0])


def tiled_layer():
    module = td.build(lambda a, b: td.elementwise(np.tanh, a @ b), (None, 8), (8, 12))
    (matmul,) = ops_named(module, "linalg.matmul")
    rw = Rewriter()
    return module, tile(matmul, [4, 5, 1], rw), rw


def test_a_transaction_undoes_each_kind_of_edit():
    module, tiled, rw = tiled_layer()
    text, ops = str(module), module.walk()
    with rw.transaction() as attempt:
        peel_last(tiled.loops[1], rw)  # moves, clones, changes fields and types
        vectorize([only_function(module)], rw)  # adds and drops carried values
        canonicalize(module, rw)
        assert ops_named(module, "vector.contract")
        attempt.undo()
    check(module)
    assert (str(module), module.walk()) == (text, ops)
    assert [bounds.upper_bound(size) for size in extents(tiled.op.result)] == [4, 5]


def test_an_error_undoes_only_the_innermost_transaction():
    module, tiled, rw = tiled_layer()
    with rw.transaction():
        unroll(tiled.loops[2], 2, rw)
        text = str(module)
        with pytest.raises(td.Refused), rw.transaction():
            unroll(tiled.loops[1], None, rw)
            unroll(tiled.loops[0], None, rw)
    check(module)
    assert str(module) == text


def test_a_function_holds_one_of_each_constant():
    module, tiled, rw = tiled_layer()
    inside, body = rw.before(tiled.op), only_function(module).body
    assert inside.constant(4) is tiled.loops[0].step
    assert inside.constant(0.0, F32) is not inside.constant(-0.0, F32)
    erased = inside.constant(77)
    rw.erase_dead([erased])
    assert inside.constant(77) is not erased
    assert inside.constant(77).block is inside.poison(F32).block is body
    assert rw.at_start(body).constant(77).owner is body.first
