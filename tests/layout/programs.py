"""Small programs for the layout tests, as MLIR text: by hand, and at random."""

import math
from typing import NamedTuple


class Tensor(NamedTuple):
    name: str
    shape: tuple  # ints, or the names of index values
    element: str

    @property
    def type(self):
        return "tensor<" + "".join(f"{n if isinstance(n, int) else '?'}x" for n in self.shape) + self.element + ">"


def listed(items):
    return ", ".join(map(str, items))


class Program:
    """Builds one function. A dynamic size is a name such as "%n", read from the first argument that has it."""

    def __init__(self, element="f32"):
        self.element, self.arguments, self.lines, self.sizes = element, [], [], set()

    def emit(self, text, shape=(), element=None):
        value = Tensor(f"%v{len(self.lines)}", tuple(shape), element or self.element)
        self.lines.append(f"{value.name} = {text.replace('TYPE', value.type)}")
        return value

    def argument(self, *shape):
        value = Tensor(f"%a{len(self.arguments)}", shape, self.element)
        self.arguments.append(value)
        for dim, size in enumerate(shape):
            if isinstance(size, str) and size not in self.sizes:
                self.sizes.add(size)
                index = self.emit(f"arith.constant {dim} : index").name
                self.lines.append(f"{size} = tensor.dim {value.name}, {index} : {value.type}")
        return value

    def size(self, formula, size):
        """`formula` of s0, at a size."""
        if isinstance(size, int):
            return int(self.evaluate(formula, size))
        name = self.emit(f"affine.apply affine_map<()[s0] -> ({formula})>()[{size}]").name
        self.sizes.add(name)
        return name

    @staticmethod
    def evaluate(formula, size):
        _, operator, number = formula.split()
        return size + int(number) if operator == "+" else -(-size // int(number))

    def scalar(self, number):
        return self.emit(f"arith.constant {float(number) if self.element[0] == 'f' else number} : {self.element}").name

    def empty(self, *shape):
        return self.emit(f"tensor.empty({listed(n for n in shape if isinstance(n, str))}) : TYPE", shape)

    def fill(self, number, *shape):
        return self.emit(
            f"linalg.fill ins({self.scalar(number)} : {self.element}) outs({self.empty(*shape).name} : TYPE) -> TYPE",
            shape,
        )

    def generic(self, spec, body, *operands):
        """`spec` is like "ik,kj->ij"; an index in brackets is an expression. The last operand is the init.

        The body sees %x, %y, %z and %acc, and defines %r. `T` stands for the element type.
        """
        terms = [_indices(term) for term in spec.replace("->", ",").split(",")]
        loops = list(dict.fromkeys(c for c in spec if c.isalpha()))
        maps = listed(f"affine_map<({listed(loops)}) -> ({listed(term)})>" for term in terms)
        kinds = listed('"parallel"' if loop in "".join(terms[-1]) else '"reduction"' for loop in loops)
        *inputs, init = operands
        ins = f"ins({listed(v.name for v in inputs)} : {listed(v.type for v in inputs)})" if inputs else ""
        names = listed(f"%{name}: {self.element}" for name in [*"xyz"[: len(inputs)], "acc"])
        body = f"{body}; linalg.yield %r : T".replace(";", "\n").replace("T", self.element)
        return self.emit(
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}} {ins} outs({init.name} : TYPE)"
            f" {{\n^bb0({names}):\n{body}\n}} -> TYPE",
            init.shape,
        )

    def named(self, name, *operands, suffix="-> TYPE"):
        *inputs, init = operands
        ins = f"ins({listed(v.name for v in inputs)} : {listed(v.type for v in inputs)})"
        return self.emit(f"linalg.{name} {ins} outs({init.name} : TYPE) {suffix}", init.shape)

    def transpose(self, source, order):
        init = self.empty(*(source.shape[dim] for dim in order))
        return self.named("transpose", source, init, suffix=f"permutation = [{listed(order)}]")

    def packed_shape(self, shape, tiles, order):
        counts = [self.size(f"s0 ceildiv {tiles[d]}", n) if d in tiles else n for d, n in enumerate(shape)]
        return (*(counts[dim] for dim in order or range(len(shape))), *tiles.values())

    def pack(self, source, tiles, order=(), padding=None):
        """`tiles` maps dims to sizes. The padding is a number, or the name of a value."""
        dest = self.empty(*self.packed_shape(source.shape, tiles, order))
        value = padding if padding is None or isinstance(padding, str) else self.scalar(padding)
        clause = f"padding_value({value} : {self.element})" if value else ""
        layout = _layout(tiles, order)
        return self.emit(
            f"linalg.pack {source.name} {clause} {layout} into {dest.name} : {source.type} -> TYPE", dest.shape
        )

    def unpack(self, source, shape, tiles, order=()):
        dest = self.empty(*shape).name
        return self.emit(
            f"linalg.unpack {source.name} {_layout(tiles, order)} into {dest} : {source.type} -> TYPE", shape
        )

    def unpacked_argument(self, shape, tiles, order=()):
        """An unpack of a new argument, whose padding lanes hold anything."""
        if any(isinstance(size, str) for size in shape):
            return self.unpack(self.pack(self.argument(*shape), tiles, order, 0), shape, tiles, order)
        return self.unpack(self.argument(*self.packed_shape(shape, tiles, order)), shape, tiles, order)

    def pad(self, source, low, high, number=0):
        shape = [self.size(f"s0 + {a + b}", n) if a + b else n for n, a, b in zip(source.shape, low, high)]
        indices = listed(f"%i{dim}: index" for dim in range(len(low)))
        body = f"{{\n^bb0({indices}):\ntensor.yield {self.scalar(number)} : {self.element}\n}}"
        return self.emit(
            f"tensor.pad {source.name} low[{listed(low)}] high[{listed(high)}] {body} : {source.type} to TYPE", shape
        )

    def slice(self, source, offsets, sizes):
        window = f"[{listed(offsets)}] [{listed(sizes)}] [{listed([1] * len(sizes))}]"
        return self.emit(f"tensor.extract_slice {source.name}{window} : {source.type} to TYPE", sizes)

    def expand(self, source, dim, parts):
        shape = (*source.shape[:dim], *parts, *source.shape[dim + 1 :])
        groups = _groups(len(source.shape), dim, len(parts))
        return self.emit(
            f"tensor.expand_shape {source.name} {groups} output_shape [{listed(shape)}] : {source.type} into TYPE",
            shape,
        )

    def collapse(self, source, dim):
        """Merges two static dims."""
        shape = (*source.shape[:dim], math.prod(source.shape[dim : dim + 2]), *source.shape[dim + 2 :])
        return self.emit(
            f"tensor.collapse_shape {source.name} {_groups(len(shape), dim, 2)} : {source.type} into TYPE", shape
        )

    def text(self, *results):
        types = listed(value.type for value in results)
        lines = [*self.lines, f"return {listed(value.name for value in results)} : {types}"]
        arguments = listed(f"{value.name}: {value.type}" for value in self.arguments)
        return f"func.func @f({arguments}) -> ({types}) {{\n" + "\n".join(lines) + "\n}\n"


