"""Makers of the chains of ops that neural networks hold."""

from kit.makers import bodies
from kit.makers.movement import pad
from kit.makers.structured import apply, transpose


def matrix(w, _):
    return [w.argument([w.size(), w.size()], w.element)]


def _along(w, source, other, index, *ops):
    """Apply a binary op to a matrix and a vector, and then the unary ops. `index` is the loop that the vector shares."""
    element, body = source.element, []
    value = w.emit(f"{ops[0]} %x0, %x1 : {element}", body) if ops else bodies.combined(w, ["%x0", "%x1"], element, body)
    for op in ops[1:]:
        value = w.emit(f"{op} {value} : {element}", body)
    body.append(f"linalg.yield {value} : {element}")
    return w.generic([(source, "i, j"), (other, index)], [(w.empty(*source.like()), "i, j")], body, "ij")[0]


def _row_totals(w, source, combiner, start=None):
    out = start or w.filled(*source.like([0]))
    body = [f"%y = {combiner} %x0, %o0 : {out.element}", f"linalg.yield %y : {out.element}"]
    return w.generic([(source, "i, j")], [(out, "i")], body, "ij", "j")[0]


def dense(w, source):
    """A matmul, and then ops with a bias, which turn zero padding into something else."""
    (rows, depth), columns, element = source.sizes, w.size(), source.element
    if w.chance(0.5):
        (weights,) = transpose(w, w.argument([columns, depth], element), [1, 0])
    else:
        weights = w.argument([depth, columns], element)
    value = apply(w, "matmul", [source, weights], w.filled([rows, columns], element))
    for _ in range(w.rng.choice([0, 1, 1, 2])):
        value = _along(w, value, w.argument([columns], element), "j")
    return [value]


def below_row_maximum(w, source):
    return [_along(w, source, _row_totals(w, source, "arith.maximumf"), "i", "arith.subf")]


def normalization(w, source):
    """Two reductions of each row, each used by the whole row, as in softmax and layer normalization."""
    powers = _along(w, source, _row_totals(w, source, "arith.maximumf"), "i", "arith.subf", "math.exp")
    start = w.argument(*source.like([0]), least=1)
    scaled = _along(w, powers, _row_totals(w, powers, "arith.addf", start), "i", "arith.divf")
    return [_along(w, scaled, w.argument(*source.like([1])), "j")]


def convolution(w, _):
    """A 3x3 convolution of a padded image."""
    height, filters = max(1, w.size()), w.size()
    (padded,) = pad(w, w.argument([1, height, 5, 2], w.element), [0, 1, 1, 0], [0, 1, 1, 0])
    kernel, out = w.argument([3, 3, 2, filters], w.element), w.filled([1, height, 5, filters], w.element)
    return [apply(w, "conv_2d_nhwc_hwcf", [padded, kernel], out)]
