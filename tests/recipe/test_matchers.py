"""Matchers, parameters and value handles. Each script marks what it finds, and the marks must be those of MLIR."""

import re
from functools import cache

import pytest
from support import HAS_MLIR, applied, needs_mlir, ops_named, recipe, refusal
from support.mlir_cases import HEAD, by_mlir, outline

import transform_dsl as td
from transform_dsl.syntax import attribute_text


def generic(maps, iterators, inputs, outputs, body):
    """`inputs` and `outputs` are the shapes of the operands, which the body sees as %x0, %x1, ... and %o0, ..."""
    loops = ", ".join("ijklm"[: len(iterators)])
    maps = ", ".join(f"affine_map<({loops}) -> ({indices})>" for indices in maps)
    kinds = ", ".join({"p": '"parallel"', "r": '"reduction"'}[kind] for kind in iterators)
    arguments = [*(f"%x{i}: f32" for i in range(len(inputs))), *(f"%o{i}: f32" for i in range(len(outputs)))]
    head = f"generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}"
    return named(head, inputs, outputs, f"{{\n^bb0({', '.join(arguments)}):\n{body.replace(';', ' : f32')}\n}}")


def named(name, inputs, outputs, body=""):
    def operands(shapes):
        values = ", ".join("%t" + shape.replace("?", "d") for shape in shapes)
        return f"({values} : {', '.join(f'tensor<{shape}xf32>' for shape in shapes)})"

    results = ", ".join(f"tensor<{shape}xf32>" for shape in outputs)
    return f"linalg.{name} {f'ins{operands(inputs)}' if inputs else ''} outs{operands(outputs)} {body} -> ({results})"


MATMUL = ["i, k", "k, j", "i, j"], "ppr", ["4x6", "6x8"], ["4x8"]
ROWS = ["i, j", "i"], "pr", ["4x8"], ["4"]
PRODUCT = "%p = arith.mulf %x0, %x1; %s = arith.addf %o0, %p; linalg.yield %s;"
OPS = [
    named("matmul", ["4x6", "6x8"], ["4x8"]),
    named("matmul", ["?x6", "6x8"], ["4x8"]),
    named("matvec", ["4x8", "8"], ["4"]),
    named("batch_matmul", ["2x4x6", "2x6x8"], ["2x4x8"]),
    named("copy", ["4x8"], ["4x8"]),
    named("add", ["4x8", "4x8"], ["4x8"]),
    named("conv_2d_nhwc_hwcf {strides = dense<[2, 1]> : tensor<2xi64>, dilations = dense<[1, 3]> : tensor<2xi64>}", ["1x9x9x2", "3x2x2x4"], ["1x4x6x4"]),
    named("conv_2d_nchw_fchw", ["1x2x6x6", "4x2x3x3"], ["1x4x4x4"]),
    named("depthwise_conv_1d_nwc_wc", ["2x6x8", "3x8"], ["2x4x8"]),
    named("pooling_nwc_max", ["2x6x8", "3"], ["2x4x8"]),
    generic(*MATMUL, "%p = arith.mulf %x1, %x0; %n = arith.negf %p; %s = arith.addf %n, %o0; linalg.yield %s;"),
    generic(*MATMUL, "%p = arith.addf %x0, %x1; %s = arith.maximumf %o0, %p; linalg.yield %s;"),
    generic(*MATMUL, "%p = arith.mulf %x0, %x0; %s = arith.addf %o0, %p; linalg.yield %s;"),
    generic(*MATMUL, "%p = arith.mulf %x0, %o0; %s = arith.addf %o0, %p; linalg.yield %s;"),
    generic(["i * 2 + k, j + l * 3", "l, k", "i, j"], "pprr", ["9x9", "2x3"], ["4x6"], PRODUCT),
    generic(["i + l, j + k", "l, k", "i, j"], "pprr", ["9x9", "2x3"], ["4x6"], PRODUCT),
    generic(["i + k, j + k", "k", "i, j"], "ppr", ["9x9", "3"], ["4x6"], PRODUCT),
    generic(["i + j + 1", "j", "i"], "pr", ["8", "3"], ["4"], PRODUCT),
    generic(["i + 1, j", "j", "i"], "pr", ["9x3", "3"], ["4"], PRODUCT),
    generic(["i, i", "j", "i"], "pr", ["9x9", "3"], ["9"], PRODUCT),
    generic(*ROWS, "%s = arith.subf %x0, %o0; linalg.yield %s;"),
    generic(*ROWS, "%s = arith.addf %x0, %o0; %n = arith.negf %s; linalg.yield %n;"),
    generic(["i, j", "i", "i"], "pr", ["4x8"], ["4", "4"], "%p = arith.mulf %x0, %o1; %s = arith.addf %p, %o0; linalg.yield %s, %x0 : f32, f32"),
    generic(["i, j", "i", "i"], "pr", ["4x8"], ["4", "4"], "%p = arith.mulf %x0, %o1; %q = arith.negf %p; %s = arith.addf %q, %o0; linalg.yield %s, %x0 : f32, f32"),
    generic(["j, i", "i, j"], "pp", ["8x4"], ["4x8"], "linalg.yield %x0;"),
    generic(["j", "i, j"], "pp", ["8"], ["4x8"], "%e = math.exp %x0; linalg.yield %e;"),
    generic(["0, j", "i, j"], "pp", ["1x8"], ["4x8"], "linalg.yield %x0;"),
    generic(["i + j", "i, j"], "pp", ["9"], ["4x6"], "linalg.yield %x0;"),
    generic(["i"], "p", [], ["4"], "%i = linalg.index 0 : index %e = tensor.extract %t8[%i] : tensor<8xf32> linalg.yield %e;"),
    generic(["i"], "p", [], ["4"], "%e = func.call @pure(%o0) : (f32) -> f32 linalg.yield %e;"),
]  # fmt: skip
CHAIN = """
%zero = arith.constant 0.0 : f32
%filled = linalg.fill ins(%zero : f32) outs(%t4x8 : tensor<4x8xf32>) -> tensor<4x8xf32>
%mm = linalg.matmul ins(%t4x6, %t6x8 : tensor<4x6xf32>, tensor<6x8xf32>) outs(%filled : tensor<4x8xf32>) -> tensor<4x8xf32>
%twice = linalg.mul ins(%mm, %mm : tensor<4x8xf32>, tensor<4x8xf32>) outs(%t4x8 : tensor<4x8xf32>) -> tensor<4x8xf32>
%abs = linalg.abs ins(%twice : tensor<4x8xf32>) outs(%t4x8 : tensor<4x8xf32>) -> tensor<4x8xf32>
%exp = linalg.exp ins(%twice : tensor<4x8xf32>) outs(%t4x8 : tensor<4x8xf32>) -> tensor<4x8xf32>
"""


