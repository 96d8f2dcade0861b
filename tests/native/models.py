"""An MLP and an attention block of any size, op for op as torch-mlir exports them."""

import math
from typing import NamedTuple

import numpy as np


class _Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    element: str = "f32"

    @property
    def type(self):
        return f"tensor<{'x'.join(map(str, self.shape))}x{self.element}>"


def _listed(tensors):
    return f"{', '.join(t.name for t in tensors)} : {', '.join(t.type for t in tensors)}"


class _Function:
    def __init__(self, shape):
        self.lines, self.input = [], _Tensor("%input", shape)

    def text(self, result):
        body = "\n".join(self.lines)
        return f"func.func @f(%input: {self.input.type}) -> {result.type} {{\n{body}\nreturn {result.name} : {result.type}\n}}"

    def op(self, text, shape, element="f32"):
        """`RESULT` in the text stands for the result's type."""
        result = _Tensor(f"%t{len(self.lines)}", tuple(shape), element)
        self.lines.append(f"{result.name} = {text.replace('RESULT', result.type)}")
        return result

    def scalar(self, value, element="f32"):
        return self.op(f"arith.constant {value} : {element}", ()).name

    def weight(self, array):
        return self.op(f'arith.constant dense<"0x{array.tobytes().hex()}"> : RESULT', array.shape)

    def empty(self, shape, element="f32"):
        return self.op("tensor.empty() : RESULT", shape, element)

    def filled(self, value, shape, element="f32"):
        scalar, empty = self.scalar(value, element), self.empty(shape, element)
        return self.op(f"linalg.fill ins({scalar} : {element}) outs({_listed([empty])}) -> RESULT", shape, element)

    def generic(self, body, inputs, outputs, reduces=False):
        """Operands broadcast as in NumPy. The body names them %a, %b, %c and gives %r."""
        loops = inputs[0].shape
        dims = [f"d{i}" for i in range(len(loops))]

        def indexing(tensor):
            start = 0 if reduces else len(loops) - len(tensor.shape)
            picked = (d if size == loop else "0" for d, size, loop in zip(dims[start:], tensor.shape, loops[start:]))
            return f"affine_map<({', '.join(dims)}) -> ({', '.join(picked)})>"

        operands, name = [*inputs, *outputs], f"%t{len(self.lines)}"
        kinds = ['"parallel"'] * (len(loops) - 1) + ['"reduction"' if reduces else '"parallel"']
        arguments = ", ".join(f"%{letter}: {tensor.element}" for letter, tensor in zip("abcd", operands))
        yielded = ", ".join(["%r", "%s"][: len(outputs)]) + " : " + ", ".join(t.element for t in outputs)
        self.lines.append(
            f"{name}:{len(outputs)} = linalg.generic {{indexing_maps = [{', '.join(map(indexing, operands))}], "
            f"iterator_types = [{', '.join(kinds)}]}} ins({_listed(inputs)}) outs({_listed(outputs)}) {{\n"
            f"^bb0({arguments}):\n{body}\nlinalg.yield {yielded}\n}} -> ({', '.join(t.type for t in outputs)})"
        )
        return outputs[0]._replace(name=f"{name}#0")

    def map(self, body, *inputs, to=None):
        return self.generic(body, inputs, [self.empty(inputs[0].shape, to or inputs[0].element)])

    def binary(self, op, left, right):
        """`right` is a tensor or a number."""
        if isinstance(right, _Tensor):
            return self.map(f"%r = arith.{op} %a, %b : {left.element}", left, right)
        return self.map(f"%r = arith.{op} %a, {self.scalar(f'{right:.9e}', left.element)} : {left.element}", left)

    def sum(self, x):
        zeros = self.filled("0.0", (*x.shape[:-1], 1), x.element)
        return self.generic(f"%r = arith.addf %a, %b : {x.element}", [x], [zeros], reduces=True)

    def mean(self, x):
        return self.binary("divf", self.sum(x), x.shape[-1])

    def transpose(self, x, *order):
        empty = self.empty([x.shape[dim] for dim in order])
        return self.op(
            f"linalg.transpose ins({_listed([x])}) outs({_listed([empty])}) permutation = {list(order)}", empty.shape
        )

    def collapse(self, x, *groups):
        shape = [math.prod(x.shape[dim] for dim in group) for group in groups]
        return self.op(f"tensor.collapse_shape {x.name} {list(groups)} : {x.type} into RESULT", shape)

    def expand(self, x, shape, *groups):
        return self.op(
            f"tensor.expand_shape {x.name} {list(groups)} output_shape {list(shape)} : {x.type} into RESULT", shape
        )

    def matmul(self, left, right):
        zeros = self.filled("0.0", (*left.shape[:-1], right.shape[-1]))
        name = "linalg.matmul" if len(left.shape) == 2 else "linalg.batch_matmul"
        return self.op(f"{name} ins({_listed([left, right])}) outs({_listed([zeros])}) -> RESULT", zeros.shape)

    def linear(self, x, weight, bias):
        return self.binary("addf", self.matmul(x, self.transpose(self.weight(weight), 1, 0)), self.weight(bias))