def _indices(term):
    return [index for i, part in enumerate(term.replace("]", "[").split("[")) for index in ([part] if i % 2 else part)]


def _layout(tiles, order):
    outer = f"outer_dims_perm = [{listed(order)}] " if order else ""
    return f"{outer}inner_dims_pos = [{listed(tiles)}] inner_tiles = [{listed(tiles.values())}]"


def _groups(rank, dim, parts):
    return str([[d] if d < dim else list(range(d, d + parts)) if d == dim else [d + parts - 1] for d in range(rank)])


# Random programs

INDEX = "%i = linalg.index 0 : index; %n = arith.index_cast %i : index to i32; "
NONZERO = "%one = arith.constant 1 : T; %m = math.absi %x : T; %d = arith.addi %m, %one : T; "
TERMS = {
    "f32": [
        "%t = arith.mulf %x, %y : T",
        "%t = arith.subf %x, %y : T",
        "%t = arith.maximumf %x, %y : T",
        "%t = math.tanh %x : T",
        "%c = arith.constant 1.5 : T; %t = arith.addf %x, %c : T",
        INDEX + "%f = arith.sitofp %n : i32 to T; %t = arith.addf %f, %y : T",
    ],
    "i32": [
        "%t = arith.muli %x, %y : T",
        "%t = arith.subi %x, %y : T",
        "%t = arith.xori %x, %y : T",
        NONZERO + "%t = arith.divsi %y, %d : T",
        "%c = arith.constant 1 : T; %d = arith.ori %y, %c : T; %t = arith.remui %x, %d : T",
        INDEX + "%t = arith.addi %n, %x : T",
    ],
}
UPDATES = {
    "f32": [f"%r = arith.{name} %acc, %t : T" for name in ("addf", "maximumf", "minnumf", "subf")],
    "i32": [
        *(f"%r = arith.{name} %t, %acc : T" for name in ("addi", "muli", "maxsi", "minui", "andi", "subi")),
        "%r = arith.addi %t, %t : T",  # the last write wins
    ],
}


def random_size(rng, dynamic=True):
    return rng.choice([0] + [1, 2, 3, 4, 5, 6, 7, 8] * 3 + (["%p", "%q"] * 2 if dynamic else []))


def random_layout(rng, rank):
    tiles = {
        dim: rng.choice([1, 2, 2, 3, 4]) for dim in rng.sample(range(rank), rng.randint(0, min(rank, 2)) or rank > 0)
    }
    return tiles, rng.sample(range(rank), rank) if rng.random() < 0.4 else ()


