"""Random payloads: small graphs of structured ops and data movement, with inputs that suit them."""

import math
from typing import NamedTuple

import numpy as np
from fusion.graphs import generic
from support.real_mlir import DTYPES

from transform_dsl.dialects.named_table import DEFINITIONS

SIZES = [1] * 5 + [2] * 6 + [3] * 6 + [4] * 7 + [5] * 4 + [6] * 4 + [7] * 3 + [8] * 2 + [11, 12, 13]
ELEMENTS = ["f32"] * 7 + ["i32"] * 5 + ["f64", "f64", "f16", "bf16", "i64", "i16", "i8", "i8", "index", "i1"]
EINSUMS = [name for name, each in DEFINITIONS.items() if each.einsum and len(each.loops) <= 7]
PRODUCTS = [name for name in EINSUMS if DEFINITIONS[name].loops.islower()]
MOST_ELEMENTS = 250

# Float bodies are continuous and grow slowly, so that rounding cannot pass for a fault.
FLOAT_BINARY = ["addf", "addf", "subf", "subf", "mulf", "mulf", "maximumf", "minimumf", "maxnumf"]
FLOAT_COMBINERS = ["addf"] * 4 + ["maximumf", "minimumf", "maxnumf", "minnumf", "subf"]
INTEGER_BINARY = ["addi", "addi", "subi", "subi", "muli", "muli", "xori", "maxsi", "minui", "ori", "andi"]
INTEGER_COMBINERS = ["addi"] * 4 + ["muli", "maxsi", "minsi", "maxui", "minui", "andi", "ori", "xori", "subi"]


def is_float(element):
    return "f" in element


class Tensor(NamedTuple):
    name: str
    sizes: tuple  # as they are at run time
    shape: tuple  # as the type has them
    element: str

    @property
    def type(self):
        return "tensor<" + "".join("?x" if size is None else f"{size}x" for size in self.shape) + self.element + ">"

    def __str__(self):
        return f"{self.name} : {self.type}"


def listed(word, values):
    return f"{word}({', '.join(v.name for v in values)} : {', '.join(v.type for v in values)})"


def conversion(source, target):
    """The arith op that converts between two element types, if there is one that cannot overflow."""
    if source == target or (is_float(source) and not is_float(target)):
        return None
    if "index" in (source, target):
        return None if is_float(target) else "index_cast"
    if is_float(target) and not is_float(source):
        return "sitofp" if source == "i8" else "uitofp" if source == "i1" else None
    before, after = (int(name.lstrip("bfi")) for name in (source, target))
    if is_float(source):
        return "extf" if after > before else "truncf" if target == "f32" else None
    return "extsi" if after > before else "trunci"


