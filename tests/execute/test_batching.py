"""Batched execution equals execution in turn, on random loop nests: independent, reducing, dependent and racing."""

from itertools import count

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from support import only_function

from transform_dsl.dialects.reading import parse_module
from transform_dsl.execute import Fault, Options, Program

N = 6
TENSOR, TILE, VECTOR = f"tensor<{N}x{N}xi32>", "tensor<?x?xi32>", "vector<2x3xi32>"
COMBINERS = ["addi"] * 6 + ["muli", "maxsi", "minui", "xori", "subi"]
MATMUL_MAPS = "affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>"


class Writer:
    """Writes a function that updates a tensor and a vector. Its offsets mostly tile, and sometimes collide."""

    def __init__(self, random):
        self.random, self.lines, self.names = random, [], count()
        self.loops = []  # induction variable and step
        self.combiner = random.choice(COMBINERS)

    def emit(self, text, results=1):
        name = f"%v{next(self.names)}"
        self.lines.append(f"{name}:{results} = {text}")
        return name if results == 1 else [f"{name}#{i}" for i in range(results)]

    def rarely(self, chance=0.1):
        return self.random.random() < chance

    def constant(self, value):
        return self.emit(f"arith.constant {value} : index")

    def affine(self, op, expression, *inputs):
        dims = ", ".join(f"d{i}" for i in range(len(inputs)))
        return self.emit(f"affine.{op} affine_map<({dims}) -> ({expression})>({', '.join(inputs)})")

    def span(self):
        """An offset and a size along one dim."""
        if not self.loops or self.rarely(0.25):
            offset, size = self.constant(self.random.choice([0, 0, 1, 3])), self.random.choice([1, 2, N])
        else:
            offset, size = self.random.choice(self.loops)
            if self.rarely(0.25):
                shuffles = [
                    f"{N - 1} - d0",
                    "d0 floordiv 2",
                    f"(d0 + 1) mod {N}",
                    f"(d0 * 5) mod {N}",
                    f"(d0 + d1) mod {N}",
                ]
                offset = self.affine("apply", self.random.choice(shuffles), offset, self.random.choice(self.loops)[0])
            if self.rarely(0.15):  # sizes that alternate
                return offset, self.affine("min", f"{size} - d0 mod 2, {N} - d0", offset)
            size += self.rarely()
        return offset, self.affine("min", f"{size}, {N + self.rarely(0.01)} - d0", offset)

    def box(self, rows=None, columns=None):
        (i, height), (j, width) = rows or self.span(), columns or self.span()
        return f"[{i}, {j}] [{height}, {width}] [1, 1]"

    def slice(self, source, box):
        return self.emit(f"tensor.extract_slice {source}{box} : {TENSOR} to {TILE}")

    def combined(self, acc, term, type):
        word = self.random.choice(COMBINERS) if self.rarely() else self.combiner
        first, second = (term, acc) if self.rarely(0.2) else (acc, term)
        return self.emit(f"arith.{word} {first}, {second} : {type}")

    def tile(self, tensor):
        """A new tile, from a matmul-like op on slices, and the box that it belongs in."""
        rows, columns, depth = self.span(), self.span(), self.span()
        a = self.slice(tensor if self.rarely() else "%a", self.box(rows, depth))
        b, box = self.slice("%b", self.box(depth, columns)), self.box(rows, columns)
        acc = self.slice("%b" if self.rarely() else tensor, box)
        result = self.emit(
            f'linalg.generic {{indexing_maps = [{MATMUL_MAPS}], iterator_types = ["parallel", "parallel", "reduction"]}}'
            f" ins({a}, {b} : {TILE}, {TILE}) outs({acc} : {TILE}) {{"
        )
        x, y, z = (f"%e{next(self.names)}" for _ in range(3))
        self.lines.append(f"^bb0({x}: i32, {y}: i32, {z}: i32):")
        term = self.emit(f"arith.muli {x}, {z if self.rarely(0.05) else y} : i32")
        if self.rarely():
            term = self.emit(
                f"arith.index_cast {self.emit(f'linalg.index {self.random.randrange(3)} : index')} : index to i32"
            )
        self.lines += [f"linalg.yield {self.combined(z, term, 'i32')} : i32", f"}} -> {TILE}"]
        return result, box

    def update_slice(self, tensor, vector):
        tile, box = self.tile(tensor)
        return self.emit(f"tensor.insert_slice {tile} into {tensor}{box} : {TILE} into {TENSOR}"), vector

    def transfer(self):
        """The indices, and the mask or the in_bounds attribute, of a transfer; and a mask of its lanes."""
        (i, height), (j, width) = self.span(), self.span()
        mask = self.emit(f"vector.create_mask {height}, {width} : vector<2x3xi1>")
        return f"[{i}, {j}]", "" if self.rarely(0.2) else f", {mask} {{in_bounds = [true, true]}}", mask

    def read(self, source, indices, how):
        return self.emit(
            f"vector.transfer_read {source}{indices}, {self.random.choice(['%zero'] * 4 + ['%poison'])}{how} : {TENSOR}, {VECTOR}"
        )

    def update_vector_in_tensor(self, tensor, vector):
        indices, how, _ = self.transfer()
        term = vector if self.rarely() else self.read("%a", *self.transfer()[:2])
        value = self.combined(self.read(tensor, indices, how), term, VECTOR)
        if self.rarely():
            indices, how, _ = self.transfer()
        return self.emit(f"vector.transfer_write {value}, {tensor}{indices}{how} : {VECTOR}, {TENSOR}"), vector

    def update_element(self, tensor, vector):
        place, other = (f"[{self.span()[0]}, {self.span()[0]}]" for _ in range(2))
        old = self.emit(f"tensor.extract {tensor}{other if self.rarely() else place} : {TENSOR}")
        value = self.combined(old, self.emit(f"tensor.extract %a{other} : {TENSOR}"), "i32")
        return self.emit(f"tensor.insert {value} into {tensor}{place} : {TENSOR}"), vector

    def update_vector(self, tensor, vector):
        indices, how, mask = self.transfer()
        term = self.read(tensor if self.rarely() else "%b", indices, how)
        form = self.random.randrange(4)
        if self.rarely(0.15):  # some lanes or all start afresh
            fresh = self.random.choice([term, "%u"])
            kept = self.emit(f"arith.select {mask}, {vector}, {fresh} : vector<2x3xi1>, {VECTOR}")
            vector = self.random.choice([kept, kept, fresh])
        if form == 0:
            return tensor, self.combined(vector, term, VECTOR)
        if form == 1:
            return tensor, self.emit(
                f"arith.select {mask}, {self.combined(vector, term, VECTOR)}, {vector} : vector<2x3xi1>, {VECTOR}"
            )
        row = self.random.randrange(2)
        acc, piece = (self.emit(f"vector.extract {v}[{row}] : vector<3xi32> from {VECTOR}") for v in (vector, term))
        if form == 2:
            acc = self.combined(acc, piece, "vector<3xi32>")
        else:
            product = self.emit(f"arith.muli {term}, {self.read('%a', *self.transfer()[:2])} : {VECTOR}")
            acc = self.emit(
                f"vector.mask {mask} {{ vector.multi_reduction <add>, {product}, {acc} [0] : {VECTOR} to vector<3xi32> }} : vector<2x3xi1> -> vector<3xi32>"
            )
        return tensor, self.emit(f"vector.insert {acc}, {vector}[{row ^ self.rarely()}] : vector<3xi32> into {VECTOR}")

    def loop(self, tensor, vector):
        step, name = self.random.choice([1, 1, 2, 2, 3, 4]), next(self.names)
        upper = self.random.choice(self.loops)[0] if self.loops and self.rarely() else self.constant(N)
        results = self.emit(
            f"scf.for %i{name} = {self.constant(0)} to {upper} step {self.constant(step)}"
            f" iter_args(%t{name} = {tensor}, %w{name} = {vector}) -> ({TENSOR}, {VECTOR}) {{",
            results=2,
        )
        self.loops.append((f"%i{name}", step))
        self.region(f"%t{name}", f"%w{name}")
        self.loops.pop()
        return results

    def forall(self, tensor, vector):
        steps, name = [self.random.choice([1, 2, 4]) for _ in range(2)], next(self.names)
        result = self.emit(
            f"scf.forall (%i{name}, %j{name}) = (0, 0) to ({N}, {N}) step ({steps[0]}, {steps[1]})"
            f" shared_outs(%t{name} = {tensor}) -> ({TENSOR}) {{"
        )
        own = [(f"%i{name}", steps[0]), (f"%j{name}", steps[1])]
        self.loops += own
        spans = [
            self.span() if self.rarely(0.05) else (i, self.affine("min", f"{step}, {N} - d0", i)) for i, step in own
        ]
        box = self.box(*spans)
        source = self.random.choice([f"%t{name}", tensor, "%a"])
        if self.rarely(0.3):
            source = self.update_element(source, vector)[0]
        tile = self.combined(self.slice(source, box), self.slice("%b", box), TILE)
        self.lines.append(
            f"scf.forall.in_parallel {{ tensor.parallel_insert_slice {tile} into %t{name}{box} : {TILE} into {TENSOR} }} }}"
        )
        del self.loops[-2:]
        return result, vector

    def branch(self, tensor, vector):
        condition = self.emit(f"arith.cmpi slt, {self.span()[0]}, {self.constant(3)} : index")
        results = self.emit(f"scf.if {condition} -> ({TENSOR}, {VECTOR}) {{", results=2)
        self.region(tensor, vector, depth=3)
        self.lines.append(f"else {{ scf.yield {tensor}, {vector} : {TENSOR}, {VECTOR} }}")
        return results

    def statements(self, tensor, vector, depth):
        leaves = [self.update_slice, self.update_vector_in_tensor, self.update_element, self.update_vector]
        choices = (
            leaves
            if depth >= 3
            else leaves + [self.loop] * 6 + [self.forall, self.branch]
            if depth
            else [self.loop] * 5 + [self.forall]
        )
        for _ in range(1 + self.rarely(0.3)):
            older = tensor
            tensor, vector = self.random.choice(choices)(tensor, vector)
            if self.rarely(0.05):  # an old version is still needed
                tile, box = self.tile(older)
                tensor = self.emit(f"tensor.insert_slice {tile} into {tensor}{box} : {TILE} into {TENSOR}")
        return tensor, vector

    def region(self, tensor, vector, depth=None):
        tensor, vector = self.statements(tensor, vector, depth or len(self.loops))
        self.lines.append(f"scf.yield {tensor}, {vector} : {TENSOR}, {VECTOR} }}")

    def function(self):
        tensor, vector = self.statements(self.random.choice(["%c"] * 4 + ["%empty", "%ones"]), "%u", 0)
        return "\n".join([
            f"func.func @f(%a: {TENSOR}, %b: {TENSOR}, %c: {TENSOR}, %u: {VECTOR}) -> ({TENSOR}, {VECTOR}) {{",
            "%zero = arith.constant 0 : i32", "%poison = ub.poison : i32", f"%empty = tensor.empty() : {TENSOR}",
            f"%ones = arith.constant dense<1> : {TENSOR}",
            *self.lines,
            f"return {tensor}, {vector} : {TENSOR}, {VECTOR} }}",
        ])  # fmt: skip


def outcome(program, inputs, **options):
    try:
        results = program.run(inputs, Options(**options))
    except Fault:
        return "fault"
    return [(r.values.tolist(), None if r.undefined is None else r.undefined.tolist()) for r in results]


@settings(max_examples=2 * settings().max_examples)
@given(st.randoms(use_true_random=True))
def test_batched_equals_unbatched(random):
    text = Writer(random).function()
    program, rng = Program(only_function(parse_module(text))), np.random.default_rng(0)
    inputs = [rng.integers(-9, 9, shape, np.int32) for shape in [(N, N)] * 3 + [(2, 3)]]
    copies = [array.copy() for array in inputs]
    expected = outcome(program, inputs, batching=False)
    assert outcome(program, inputs) == expected, text
    assert outcome(program, inputs) == expected, f"with what the first run learnt:\n{text}"
    assert outcome(program, inputs, memory_budget=64 * 40) == expected, f"in chunks:\n{text}"
    assert all(map(np.array_equal, inputs, copies))