def function(body, results=""):
    shapes = sorted(set(re.findall(r"%t([\dxd]+)\b", body)))
    arguments = ", ".join(f"%t{shape}: tensor<{shape.replace('d', '?')}xf32>" for shape in shapes)
    types = results.partition(":")[2]
    return f"func.func @f({arguments}) -> ({types}) {{\n{body}\nreturn {results}\n}}\n"


ZOO = "func.func private @pure(f32) -> f32\n" + function("\n".join(OPS) + CHAIN)
V, MAP, TYPE = "!transform.any_value", "!transform.affine_map", "!transform.type"


def ops(text):
    """Ops without their prefix, with `;` between them. `S.` stands for `match.structured.`."""
    lines = [line.strip().replace("S.", "match.structured.") for line in text.split(";") if line.strip()]
    return "".join(re.sub(r"^((?:%[^=]*= )?)(?=[a-z])", r"\1transform.", line) + "\n" for line in lines)


def sequence(name, arguments, body, results="()"):
    arguments = ", ".join(each if "{" in each else f"{each} {{transform.readonly}}" for each in arguments)
    ending = "" if re.search(r"(^|; )yield[^;]*$", body) else "; yield"
    return f"transform.named_sequence @{name}({arguments}) -> {results} {{\n{ops(body + ending)}}}\n"


def script(payload, main, *sequences):
    entry = sequence(
        "__transform_main", ["%root: !h"], '%f = structured.match ops{["func.func"]} in %root : (!h) -> !h; ' + main
    )
    return f"{HEAD}module attributes {{transform.with_named_sequence}} {{\n{payload}{''.join(sequences)}{entry}}}"


def structured(body, yields="", types=""):
    """A `match.structured` of %op, whose body sees it as %s. Its results are %r."""
    head = (
        f"%r:{len(types.split(','))} = match.structured %op : (!h) -> ({types})"
        if types
        else "match.structured %op : !h"
    )
    return f"{head} {{; ^bb0(%s: !h):; {body}; S.yield {f'{yields} : {types}' if types else ''}; }}"


def compared(question, relation, number):
    return f"%n = {question} : (!h) -> !p; %c = param.constant {number} -> !p; match.param.cmpi {relation} %n, %c : !p"


def user(how, name):
    return f'%u = S.result %s[-1] {how} : (!h) -> !h; match.operation_name %u ["linalg.{name}"] : !h'