def linear_weights(inputs, outputs, seed):
    rng = np.random.default_rng(seed)
    return [(rng.uniform(-1, 1, shape) / math.sqrt(inputs)).astype("f4") for shape in ((outputs, inputs), outputs)]


def mlp(rows, up, down):
    """Linear, GELU, linear. Each layer is a weight and a bias."""
    f = _Function((rows, up[0].shape[1]))
    root, one, half = f.scalar("1.41421354"), f.scalar("1.0"), f.scalar("0.5")
    gelu = f"""%0 = arith.divf %a, {root} : f32
        %1 = math.erf %0 : f32
        %2 = arith.addf %1, {one} : f32
        %3 = arith.mulf %2, {half} : f32
        %r = arith.mulf %a, %3 : f32"""
    return f.text(f.linear(f.map(gelu, f.linear(f.input, *up)), *down))


def attention(length, heads, norm, qkv, projection):
    """Layer norm, self-attention, projection and the residual. Each layer is a weight and a bias."""
    width = len(norm[0])
    f, depth = _Function((1, length, width)), width // heads
    wide = f.map("%r = arith.extf %a : f32 to f64", f.input, to="f64")
    deviation = f.binary("subf", wide, f.mean(wide))
    variance = f.map("%r = arith.truncf %a : f64 to f32", f.mean(f.binary("mulf", deviation, deviation)), to="f32")
    scale = f.map("%r = math.rsqrt %a : f32", f.binary("addf", variance, 1e-5))
    x = f.binary("mulf", f.binary("subf", f.input, f.mean(f.input)), scale)
    x = f.binary("addf", f.binary("mulf", x, f.weight(norm[0])), f.weight(norm[1]))
    x = f.expand(f.linear(f.collapse(x, [0, 1], [2]), *qkv), (1, length, 3 * width), [0, 1], [2])

    def by_head(part, *order):
        window = f"{x.name}[0, 0, {part * width}] [1, {length}, {width}] [1, 1, 1] : {x.type} to RESULT"
        split = f.expand(
            f.op(f"tensor.extract_slice {window}", f.input.shape), (1, length, heads, depth), [0], [1], [2, 3]
        )
        return f.collapse(f.transpose(split, *order), [0, 1], [2], [3])

    query, value, key = by_head(0, 0, 2, 1, 3), by_head(2, 0, 2, 1, 3), by_head(1, 0, 2, 3, 1)
    scores = f.expand(f.matmul(query, key), (1, heads, length, length), [0, 1], [2], [3])
    scores = f.binary("mulf", scores, depth**-0.5)
    argmax = """%0 = linalg.index 3 : index
        %1 = arith.index_cast %0 : index to i64
        %r = arith.maximumf %a, %b : f32
        %2 = arith.cmpf ogt, %a, %b : f32
        %s = arith.select %2, %1, %c : i64"""
    rows = scores.shape[:-1]
    top = f.generic(argmax, [scores], [f.filled("0xFF800000", rows), f.filled(0, rows, "i64")], reduces=True)
    powers = f.map("%r = math.exp %a : f32", f.binary("subf", scores, f.expand(top, (*rows, 1), [0], [1], [2, 3])))
    mixed = f.matmul(f.collapse(f.binary("divf", powers, f.sum(powers)), [0, 1], [2], [3]), value)
    mixed = f.transpose(f.expand(mixed, (1, heads, length, depth), [0, 1], [2], [3]), 0, 2, 1, 3)
    projected = f.linear(f.collapse(mixed, [0, 1], [2, 3]), *projection)
    return f.text(f.binary("addf", f.input, f.expand(projected, f.input.shape, [0, 1], [2])))
