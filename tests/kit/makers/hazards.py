"""A maker of loop nests that are independent, reducing, dependent or racing.

They may go out of bounds or read undefined elements, so they suit tests of the executor, and not of steps.
"""

from kit.makers import bodies
from kit.makers.control import open_for
from kit.writer import Tensor, generic

N = 6
TENSOR, TILE, VECTOR = f"tensor<{N}x{N}xi32>", "tensor<?x?xi32>", "vector<2x3xi32>"
COMBINERS = ["addi"] * 6 + ["muli", "maxsi", "minui", "xori", "subi"]


def hazards(w, _):
    """Loops that update a tensor and a vector. Their offsets mostly tile, and sometimes collide."""
    nest = _Nest(w)
    ones = w.emit(f"arith.constant dense<1> : {TENSOR}")
    starts = [w.argument([N, N], "i32", [N, N]).name] * 4 + [w.emit(f"tensor.empty() : {TENSOR}"), ones]
    tensor, vector = nest.statements(w.rng.choice(starts), nest.u, 0)
    return _state(tensor, vector)


def _state(tensor, vector):
    return [Tensor(tensor, (N, N), (N, N), "i32"), Tensor(vector, (2, 3), (2, 3), "i32", "vector")]


class _Nest:
    """A statement takes the names of the tensor and the vector, and gives those of their new values."""

    def __init__(self, w):
        self.w, self.rng, self.emit, self.constant, self.affine = w, w.rng, w.emit, w.constant, w.affine
        self.a, self.b = (w.argument([N, N], "i32", [N, N]).name for _ in range(2))
        self.u = w.argument([2, 3], "i32", [2, 3], "vector").name
        self.paddings = [w.emit("arith.constant 0 : i32")] * 4 + [w.emit("ub.poison : i32")]
        self.loops = []  # induction variable and step
        self.combiner = w.rng.choice(COMBINERS)

    def rarely(self, share=0.1):
        return self.w.chance(share)

    def span(self):
        """An offset and a size along one dim."""
        if not self.loops or self.rarely(0.25):
            offset, size = self.constant(self.rng.choice([0, 0, 1, 3])), self.rng.choice([1, 2, N])
        else:
            offset, size = self.rng.choice(self.loops)
            if self.rarely(0.25):
                shuffles = [
                    f"{N - 1} - d0",
                    "d0 floordiv 2",
                    f"(d0 + 1) mod {N}",
                    f"(d0 * 5) mod {N}",
                    f"(d0 + d1) mod {N}",
                ]
                offset = self.affine("apply", self.rng.choice(shuffles), offset, self.rng.choice(self.loops)[0])
            if self.rarely(0.15):  # sizes that alternate
                return offset, self.affine("min", f"{size} - d0 mod 2, {N} - d0", offset)
            size += self.rarely()
        return offset, self.affine("min", f"{size}, {N + self.rarely(0.01)} - d0", offset)

    def box(self, rows=None, columns=None):
        (i, height), (j, width) = rows or self.span(), columns or self.span()
        return f"[{i}, {j}] [{height}, {width}] [1, 1]"

    def slice(self, source, box):
        return self.emit(f"tensor.extract_slice {source}{box} : {TENSOR} to {TILE}")

    def combined(self, acc, term, type, lines=None):
        word = self.rng.choice(COMBINERS) if self.rarely() else self.combiner
        first, second = (term, acc) if self.rarely(0.2) else (acc, term)
        return self.emit(f"arith.{word} {first}, {second} : {type}", lines)

    def tile(self, tensor):
        """A new tile, from a matmul-like op on slices, and the box that it belongs in."""
        rows, columns, depth = self.span(), self.span(), self.span()
        a = self.slice(tensor if self.rarely() else self.a, self.box(rows, depth))
        b, box = self.slice(self.b, self.box(depth, columns)), self.box(rows, columns)
        acc = self.slice(self.b if self.rarely() else tensor, box)
        result, body = self.w.name(), []
        term = self.emit(f"arith.muli %x0, {'%o0' if self.rarely(0.05) else '%x1'} : i32", body)
        if self.rarely():
            term = bodies.from_index(
                self.w, self.emit(f"linalg.index {self.rng.randrange(3)} : index", body), "i32", body
            )
        body.append(f"linalg.yield {self.combined('%o0', term, 'i32', body)} : i32")
        ins, outs = [(a, TILE, "i, k"), (b, TILE, "k, j")], [(acc, TILE, "i, j")]
        self.w.lines.append(generic(result, ins, outs, "\n".join(body), "ijk", "k"))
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
            f"vector.transfer_read {source}{indices}, {self.rng.choice(self.paddings)}{how} : {TENSOR}, {VECTOR}"
        )

    def update_vector_in_tensor(self, tensor, vector):
        indices, how, _ = self.transfer()
        term = vector if self.rarely() else self.read(self.a, *self.transfer()[:2])
        value = self.combined(self.read(tensor, indices, how), term, VECTOR)
        if self.rarely():
            indices, how, _ = self.transfer()
        return self.emit(f"vector.transfer_write {value}, {tensor}{indices}{how} : {VECTOR}, {TENSOR}"), vector

    def update_element(self, tensor, vector):
        place, other = (f"[{self.span()[0]}, {self.span()[0]}]" for _ in range(2))
        old = self.emit(f"tensor.extract {tensor}{other if self.rarely() else place} : {TENSOR}")
        value = self.combined(old, self.emit(f"tensor.extract {self.a}{other} : {TENSOR}"), "i32")
        return self.emit(f"tensor.insert {value} into {tensor}{place} : {TENSOR}"), vector

    def update_vector(self, tensor, vector):
        indices, how, mask = self.transfer()
        term = self.read(tensor if self.rarely() else self.b, indices, how)
        form = self.rng.randrange(4)
        if self.rarely(0.15):  # some lanes or all start afresh
            fresh = self.rng.choice([term, self.u])
            kept = self.emit(f"arith.select {mask}, {vector}, {fresh} : vector<2x3xi1>, {VECTOR}")
            vector = self.rng.choice([kept, kept, fresh])
        if form == 0:
            return tensor, self.combined(vector, term, VECTOR)
        if form == 1:
            return tensor, self.emit(
                f"arith.select {mask}, {self.combined(vector, term, VECTOR)}, {vector} : vector<2x3xi1>, {VECTOR}"
            )
        row = self.rng.randrange(2)
        acc, piece = (self.emit(f"vector.extract {v}[{row}] : vector<3xi32> from {VECTOR}") for v in (vector, term))
        if form == 2:
            acc = self.combined(acc, piece, "vector<3xi32>")
        else:
            product = self.emit(f"arith.muli {term}, {self.read(self.a, *self.transfer()[:2])} : {VECTOR}")
            acc = self.emit(
                f"vector.mask {mask} {{ vector.multi_reduction <add>, {product}, {acc} [0] : {VECTOR} to vector<3xi32> }} : vector<2x3xi1> -> vector<3xi32>"
            )
        return tensor, self.emit(f"vector.insert {acc}, {vector}[{row ^ self.rarely()}] : vector<3xi32> into {VECTOR}")

    def loop(self, tensor, vector):
        step = self.rng.choice([1, 1, 2, 2, 3, 4])
        upper = self.rng.choice(self.loops)[0] if self.loops and self.rarely() else self.constant(N)
        index, carried, results = open_for(
            self.w, (self.constant(0), upper, self.constant(step)), _state(tensor, vector)
        )
        self.loops.append((index, step))
        self.region(*(value.name for value in carried))
        self.loops.pop()
        return [value.name for value in results]

    def forall(self, tensor, vector):
        steps, name = [self.rng.choice([1, 2, 4]) for _ in range(2)], self.w.name()[1:]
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
        source = self.rng.choice([f"%t{name}", tensor, self.a])
        if self.rarely(0.3):
            source = self.update_element(source, vector)[0]
        tile = self.combined(self.slice(source, box), self.slice(self.b, box), TILE)
        self.w.lines.append(
            f"scf.forall.in_parallel {{ tensor.parallel_insert_slice {tile} into %t{name}{box} : {TILE} into {TENSOR} }} }}"
        )
        del self.loops[-2:]
        return result, vector

    def branch(self, tensor, vector):
        condition = self.emit(f"arith.cmpi slt, {self.span()[0]}, {self.constant(3)} : index")
        results = self.w.name(), self.w.name()
        self.w.lines.append(f"{', '.join(results)} = scf.if {condition} -> ({TENSOR}, {VECTOR}) {{")
        self.region(tensor, vector, depth=3)
        self.w.lines.append(f"else {{ scf.yield {tensor}, {vector} : {TENSOR}, {VECTOR} }}")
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
            tensor, vector = self.rng.choice(choices)(tensor, vector)
            if self.rarely(0.05):  # an old version is still needed
                tile, box = self.tile(older)
                tensor = self.emit(f"tensor.insert_slice {tile} into {tensor}{box} : {TILE} into {TENSOR}")
        return tensor, vector

    def region(self, tensor, vector, depth=None):
        tensor, vector = self.statements(tensor, vector, depth or len(self.loops))
        self.w.lines.append(f"scf.yield {tensor}, {vector} : {TENSOR}, {VECTOR} }}")