TESTS = [
    *(f"S.body %s {{{test}}} : !h" for test in ["passthrough", "elementwise", "reduction_position = 0", 'contraction = ["arith.mulf", "arith.addf"]', 'contraction = ["arith.addf", "arith.maximumf"]']),
    *(f"S.dim %s[{at}] {{{kind}}} : !h" for at, kind in [("all", "parallel"), ("-1", "reduction"), ("except(-1)", "parallel"), ("2, -1", "reduction")]),
    *(f"S.{side} %s[{at}] {{{test}}} : !h" for side in ["input", "init"] for at in ["all", "1"] for test in ["permutation", "projected_permutation"] if (side, at, test) not in [("init", "all", "projected_permutation"), ("init", "1", "permutation")]),
    "S.dim %s[3] : !h",
    "S.input %s[except(1)] : !h",
    *(compared("S.dim %s[0]", *bound) for bound in [("eq", 4), ("ne", 4), ("le", 2), ("lt", 0), ("gt", 2), ("ge", 0)]),
    compared("S.dim %s[-3]", "ge", 4),
    compared("S.rank %s", "gt", 3),
    compared("S.num_inputs %s", "lt", 2) + "; S.dim %s[all] {parallel} : !h",
    compared("S.num_inits %s", "eq", 2),
    "S.dim %s[0] {parallel} : !h; S.dim %s[2] {parallel} : !h",
    user("single", "matmul"), user("{single}", "mul"), user("any", "exp"), user("{any}", "mul"),
    '%p = S.init %s[0] : (!h) -> !h; match.operation_name %p ["linalg.fill"] : !h',
    f'%v = S.input %s[0] : (!h) -> {V}; %p = get_defining_op %v : ({V}) -> !h; match.operation_name %p ["linalg.mul", "linalg.matmul"] : !h',
]  # fmt: skip
TESTS.remove(user("{single}", "mul"))  # it fits nothing: the matmul's one user has two uses
# For each, the ops of a `match.structured`, what they yield, and the types of that.
CAPTURES = [
    ("%n = S.dim %s[-1, 0] : (!h) -> !p", "%n", "!p"),
    ("%n = S.dim %s[except(1)] : (!h) -> !p", "%n", "!p"),
    ("%n:4 = S.classify_contraction_dims %s : (!h) -> (!p, !p, !p, !p)", ", ".join(f"%n#{i}" for i in range(4)), ", ".join(["!p"] * 4)),
    (f"%n:8 = S.classify_convolution_dims %s : (!h) -> ({', '.join(['!p'] * 8)})", ", ".join(f"%n#{i}" for i in range(8)), ", ".join(["!p"] * 8)),
    (f"%n = S.input %s[all] : (!h) -> {MAP}; %m = S.init %s[-1] : (!h) -> {MAP}", "%n, %m", f"{MAP}, {MAP}"),
    (f"%v = S.result %s[0] : (!h) -> {V}; %n = S.elemental_bitwidth %v : ({V}) -> !p; %t = get_type elemental %v : ({V}) -> {TYPE}", "%n, %t", f"!p, {TYPE}"),
    (f"%v = get_operand %s[except(0)] : (!h) -> {V}; %t = get_type %v : ({V}) -> {TYPE}; %n = num_associations %v : ({V}) -> !p", "%t, %n", f"{TYPE}, !p"),
]  # fmt: skip


def marking_tests():
    """Each test marks the ops that it fits twice: by `collect_matching`, and by `foreach_match`."""
    main, sequences = "", []
    for i, test in enumerate(TESTS):
        sequences += [sequence(f"m{i}", ["%op: !h"], f"{structured(test)}; yield %op : !h", "!h")]
        sequences += [sequence(f"a{i}", ["%op: !h"], f'annotate %op "each{i}" : !h')]
        main += f'%all{i} = collect_matching @m{i} in %f{i or ""} : (!h) -> !h; annotate %all{i} "all{i}" : !h;'
        main += f"%f{i + 1} = foreach_match in %f{i or ''} @m{i} -> @a{i} : (!h) -> !h;"
    return script(ZOO, main, *sequences)


def marking(name, value, type):
    """Ops that mark %op with each of the entries of a parameter, and with how many it has."""
    split = f"%{name}:6 = split_handle {value} {{fail_on_payload_too_small = false}} : ({type}) -> ({', '.join([type] * 6)});"
    text = "".join(f'annotate %op "{name}_{i}" = %{name}#{i} : !h, {type};' for i in range(6))
    text = f"{split} sequence %op : !h failures(suppress) {{; ^bb0(%_: !h):; {text} }};"
    return text + f'%n{name} = num_associations {value} : ({type}) -> !p; annotate %op "{name}" = %n{name} : !h, !p;'


