"""Other algorithms for convolutions and for chains of reductions, and ordinary steps around them."""

import math

import numpy as np

from kit.cases import ALL, VERIFIED, Theme, share, some
from kit.makers.groups import EXACT
from kit.steps import STRUCTURED, drawn
from kit.writer import is_float, listed
from transform_dsl.analysis.contraction import is_convolution

FLOATS = ("f32",) * 5 + ("f64", "f16", "bf16")
AFTERWARDS = some("tile fuse fuse vectorize canonicalize fuse_elementwise pack", 0, 2)


@drawn(6)
def im2col(c):
    return {"target": c.pick(STRUCTURED, is_convolution)} | c.flags("flat")


@drawn(6, anywhere=False)
def winograd(c):
    op = c.pick(STRUCTURED, is_convolution)
    if op and op.name == "linalg.conv_2d_nhwc_fhwc":
        return {"target": op, "fmr": c.rng.choice(["F_2_3", "F_4_3", "F_2_5"])}
    return {"target": op, "tile": c.rng.choice([2, 3, 4, 4, 6])}


@drawn(6, anywhere=False)
def decompose_winograd(c):
    return {"target": c.pick(test=lambda op: op.name.startswith("linalg.winograd"))}


@drawn(6, anywhere=False)
def fold_scales(c):
    return {"target": c.pick(STRUCTURED, lambda op: op.reduction_dims)}


@drawn(6, anywhere=False)
def fuse_reductions(c):
    op = c.pick(STRUCTURED, lambda op: op.reduction_dims)
    dim = op and c.rng.choice(op.reduction_dims)
    return op and {"target": op, "sizes": [0] * dim + [c.rng.choice([1, 2, 3, 4])]}


def _multiply_add(w, element, lines):
    kind = "f" if is_float(element) else "i"
    product = w.emit(f"arith.mul{kind} %x0, %x1 : {element}", lines)
    return w.emit(f"arith.add{kind} %o0, {product} : {element}", lines)


