"""Payloads on memrefs: lifted with `to_tensors` and then scheduled, or cleaned up and compiled as they stand."""

from typing import NamedTuple

from kit.cases import Theme, share, some
from kit.steps import drawn
from kit.writer import generic

ANY_LAYOUT = "strided<[?, ?], offset: ?>"


@drawn(1, anywhere=False)
def to_tensors(c):
    return {}


class Matrix(NamedTuple):
    """A memref of i32. A `layout` is empty if it is row-major. Its `root` is what it views, or None if that may vary."""

    name: str
    rows: int
    columns: int
    layout: str = ""
    root: str | None = None

    @property
    def type(self):
        return f"memref<{self.rows}x{self.columns}xi32{', ' * bool(self.layout)}{self.layout}>"

    @property
    def tensor(self):
        return f"tensor<{self.rows}x{self.columns}xi32>"

    def __str__(self):
        return f"{self.name} : {self.type}"


class _Block:
    """One block, with the memrefs, indices (0 or 1) and numbers that it sees."""

    def __init__(self, w, features, matrices, indices, numbers, depth=0):
        self.w, self.features, self.depth = w, features, depth
        self.matrices, self.indices, self.numbers = matrices, indices, numbers
        self.tensors = []

    def inner(self, matrices=(), indices=()):
        seen = [*self.matrices, *matrices], [*self.indices, *indices], [*self.numbers]
        return _Block(self.w, self.features, *seen, self.depth + 1)

    def write(self, most):
        kinds = [self.view, self.view, self.alloc, self.fill, self.copy, self.update, self.update, self.matmul]
        kinds += [self.load, self.store, self.transfer, self.flat_store]
        kinds += [self.loop, self.branch, self.repeat, self.parallel] * (self.depth < 2)
        if "tangles" in self.features:
            kinds += [self.select, self.to_tensor, self.to_tensor, self.from_tensor, self.from_tensor, self.load]
            kinds += [self.look_up, self.look_up]
            kinds += [self.rotate, self.choose] * (self.depth < 2)
        for _ in range(self.w.rng.randint(most // 2, most)):
            self.w.rng.choice(kinds)()
        return self

    def line(self, text):
        self.w.lines.append(text)

    def pick(self, shape=None, apart_from=None):
        """Mostly a recent one. If none fits, it is new."""
        fitting = [each for each in self.matrices if shape in (None, each[1:3])]
        if apart_from:
            fitting = [each for each in fitting if apart_from.root and each.root not in (None, apart_from.root)]
        if not fitting:
            return self.alloc(shape)
        return fitting[-1 - min(int(self.w.rng.expovariate(0.35)), len(fitting) - 1)]

    def number(self):
        return self.w.rng.choice(self.numbers[-3:])

    def point(self):
        return f"[{', '.join(self.w.rng.choices(self.indices, k=2))}]"

    def add(self, like, text):
        self.matrices.append(like._replace(name=self.w.emit(text)))
        return self.matrices[-1]

    def loosened(self, matrix):
        loose = matrix._replace(layout=ANY_LAYOUT)
        return matrix if matrix.layout else loose._replace(name=self.w.emit(f"memref.cast {matrix} to {loose.type}"))

    # New memrefs

    def alloc(self, shape=None):
        like = Matrix("", *(shape or self.pick()[1:3]), root=self.w.name())
        new = self.add(like, f"memref.{self.w.rng.choice(['alloc', 'alloca'])}() : {like.type}")
        self.line(f"linalg.fill ins({self.number()} : i32) outs({new})")
        return new

    def view(self):
        w, whole = self.w, self.loosened(self.pick())
        if w.chance(0.25):
            turned = Matrix("", whole.columns, whole.rows, ANY_LAYOUT, whole.root)
            return self.add(turned, f"memref.transpose {whole.name} (i, j) -> (j, i) : {whole.type} to {turned.type}")
        sizes = [w.rng.choice([2, size]) for size in whole[1:3]]
        places = [
            w.rng.choice([(0, 1), (2, 1), (1, 2), (w.rng.choice(self.indices), 1)]) if size < extent else (0, 1)
            for size, extent in zip(sizes, whole[1:3])
        ]
        offsets, strides = (f"[{', '.join(map(str, entries))}]" for entries in zip(*places))
        part = Matrix("", *sizes, ANY_LAYOUT, whole.root)
        return self.add(part, f"memref.subview {whole.name}{offsets} {sizes} {strides} : {whole.type} to {part.type}")

    # Accesses

    def fill(self):
        self.line(f"linalg.fill ins({self.number()} : i32) outs({self.pick()})")

    def copy(self):
        dest = self.pick()
        source = self.pick(dest[1:3], apart_from=dest)
        self.line(f"memref.copy {source.name}, {dest.name} : {source.type} to {dest.type}")

    def update(self):
        dest = self.pick()
        source = dest if self.w.chance(0.3) else self.pick(dest[1:3], apart_from=dest)
        body = f"%y = arith.muli %x0, {self.number()} : i32\n%z = arith.subi %y, %o0 : i32\nlinalg.yield %z : i32"
        operands = ([(each.name, each.tensor, "i, j")] for each in (source, dest))
        text = generic("", *operands, body).removeprefix(" = ").rpartition("->")[0]
        for word, each in ("ins", source), ("outs", dest):
            text = text.replace(f"{word}({each.name} : {each.tensor})", f"{word}({each})")
        self.line(text)

    def matmul(self):
        dest = self.pick()
        left, right = self.pick((dest.rows, 4), apart_from=dest), self.pick((4, dest.columns), apart_from=dest)
        self.line(f"linalg.matmul ins({left.name}, {right.name} : {left.type}, {right.type}) outs({dest})")

    def load(self):
        source = self.pick()
        self.numbers.append(self.w.emit(f"memref.load {source.name}{self.point()} : {source.type}"))

    def store(self):
        self.load()
        dest, total = self.pick(), self.w.emit(f"arith.addi {self.numbers[-1]}, {self.number()} : i32")
        self.line(f"memref.store {total}, {dest.name}{self.point()} : {dest.type}")

    def flat_store(self):
        dest = self.w.rng.choice([each for each in self.matrices if not each.layout])
        line = f"memref<{dest.rows * dest.columns}xi32>"
        flat = self.w.emit(f"memref.collapse_shape {dest.name} [[0, 1]] : {dest.type} into {line}")
        self.line(f"memref.store {self.number()}, {flat}[{self.w.constant(3)}] : {line}")

    def transfer(self):
        """Other statements may come between the read and the ops that use it."""
        w, source, lanes = self.w, self.pick(), "vector<2x2xi32>"
        read = w.emit(f"vector.transfer_read {source.name}{self.point()}, {self.number()} : {source.type}, {lanes}")
        w.rng.choice([self.store, self.fill, list])()
        if w.chance(0.4):
            read = w.emit(f"vector.transpose {read}, [1, 0] : {lanes} to {lanes}")
        if w.chance(0.3):
            self.numbers.append(w.emit(f"vector.extract {read}[0, 1] : i32 from {lanes}"))
        dest = source if w.chance(0.4) else self.pick()
        self.line(f"vector.transfer_write {read}, {dest.name}{self.point()} : {lanes}, {dest.type}")

    # Control flow

    def open_loop(self):
        index, (zero, one), stop = self.w.name(), self.indices[:2], self.w.rng.choice([0, 2, 2, 2])
        return index, f"{index} = {zero} to {self.w.constant(stop)} step {one}"

    def loop(self):
        index, head = self.open_loop()
        self.line(f"scf.for {head} {{" if self.w.chance(0.6) else f"affine.for {index} = 0 to 2 {{")
        self.inner(indices=[index]).write(4)
        self.line("}")

    def condition(self):
        if "branches on data" not in self.features:
            return self.w.emit(f"arith.cmpi eq, {self.indices[-1]}, {self.w.rng.choice(self.indices)} : index")
        return self.w.emit(f"arith.cmpi slt, {self.number()}, {self.w.rng.choice(self.numbers)} : i32")

    def branch(self):
        self.line(f"scf.if {self.condition()} {{")
        self.inner().write(3)
        if self.w.chance(0.5):
            self.line("} else {")
            self.inner().write(3)
        self.line("}")

    def repeat(self):
        w, (zero, one), before, after = self.w, self.indices[:2], self.w.name(), self.w.name()
        w.emit(f"scf.while ({before} = {zero}) : (index) -> index {{")
        self.inner().write(1)
        more = w.emit(f"arith.cmpi sle, {before}, {one} : index")
        self.line(f"scf.condition({more}) {before} : index }} do {{ ^bb0({after}: index):")
        self.inner(indices=[after]).write(3)
        self.line(f"scf.yield {w.emit(f'arith.addi {after}, {one} : index')} : index }}")

    def parallel(self):
        w, dest, (zero, one), index = self.w, self.pick(), self.indices[:2], self.w.name()
        self.line(f"scf.parallel ({index}) = ({zero}) to ({w.constant(dest.rows)}) step ({one}) {{")
        place = f"{dest.name}[{index}, {w.rng.choice(self.indices)}] : {dest.type}"
        product = w.emit(f"arith.muli {w.emit(f'memref.load {place}')}, {self.number()} : i32")
        self.line(f"memref.store {product}, {place} }}")

    # What `to_tensors` refuses, or has left behind

    def select(self):
        first = self.loosened(self.pick())
        second = self.loosened(self.pick(first[1:3]))
        self.add(first._replace(root=None), f"arith.select {self.condition()}, {first.name}, {second}")

    def choose(self):
        like = self.pick()._replace(layout=ANY_LAYOUT, root=None)
        result = like._replace(name=self.w.emit(f"scf.if {self.condition()} -> {like.type} {{"))
        for end in "} else {", "}":
            arm = self.inner().write(3)
            self.line(f"scf.yield {arm.loosened(arm.pick(like[1:3]))} {end}")
        self.matrices.append(result)

    def rotate(self):
        """A loop that carries two memrefs, and may swap them or allocate new ones."""
        w, (index, head), inits = self.w, self.open_loop(), [self.loosened(self.pick((4, 4))) for _ in range(2)]
        carried, results = ([init._replace(name=w.name(), root=None) for init in inits] for _ in range(2))
        pairs, types = ", ".join(f"{a.name} = {b.name}" for a, b in zip(carried, inits)), [inits[0].type] * 2
        self.line(
            f"{results[0].name}, {results[1].name} = scf.for {head} iter_args({pairs}) -> ({', '.join(types)}) {{"
        )
        body = self.inner(carried, [index])
        body.alloc((4, 4))
        body.write(3)
        self.line(
            f"scf.yield {', '.join(body.loosened(body.pick((4, 4))).name for _ in types)} : {', '.join(types)} }}"
        )
        self.matrices += results

    def to_tensor(self):
        source = self.pick()
        tensor = self.w.emit(f"bufferization.to_tensor {source} to {source.tensor}")
        if self.w.chance(0.6):
            tensor = self.w.emit(f"tensor.insert {self.number()} into {tensor}{self.point()} : {source.tensor}")
        self.tensors.append(Matrix(tensor, *source[1:3], root=tensor))

    def look_up(self):
        """A tensor op whose body loads, a write to what it loaded, and then ops that could take the first one in."""
        w, source = self.w, self.pick()
        type, load = source.tensor, f"%y = memref.load {source.name}[%i, %j] : {source.type}"
        if w.chance(0.5):
            table = w.emit(f"tensor.generate {{ ^bb0(%i: index, %j: index): {load} tensor.yield %y : i32 }} : {type}")
        else:
            body = f"%i = linalg.index 0 : index %j = linalg.index 1 : index {load} linalg.yield %y : i32"
            self.line(generic(table := w.name(), [], [(w.emit(f"tensor.empty() : {type}"), type, "i, j")], body))
        self.line(f"linalg.fill ins({self.number()} : i32) outs({source})")
        if w.chance(0.3):
            self.numbers.append(w.emit(f"tensor.extract {table}{self.point()} : {type}"))
            return
        empty = w.emit(f"tensor.empty() : {type}")
        sum_ = w.emit(f"linalg.add ins({table}, {table} : {type}, {type}) outs({empty} : {type}) -> {type}")
        self.tensors.append(Matrix(sum_, *source[1:3], root=sum_))
        self.from_tensor()

    def from_tensor(self):
        if not self.tensors:
            self.to_tensor()
        tensor = self.w.rng.choice(self.tensors)
        if self.w.chance(0.3):
            self.add(tensor, f"bufferization.to_buffer {tensor.name} : {tensor.tensor} to {tensor.type}")
        else:
            dest = self.pick(tensor[1:3])
            signature = f"({tensor.tensor}, {dest.type}) -> ()"
            self.line(f"bufferization.materialize_in_destination {tensor.name} in writable {dest.name} : {signature}")


def _program(w, *features):
    """It updates its memref arguments, and returns the last numbers that it loaded."""
    arguments = [w.argument([4, size], "i32", [4, size], kind="memref") for size in (4, 4, w.rng.choice([2, 4]))]
    matrices = [Matrix(each.name, *each.sizes, root=each.name) for each in arguments]
    numbers = [w.emit(f"arith.constant {number} : i32") for number in (3, -2)]
    block = _Block(w, features, matrices, [w.constant(0), w.constant(1)], numbers).write(7)
    result = w.tensor([2], "i32", [2])
    return [w.define(result, f"tensor.from_elements {', '.join(block.numbers[-2:])} : {result.type}")]


def statements(w, _):
    return _program(w)


def steered_statements(w, _):
    return _program(w, "branches on data")


def tangled_statements(w, _):
    """Also memrefs that are picked at run time, and tensors that are read from memrefs and written back."""
    return _program(w, "branches on data", "tangles")


WHOLE_FUNCTION = (
    "canonicalize canonicalize cse cse dce licm licm hoist vectorize fuse_elementwise lower_vector unroll_vector "
    "fold_constants fold_unit_dims fuse_elementwise fuse"
)

LIFTING = [some("to_tensors"), some("canonicalize tile fuse vectorize fuse_elementwise hoist licm unroll", 0, 3)]

THEMES = {
    "lifted": Theme(
        [some([statements])], LIFTING, share=share(16, ("verifier", "mlir-opt", "bufferized"), to_tensors=8, tile=1)
    ),
    # The verifier may only test a branch on data that stores against one that yields tensors.
    "lifted_branches": Theme(
        [some([steered_statements])],
        LIFTING,
        optimized_every=4,
        share=share(16, ("executor", "native", "mlir"), to_tensors=8),
    ),
    "memrefs": Theme(
        [some([steered_statements, tangled_statements, tangled_statements])],
        [some(WHOLE_FUNCTION, 1, 3)],
        optimized_every=2,
        share=share(30, ("executor", "native", "mlir-opt"), canonicalize=8, cse=1),
    ),
}
