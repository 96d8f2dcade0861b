"""Payloads, a short notation for scripts, and the comparison with mlir-opt."""

import re

import transform_dsl as td
from support import mlir_opt

T = "tensor<8x8xf32>"
HEAD = "!h = !transform.any_op\n!p = !transform.param<i64>\n#id = affine_map<(i, j) -> (i, j)>\n#row = affine_map<(i, j) -> (i)>\n"


def named(result, name, *inputs, init="%c", attrs=""):
    types = ", ".join("f32" if value == "%zero" else T for value in inputs)
    return f"%{result} = linalg.{name} {attrs} ins({', '.join(inputs)} : {types}) outs({init} : {T}) -> {T}\n"


def generic(result, source, body="arith.negf %x : f32", attrs="{}"):
    return (
        f'%{result} = linalg.generic {{indexing_maps = [#id, #id], iterator_types = ["parallel", "parallel"]}} '
        f"ins({source} : {T}) outs(%c : {T}) attrs = {attrs} {{\n^bb0(%x: f32, %o: f32):\n"
        f"%i = linalg.index 0 : index\n%y = {body}\nlinalg.yield %y : f32\n}} -> {T}\n"
    ).replace("%i = linalg.index 0 : index\n", "%i = linalg.index 0 : index\n" * ("%i" in body))


def function(body, *results, name="f", types=None):
    types = types or ", ".join([T] * len(results))
    head = f"func.func @{name}(%a: {T}, %b: {T}, %c: {T}) -> ({types}) {{\n%zero = arith.constant 0.0 : f32\n"
    return f"{head}{body}return {', '.join(results)} : {types}\n}}\n"


DENSE = named("z", "fill", "%zero") + named("m", "matmul", "%a", "%b", init="%z", attrs="{hot}") + generic("r", "%m")
ROW_MAX = f"""%e = tensor.extract_slice %c[0, 0] [8, 1] [1, 1] : {T} to tensor<8xf32>
%r = linalg.generic {{indexing_maps = [#id, #row], iterator_types = ["parallel", "reduction"]}} ins(%a : {T}) outs(%e : tensor<8xf32>) {{
^bb0(%x: f32, %o: f32):\n%y = arith.maximumf %x, %o : f32\nlinalg.yield %y : f32\n}} -> tensor<8xf32>\n"""
MARKS = ["{s = 1}", "{s = 1 : i32}", '{s = "1"}', "{s = true}", "{s}", "{s = 1.0}", '{s = "true"}', "{s = [1]}"]
UNARY = ["abs", "ceil", "floor", "negf", "exp", "tanh", "square", "round"]
PAD = f"%p = tensor.pad %a low[0, 0] high[2, 0] {{\n^bb0(%i: index, %j: index):\ntensor.yield %zero : f32\n}} : {T} to tensor<10x8xf32>\n"
CONV = f"""%k = tensor.extract_slice %b[0, 0] [3, 3] [1, 1] : {T} to tensor<3x3xf32>
%e = tensor.extract_slice %c[0, 0] [6, 6] [1, 1] : {T} to tensor<6x6xf32>
%r = linalg.conv_2d ins(%a, %k : {T}, tensor<3x3xf32>) outs(%e : tensor<6x6xf32>) -> tensor<6x6xf32>\n"""
PAYLOADS = {
    "dense": function(DENSE, "%r"),
    "two functions": function(DENSE, "%r") + function(DENSE, "%r", name="g"),
    "chain": function(named("m", "matmul", "%a", "%b") + named("n", "matmul", "%m", "%b") + named("r", "abs", "%n"), "%r"),
    "fork": function(named("n", "negf", "%a") + named("p", "abs", "%n") + named("q", "add", "%n", "%n") + named("r", "ceil", "%n"), "%p", "%q", "%r"),
    "twins": function(named("p", "abs", "%a") + named("q", "abs", "%a"), "%p", "%q"),
    "marks": function("".join(named(f"r{i}", UNARY[i], "%a", attrs=mark) for i, mark in enumerate(MARKS)), *(f"%r{i}" for i in range(8))),
    "softmax": function(f"%s = linalg.softmax dimension(1) ins(%a : {T}) outs(%c : {T}) -> {T}\n" + named("r", "abs", "%s"), "%r"),
    "gather": function(generic("g", "%a", f"tensor.extract %b[%i, %i] : {T}") + named("r", "abs", "%g"), "%r"),
    "pad": function(PAD + named("r", "abs", "%a"), "%p", "%r", types=f"tensor<10x8xf32>, {T}"),
    "row max": function(ROW_MAX, "%r", types="tensor<8xf32>"),
    "conv": function(CONV, "%r", types="tensor<6x6xf32>"),
    "integers": function(named("r", "matmul", "%a", "%b"), "%r").replace("f32", "i32").replace("0.0", "0"),
}  # fmt: skip