class Payload:
    """`text` is a function, and `inputs` are arguments for it."""

    def __init__(self, rng, favourites=()):
        self.positive = set()  # the arguments that divide or index
        self.rng, self.lines, self.arguments, self.values, self.count, self.used = rng, [], [], [], 0, set()
        self.dynamic_share, self.zero_share = rng.choice([0, 0, 0, 0.3, 1]), rng.choice([0] * 11 + [0.25])
        element = rng.choice(ELEMENTS)
        if rng.random() < 0.25 and element not in ("index", "i1"):
            self.values += self.einsum(rng.choice(rng.choice([EINSUMS, PRODUCTS])), element)
        else:
            self.values.append(self.argument([self.size() for _ in range(rng.choice([1, 2, 2, 2, 3]))], element))
        computing = [self.generic] * 7 + [self.elementwise] * 2 + [self.product] * 2
        computing += [self.transpose, self.broadcast, self.reduce, self.softmax, self.map]
        moving = [self.expand, self.collapse, self.pad, self.pack] * 2 + [self.unpack, self.slice, self.insert]
        moving += [self.cast, self.concat, self.unpack, self.slice]
        moving += [self.loop] + [getattr(self, name) for name in favourites] * 6
        makers = [rng.choice(computing)] + [
            rng.choice(rng.choice([computing, moving])) for _ in range(rng.randint(bool(favourites), 4))
        ]
        for maker in rng.sample(makers, len(makers)):
            source = self.values[-1] if rng.random() < 0.8 else rng.choice(self.values)
            if math.prod(source.sizes) <= MOST_ELEMENTS and len(source.sizes) < 5:
                made = (source.sizes and maker(source)) or self.generic(source)
                self.values += made
                self.used.add(source.name)
        results = [value for value in self.values if value.name not in self.used or rng.random() < 0.1]
        types = ", ".join(value.type for value in results)
        head = f"func.func @f({', '.join(map(str, self.arguments))}) -> ({types}) {{"
        self.text = "\n".join([head, *self.lines, f"return {', '.join(v.name for v in results)} : {types}", "}"])
        numbers = np.random.default_rng(rng.randrange(1 << 30))
        self.inputs = [_array(numbers, each, each.name in self.positive) for each in self.arguments]

    # Values

    def size(self):
        return 0 if self.rng.random() < self.zero_share else self.rng.choice(SIZES)

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def emit(self, text, lines=None):
        (self.lines if lines is None else lines).append(f"{(name := self.name())} = {text}")
        return name

    def define(self, like, text):
        return [like._replace(name=self.emit(text))]

    def tensor(self, sizes, element, shape=None):
        if shape is None:
            shape = [None if self.rng.random() < self.dynamic_share else size for size in sizes]
        return Tensor(self.name(), tuple(sizes), tuple(shape), element)

    def argument(self, sizes, element, shape=None):
        self.arguments.append(self.tensor(sizes, element, shape))
        return self.arguments[-1]

    def literal(self, element):
        number = self.rng.choice([0, 0, 1, 2, 3, -1, -2])
        return ("false", "true")[number % 2] if element == "i1" else f"{number}.0" if is_float(element) else str(number)

    def scalar(self, element, lines=None):
        return self.emit(f"arith.constant {self.literal(element)}" + f" : {element}" * (element != "i1"), lines)

    def index(self, number):
        """The size of some tensor if one has it, or else a constant."""
        dims = [(v, dim) for v in self.values or self.arguments for dim, n in enumerate(v.sizes) if n == number]
        if not dims:
            return self.emit(f"arith.constant {number} : index")
        value, dim = dims[-1]
        return self.emit(f"tensor.dim {value.name}, {self.emit(f'arith.constant {dim} : index')} : {value.type}")

    def mixed(self, numbers, shape):
        return "[" + ", ".join(self.index(n) if known is None else str(n) for n, known in zip(numbers, shape)) + "]"

    def empty(self, sizes, element, shape=None):
        value = self.tensor(sizes, element, shape)
        dynamic = ", ".join(self.index(size) for size, known in zip(sizes, value.shape) if known is None)
        return self.define(value, f"tensor.empty({dynamic}) : {value.type}")[0]

    def defined(self, sizes, element, shape=None, fill_share=0.1):
        """An earlier value, a fill, a constant or an argument."""
        known = [v for v in self.values if (v.sizes, v.element) == (tuple(sizes), element)]
        known = [v for v in known if shape is None or v.shape == tuple(shape)]
        if self.rng.random() < fill_share:
            out = self.empty(sizes, element, shape)
            return self.define(out, f"linalg.fill ins({self.scalar(element)} : {element}) outs({out}) -> {out.type}")[0]
        if known and self.rng.random() < 0.5:
            return self.rng.choice(known)
        if self.rng.random() < 0.12 and 0 < math.prod(sizes) < 50 and None not in (shape or ()):
            value = self.tensor(sizes, element, sizes)
            literals = np.array([self.literal(element) for _ in range(math.prod(sizes))]).reshape(sizes).tolist()
            content = self.rng.choice([self.literal(element), str(literals).replace("'", "")])
            return self.define(value, f"arith.constant dense<{content}> : {value.type}")[0]
        return self.argument(sizes, element, shape)

    def destination(self, sizes, element, shape=None):
        return (self.empty if self.rng.random() < 0.75 else self.defined)(sizes, element, shape)

    def accumulator(self, sizes, element, shape=None):
        return self.defined(sizes, element, shape, fill_share=0.5)

    # Scalar bodies

    def combined(self, terms, element, lines):
        """A random expression of all the terms."""
        rng, total = self.rng, terms[0]
        for term in terms[1:]:
            name = rng.choice(FLOAT_BINARY if is_float(element) else INTEGER_BINARY)
            total = self.emit(f"arith.{name} {total}, {term} : {element}", lines)
        choice = rng.random()
        if choice < 0.2 and is_float(element):
            name = rng.choice(["math.absf", "arith.negf", "math.tanh", "math.cos"])
            return self.emit(f"{name} {total} : {element}", lines)
        if choice < 0.1:
            predicate = rng.choice(["slt", "uge", "eq"])
            test = self.emit(f"arith.cmpi {predicate}, {total}, {self.scalar(element, lines)} : {element}", lines)
            return self.emit(f"arith.select {test}, {terms[-1]}, {self.scalar(element, lines)} : {element}", lines)
        return total

    def updated(self, old, new, element, lines):
        name = self.rng.choice(FLOAT_COMBINERS if is_float(element) else INTEGER_COMBINERS)
        return self.emit(f"arith.{name} {', '.join(self.rng.sample([old, new], 2))} : {element}", lines)

    def partial_function(self, term, positive, element, lines):
        if is_float(element) or self.rng.random() < 0.6:
            name = "divf" if is_float(element) else self.rng.choice(["divsi", "remsi", "divui", "floordivsi"])
            return self.emit(f"arith.{name} {term}, {positive} : {element}", lines)
        index = (
            positive if element == "index" else self.emit(f"arith.index_cast {positive} : {element} to index", lines)
        )
        table = self.defined([10], element)
        return self.emit(f"tensor.extract {table.name}[{index}] : {table.type}", lines)

    def position(self, dim, element, lines):
        index = self.emit(f"linalg.index {dim} : index", lines)
        return self.from_index(index, element, lines)

    def from_index(self, index, element, lines):
        if element == "index":
            return index
        whole = self.emit(f"arith.index_cast {index} : index to {'i32' if is_float(element) else element}", lines)
        return self.emit(f"arith.sitofp {whole} : i32 to {element}", lines) if is_float(element) else whole

    # Structured ops. Each maker gives its results, or nothing if it does not suit the source.

    def generic(self, source):
        rng, element = self.rng, source.element
        extents, indices = self.loops_over(source)
        loops = rng.sample(list(extents), len(extents)) if rng.random() < 0.3 else list(extents)
        reduced = [loop for loop in loops if rng.random() < 0.22]

        def operand(make, used, element=element):
            used = rng.sample(used, len(used)) if rng.random() < 0.25 else used
            return make([extents[loop] for loop in used], element), ", ".join(used)

        ins = [(source, ", ".join(indices))]
        ins += [
            operand(self.defined, [d for d in extents if rng.random() < 0.75]) for _ in range(rng.choice([0, 1, 1, 2]))
        ]
        if loops and rng.random() < 0.04:
            ins.append(operand(self.defined, [rng.choice(loops)] * 2))  # a diagonal
        if unbound := [loop for loop in reduced if loop not in indices]:
            ins.append(operand(self.defined, unbound))
        body, terms = [], [f"%x{i}" for i in range(len(ins)) if not i or rng.random() < 0.93]
        terms += [self.position(dim, element, body) for dim in range(len(loops)) if rng.random() < 0.1]
        terms += [self.scalar(element, rng.choice([body, None]))] if rng.random() < 0.3 else []
        if loops and rng.random() < 0.06:
            dim = rng.randrange(len(loops))
            table, index = self.defined([extents[loops[dim]]], element), self.position(dim, "index", body)
            terms.append(self.emit(f"tensor.extract {table.name}[{index}] : {table.type}", body))
        if element != "i1" and rng.random() < 0.12:  # padding and spare lanes must not make these trap
            ins.append(operand(self.argument, [loop for loop in extents if rng.random() < 0.8]))
            self.positive.add(ins[-1][0].name)
            terms[0] = self.partial_function(terms[0], f"%x{len(ins) - 1}", element, body)
        outs, yielded = [], []
        for i in range(rng.choice([1] * 6 + [2])):
            value, wanted = self.combined(terms, element, body), rng.choice([element] * 150 + ELEMENTS)
            if name := conversion(element, wanted):
                value = self.emit(f"arith.{name} {value} : {element} to {wanted}", body)
            wanted, reads = wanted if name else element, bool(reduced) or rng.random() < 0.15
            kept = [loop for loop in extents if loop not in reduced]
            outs.append(operand(self.accumulator if reads else self.destination, kept, wanted))
            yielded.append(self.updated(f"%o{i}", value, wanted, body) if reads else value)
        body.append(f"linalg.yield {', '.join(yielded)} : {', '.join(out.element for out, _ in outs)}")
        results = [out._replace(name=self.name()) for out, _ in outs]
        described = [[(value.name, value.type, index) for value, index in group] for group in (ins, outs)]
        text = generic(", ".join(r.name for r in results), *described, "\n".join(body), loops, reduced)
        self.lines.append(text.replace(": )", ": index)").replace(": ,", ": index,"))  # it cuts an element at its x
        return results

    def loops_over(self, source):
        """The extents of some loops, and the source's indices in them."""
        rng, extents, indices = self.rng, {}, []
        for size, loop in zip(source.sizes, "abcd"):
            forms = [(loop, {loop: size})] * 25 + [("0", {})] * 6 * (size == 1)
            if size > 1:
                stride, width = rng.randint(1, 2), rng.randint(1, 2)
                forms += [(f"{loop} * {stride} + w{loop}", {loop: (size - width) // stride + 1, f"w{loop}": width})] * 2
                forms += [(f"{loop} floordiv 2", {loop: 2 * size}), (f"{loop} * 2", {loop: (size + 1) // 2})]
                forms += [(f"{loop} + 1", {loop: size - 1})]
                forms += [(f"{size - 1} - {loop}", {loop: size})] * (None not in source.shape)
            index, new = rng.choice(forms)
            indices.append(index)
            extents |= new
        return extents | ({"g": self.size()} if len(extents) < 3 and rng.random() < 0.25 else {}), indices

    def einsum(self, name, element, source=None):
        """A product, convolution or pooling. The source, if there is one, is its first operand."""
        rng, definition = self.rng, DEFINITIONS[name]
        if ("unsigned" in name or definition.formula == "quantized") and is_float(element):
            element = "i8"
        first, second, *_, last = definition.einsum.replace("->", ",").split(",")
        small = [1, 1, 2, 2, 3] + [4, 5] * (len(definition.loops) < 6)
        sizes = {loop: self.size() if len(definition.loops) < 4 else rng.choice(small) for loop in definition.loops}
        sizes |= dict(zip(first, source.sizes)) if source else {}
        sliding = [loop for loop in first if loop.upper() in sizes]
        sizes |= {loop: max(1, sizes[loop]) for slider in sliding for loop in (slider, slider.upper())}
        steps = {key: [rng.choice([1, 1, 2]) for _ in sliding] for key in definition.options if key != "cast"}
        reach = dict(sizes)
        for i, loop in enumerate(sliding):
            stride, dilation = (steps[key][i] if steps else 1 for key in ("strides", "dilations"))
            reach[loop] = (sizes[loop] - 1) * stride + (sizes[loop.upper()] - 1) * dilation + 1
        ins = [source or self.defined([reach[loop] for loop in first], element)]
        ins.append(self.defined([sizes[loop] for loop in second], element))
        wide = {"i8": "i32", "i16": "i32", "f16": "f32", "bf16": "f32"}.get(element, element)
        out = self.accumulator([sizes[loop] for loop in last], rng.choice([element, wide]))
        points = [self.scalar(out.element) for _ in range(definition.input_count - 2)]
        operands = ", ".join([v.name for v in ins] + points)
        types = ", ".join([v.type for v in ins] + [out.element] * len(points))
        options = ", ".join(f"{key} = dense<{value}> : tensor<{len(value)}xi64>" for key, value in steps.items())
        return self.define(
            out, f"{name} {options and f'{{{options}}}'} ins({operands} : {types}) outs({out}) -> {out.type}"
        )

    def product(self, source):
        names = [n for n in PRODUCTS if DEFINITIONS[n].einsum.index(",") == len(source.sizes) and "quantized" not in n]
        return names and source.element != "index" and self.einsum(self.rng.choice(names), source.element, source)

    def elementwise(self, source):
        if source.element in ("index", "i1"):
            return None
        unary = ["copy", "abs", "negf", "tanh", "square"] if is_float(source.element) else ["copy"]
        name = self.rng.choice([self.rng.choice(unary), "add", "sub", "mul", "max", "min"])
        ins = [source] + [self.defined(source.sizes, source.element) for _ in range(name not in unary)]
        if name in ("add", "sub", "mul") and self.rng.random() < 0.3:
            name = f"elementwise kind=#linalg.elementwise_kind<{name}>"
        out = self.destination(source.sizes, source.element)
        return self.define(out, f"linalg.{name} {listed('ins', ins)} outs({out}) -> {out.type}")

    def map(self, source):
        other, out, body, element = self.defined(*_like(source)), self.destination(*_like(source)), [], source.element
        body.append(f"linalg.yield {self.combined(['%x', '%y'], element, body)} : {element}")
        region = f"(%x: {element}, %y: {element}, %o: {element}) {{\n" + "\n".join(body) + "\n}"
        return self.define(out, f"linalg.map {listed('ins', [source, other])} outs({out}) {region}")

    def transpose(self, source):
        order = self.rng.sample(range(len(source.sizes)), len(source.sizes))
        out = self.destination(*_like(source, order))
        return self.define(out, f"linalg.transpose ins({source}) outs({out}) permutation = {order}")

    def broadcast(self, source):
        dim, size = self.rng.randint(0, len(source.sizes)), min(self.size(), 5)
        sizes, shape = ((*known[:dim], size, *known[dim:]) for known in (source.sizes, source.shape))
        out = self.destination(sizes, source.element, shape)
        return self.define(out, f"linalg.broadcast ins({source}) outs({out}) dimensions = [{dim}]")

    def reduce(self, source):
        dims, element, body = range(len(source.sizes)), source.element, []
        reduced = sorted(self.rng.sample(dims, self.rng.choice([1, len(dims)])))
        out = self.accumulator(*_like(source, [dim for dim in dims if dim not in reduced]))
        body.append(f"linalg.yield {self.updated('%o', '%x', element, body)} : {element}")
        region = f"(%x: {element}, %o: {element}) {{\n" + "\n".join(body) + "\n}"
        return self.define(out, f"linalg.reduce ins({source}) outs({out}) dimensions = {reduced} {region}")

    def softmax(self, source):
        if source.element not in ("f32", "f64"):
            return None
        dim, out = self.rng.randrange(len(source.sizes)), self.destination(*_like(source))
        return self.define(out, f"linalg.softmax dimension({dim}) ins({source}) outs({out}) -> {out.type}")

    def loop(self, source):
        """Up to three trips that carry two tensors, each of which stays, moves or is updated."""
        other, outside = self.defined(*_like(source)), list(self.values)
        bounds = [self.emit(f"arith.constant {number} : index") for number in (0, self.rng.randint(0, 3), 1)]
        first, second, *results = (source._replace(name=self.name()) for _ in range(4))
        self.lines.append(
            f"{results[0].name}, {results[1].name} = scf.for {self.name()} = {bounds[0]} to {bounds[1]} step {bounds[2]} "
            f"iter_args({first.name} = {source.name}, {second.name} = {other.name}) -> ({source.type}, {source.type}) {{"
        )
        self.values += [first, second]
        for _ in range(2):
            operand = self.rng.choice([first, second, source, self.values[-1]])
            self.values += self.rng.choice([self.map, self.map, self.insert])(operand) or []
        yielded = [self.values[-1].name, self.rng.choice(self.values[len(outside) :]).name]
        self.lines.append(f"scf.yield {', '.join(self.rng.sample(yielded, 2))} : {source.type}, {source.type} }}")
        self.values = outside
        return results

    # Data movement

    def cast(self, source, shape=None):
        shape = shape or [self.rng.choice([None, size]) for size in source.sizes]
        value = source._replace(shape=tuple(shape))
        return self.define(value, f"tensor.cast {source} to {value.type}")

    def collapse(self, source):
        rank = len(source.sizes)
        if rank < 2:
            return None
        groups = _groups(rank, self.rng.randrange(rank - 1), self.rng.choice([2, 2, 3]))
        value = Tensor("", _merged(source.sizes, groups), _merged(source.shape, groups), source.element)
        return self.define(value, f"tensor.collapse_shape {source.name} {groups} : {source.type} into {value.type}")

    def expand(self, source):
        dim = self.rng.randrange(len(source.sizes))
        size = source.sizes[dim]
        factor = self.rng.choice([n for n in range(1, 7) if size % n == 0])
        parts = self.rng.sample([(factor, factor), (size // factor, source.shape[dim] and size // factor)], 2)
        sizes = (*source.sizes[:dim], *(n for n, _ in parts), *source.sizes[dim + 1 :])
        value = Tensor(
            "", sizes, (*source.shape[:dim], *(n for _, n in parts), *source.shape[dim + 1 :]), source.element
        )
        text = f"{source.name} {_groups(len(sizes), dim, 2)} output_shape {self.mixed(sizes, value.shape)}"
        return self.define(value, f"tensor.expand_shape {text} : {source.type} into {value.type}")

    def pad(self, source):
        rng, body = self.rng, []
        low, high = ([rng.choice([0, 0, 0, 1, 2]) for _ in source.sizes] for _ in range(2))
        known = [None if rng.random() < self.dynamic_share / 3 else n for n in high]
        sizes = tuple(map(sum, zip(source.sizes, low, high)))
        shape = tuple(None if None in parts else sum(parts) for parts in zip(source.shape, low, known))
        value, element = Tensor("", sizes, shape, source.element), source.element
        filler = self.from_index("%p0", element, body) if rng.random() < 0.15 else self.scalar(element)
        region = "\n".join([f"^bb0({', '.join(f'%p{dim}: index' for dim in range(len(sizes)))}):", *body])
        text = f"tensor.pad {source.name} low{low} high{self.mixed(high, known)}"
        return self.define(
            value, f"{text} {{ {region}\ntensor.yield {filler} : {element} }} : {source.type} to {value.type}"
        )

    def pack(self, source):
        rng, rank = self.rng, len(source.sizes)
        tiles = {dim: rng.randint(1, 4) for dim in rng.sample(range(rank), rng.randint(1, min(rank, 2)))}
        order = rng.choice([list(range(rank)), rng.sample(range(rank), rank)])
        outer = [-(-source.sizes[dim] // tiles.get(dim, 1)) for dim in order]
        shape = [source.shape[dim] and size for dim, size in zip(order, outer)]
        out = self.empty([*outer, *tiles.values()], source.element, [*shape, *tiles.values()])
        is_ragged = any(source.sizes[dim] % size for dim, size in tiles.items()) or rng.random() < 0.3
        padding = f"padding_value({self.scalar(source.element)} : {source.element})" if is_ragged else ""
        layout = f"outer_dims_perm = {order} inner_dims_pos = {list(tiles)} inner_tiles = {list(tiles.values())}"
        return self.define(
            out, f"linalg.pack {source.name} {padding} {layout} into {out.name} : {source.type} -> {out.type}"
        )

    def unpack(self, source):
        rng, count = self.rng, self.rng.randint(1, 2) if len(source.sizes) > 3 else 1
        rank = len(source.sizes) - count
        if rank < 1 or not all(source.shape[rank:]):
            return None
        order = rng.choice([list(range(rank)), rng.sample(range(rank), rank)])
        tiles = dict(zip(rng.sample(range(rank), count), source.sizes[rank:]))
        sizes = [source.sizes[order.index(dim)] * tiles.get(dim, 1) for dim in range(rank)]
        sizes = [size and size - rng.choice([0, rng.randrange(tiles.get(dim, 1))]) for dim, size in enumerate(sizes)]
        out = self.destination(sizes, source.element, [source.shape[order.index(d)] and n for d, n in enumerate(sizes)])
        layout = f"outer_dims_perm = {order} inner_dims_pos = {list(tiles)} inner_tiles = {list(tiles.values())}"
        return self.define(out, f"linalg.unpack {source.name} {layout} into {out.name} : {source.type} -> {out.type}")

    def window(self, source):
        rng = self.rng
        offsets = [rng.choice([0, rng.randrange(size)]) for size in source.sizes]
        strides = [rng.choice([1, 1, 1, 1, 2]) for _ in offsets]
        room = [-((offset - size) // stride) for offset, size, stride in zip(offsets, source.sizes, strides)]
        full = self.tensor([rng.choice([most, rng.randint(1, most)]) for most in room], source.element)
        kept = [dim for dim, known in enumerate(full.shape) if known != 1 or rng.random() < 0.6]
        sizes, element, shape = _like(full, kept)
        return Tensor("", sizes, shape, element), f"{offsets} {self.mixed(full.sizes, full.shape)} {strides}"

    def slice(self, source):
        if 0 in source.sizes:
            return None
        part, window = self.window(source)
        return self.define(part, f"tensor.extract_slice {source.name}{window} : {source.type} to {part.type}")

    def insert(self, source):
        if 0 in source.sizes:
            return None
        part, window = self.window(source)
        part = self.defined(*_like(part))
        return self.define(
            source, f"tensor.insert_slice {part.name} into {source.name}{window} : {part.type} into {source.type}"
        )

    def concat(self, source):
        dim = self.rng.randrange(len(source.sizes))
        sizes, shape = ((*known[:dim], known[dim] and 2 * known[dim], *known[dim + 1 :]) for known in source[1:3])
        value, other = Tensor("", sizes, shape, source.element), self.defined(*_like(source))
        return self.define(
            value,
            f"tensor.concat dim({dim}) {source.name}, {other.name} : ({source.type}, {other.type}) -> {value.type}",
        )


def _like(value, dims=None):
    """The sizes, element and shape of some dims of a tensor."""
    dims = range(len(value.sizes)) if dims is None else dims
    return tuple(value.sizes[dim] for dim in dims), value.element, tuple(value.shape[dim] for dim in dims)


def _groups(rank, first, length):
    joined = list(range(first, min(rank, first + length)))
    return [joined if dim == first else [dim] for dim in range(rank) if dim not in joined[1:]]


def _merged(shape, groups):
    return tuple(
        None if any(shape[d] is None for d in group) else math.prod(shape[d] for d in group) for group in groups
    )


def _array(numbers, value, is_positive):
    whole = numbers.integers(1 if is_positive else -9, 10, value.sizes)
    values = whole / 4 if is_float(value.element) else whole > 0 if value.element == "i1" else whole
    return np.asarray(values).astype(DTYPES[value.element])
