"""The state of one program being written as MLIR text: its values, its lines, and inputs that suit it.

It writes text, so that it shares no code with the builder. The ops themselves come from `kit.makers`.
"""

import math
from typing import NamedTuple

import numpy as np
from support.real_mlir import DTYPES

SIZES = (1,) * 5 + (2,) * 6 + (3,) * 6 + (4,) * 7 + (5,) * 4 + (6,) * 4 + (7,) * 3 + (8, 8, 11, 12, 13)
ELEMENTS = ("f32",) * 7 + ("i32",) * 5 + ("f64", "f64", "f16", "bf16", "i64", "i16", "i8", "i8", "index", "i1")


class Tensor(NamedTuple):
    """An SSA value. `kind` is the word that starts its type, or "scalar"."""

    name: str
    sizes: tuple  # as they are at run time
    shape: tuple  # as the type has them: None is dynamic
    element: str
    kind: str = "tensor"

    @property
    def type(self):
        dims = "".join("?x" if size is None else f"{size}x" for size in self.shape)
        return self.element if self.kind == "scalar" else f"{self.kind}<{dims}{self.element}>"

    def like(self, dims=None):
        """The sizes, element and shape of some of its dims: the arguments that make a similar value."""
        dims = range(len(self.sizes)) if dims is None else dims
        return tuple(self.sizes[dim] for dim in dims), self.element, tuple(self.shape[dim] for dim in dims)

    def __str__(self):
        return f"{self.name} : {self.type}"


def is_float(element):
    return "f" in element


def names(values):
    return ", ".join(value.name for value in values)


def types(values):
    return ", ".join(value.type for value in values)


def listed(values):
    return f"{names(values)} : {types(values)}"


def generic(name, ins, outs, body, loops="ij", reduced=""):
    """A linalg.generic. `ins` and `outs` hold (value, type, indices).

    The body sees %x0, ... and %o0, ..., and ends in its yield.
    """
    maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({indices})>" for _, _, indices in ins + outs)
    kinds = ", ".join('"reduction"' if loop in reduced else '"parallel"' for loop in loops)

    def clause(word, operands):
        return f"{word}({', '.join(o[0] for o in operands)} : {', '.join(o[1] for o in operands)})" if operands else ""

    def element(type):
        return type.rpartition("<")[2].rstrip(">").lstrip("0123456789?x")

    arguments = [f"%{x}{i}: {element(o[1])}" for x, group in (("x", ins), ("o", outs)) for i, o in enumerate(group)]
    return f"""{name} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
        {clause("ins", ins)} {clause("outs", outs)} {{
      ^bb0({", ".join(arguments)}):
        {body}
      }} -> ({", ".join(o[1] for o in outs)})
    """