def marking_captures():
    main, sequences = "", []
    for i, (body, yields, types) in enumerate(CAPTURES):
        each, matched = types.split(", "), structured(body, yields, types)
        results = ", ".join(f"%r#{j}" for j in range(len(each)))
        sequences += [
            sequence(f"m{i}", ["%op: !h"], f"{matched}; yield %op, {results} : !h, {types}", f"(!h, {types})")
        ]
        marks = "".join(marking(f"c{i}_{j}", f"%p{j}", type) for j, type in enumerate(each))
        sequences += [sequence(f"a{i}", ["%op: !h", *(f"%p{j}: {type}" for j, type in enumerate(each))], marks)]
        main += f"%f{i + 1} = foreach_match in %f{i or ''} @m{i} -> @a{i} : (!h) -> !h;"
    return script(ZOO, main, *sequences)


def marks(module):
    found = [op for function in ops_named(module, "func.func") for op in function.walk()]
    return [
        (op.name, {name: attribute_text(value) for name, value in op.attrs.items() if "." not in name}) for op in found
    ]


def imported(text):
    return td.parse_recipe(td.parse_recipe(text, "s.mlir").to_yaml())


@cache
def ours(text):
    return td.apply(imported(text), td.parse_module(text), verify="none").module


def exported(text, tmp_path):
    (tmp_path / "out.mlir").write_text(td.export_script(imported(text)))
    payload = str(td.parse_module(text)).replace("attributes {transform.with_named_sequence}", "")
    return by_mlir(payload, f"--transform-preload-library=transform-library-paths={tmp_path / 'out.mlir'}")


IS_MATMUL = sequence("matmul", ["%op: !h"], 'match.operation_name %op ["linalg.matmul"] : !h; yield %op : !h', "!h")
IS_ANY = sequence("any", ["%op: !h"], f"{structured('')}; yield %op : !h", "!h")
TILE = sequence("tile", ["%op: !h {transform.consumed}"], "%t:2 = structured.tile_using_for %op tile_sizes [2] : (!h) -> (!h, !h); yield %t#0 : !h", "!h")  # fmt: skip
MARK = sequence("mark", ["%op: !h"], 'annotate %op "other" : !h; yield %op : !h', "!h")
SMALL = function(CHAIN, "%abs, %exp : tensor<4x8xf32>, tensor<4x8xf32>")
MM = '%mm = structured.match ops{["linalg.matmul"]} in %f : (!h) -> !h;'
ALL = "%all = structured.match interface{LinalgOp} in %f : (!h) -> !h;"


def small(main, *sequences):
    return script(SMALL, main, IS_MATMUL, IS_ANY, TILE, MARK, *sequences)


def matmul_of(rows, main):
    body = "%r = " + named("matmul", [f"{rows}x6", "6x8"], [f"{rows}x8"])
    return script(function(body, f"%r : tensor<{rows}x8xf32>"), MM + main)


def two_sizes(attributes, type="!p"):
    return (
        f"%n:3 = structured.multitile_sizes %mm {{dimension = 0, {attributes}}} : (!h) -> {type};"
        f"%both = structured.split %mm after %n#2 {{dimension = 0}} : !h, {type}; %x:2 = split_handle %both : (!h) -> (!h, !h);"
    ) + "".join(
        f"%t{i}:2 = structured.tile_using_for %x#{i} tile_sizes [%n#{i}] : (!h, {type}) -> (!h, !h);" for i in (0, 1)
    )


def halving(size, type="!p", zip=""):
    return (
        f"%n:2 = structured.continuous_tile_sizes %mm {{dimension = 0, target_size = {size}}} : (!h) -> {type};"
        f"%parts = structured.split %mm after %n#1 {{dimension = 0, multiway}} : !h, {type};"
        f"foreach %parts, %n#0 {zip} : !h, {type} {{; ^bb0(%op: !h, %size: {type}):;"
        f"%t:2 = structured.tile_using_for %op tile_sizes [%size] : (!h, {type}) -> (!h, !h); }}"
    )


def copies(shapes, threads, alignment):
    body = "\n".join(f"%r{i} = {named('copy', [shape], [shape])}" for i, shape in enumerate(shapes))
    results = f"{', '.join(f'%r{i}' for i in range(len(shapes)))} : {', '.join(f'tensor<{s}xf32>' for s in shapes)}"
    numbers = f"total_num_threads = {threads} desired_bit_alignment = {alignment}"
    return script(
        function(body, results), f"{ALL} %t:2 = structured.gpu.map_copy_to_threads %all {numbers} : (!h) -> (!h, !h)"
    )


