"""Small payloads that the tiling and fusion tests share, and ways to look at the results."""

from support import ops_named

import transform_dsl as td
from transform_dsl.analysis.work import enclosing_loops
from transform_dsl.recipe import run_recipe


def tensor(shape):
    return f"tensor<{shape}xf32>" if shape else "tensor<f32>"


def function(arguments, body, *results):
    """`arguments` maps names to shapes, such as "4x?"; each result is a name and a shape."""
    signature = ", ".join(f"%{name}: {tensor(shape)}" for name, shape in arguments.items())
    names, types = ", ".join(f"%{name}" for name, _ in results), ", ".join(tensor(shape) for _, shape in results)
    zero = "%zero = arith.constant 0.0 : f32"
    return f"func.func @f({signature}) -> ({types}) {{\n{zero}\n{body}\nreturn {names} : {types}\n}}"


def named(result, op, inputs, output):
    """A named op; each operand is a name and a shape."""
    names, types = ", ".join(f"%{name}" for name, _ in inputs), ", ".join(tensor(shape) for _, shape in inputs)
    return f"%{result} = linalg.{op} ins({names} : {types}) outs(%{output[0]} : {tensor(output[1])}) -> {tensor(output[1])}\n"


def fill(result, dest, shape):
    return f"%{result} = linalg.fill ins(%zero : f32) outs(%{dest} : {tensor(shape)}) -> {tensor(shape)}\n"


def generic(result, loops, kinds, source, output, body):
    """A generic of one input. Each operand is a name, a shape and its indices; `body` makes %v from %x and %acc."""
    maps = ", ".join(f"affine_map<({loops}) -> ({indices})>" for _, _, indices in (source, output))
    iterators = ", ".join('"parallel"' if kind == "p" else '"reduction"' for kind in kinds)
    return f"""%{result} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{iterators}]}}
        ins(%{source[0]} : {tensor(source[1])}) outs(%{output[0]} : {tensor(output[1])}) {{
      ^bb0(%x: f32, %acc: f32):
        {body}
        linalg.yield %v : f32
      }} -> {tensor(output[1])}
    """


SUM = "%v = arith.addf %x, %acc : f32"
HORNER = "%twice = arith.addf %acc, %acc : f32\n%v = arith.addf %twice, %x : f32"  # depends on the order


def layer(m=10, n=12, k=7, results=("relu",)):
    """mm = a @ b from a fill, then relu = max(mm, c)."""
    out = f"{m}x{n}"
    body = (
        fill("init", "d", out)
        + named("mm", "matmul", [("a", f"{m}x{k}"), ("b", f"{k}x{n}")], ("init", out))
        + (named("relu", "max", [("mm", out), ("c", out)], ("d", out)) if "relu" in results else "")
    )
    return function({"a": f"{m}x{k}", "b": f"{k}x{n}", "c": out, "d": out}, body, *((name, out) for name in results))


def matmul(m=10, n=12, k=7):
    return layer(m, n, k, ["mm"])


MM = "match: {op: linalg.matmul, as: mm, dims: [m, n, k]}"
RELU = "match: {op: linalg.max, as: relu}"
LAST = "match: {op: linalg.generic, index: -1, as: op}"


def placed(module, name):
    """The loop depth and result shape of each op of that name."""
    return [(len(enclosing_loops(op)), op.results[0].type.shape) for op in ops_named(module, name)]


def notes(steps, text):
    report = run_recipe(td.parse_recipe(steps), td.parse_module(text))
    return " ".join(str(note) for step in report.steps for note in step.notes)
