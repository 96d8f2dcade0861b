"""MLIR text for tests of elementwise and reshape fusion, and random programs with inputs that suit them."""

import math
import random
from typing import NamedTuple

import numpy as np
from support import only_function

import transform_dsl as td
from transform_dsl.execute import run_function
from transform_dsl.ir.checker import check


def generic(name, ins, outs, body, loops="ij", reduced=""):
    """`ins` and `outs` hold (value, type, indices). The body sees %x0, ... and %o0, ..., and ends in its yield."""
    maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({indices})>" for _, _, indices in ins + outs)
    kinds = ", ".join('"reduction"' if loop in reduced else '"parallel"' for loop in loops)

    def listed(word, operands):
        return f"{word}({', '.join(o[0] for o in operands)} : {', '.join(o[1] for o in operands)})" if operands else ""

    def element(type):
        return type.removeprefix("tensor<").rstrip(">").rpartition("x")[2]

    arguments = [f"%{x}{i}: {element(o[1])}" for x, group in (("x", ins), ("o", outs)) for i, o in enumerate(group)]
    return f"""{name} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
        {listed("ins", ins)} {listed("outs", outs)} {{
      ^bb0({", ".join(arguments)}):
        {body}
      }} -> ({", ".join(o[1] for o in outs)})
    """


class Tensor(NamedTuple):
    name: str
    sizes: tuple  # as they are at run time
    shape: tuple  # as the type has them

    @property
    def type(self):
        return "tensor<" + "".join("?x" if size is None else f"{size}x" for size in self.shape) + "i32>"