def im2col(name, image, filter, result, attributes="strides = dense<2> : tensor<2xi64>"):
    body = "%r = " + named(f"{name} {{{attributes}}}", [image, filter], [result])
    main = '%g, %t = structured.convert_conv2d_to_img2col %all : (!h) -> (!h, !h); annotate %g "g" : !h; annotate %t "t" : !h'
    return script(function(body, f"%r : tensor<{result}xf32>"), ALL + main)


NUMBERS = "%a = param.constant 1 -> !p; %b = param.constant 2 -> !p; %ab = merge_handles %a, %b : !p;"
UNARY = '%two = structured.match ops{["linalg.abs", "linalg.exp"]} in %f : (!h) -> !h;'
PARTIAL = "%r:3 = match.structured failures(suppress) %mm : (!h) -> (!p, !h, !p) {; ^bb0(%s: !h):; %n = S.rank %s : (!h) -> !p; S.dim %s[all] {parallel} : !h; %m = S.num_inputs %s : (!h) -> !p; S.yield %n, %s, %m : !p, !h, !p; };"  # fmt: skip
COUNTS = "".join(f'%n{i} = num_associations %r#{i} : ({type}) -> !p; annotate %mm "n{i}" = %n{i} : !h, !p;' for i, type in enumerate(["!p", "!h", "!p"]))  # fmt: skip
APPLIED = {
    "tests": marking_tests(),
    "captures": marking_captures(),
    "a suppressed failure keeps earlier results": small(MM + PARTIAL + COUNTS),
    "a propagated failure keeps none": small(MM + "sequence %f : !h failures(suppress) {; ^bb0(%_: !h):;" + PARTIAL.replace("suppress", "propagate") + COUNTS + "}"),
    "the first matcher wins": small('%g, %done = foreach_match in %f @matmul -> @tile, @any -> @mark : (!h) -> (!h, !h); annotate %done "done" : !h; apply_cse to %g : !h'),
    "a matcher sees earlier actions": small("%g = foreach_match in %f @fed -> @tile_only : (!h) -> !h", sequence("fed", ["%op: !h"], f'{structured("")}; %p = get_producer_of_operand %op[0] : (!h) -> !h; match.operation_name %p ["linalg.matmul", "linalg.mul"] : !h; yield %op : !h', "!h"), sequence("tile_only", ["%op: !h {transform.consumed}"], "%t = include @tile failures(propagate) (%op) : (!h) -> !h")),
    "the root is left out": small(MM + "%g, %x = foreach_match in %mm @any -> @mark : (!h) -> (!h, !h)"),
    "restrict_root": small(MM + "%g, %x = foreach_match restrict_root in %mm @any -> @mark : (!h) -> (!h, !h)"),
    "forwarded inputs": small(MM + "%n = num_associations %mm : (!h) -> !p; %g = foreach_match in %f, %n, %mm @takes -> @marks : (!h, !p, !h) -> !h", sequence("takes", ["%op: !h", "%n: !p", "%mm: !h"], structured("%k = S.num_inputs %s : (!h) -> !p; match.param.cmpi eq %k, %n : !p") + "; yield %op, %mm : !h, !h", "(!h, !h)"), sequence("marks", ["%op: !h", "%mm: !h"], 'annotate %op "unary" : !h; annotate %mm "seen" : !h')),
    "flatten_results": small('%g, %x = foreach_match flatten_results in %f @matmul -> @inner : (!h) -> (!h, !h); %n = num_associations %x : (!h) -> !p; annotate %g "n" = %n : !h, !p', INNER := sequence("inner", ["%op: !h"], "%x = merge_handles %op, %op : !h; yield %x : !h", "!h")),
    "collected numbers": small('%ops, %n = collect_matching @ranked in %root : (!h) -> (!h, !p); annotate %ops "rank" = %n : !h, !p', sequence("ranked", ["%op: !h"], structured("%n = S.rank %s : (!h) -> !p", "%n", "!p") + "; yield %op, %r : !h, !p", "(!h, !p)")),
    "nested roots": small('%both = merge_handles %f, %root : !h; %x = collect_matching @matmul in %both : (!h) -> !h; %n = num_associations %x : (!h) -> !p; annotate %f "n" = %n : !h, !p'),
    "results": small(ALL + f'%v = get_result %all[all] : (!h) -> {V}; %x:5 = split_handle %v : ({V}) -> ({", ".join([V] * 5)}); %m = merge_handles deduplicate %x#1, %x#3, %x#1 : {V}; %p = get_defining_op %m : ({V}) -> !h; %t:2 = structured.tile_using_for %p tile_sizes [2] : (!h) -> (!h, !h)'),
    "a size for each target": small(UNARY + NUMBERS + "%t:2 = structured.tile_using_for %two tile_sizes [%ab] : (!h, !p) -> (!h, !h)"),
    "replicate": small(UNARY + "%n = num_associations %two : (!h) -> !p; %each = replicate num(%two) %n : !h, !p; %t:2 = structured.tile_using_for %two tile_sizes [0, %each] : (!h, !p) -> (!h, !h)"),
    "threads by a count": small(UNARY + "%n = num_associations %two : (!h) -> !p; %t:2 = structured.tile_using_forall %two num_threads [%n] : (!h, !p) -> (!h, !h)"),
    "foreach with results": small(ALL + NUMBERS + '%x, %n = foreach %ab, %all with_zip_shortest : !p, !h -> !h, !p {; ^bb0(%k: !p, %op: !h):; yield %op, %k : !h, !p; }; annotate %x "k" = %n : !h, !p'),
    "two sizes": matmul_of(13, two_sizes("target_size = 3")),
    "two sizes with a divisor": matmul_of(54, two_sizes("target_size = 11, divisor = 2")),
    "halving": matmul_of(31, halving(12)),
    "halving by ops": matmul_of(21, halving(8, "!h")),
    "scalarize": matmul_of("?", "%t = structured.scalarize %mm : (!h) -> !h; %u:2 = structured.tile_using_for %t tile_sizes [0, 4] : (!h) -> (!h, !h)"),
    "scalarize a static op": matmul_of(4, "%t = structured.scalarize %mm : (!h) -> !h; verify %t : !h; %u:2 = structured.tile_using_for %t tile_sizes [2] : (!h) -> (!h, !h)"),
    "one handle for the sizes": matmul_of(4, "%n = num_associations %mm : (!h) -> !p; %b = param.constant 2 -> !p; %nb = merge_handles %n, %b : !p; %t:2 = structured.tile_using_forall %mm tile_sizes *(%nb) : (!h, !p) -> (!h, !h)"),
    "copies": copies(["8", "20", "128", "3x16", "5x8", "16x3", "3x5x7", "4x8x16"], 32, 128),
    "unaligned copies": copies(["6x10", "2x3x4", "30x4x7"], 30, 48),
    "remarks": small(MM + f'%v = get_result %mm[0] : (!h) -> {V}; debug.emit_remark_at %v, "v" : {V}; %n = num_associations %v : ({V}) -> !p; debug.emit_param_as_remark %n, "n" at %mm : !p, !h'),
    "a computed multiple": matmul_of(5, '%v = get_operand %mm[all] : (!h) -> !transform.any_value; %n = num_associations %v : (!transform.any_value) -> !p; %p:3 = structured.pad %mm pad_to_multiple_of [%n] {padding_dimensions = [0], padding_values = [0.0 : f32, 0.0 : f32, 0.0 : f32], copy_back_op = "none"} : (!h, !p) -> (!h, !h, !h)'),
    "computed vector sizes": matmul_of(5, "%n = match.structured %mm : (!h) -> !p {; ^bb0(%s: !h):; %d = S.dim %s[1] : (!h) -> !p; S.yield %d : !p; }; structured.vectorize %mm vector_sizes [%n, %n, 6] : !h, !p, !p"),
    "depthwise im2col": im2col("depthwise_conv_2d_nhwc_hwc", "1x9x7x2", "3x3x2", "1x4x3x2"),
    "parts and a rest": matmul_of(9, NUMBERS + "%parts = structured.split %mm after %ab {dimension = 0, multiway} : !h, !p"),
}  # fmt: skip

