"""Small programs for the layout tests, as MLIR text."""

import math

from kit.writer import Tensor


def _tensor(name, sizes, element):
    """`sizes` holds ints, or the names of index values."""
    return Tensor(name, tuple(sizes), tuple(n if isinstance(n, int) else None for n in sizes), element)


def listed(items):
    return ", ".join(map(str, items))


class Program:
    """Builds one function. A dynamic size is a name such as "%n", read from the first argument that has it."""

    def __init__(self, element="f32"):
        self.element, self.arguments, self.lines, self.sizes = element, [], [], set()

    def emit(self, text, shape=(), element=None):
        value = _tensor(f"%v{len(self.lines)}", shape, element or self.element)
        self.lines.append(f"{value.name} = {text.replace('TYPE', value.type)}")
        return value

    def argument(self, *shape):
        value = _tensor(f"%a{len(self.arguments)}", shape, self.element)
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
            init.sizes,
        )

    def named(self, name, *operands, suffix="-> TYPE"):
        *inputs, init = operands
        ins = f"ins({listed(v.name for v in inputs)} : {listed(v.type for v in inputs)})"
        return self.emit(f"linalg.{name} {ins} outs({init.name} : TYPE) {suffix}", init.sizes)

    def transpose(self, source, order):
        init = self.empty(*(source.sizes[dim] for dim in order))
        return self.named("transpose", source, init, suffix=f"permutation = [{listed(order)}]")

    def packed_shape(self, shape, tiles, order):
        counts = [self.size(f"s0 ceildiv {tiles[d]}", n) if d in tiles else n for d, n in enumerate(shape)]
        return (*(counts[dim] for dim in order or range(len(shape))), *tiles.values())

    def pack(self, source, tiles, order=(), padding=None):
        """`tiles` maps dims to sizes. The padding is a number, or the name of a value."""
        dest = self.empty(*self.packed_shape(source.sizes, tiles, order))
        value = padding if padding is None or isinstance(padding, str) else self.scalar(padding)
        clause = f"padding_value({value} : {self.element})" if value else ""
        layout = _layout(tiles, order)
        return self.emit(
            f"linalg.pack {source.name} {clause} {layout} into {dest.name} : {source.type} -> TYPE", dest.sizes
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
        shape = [self.size(f"s0 + {a + b}", n) if a + b else n for n, a, b in zip(source.sizes, low, high)]
        indices = listed(f"%i{dim}: index" for dim in range(len(low)))
        body = f"{{\n^bb0({indices}):\ntensor.yield {self.scalar(number)} : {self.element}\n}}"
        return self.emit(
            f"tensor.pad {source.name} low[{listed(low)}] high[{listed(high)}] {body} : {source.type} to TYPE", shape
        )

    def slice(self, source, offsets, sizes):
        window = f"[{listed(offsets)}] [{listed(sizes)}] [{listed([1] * len(sizes))}]"
        return self.emit(f"tensor.extract_slice {source.name}{window} : {source.type} to TYPE", sizes)

    def expand(self, source, dim, parts):
        shape = (*source.sizes[:dim], *parts, *source.sizes[dim + 1 :])
        groups = _groups(len(source.sizes), dim, len(parts))
        return self.emit(
            f"tensor.expand_shape {source.name} {groups} output_shape [{listed(shape)}] : {source.type} into TYPE",
            shape,
        )

    def collapse(self, source, dim):
        """Merges two static dims."""
        shape = (*source.sizes[:dim], math.prod(source.sizes[dim : dim + 2]), *source.sizes[dim + 2 :])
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