class RandomProgram:
    """A graph of structured ops, reshapes, pads, slices, casts and loops over i32, so that results are exact."""

    def __init__(self, seed, makers):
        self.random = random.Random(seed)
        self.dynamic_share = self.random.choice([0, 0, 0.3, 1])
        self.lines, self.arguments, self.inputs, self.values, self.count = [], [], [], [], 0
        self.values.append(
            self.argument([self.random.choice([1, 2, 3, 4, 6]) for _ in range(self.random.randint(1, 3))])
        )
        for _ in range(self.random.randint(2, 8)):
            recent = self.values[-1] if self.random.random() < 0.7 else self.random.choice(self.values)
            if math.prod(recent.sizes) < 400 and len(recent.sizes) < 6:
                self.values += getattr(self, self.random.choice(makers))(recent)
        returned = [value for value in self.values[1:-1] if self.random.random() < 0.15] + self.values[-1:]
        types = ", ".join(value.type for value in returned)
        self.text = (
            f"func.func @f({', '.join(self.arguments)}) -> ({types}) {{\n" + "\n".join(self.lines)
            + f"\nreturn {', '.join(value.name for value in returned)} : {types}\n}}"
        )  # fmt: skip

    def check(self, steps):
        """Apply the steps, and compare every element that the original defines."""
        before = td.parse_module(self.text)
        after = td.apply(td.parse_recipe(f"version: 1\nsteps: {steps}"), before, verify="none").module
        check(after)
        reread = td.parse_module(str(after))
        for want, got in zip(*(run_function(only_function(m), self.inputs) for m in (before, reread)), strict=True):
            assert want.undefined is None or not want.undefined.any()
            assert got.undefined is None or not got.undefined.any(), f"{self.text}\n{after}"
            assert np.array_equal(want.values, got.values), f"{self.text}\n{after}"
        return after

    # Values

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def emit(self, text):
        self.lines.append(f"{(name := self.name())} = {text}")
        return name

    def tensor(self, sizes):
        shape = tuple(None if self.random.random() < self.dynamic_share else size for size in sizes)
        return Tensor(self.name(), tuple(sizes), shape)

    def argument(self, sizes):
        value = self.tensor(sizes)
        self.arguments.append(f"{value.name}: {value.type}")
        self.inputs.append(np.random.default_rng(self.count).integers(-9, 10, value.sizes, dtype=np.int32))
        return value

    def index(self, number):
        """A constant, a size of some tensor, or an argument."""
        dims = [(value, dim) for value in self.values for dim, size in enumerate(value.sizes) if size == number]
        if dims and self.random.random() < 0.5:
            value, dim = self.random.choice(dims)
            return self.emit(f"tensor.dim {value.name}, {self.emit(f'arith.constant {dim} : index')} : {value.type}")
        if self.random.random() < 0.5:
            return self.emit(f"arith.constant {number} : index")
        self.arguments.append(f"{(name := self.name())}: index")
        self.inputs.append(np.asarray(number, np.int64))
        return name

    def listed(self, numbers, shape=None):
        static = shape or self.tensor(numbers).shape
        return "[" + ", ".join(self.index(n) if s is None else str(n) for n, s in zip(numbers, static)) + "]"

    def empty(self, sizes):
        value = self.tensor(sizes)
        dynamic = ", ".join(self.index(size) for size, static in zip(sizes, value.shape) if static is None)
        self.lines.append(f"{value.name} = tensor.empty({dynamic}) : {value.type}")
        return value

    def defined(self, sizes):
        """An earlier value, an argument, a fill or a splat."""
        known, choice = [value for value in self.values if value.sizes == tuple(sizes)], self.random.random()
        if known and choice < 0.6:
            return self.random.choice(known)
        if choice < 0.8:
            return self.argument(sizes)
        if choice < 0.9:
            empty, scalar = self.empty(sizes), self.emit("arith.constant 3 : i32")
            fill = f"linalg.fill ins({scalar} : i32) outs({empty.name} : {empty.type}) -> {empty.type}"
            return empty._replace(name=self.emit(fill))
        value = Tensor("", tuple(sizes), tuple(sizes))
        return value._replace(name=self.emit(f"arith.constant dense<5> : {value.type}"))

    # Ops

    def structured(self, source):
        pick = self.random
        extents, indices = {}, []
        for size, loop in zip(source.sizes, "abcdef"):
            forms = [(loop, size)] * 8 + [("0", None)] * (size == 1) * 4 + [(f"{loop} floordiv 2", 2 * size)]
            forms += [(f"{loop} * 2", (size + 1) // 2), (f"{loop} + 1", size - 1)] * (size > 1)
            index, extent = pick.choice(forms)
            indices.append(index)
            extents |= {loop: extent} if extent else {}
        extents |= {"g": pick.randint(1, 3)} if pick.random() < 0.2 or not extents else {}
        loops = pick.sample(list(extents), len(extents)) if pick.random() < 0.3 else list(extents)
        reduced = [loop for loop in loops if pick.random() < 0.12]

        def operand(make, used):
            used = pick.sample(used, len(used)) if pick.random() < 0.25 else used
            return make([extents[loop] for loop in used]), ", ".join(used)

        ins = [(source, ", ".join(indices))]
        ins += [operand(self.defined, [d for d in extents if pick.random() < 0.8]) for _ in range(pick.randint(0, 2))]
        ins += [operand(self.defined, list(extents))] if reduced else []
        accumulates = bool(reduced) or pick.random() < 0.2
        make = self.defined if accumulates or pick.random() < 0.3 else self.empty
        outs = [operand(make, [d for d in extents if d not in reduced]) for _ in range(pick.choice([1, 1, 1, 2]))]
        terms = ["%x0", *(f"%x{i}" for i in range(1, len(ins)) if pick.random() < 0.8)]
        body = ["%k = arith.constant 3 : i32"]
        if pick.random() < 0.3:
            body += [
                f"%i = linalg.index {pick.randrange(len(loops))} : index",
                "%n = arith.index_cast %i : index to i32",
            ]
            terms.append("%n")
        total = "%k"
        for i, term in enumerate(terms):
            body += [f"%m{i} = arith.muli {total}, %k : i32", f"{(total := f'%s{i}')} = arith.subi %m{i}, {term} : i32"]
        for i in range(len(outs)):
            other = (
                f"%o{i}"
                if accumulates
                else pick.choice(["%k", *(f"%o{j}" for j in range(len(outs)) if make == self.defined)])
            )
            body.append(f"%y{i} = arith.{'xori' if i else 'addi'} {total}, {other} : i32")
        body.append(f"linalg.yield {', '.join(f'%y{i}' for i in range(len(outs)))} : {', '.join(['i32'] * len(outs))}")
        results = [value._replace(name=self.name()) for value, _ in outs]
        described = [[(value.name, value.type, index) for value, index in group] for group in (ins, outs)]
        self.lines.append(generic(", ".join(r.name for r in results), *described, "\n".join(body), loops, reduced))
        return results

    def named(self, source):
        other, out = self.defined(source.sizes), self.empty(source.sizes)
        ins = f"ins({source.name}, {other.name} : {source.type}, {other.type})"
        return [out._replace(name=self.emit(f"linalg.sub {ins} outs({out.name} : {out.type}) -> {out.type}"))]

    def transpose(self, source):
        order = self.random.sample(range(len(source.sizes)), len(source.sizes))
        out = self.cast(self.empty([source.sizes[dim] for dim in order]), tuple(source.shape[dim] for dim in order))[0]
        text = (
            f"linalg.transpose ins({source.name} : {source.type}) outs({out.name} : {out.type}) permutation = {order}"
        )
        return [out._replace(name=self.emit(text))] if order else []

    def cast(self, source, shape=None):
        value = source._replace(shape=self.tensor(source.sizes).shape if shape is None else shape)
        return [value._replace(name=self.emit(f"tensor.cast {source.name} : {source.type} to {value.type}"))]

    def collapse(self, source):
        groups = []
        for dim in range(len(source.sizes)):
            groups += [[]] if not groups or self.random.random() < 0.5 else []
            groups[-1].append(dim)
        if len(groups) == len(source.sizes):
            return []
        value = Tensor("", _merged(source.sizes, groups), _merged(source.shape, groups))
        return [
            value._replace(
                name=self.emit(f"tensor.collapse_shape {source.name} {groups} : {source.type} into {value.type}")
            )
        ]

    def expand(self, source):
        sizes, groups = [], []
        for size in source.sizes:
            factor = self.random.choice([f for f in range(1, size + 1) if size % f == 0])
            parts = [factor, size // factor] if self.random.random() < 0.5 else [size]
            groups.append(list(range(len(sizes), len(sizes) + len(parts))))
            sizes += parts
        if len(groups) == len(sizes):
            return []
        value = self.tensor(sizes)
        if source.shape != _merged(value.shape, groups):
            (source,) = self.cast(source, _merged(value.shape, groups))
        text = f"tensor.expand_shape {source.name} {groups} output_shape {self.listed(sizes, value.shape)}"
        return [value._replace(name=self.emit(f"{text} : {source.type} into {value.type}"))]

    def pad(self, source):
        if not source.sizes:
            return []
        low, high = ([self.random.choice([0, 0, 0, 0, 1]) for _ in source.sizes] for _ in range(2))
        sizes = tuple(map(sum, zip(source.sizes, low, high)))
        value = Tensor("", sizes, tuple(static and size for size, static in zip(sizes, source.shape)))
        body = f"^bb0({', '.join(f'%p{dim}: index' for dim in range(len(sizes)))}): tensor.yield {self.emit('arith.constant 3 : i32')} : i32"
        return [
            value._replace(
                name=self.emit(
                    f"tensor.pad {source.name} low{low} high{high} {{ {body} }} : {source.type} to {value.type}"
                )
            )
        ]

    def window(self, source):
        offsets = [self.random.choice([0, self.random.randrange(size)]) for size in source.sizes]
        strides = [self.random.choice([1, 1, 1, 2]) for _ in offsets]
        room = [-((offset - size) // stride) for offset, size, stride in zip(offsets, source.sizes, strides)]
        full = self.tensor([self.random.choice([most, self.random.randint(1, most)]) for most in room])
        text = self.listed(offsets) + self.listed(full.sizes, full.shape) + self.listed(strides)
        kept = [dim for dim, static in enumerate(full.shape) if static != 1 or self.random.random() < 0.6]
        return Tensor("", tuple(full.sizes[dim] for dim in kept), tuple(full.shape[dim] for dim in kept)), text

    def slice(self, source):
        if not source.sizes:
            return []
        part, window = self.window(source)
        return [
            part._replace(name=self.emit(f"tensor.extract_slice {source.name}{window} : {source.type} to {part.type}"))
        ]

    def update(self, source):
        """Write into a window, once or twice, what it holds or something else; and read it back."""
        if not source.sizes:
            return []
        part, window = self.window(source)
        for _ in range(self.random.randint(1, 2)):
            name = self.emit(f"tensor.extract_slice {source.name}{window} : {source.type} to {part.type}")
            name = name if self.random.random() < 0.3 else self.cast(self.defined(part.sizes), part.shape)[0].name
            source = source._replace(
                name=self.emit(
                    f"tensor.insert_slice {name} into {source.name}{window} : {part.type} into {source.type}"
                )
            )
        read = self.emit(f"tensor.extract_slice {source.name}{window} : {source.type} to {part.type}")
        return self.random.sample([source, part._replace(name=read)], 2)

    def loop(self, source):
        """Zero to two trips, carrying two tensors that stay, swap or are updated."""
        other = self.cast(self.defined(source.sizes), source.shape)[0]
        limits = [self.index(number) for number in (1, self.random.randint(0, 4), 2)]
        induction, first, second, *results = (self.name() for _ in range(5))
        self.lines.append(
            f"{', '.join(results)} = scf.for {induction} = {limits[0]} to {limits[1]} step {limits[2]} "
            f"iter_args({first} = {source.name}, {second} = {other.name}) -> ({source.type}, {source.type}) {{"
        )
        updated = [
            self.cast(self.named(source._replace(name=name))[0], source.shape)[0].name
            for name in (first, second, other.name)
        ]
        yielded = self.random.choices([first, second, source.name, *updated], k=2)
        self.lines.append(f"scf.yield {', '.join(yielded)} : {source.type}, {source.type} }}")
        return [source._replace(name=name) for name in results]


def _merged(shape, groups):
    parts = ([shape[dim] for dim in group] for group in groups)
    return tuple(None if None in sizes else math.prod(sizes) for sizes in parts)