REJECTED = {
    "a consumed root": (small(MM + "%g, %x = foreach_match in %f @any -> @mark : (!h) -> (!h, !h); print %mm : !h"), "invalid in MLIR"),
    "a failing action": (small("%g = foreach_match in %f @any -> @fails : (!h) -> !h", sequence("fails", ["%op: !h"], 'match.operation_name %op ["linalg.abs"] : !h')), "an action fails"),
    "two ops in a result": (small("%g, %x = foreach_match in %f @matmul -> @inner : (!h) -> (!h, !h)", INNER), "found 2"),
    "two collected ops": (small("%x = collect_matching @inner in %f : (!h) -> !h", INNER), "found 2"),
    "an edit in a matcher": (small("%x = collect_matching @mark in %f : (!h) -> !h"), "stand in a matcher"),
    "get_result in a matcher": (small("%x = collect_matching @m in %f : (!h) -> !h", sequence("m", ["%op: !h"], f"%v = get_result %op[all] : (!h) -> {V}; yield %op : !h", "!h")), "stand in a matcher"),
    "a typed matcher": (small("%x = collect_matching @m in %f : (!h) -> !h", sequence("m", ['%op: !transform.op<"linalg.matmul">'], '%p = get_parent_op %op : (!transform.op<"linalg.matmul">) -> !h; yield %p : !h', "!h")), "linalg.matmul"),
    "a predicate outside": (small(MM + "S.dim %mm[0] {parallel} : !h"), "directly inside"),
    "several ops": (small(ALL.replace("%all", "%op") + structured("")), "needs one op"),
    "two tests": (small(MM.replace("%mm", "%op") + structured("S.dim %s[0] {parallel, reduction} : !h")), "one test"),
    "two positions for a result": (small(MM.replace("%mm", "%op") + structured(f"%v = S.input %s[0, 1] : (!h) -> {V}")), "several positions"),
    "a narrow parameter": (small(MM.replace("%mm", "%op") + structured("%n = S.rank %s : (!h) -> !transform.param<i32>")), "have the types"),
    "an argument has no producer": (small(MM + f"%v = get_operand %mm[0] : (!h) -> {V}; %p = get_defining_op %v : ({V}) -> !h"), "no op computes it"),
    "a consumed value": (small(MM + f"%v = get_result %mm[0] : (!h) -> {V}; %t = include @tile failures(propagate) (%mm) : (!h) -> !h; %p = get_defining_op %v : ({V}) -> !h"), "invalid in MLIR"),
    "a value as an op": (small(MM + f"%v = get_result %mm[0] : (!h) -> {V}; %g = structured.generalize %v : ({V}) -> !h"), "holds values"),
    "uneven foreach": (small(ALL + NUMBERS + "foreach %all, %ab : !h, !p {; ^bb0(%op: !h, %k: !p):; }"), "one length"),
    "uneven annotate": (small(ALL + NUMBERS + 'annotate %all "k" = %ab : !h, !p'), "2 values for 5 ops"),
    "uneven comparison": (small(NUMBERS + "match.param.cmpi ne %a, %ab : !p"), "differ in length"),
    "one size for two targets": (small(UNARY + "%n = num_associations %two : (!h) -> !p; %t:2 = structured.tile_using_for %two tile_sizes [%n] : (!h, !p) -> (!h, !h)"), "2 targets"),
    "two sizes for a forall": (small(UNARY + NUMBERS + "%t:2 = structured.tile_using_forall %two tile_sizes [%ab] : (!h, !p) -> (!h, !h)"), "one value"),
    "parameters of a dynamic op": (matmul_of("?", two_sizes("target_size = 3")), "static shapes"),
    "too few threads": (copies(["1024"], 32, 128), "too few threads"),
    "no names": (small(MM + "match.operation_name %mm [] : !h"), "needs 'op'"),
    "a yield of another type": (small("", sequence("m", ["%op: !h"], "yield %op : !p", "!h")).replace("%f =", "%x = transform.collect_matching @m in %root : (!h) -> !h\n%f ="), "have the types"),
    "im2col with dilations": (im2col("conv_2d_nhwc_hwcf", "1x8x8x2", "3x3x2x4", "1x4x4x4", "dilations = dense<2> : tensor<2xi64>"), "dilations of 1"),
    "im2col of a depthwise batch": (im2col("depthwise_conv_2d_nhwc_hwc", "2x9x7x2", "3x3x2", "2x4x3x2"), "batch is not 1"),
    "a pad with no bound": (matmul_of("?", "%p:3 = structured.pad %mm {padding_dimensions = [0], padding_values = [0.0 : f32, 0.0 : f32, 0.0 : f32]} : (!h) -> (!h, !h, !h)"), "upper bound for dim 0"),
    "no divisor": (matmul_of(13, two_sizes("target_size = 4, divisor = 2")), "divisor of 13"),
}  # fmt: skip