def _convolution(w, steps):
    """A generic convolution of any rank and layout. `steps` are the choices for strides and dilations."""
    sizes = {loop: w.rng.randint(1, 3) for loop in "ngfc" if w.chance(0.25 if loop == "g" else 0.75)}
    image = {loop: size for loop, size in sizes.items() if loop != "f"}
    spatial = list(zip("xyz", "uvw"))[: w.rng.choice([1, 2, 2, 2, 3])]
    for loop, window in spatial:
        stride, dilation = w.rng.choice(steps), w.rng.choice(steps)
        sizes[loop], sizes[window] = w.rng.randint(1, 9 // len(spatial) + 2), w.rng.choice([1, 2, 3, 3, 3, 5])
        reach = (sizes[loop] - 1) * stride + (sizes[window] - 1) * dilation + 1
        image[f"{loop} * {stride} + {window} * {dilation}"] = reach + w.chance(0.2)
    dynamic = w.rng.choice("ncfxy") if w.dynamic_share else None  # choosing many dynamic sizes takes long

    def like(indices):
        own = [(sizes | image)[index] for index in indices]
        return own, w.element, [None if index[0] == dynamic else size for index, size in zip(indices, own)]

    indices = w.shuffled(image, 0.6)
    weights, results = (w.shuffled([loop for loop in own if loop in sizes], 0.6) for own in ("guvwcf", "nxyzgf"))
    source, kernel, out, lines = (
        w.argument(*like(indices)),
        w.defined(*like(weights)),
        w.accumulator(*like(results)),
        [],
    )
    lines.append(f"linalg.yield {_multiply_add(w, w.element, lines)} : {w.element}")
    ins = w.shuffled([(source, ", ".join(indices)), (kernel, ", ".join(weights))], 0.2)
    return w.generic(ins, [(out, ", ".join(results))], lines, w.shuffled(sizes, 0.3), "uvwc")


def any_convolution(w, _):
    return _convolution(w, (1, 1, 2, 3))


def dense_convolution(w, _):
    return _convolution(w, (1,))


def fhwc_convolution(w, _):
    length, element = w.rng.choice([3, 3, 5]), w.element
    window, sizes = w.rng.choice([(length, length), (1, length), (length, 1)]), (w.rng.randint(1, 6), 3)
    shapes = [2, *(size + reach - 1 for size, reach in zip(sizes, window)), 2], [3, *window, 2], [2, *sizes, 3]
    image, kernel, out = (w.argument(shape, element, shape) for shape in shapes)
    return [w.define(out, f"linalg.conv_2d_nhwc_fhwc ins({listed([image, kernel])}) outs({out}) -> {out.type}")]


def scaled_layer(w, _):
    """A product or a convolution with constant weights, and arithmetic by channel, by row or by element after it."""
    sizes = {loop: w.rng.randint(1, 3) for loop in "xfcu"}
    sizes["x + u"] = sizes["x"] + sizes["u"] - 1

    def like(indices):
        own = [sizes[index] for index in indices]
        return own, w.element, own

    def constant(indices):
        out = w.tensor(*like(indices))
        numbers = np.reshape(
            [w.rng.choice([-1.5, 0.5, 0.75, 2.0, 3.0]) for _ in range(math.prod(out.sizes))], out.sizes
        )
        return w.define(out, f"arith.constant dense<{numbers.tolist()}> : {out.type}"), ", ".join(indices)

    image, order, lines = w.shuffled(w.rng.choice([["x + u", "c"], "xuc"])), w.shuffled("xf"), []
    lines.append(f"linalg.yield {_multiply_add(w, w.element, lines)} : {w.element}")
    ins = w.shuffled([(w.argument(*like(image)), ", ".join(image)), constant(w.shuffled("fcu"))])
    out = w.filled(*like(order))
    if w.chance(0.5):
        body = [f"linalg.yield %x0 : {w.element}"]
        (out,) = w.generic([constant("f")], [(w.empty(*like(order)), ", ".join(order))], body, "xf")
    (value,) = w.generic(ins, [(out, ", ".join(order))], lines, w.shuffled("xfcu"), "cu")
    for _ in range(w.rng.randint(1, 3)):
        ins, lines, current = [(value, ", ".join(order))], [], "%x0"
        for count in range(1, w.rng.randint(2, 4)):
            ins.append(constant(w.rng.choice(["f"] * 6 + ["", "x", "xf"])))
            name = w.rng.choice(["addf", "subf", "mulf", "mulf", "divf", "maximumf"])
            pair = w.shuffled([current, f"%x{count}"], 0 if name == "divf" else 1)
            current = w.emit(f"arith.{name} {', '.join(pair)} : {w.element}", lines)
        order, lines = w.shuffled(order, 0.2), [*lines, f"linalg.yield {current} : {w.element}"]
        (value,) = w.generic(ins, [(w.empty(*like(order)), ", ".join(order))], lines, w.shuffled("xf"))
    return [value]


def normalized_sum(w, _):
    """Rows that are scaled by their own reductions, as in a softmax or a norm, and then summed or multiplied."""
    element, sizes = w.element, {"i": min(w.size(), 4), "j": w.size(), "k": min(w.size(), 3)}
    order, known = w.shuffled("ij"), sizes | ({w.rng.choice("ijk"): None} if w.dynamic_share else {})

    def like(loops, of=element):
        return [sizes[loop] for loop in loops], of, [known[loop] for loop in loops]

    def op(inputs, out, loops, *body):
        """The last line of the body gives the result."""
        lines = [f"%t{count} = {line}" + f" : {element}" * (":" not in line) for count, line in enumerate(body)]
        lines.append(f"linalg.yield %t{len(body) - 1} : {element}")
        ins, every = [(value, ", ".join(own)) for value, own in inputs], "ijk" if "k" in loops else "ij"
        return w.generic(ins, [(out, ", ".join(loops))], lines, every, "" if "j" in loops else "j")[0], loops

    def mapped(inputs, *body):
        return op(inputs, w.empty(*like(order)), order, *body)

    def reduced(inputs, start, *body):
        out, scalar = w.empty(*like("i")), w.emit(f"arith.constant {start} : {element}")
        out = w.define(out, f"linalg.fill ins({scalar} : {element}) outs({out}) -> {out.type}")
        return op(inputs, out, "i", *body)

    x = w.argument(*like(order)), order
    lowest = {"f16": "0xFC00", "bf16": "0xFF80", "f32": "0xFF800000", "f64": "0xFFF0000000000000"}[element]
    if w.chance(0.4):
        mask, number = (w.argument(*like("ij", "i1")), "ij"), w.emit(f"arith.constant {lowest} : {element}")
        x = mapped([mask, x], f"arith.select %x0, %x1, {number}")
    if w.chance(0.75):
        top = reduced([x], lowest, f"arith.{w.rng.choice(['maximumf', 'maxnumf'])} %o0, %x0")
        x = mapped([x, top], "arith.subf %x0, %x1", f"math.{w.rng.choice(['exp', 'exp2'])} %t0")
    elif w.chance(0.5):
        x = mapped([x, reduced([x], "0.0", "math.absf %x0", "arith.maximumf %o0, %t0")], "arith.divf %x0, %x1")
    total = reduced([x], "0.0", "arith.mulf %x0, %x0", "arith.addf %o0, %t0")
    others = [total[0]] * w.chance(0.3)
    if w.chance(0.7):
        x = mapped([x, total], "math.sqrt %x1", "arith.divf %x0, %t0")
    values = w.argument(*like(layout := w.shuffled("jk"))), layout
    mixed = op([x, values], w.accumulator(*like("ik")), "ik", "arith.mulf %x0, %x1", "arith.addf %o0, %t0")
    return [*others, *[x[0]] * w.chance(0.15), mixed[0]]


THEMES = {
    "im2col": Theme(
        [some([any_convolution])],
        [some("tile pack", 0, 1), some("im2col"), AFTERWARDS],
        EXACT,
        share=share(12, ALL, im2col=5),
    ),
    "winograd": Theme(
        [some([dense_convolution])],
        [some("tile pack", 0, 1), some("winograd"), AFTERWARDS],
        FLOATS,
        share=share(12, VERIFIED, winograd=4),
        proved=False,
    ),
    "winograd_ops": Theme(
        [some([fhwc_convolution])],
        [some("winograd"), some("decompose_winograd", 1, 3)],
        ("f32", "f64"),
        share=share(6, VERIFIED, decompose_winograd=2),
        proved=False,
    ),
    "fold_scales": Theme(
        [some([scaled_layer])],
        [some("fold_scales"), some("fold_constants", 0, 1), AFTERWARDS],
        ("f32", "f64"),
        share=share(16, VERIFIED, fold_scales=4),
        proved=False,
    ),
    "fuse_reductions": Theme(
        [some([normalized_sum])],
        [some("fuse fuse_elementwise", 0, 1), some("fuse_reductions"), AFTERWARDS],
        FLOATS,
        share=share(16, VERIFIED, fuse_reductions=5),
        proved=False,
    ),
}
