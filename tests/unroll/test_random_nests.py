"""Random loop nests over one tensor are jammed and hoisted rightly, or left alone."""

import contextlib
import random

import pytest
from support import transformed

from transform_dsl.dialects.scf import For
from transform_dsl.errors import Refused
from transform_dsl.transforms.canonicalize import canonicalize
from transform_dsl.transforms.unroll.hoist import hoist
from transform_dsl.transforms.unroll.jam import unroll_and_jam
from transform_dsl.transforms.unroll.unroll import unroll

GRID = "tensor<16x16xi32>"


def random_update(rng, name, state, inductions, habit):
    """Lines that read a window of `state`, and write a function of it to a window, giving `%name`."""

    def place(label):
        choices = ["0", "1", "3", *inductions, *(f"{d} + 1" for d in inductions), *(f"{d} * 2" for d in inductions)]
        indices = [usual if usual in choices and rng.random() < 0.85 else rng.choice(choices) for usual in habit]
        arguments = ", ".join(f"%{d}" for d in inductions)
        lines = [
            f"%{label}{dim} = affine.apply affine_map<({', '.join(inductions)}) -> ({index})>({arguments})"
            for dim, index in enumerate(indices)
        ]
        return "\n".join(lines), f"[%{label}0, %{label}1]"

    (before, source), (after, dest), width = place(f"{name}r"), place(f"{name}w"), rng.choice([1, 2])
    vector, tile = f"vector<{width}xi32>", f"tensor<1x{width}xi32>"
    mask = rng.choice(["", f", %{name}m"])
    read, type, write = rng.choice([
        (f"tensor.extract {state}{source} : {GRID}", "i32", f"tensor.insert %{name}y into {state}{dest} : {GRID}"),
        (f"vector.transfer_read {state}{source}, %pad{mask} : {GRID}, {vector}", vector, f"vector.transfer_write %{name}y, {state}{dest}{mask} : {vector}, {GRID}"),
        (f"tensor.extract_slice {state}{source} [1, {width}] [1, 1] : {GRID} to {tile}", tile, f"tensor.insert_slice %{name}y into {state}{dest} [1, {width}] [1, 1] : {tile} into {GRID}"),
    ])  # fmt: skip
    return f"""{before}\n{after}
      %{name}n = affine.min affine_map<(d) -> (d, {width})>(%{rng.choice(inductions)})
      %{name}m = vector.create_mask %{name}n : vector<{width}xi1>
      %{name}x = {read}
      %{name}s = arith.muli %{name}x, %{name}x : {type}
      %{name}y = arith.subi %{name}s, %{name}x : {type}
      %{name} = {write}"""


def random_case(seed):
    rng = random.Random(seed)
    habit = [rng.choice(["0", "i", "j", "i * 2", "j * 2"]) for _ in range(2)]
    first, inner, second = rng.random() < 0.3, rng.random() < 0.4, rng.random() < 0.3
    text = f"""func.func @f(%a: {GRID}, %pad: i32) -> {GRID} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %rows = arith.constant {rng.choice([0, 1, 4, 5])} : index
      %cols = arith.constant {rng.choice([0, 1, 3, 3])} : index
      %r = scf.for %i = %c0 to %rows step %c1 iter_args(%o = %a) -> ({GRID}) {{
        {random_update(rng, "p", "%o", ["i"], habit) if first else ""}
        %q = scf.for %j = %c0 to %cols step %c1 iter_args(%t = {"%p" if first else "%o"}) -> ({GRID}) {{
          {random_update(rng, "u", "%t", ["i", "j"], habit)}
          {random_update(rng, "v", "%u", ["i", "j"], habit) if inner else ""}
          scf.yield {"%v" if inner else "%u"} : {GRID}
        }}
        {random_update(rng, "z", "%q", ["i"], habit) if second else ""}
        scf.yield {"%z" if second else "%q"} : {GRID}
      }}
      return %r : {GRID} }}"""

    def edit(module, rw):
        for action in rng.sample([hoist, unroll_and_jam, unroll, canonicalize], 3):
            with contextlib.suppress(Refused):
                if action in (hoist, canonicalize):
                    action(module, rw)
                elif loops := module.find(For):
                    action(loops[0 if action is unroll_and_jam else -1], rng.choice([2, 3]), rw)

    return text, edit


@pytest.mark.parametrize("seed", range(20))
def test_a_random_nest_keeps_its_meaning(seed):
    transformed(*random_case(seed))