@cache
def theirs(name):
    result = by_mlir(APPLIED[name])
    assert not isinstance(result, str), result
    return result


def same(module, expected):
    """If the script only marks ops, each op must have the same marks. If not, so must the marked ones, in order."""
    if not re.search(r"scf\.for|extract_slice|vector\.", str(expected)):
        assert marks(module) == marks(expected)
    assert [mark for mark in marks(module) if mark[1]] == [mark for mark in marks(expected) if mark[1]]
    assert outline(module) == outline(expected)


@needs_mlir
@pytest.mark.parametrize("name", APPLIED)
def test_a_script_gives_mlirs_result(name):
    same(ours(APPLIED[name]), theirs(name))


@needs_mlir
@pytest.mark.parametrize("name", [name for name in APPLIED if not re.search("suppressed|propagated|one handle", name)])
def test_its_recipe_is_exported(name, tmp_path):
    result = exported(APPLIED[name], tmp_path)
    assert not isinstance(result, str), result
    same(result, theirs(name))


def test_each_test_fits_some_ops_and_not_others():
    found = [names for name, names in marks(ours(APPLIED["tests"])) if name.startswith("linalg.") and name not in ("linalg.yield", "linalg.index")]  # fmt: skip
    assert [
        test for i, test in enumerate(TESTS) if not 0 < sum(f"all{i}" in names for names in found) < len(found)
    ] == []


