"""Native code equals the executor on random recipes, and on random programs that alias their tensors."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from native import workloads
from native.agreement import assert_agrees, narrower_targets

import transform_dsl as td

SIZES = st.sampled_from([1, 2, 3, 7, 8, 17, 20])
TILES = st.lists(st.sampled_from([0, 1, 2, 3, 4, 8, 16]), min_size=1, max_size=3)
PAYLOADS = st.one_of(
    st.builds(workloads.dense, SIZES, SIZES, SIZES),
    st.builds(workloads.softmax, SIZES, SIZES),
    st.builds(workloads.layernorm, SIZES, SIZES),
    st.builds(workloads.conv, st.just(1), SIZES, st.just(5), st.just(2), SIZES),
)
STEPS = st.one_of(
    st.builds("tile: {{target: it, sizes: {}, loop: {}".format, TILES, st.sampled_from(["for", "forall"])),
    st.builds("fuse: {{target: it, sizes: {}, loop: {}".format, TILES, st.sampled_from(["for", "forall"])),
    st.builds("fuse: {{target: it, sizes: {}, remainder: peel".format, TILES),
    st.builds("tile_reduction: {{target: it, sizes: [0, {}]".format, SIZES),
    st.builds("pack: {{target: it, sizes: {}".format, TILES),
    st.builds("pad: {{target: it, multiple_of: {}".format, TILES),
    st.builds("unroll: {{target: loop, factor: {}".format, st.integers(2, 3)),
    st.sampled_from(["to_loops: {target: it", "unroll_and_jam: {target: loop, factor: 2"]),
    st.sampled_from(
        [f"{name}: {{optional: true" for name in ("canonicalize", "pack_propagate", "fuse_elementwise", "hoist")]
    ),
)


def recipe_of(steps, vectorizes):
    lines = ["version: 1", "steps:", "- dce: {}"]
    for number, (index, step) in enumerate(steps):
        step = step.replace("target: it", f"target: it{number}").replace("target: loop", f"target: loop{number}")
        lines += [
            f"- match: {{kind: structured, index: {index}, as: it{number}, optional: true}}",
            f"- match: {{op: scf.for, index: {index}, as: loop{number}, optional: true}}",
            f"- {step}{'' if 'optional' in step else ', optional: true'}}}",
        ]
    return td.parse_recipe("\n".join(lines + ["- vectorize: {optional: true}"] * vectorizes))


@settings(max_examples=25)
@given(
    PAYLOADS,
    st.lists(st.tuples(st.integers(-2, 1), STEPS), min_size=1, max_size=4),
    st.booleans(),
    st.integers(1, 3),
    st.sampled_from(narrower_targets()),
)
def test_random_recipes(payload, steps, vectorizes, threads, target):
    module = td.apply(recipe_of(steps, vectorizes), td.parse_module(payload.text), verify="none").module
    assert_agrees(module, threads=threads, target=target, rtol=1e-4)


class AliasingProgram:
    """Slices, updates, loops and branches on 1-D tensors, which take their operands from all that came before."""

    def __init__(self, seed):
        self.random, self.lines, self.count = random.Random(seed), [], 0
        tensors = [("%a", 8), ("%b", 8), ("%c", 4)]
        self.block(tensors, ["%c0", "%c1", "%c2"], 8, depth=0)
        results = [self.pick(tensors) for _ in range(self.random.randint(1, 3))]
        self.text = f"""func.func @f(%a: tensor<8xi32>, %b: tensor<8xi32>, %c: tensor<4xi32>) -> ({self.types(results)}) {{
          {" ".join(f"%c{n} = arith.constant {n} : index" for n in range(4))}
          %pad = arith.constant 9 : i32
          {chr(10).join(self.lines)}
          return {self.names(results)} : {self.types(results)}
        }}"""

    def types(self, tensors):
        return ", ".join(f"tensor<{size}xi32>" for _, size in tensors)

    def names(self, tensors):
        return ", ".join(name for name, _ in tensors)

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def pick(self, tensors, size=None):
        """Mostly a recent one, so that many tensors are dead and may be updated in place."""
        fitting = [tensor for tensor in tensors if size in (None, tensor[1])]
        if not fitting:
            return self.add(tensors, size, f"tensor.splat %pad : tensor<{size}xi32>")
        return fitting[-1 - min(int(self.random.expovariate(0.7)), len(fitting) - 1)]

    def add(self, tensors, size, text):
        tensors.append((self.name(), size))
        self.lines.append(f"{tensors[-1][0]} = {text}")
        return tensors[-1]

    def block(self, tensors, offsets, length, depth):
        kinds = [self.slice, self.insert, self.update, self.update, self.tile, self.tile, self.write, self.empty]
        for _ in range(self.random.randint(1, length)):
            self.random.choice(kinds + [self.loop, self.loop, self.parallel, self.branch] * (depth < 2))(
                tensors, offsets, depth
            )

    def window(self, whole, offsets):
        size = self.random.choice([n for n in (2, 4, 8) if n <= whole[1]])
        return size, f"[{self.random.choice(offsets) if size < whole[1] else 0}] [{size}] [1]"

    def slice(self, tensors, offsets, _, whole=None, window=None):
        whole = whole or self.pick(tensors)
        size, window = window or self.window(whole, offsets)
        self.add(
            tensors, size, f"tensor.extract_slice {whole[0]}{window} : {self.types([whole])} to tensor<{size}xi32>"
        )

    def insert(self, tensors, offsets, _, whole=None, window=None):
        whole = whole or self.pick(tensors)
        size, window = window or self.window(whole, offsets)
        part = self.pick(tensors, size)
        self.add(
            tensors,
            whole[1],
            f"tensor.insert_slice {part[0]} into {whole[0]}{window} : {self.types([part])} into {self.types([whole])}",
        )

    def tile(self, tensors, offsets, depth):
        whole = self.pick(tensors)
        window = self.window(whole, offsets)
        self.slice(tensors, offsets, depth, whole, window)
        self.block(tensors, offsets, 2, depth + 1) if depth < 3 else self.update(tensors, offsets, depth)
        self.insert(tensors, offsets, depth, whole, window)

    def empty(self, tensors, offsets, depth):
        size = self.pick(tensors)[1]
        self.update(tensors, offsets, depth, self.add([], size, f"tensor.empty() : tensor<{size}xi32>"))

    def update(self, tensors, _, __, empty=None):
        dest = empty or self.pick(tensors)
        source, type = self.pick(tensors, dest[1]), self.types([dest])
        read = self.random.choice(["i", "i", f"{dest[1] - 1} - i"])
        self.add(tensors, dest[1], f"""linalg.generic {{iterator_types = ["parallel"],
            indexing_maps = [affine_map<(i) -> ({read})>, affine_map<(i) -> (i)>]}} ins({source[0]} : {type}) outs({dest[0]} : {type}) {{
          ^bb0(%x: i32, %old: i32):
            %y = arith.muli %x, %pad : i32
            %z = arith.addi %y, {"%pad" if empty else self.random.choice(["%old", "%pad"])} : i32
            linalg.yield %z : i32
          }} -> {type}""")  # fmt: skip

    def write(self, tensors, offsets, _):
        source, dest, vector = self.pick(tensors), self.pick(tensors), self.name()
        self.lines.append(
            f"{vector} = vector.transfer_read {source[0]}[%c1], %pad : {self.types([source])}, vector<4xi32>"
        )
        at = self.random.choice(offsets[:2])
        self.add(
            tensors, dest[1], f"vector.transfer_write {vector}, {dest[0]}[{at}] : vector<4xi32>, {self.types([dest])}"
        )

    def region(self, tensors, offsets, depth, like):
        self.block(tensors, offsets, 4, depth + 1)
        yielded = [self.pick(tensors, size) for _, size in like]
        self.lines.append(f"scf.yield {self.names(yielded)} : {self.types(yielded)} }}")

    def loop(self, tensors, offsets, depth):
        inits = [self.pick(tensors) for _ in range(self.random.randint(1, 2))]
        index, carried, results = self.name(), *([(self.name(), size) for _, size in inits] for _ in range(2))
        arguments = ", ".join(f"{argument} = {init}" for (argument, _), (init, _) in zip(carried, inits))
        stop = self.random.choice(["%c3", "%c3", *offsets])
        self.lines.append(
            f"{self.names(results)} = scf.for {index} = %c0 to {stop} step %c1 iter_args({arguments}) -> ({self.types(inits)}) {{"
        )
        self.region(tensors + carried, [*offsets, index], depth, inits)
        tensors += results

    def branch(self, tensors, offsets, depth):
        condition, result = self.name(), (self.name(), self.pick(tensors)[1])
        self.lines.append(f"{condition} = arith.cmpi eq, {offsets[-1]}, {self.random.choice(offsets)} : index")
        self.lines.append(f"{result[0]} = scf.if {condition} -> {self.types([result])} {{")
        self.region(list(tensors), offsets, depth, [result])
        self.lines.append("else {")
        self.region(list(tensors), offsets, depth, [result])
        tensors.append(result)

    def parallel(self, tensors, offsets, depth):
        init, index, shared, inner = self.pick(tensors), self.name(), self.name(), list(tensors)
        self.add(
            tensors,
            init[1],
            f"scf.forall ({index}) = (0) to ({init[1]}) step (2) shared_outs({shared} = {init[0]}) -> ({self.types([init])}) {{",
        )
        self.slice(inner, offsets, depth, (shared, init[1]), (2, f"[{index}] [2] [1]"))
        self.block(inner, offsets, 3, depth + 1)
        write = f"{self.pick(inner, 2)[0]} into {shared}[{index}] [2] [1] : tensor<2xi32> into {self.types([init])}"
        self.lines.append(f"scf.forall.in_parallel {{ tensor.parallel_insert_slice {write} }} }}")


@pytest.mark.parametrize("seed", range(40))
def test_programs_that_alias(seed):
    inputs = np.split(np.arange(100, 120, dtype="i4"), [8, 16])
    assert_agrees(AliasingProgram(seed).text, *inputs, threads=1 + seed % 2)