class Writer:
    """Methods that take `lines` write there, and not in the function's own body."""

    def __init__(self, rng, elements=ELEMENTS, sizes=SIZES):
        self.rng, self.sizes, self.element = rng, sizes, rng.choice(elements)
        self.lines, self.arguments, self.inputs, self.count = [], [], [], 0
        self.values = []  # what later ops may read
        self.layouts = {}  # by rank, that of the last pack or unpack
        self.dynamic_share, self.zero_share = rng.choice([0, 0, 0, 0.3, 1]), rng.choice([0] * 11 + [0.25])
        self.numbers = np.random.default_rng(rng.randrange(1 << 30))

    def function(self, results):
        head = f"func.func @f({', '.join(map(str, self.arguments))}) -> ({types(results)}) {{"
        return "\n".join([head, *self.lines, f"return {listed(results)}", "}"])

    def chance(self, share):
        return self.rng.random() < share

    def shuffled(self, items, share=1):
        return self.rng.sample(list(items), len(items)) if self.chance(share) else list(items)

    def size(self):
        return 0 if self.chance(self.zero_share) else self.rng.choice(self.sizes)

    # Lines

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def emit(self, text, lines=None):
        (self.lines if lines is None else lines).append(f"{(name := self.name())} = {text}")
        return name

    def define(self, like, text):
        return like._replace(name=self.emit(text))

    def fresh(self, values):
        return [value._replace(name=self.name()) for value in values]

    def generic(self, ins, outs, body, loops, reduced=""):
        """The results of a linalg.generic. `ins` and `outs` hold (value, indices); `body` is a list of lines."""
        results = self.fresh(out for out, _ in outs)
        operands = ([(value.name, value.type, indices) for value, indices in group] for group in (ins, outs))
        self.lines.append(generic(names(results), *operands, "\n".join(body), loops, reduced))
        return results

    # Scalars

    def literal(self, element):
        number = self.rng.choice([0, 0, 1, 2, 3, -1, -2])
        return ("false", "true")[number % 2] if element == "i1" else f"{number}.0" if is_float(element) else str(number)

    def scalar(self, element, lines=None):
        if element in ("f32", "i32") and self.chance(0.1):
            return self.argument((), element, kind="scalar").name
        return self.emit(f"arith.constant {self.literal(element)}" + f" : {element}" * (element != "i1"), lines)

    def constant(self, number):
        return self.emit(f"arith.constant {number} : index")

    def index(self, number):
        """A value that is this number on the inputs: the size of some tensor, a constant or an argument."""
        dims = [(v, dim) for v in self.values or self.arguments for dim, n in enumerate(v.sizes) if n == number]
        if dims and self.chance(0.9):
            value, dim = dims[-1]
            return self.emit(f"{value.kind}.dim {value.name}, {self.constant(dim)} : {value.type}")
        if self.dynamic_share and self.chance(0.4):
            return self.argument((), "index", kind="scalar", least=number, most=number).name
        return self.constant(number)

    def mixed(self, numbers, shape=None):
        """A list in which the entries that `shape` leaves dynamic are values."""
        shape = self.shape_for(numbers) if shape is None else shape
        return "[" + ", ".join(self.index(n) if known is None else str(n) for n, known in zip(numbers, shape)) + "]"

    def affine(self, op, expression, *inputs, lines=None):
        dims = ", ".join(f"d{i}" for i in range(len(inputs)))
        return self.emit(f"affine.{op} affine_map<({dims}) -> ({expression})>({', '.join(inputs)})", lines)

    # Tensors

    def shape_for(self, sizes):
        return tuple(None if self.chance(self.dynamic_share) else size for size in sizes)

    def tensor(self, sizes, element, shape=None, kind="tensor"):
        return Tensor(
            self.name(), tuple(sizes), self.shape_for(sizes) if shape is None else tuple(shape), element, kind
        )

    def argument(self, sizes, element, shape=None, kind="tensor", least=-9, most=9):
        """Its input holds integers from `least` to `most`; for floats, quarters of those."""
        whole = self.numbers.integers(least, most + 1, tuple(sizes))
        values = whole / 4 if is_float(element) else whole > 0 if element == "i1" else whole
        self.inputs.append(np.asarray(values).astype(DTYPES[element]))
        self.arguments.append(self.tensor(sizes, element, shape, kind))
        return self.arguments[-1]

    def empty(self, sizes, element, shape=None):
        value = self.tensor(sizes, element, shape)
        dynamic = ", ".join(self.index(size) for size, known in zip(sizes, value.shape) if known is None)
        return self.define(value, f"tensor.empty({dynamic}) : {value.type}")

    def filled(self, sizes, element, shape=None):
        out = self.empty(sizes, element, shape)
        return self.define(out, f"linalg.fill ins({self.scalar(element)} : {element}) outs({out}) -> {out.type}")

    def defined(self, sizes, element, shape=None):
        """A tensor with no undefined element: an earlier value, a fill, a constant or an argument."""
        known = [v for v in self.values if (v.sizes, v.element, v.kind) == (tuple(sizes), element, "tensor")]
        known = [v for v in known if shape is None or v.shape == tuple(shape)]
        if self.chance(0.1):
            return self.filled(sizes, element, shape)
        if known and self.chance(0.5):
            return self.rng.choice(known)
        if self.chance(0.12) and 0 < math.prod(sizes) < 50 and None not in (shape or ()):
            value = self.tensor(sizes, element, sizes)
            literals = np.array([self.literal(element) for _ in range(math.prod(sizes))]).reshape(sizes).tolist()
            content = self.rng.choice([self.literal(element), str(literals).replace("'", "")])
            return self.define(value, f"arith.constant dense<{content}> : {value.type}")
        return self.argument(sizes, element, shape)

    def destination(self, sizes, element, shape=None):
        """An init that its op does not read."""
        return (self.empty if self.chance(0.75) else self.defined)(sizes, element, shape)

    def accumulator(self, sizes, element, shape=None):
        """An init that its op reads."""
        return (self.filled if self.chance(0.45) else self.defined)(sizes, element, shape)