@pytest.mark.parametrize("name", REJECTED)
def test_a_script_that_mlir_rejects_is_refused(name):
    text, cause = REJECTED[name]
    with pytest.raises((td.BadInput, td.Refused), match=cause):
        ours(text)
    if HAS_MLIR:
        assert isinstance(error := by_mlir(text), str)
        assert "error: expected '" not in error


@pytest.mark.parametrize(
    "main", [two_sizes("target_size = 3, divisor = 2", "!h"), halving(6, "!h", "with_zip_shortest")]
)
def test_sizes_of_a_dynamic_extent_keep_the_meaning(main):
    before, after = td.parse_module(text := matmul_of("?", main)), ours(text)
    assert len(ops_named(after, "scf.for")) >= 2
    assert td.verify(before, after).status == "equal"


def test_a_depthwise_im2col_is_proved():
    text = APPLIED["depthwise im2col"]
    assert ops_named(ours(text), "linalg.batch_matvec")
    assert td.verify(td.parse_module(text), ours(text), require="proved").status == "equal"


def test_a_matcher_becomes_conditions():
    test = 'match.operation_name %op ["linalg.matmul"] : !h;' + structured(
        TESTS[3] + ";" + compared("S.rank %s", "gt", 2)
    )
    text = small('%x = collect_matching @m in %root : (!h) -> !h; annotate %x "a" : !h', sequence("m", ["%op: !h"], f"{test}; yield %op : !h", "!h"))  # fmt: skip
    conditions = "op: [linalg.matmul], loop_count: {at_least: 3}, body: [arith.mulf, arith.addf]"
    assert (
        f"  - match: {{{conditions}, as: x, mlir: {{op: collect_matching}}}}" in imported(text).to_yaml().splitlines()
    )


def test_foreach_match_in_a_plain_recipe():
    steps = recipe(
        "foreach_match: {kind: structured, as: op, outputs: [tiled],"
        " matchers: [[consumers: {target: op, as: next}, match: {target: next, op: linalg.mul}], [expect: {target: op, input_count: 1}]],"
        " actions: [[tile: {target: op, sizes: [2], as: tiled}], [tile: {target: op, sizes: [0, 4], as: tiled}]]}",
        "expect: {target: tiled, count: 4}",
    )  # fmt: skip
    tiles = {name: type for name, depth, type in outline(applied(steps, SMALL)) if name != "scf.for"}
    sizes = {"fill": "4x4", "matmul": "2x8", "mul": "4x8", "abs": "4x4", "exp": "4x4"}
    assert tiles == {f"linalg.{name}": f"tensor<{size}xf32>" for name, size in sizes.items()}


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        (["query: {target: mm, get: extents, as: n}", "tile: {target: n, sizes: [2]}"], "needs ops, but 'n' holds 4, 8, 6"),
        (["query: {target: mm, get: extents, as: n}", "tile: {target: mm, sizes: [n]}"], "holds 3 entries"),
        (["query: {target: mm, get: results, as: v}", "tile: {target: mm, sizes: [2]}", "query: {target: v, get: type}"], "'v' is dead"),
        (["query: {target: mm, get: type}"], "only SSA values have 'type'"),
        (["query: {target: mm, get: extents, at: [2, -1]}"], "each position once"),
        (["query: {target: mm, get: contraction_dims, as: n}"], "takes no 'as'"),
        (["compare: {target: mm, is: eq, to: 1}"], "does not compare integers"),
        (["constants: {values: ['1 2']}"], "not one attribute"),
        (["annotate: {target: mm, name: a, values: mm}"], "no attribute"),
        (["tile_sizes: {target: mm, dim: 3, size: 2}"], "no dim 3"),
        (["foreach_match: {as: op, op: linalg.dot, actions: [[]]}"], "nothing matches"),
        (["foreach_match: {as: op, actions: [[], []]}"], "0 matchers for 2 actions"),
        (["foreach_match: {as: op, outputs: [x], actions: [[]]}"], "no handle named 'x'"),
        (["foreach_match: {as: op, kind: contraction, matchers: [[tile: {target: op, sizes: [2]}]], actions: [[]]}"], "has changed the IR"),
        (["foreach_match: {as: op, op: linalg.fill, actions: [[tile: {target: mm, sizes: [2]}]]}"], "before its turn"),
    ],
)  # fmt: skip
def test_a_mistake_is_refused(steps, cause):
    assert cause in refusal(recipe("match: {op: linalg.matmul, as: mm}", *steps), SMALL)