_BARE = ("loop.unroll", "loop.hoist", "structured.vectorize ", "structured.split ", "match.", "merge_handles", "apply_cse", "apply_dce", "apply_licm", "annotate")  # fmt: skip


def _spelled_out(line):
    if found := re.fullmatch(r"(%\w+) = (\w+\.\w+|LinalgOp)", line):
        condition = "interface{LinalgOp}" if found[2] == "LinalgOp" else f'ops{{["{found[2]}"]}}'
        line = f"{found[1]} = structured.match {condition} in %root"
    if found := re.fullmatch(r"(%\w+) = tile (%\S+) (\[.*\])", line):
        line = f"{found[1]}:{1 + len(re.findall('[1-9][0-9]*', found[3]))} = structured.tile_using_for {found[2]} tile_sizes {found[3]}"
    if found := re.fullmatch(r"(?:(%\w+) = )?(propagate|suppress|foreach) (%\S+) as (%\w+)", line):
        results, arrow = (f"{found[1]} = ", "-> !h") if found[1] else ("", "")
        op, mode = ("foreach", "") if found[2] == "foreach" else ("sequence", f"failures({found[2]})")
        return f"{results}transform.{op} {found[3]} : !h {arrow} {mode} {{ ^bb0({found[4]}: !h):"
    if line.startswith(("}", "^")):
        return line
    results, op = re.fullmatch(r"((?:%[^=]*= )?)(.*)", line).groups()
    if not re.search(r" : \(?!|-> !|\{$", op):
        operands = ", ".join(["!h"] * (1 if "merge" in op else op.count("%")))
        count = sum(int(n or 1) for n in re.findall(r"%\w+(?::(\d+))?", results))
        types = "!h" if count == 1 else f"({', '.join(['!h'] * count)})"
        op += f" : {operands}" if op.startswith((*_BARE, "yield")) else f" : ({operands}) -> {types}"
    return f"{results}transform.{op}"


def lines(text):
    """Ops without their prefix and their types, with `;` between them."""
    return "\n".join(_spelled_out(line.strip()) for line in text.split(";") if line.strip())


def with_script(payload, body):
    """After a `|` comes the body of @helper, which consumes its %op."""
    main, _, helper = body.partition("|")
    return (
        f"{HEAD}module attributes {{transform.with_named_sequence}} {{\n{PAYLOADS[payload]}"
        f"transform.named_sequence @helper(%op: !h {{transform.consumed}}) {{\n{lines(helper)}\ntransform.yield\n}}\n"
        f"transform.named_sequence @__transform_main(%root: !h {{transform.readonly}}) {{\n{lines(main)}\ntransform.yield\n}}\n}}"
    )


def outline(module):
    """The loops and structured ops after clean-up, each with its depth and its types."""
    module = td.apply(td.parse_recipe("version: 1\nsteps: [canonicalize]"), module, verify="none").module
    kept = [op for op in module.walk() if op.name.startswith(("linalg.", "scf.for", "tensor.pad")) and op.results]
    kept = [op for op in kept if op.name != "linalg.index"]
    return sorted((op.name, len(list(op.ancestors())), str(op.results[0].type)) for op in kept)


def by_mlir(text, *flags):
    """What mlir-opt makes of the payload, or the error with which it fails."""
    from support.real_mlir import MlirError

    try:
        return td.parse_module(mlir_opt(text, *flags, "--transform-interpreter"))
    except MlirError as error:
        return str(error)
