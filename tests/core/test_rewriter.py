import random

import pytest

import transform_dsl as td
from transform_dsl.dialects.arith import Arith, constant
from transform_dsl.ir import Block
from transform_dsl.rewrite import EDITED, Declined, Listener, Patterns, Rewriter, apply_patterns, pattern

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
    @pattern(Arith)
    def double_negation(op, rw):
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
    @pattern(Arith)
    def restless(op, rw):
        rw.update(op)
        return EDITED

    with pytest.raises(td.Bug, match="do not converge"):
        apply_patterns(td.parse_module(CHAIN), Patterns(restless), Rewriter())


def test_an_op_in_use_cannot_be_erased():
    with pytest.raises(td.Bug, match="in use"):
        Rewriter().erase(td.parse_module(CHAIN).find(Arith)[0])