def random_generic(rng, program, source, others=()):
    """An elementwise op or a reduction over the source and one more operand."""
    loops = dict(zip("ijklmn", source.shape))
    if len(loops) < 3 and rng.random() < 0.3:
        loops["o"] = random_size(rng, dynamic=False)

    def some(share):
        chosen = [loop for loop in loops if rng.random() < share]
        return "".join(rng.sample(chosen, len(chosen)) if rng.random() < 0.3 else chosen)

    first, second, out = "ijklmn"[: len(source.shape)], some(0.7), some(rng.choice([1, 1, 0.5]))
    second += "o" if "o" in loops and "o" not in second + out else ""
    shapes = [tuple(loops[loop] for loop in term) for term in (second, out)]
    fitting = [value for value in others if value.shape == shapes[0]]
    other = rng.choice(fitting) if fitting and rng.random() < 0.7 else program.argument(*shapes[0])
    term = rng.choice([term for term in TERMS[program.element] if loops or INDEX not in term])
    if len(out) == len(loops) and rng.random() < 0.7:
        body, init = term.replace("%t ", "%r "), program.empty(*shapes[1])
    else:
        body = f"{term}; {rng.choice(UPDATES[program.element])}"
        init = program.fill(rng.choice([0, 2]), *shapes[1]) if rng.random() < 0.5 else program.argument(*shapes[1])
    return program.generic(f"{first},{second}->{out}", body, source, other, init)


def random_op(rng):
    program = Program(rng.choice(list(TERMS)))
    source = program.argument(*(random_size(rng) for _ in range(rng.randint(1, 3))))
    return program.text(random_generic(rng, program, source))


def _random_move(rng, program, source, values):
    shape, rank = source.shape, len(source.shape)
    kind = rng.choice(["generic"] * 4 + ["add", "pad", "expand", "collapse", "transpose", "slice", "repack", "repack"])
    dim = rng.randrange(rank) if rank else None
    if not rank or kind == "generic":
        return random_generic(rng, program, source, values)
    if kind == "add":
        return program.named("add", source, rng.choice([v for v in values if v.shape == shape]), program.empty(*shape))
    if kind == "pad":
        low, high = ([rng.choice(amounts) * (d == dim) for d in range(rank)] for amounts in ([0, 0, 1], [1, 2]))
        return program.pad(source, low, high, rng.choice([0, 3]))
    if kind == "expand" and rank < 4 and isinstance(size := shape[dim], int) and size:
        part = rng.choice([n for n in range(1, size + 1) if size % n == 0])
        return program.expand(source, dim, (part, size // part))
    if kind == "collapse" and dim + 1 < rank and all(isinstance(n, int) for n in shape[dim : dim + 2]):
        return program.collapse(source, dim)
    if kind == "slice" and isinstance(size := shape[dim], int) and size > 1 and 0 not in shape:
        offsets = [rng.randint(0, 1) * (d == dim) for d in range(rank)]
        return program.slice(source, offsets, [size - 1 if d == dim else n for d, n in enumerate(shape)])
    if kind == "repack":
        tiles, order = random_layout(rng, rank)
        return program.unpack(program.pack(source, tiles, order, rng.choice([0, 3])), shape, tiles, order)
    return program.transpose(source, rng.sample(range(rank), rank))


def random_graph(rng):
    """Unpacks at the top, packs at the bottom, and all kinds of ops between."""
    program = Program(rng.choice(list(TERMS)))
    shape = [random_size(rng) for _ in range(rng.randint(1, 3))]
    layout = random_layout(rng, len(shape))
    values = [program.unpacked_argument(shape, *layout) if rng.random() < 0.7 else program.argument(*shape)]
    for _ in range(rng.randint(0, 5)):
        values.append(_random_move(rng, program, values[-1] if rng.random() < 0.8 else rng.choice(values), values))
    results = [values[-1], *(value for value in values[:-1] if rng.random() < 0.15)]
    for index, value in enumerate(results):
        if value.shape and rng.random() < 0.7:
            tiles, order = (
                layout
                if len(value.shape) == len(shape) and rng.random() < 0.6
                else random_layout(rng, len(value.shape))
            )
            divides = all(
                isinstance(value.shape[dim], int) and value.shape[dim] % tile == 0 for dim, tile in tiles.items()
            )
            results[index] = program.pack(value, tiles, order, None if divides else rng.choice([0, 3]))
            if rng.random() < 0.2:
                rank = len(results[index].shape)
                results[index] = program.transpose(
                    results[index],
                    [*rng.sample(range(len(value.shape)), len(value.shape)), *range(len(value.shape), rank)],
                )
    return program.text(*results)


def random_layers(rng):
    """Matmuls, with ops between them that turn zero padding into something else."""
    program = Program(rng.choice(list(TERMS)))
    rows = random_size(rng)
    value = program.argument(rows, random_size(rng))
    for _ in range(rng.randint(2, 3)):
        width = random_size(rng, dynamic=False)
        weights = program.transpose(program.argument(width, value.shape[1]), [1, 0])
        value = program.named("matmul", value, weights, program.fill(rng.choice([0, 2]), rows, width))
        for term in rng.choices(TERMS[program.element], k=rng.randint(0, 2)):
            body = term.replace("%t ", "%r ")
            value = program.generic("ij,j->ij", body, value, program.argument(width), program.empty(rows, width))
    return program.text(value)
