"""Random layout steps on random programs keep the meaning, or are refused and leave the program as it was."""

import contextlib

from hypothesis import given, settings
from hypothesis import strategies as st
from layout.programs import random_graph, random_layers, random_op
from support import ops_named

import transform_dsl as td
from transform_dsl.dialects.builtin import Module
from transform_dsl.dialects.linalg import GENERIC, Structured
from transform_dsl.dialects.packing import Pack, Relayout
from transform_dsl.dialects.tensor import Pad
from transform_dsl.errors import Refused
from transform_dsl.ir.checker import check
from transform_dsl.rewrite import Rewriter, apply_patterns
from transform_dsl.transforms.layout.canonical import PACK_CANONICAL
from transform_dsl.transforms.layout.fold import fold_packs
from transform_dsl.transforms.layout.lower import lower_pack, lower_pad, lower_unpack
from transform_dsl.transforms.layout.pack import pack
from transform_dsl.transforms.layout.pad import pad, padded_extents
from transform_dsl.transforms.layout.propagate import movable_at, propagate
from transform_dsl.transforms.layout.transpose import pack_transpose


def shuffled(rng, count):
    return rng.sample(range(count), count)


def pack_one(rng, module, op):
    sizes = [rng.choice([0, 1, 2, 3, 4]) for _ in range(op.loop_count)]
    orders = [shuffled(rng, op.loop_count) if rng.random() < 0.3 else () for _ in range(2)]
    operands = [rng.randrange(len(op.operands))] if rng.random() < 0.2 else []
    pack(op, sizes, Rewriter(), operands, *orders, padding=random_values(rng, op))


def pad_one(rng, module, op):
    grown = padded_extents(op, [rng.choice([0, 1, 3, 4]) for _ in range(op.loop_count)])
    pad(op, grown, Rewriter(), random_values(rng, op), copy_back=rng.choice(["none", "copy", "materialize"]))


def random_values(rng, op):
    return [rng.choice([0, 1, None]) for _ in op.operands] if rng.random() < 0.3 else []


def transpose_one(rng, module, op):
    pack_transpose(op, shuffled(rng, len(op.outer_order)), shuffled(rng, len(op.tiles)), Rewriter())


def lower_one(rng, module, op):
    if isinstance(op, Pad):
        lower_pad(op, Rewriter())
    else:
        (lower_pack if isinstance(op, Pack) else lower_unpack)(op, Rewriter(), rng.random() < 0.8)


def propagate_all(rng, module, op):
    targets = movable_at(module if rng.random() < 0.8 else op)
    propagate(module, Rewriter(), targets, rng.choice(["both", "both", "up", "down"]))


STEPS = [
    (pack_one, Structured),
    (pad_one, Structured),
    (transpose_one, Relayout),
    (lower_one, Relayout | Pad),
    *[(propagate_all, Relayout)] * 4,
    (lambda rng, module, op: fold_packs(module, Rewriter()), Relayout),
    (lambda rng, module, op: apply_patterns(module, PACK_CANONICAL, Rewriter()), Relayout),
]


def edited(rng, text, steps):
    before = td.parse_module(text)
    after = before.clone()
    for step, kind in steps:
        if targets := [op for op in after.walk() if isinstance(op, kind)]:
            unchanged = str(after)
            with contextlib.suppress(Refused):
                step(rng, after, rng.choice([op for op in targets if op.name == GENERIC] or targets))
                unchanged = None
            assert unchanged in (None, str(after))
            check(after)
    return before, after


def op_case(rng):
    return edited(rng, random_op(rng), [rng.choice(STEPS[:2]), *rng.choices(STEPS, k=rng.randint(0, 2))])


def graph_case(rng):
    return edited(rng, random_graph(rng), rng.choices(STEPS, k=rng.randint(1, 3)))


def layers_case(rng):
    def pack_layers(rng, module, op):
        sizes = [rng.choice([0, 2, 3]), rng.choice([2, 3, 4])]
        for layer in ops_named(module, "linalg.matmul"):
            depth, order = rng.choice([0, sizes[1], 2]), rng.choice([(), (1, 2)])
            pack(layer, [*sizes, depth], Rewriter(), outer_order=order)

    return edited(rng, random_layers(rng), [(pack_layers, Structured), (propagate_all, Module), rng.choice(STEPS)])


@settings(max_examples=3 * settings().max_examples)
@given(st.sampled_from([op_case, graph_case, graph_case, layers_case]), st.randoms(use_true_random=True))
def test_layout_steps_keep_the_meaning(case, rng):
    before, after = case(rng)
    verdict = td.verify(before, td.parse_module(str(after)))
    assert verdict.status == "equal", f"{verdict}\n{before}\n{after}"
