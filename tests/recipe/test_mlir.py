import pytest
from support import PAYLOADS, assert_same_meaning, mlir_opt, needs_mlir, ops_named

import transform_dsl as td
from transform_dsl.recipe import export_script, import_script, run_recipe

MM = '%mm = transform.structured.match ops{["linalg.matmul"]} in %root : (!h) -> !h\n'


def script(body, more=""):
    """The body starts on line 4."""
    return (
        "!h = !transform.any_op\nmodule attributes {transform.with_named_sequence} {\n"
        f"transform.named_sequence @__transform_main(%root: !h {{transform.readonly}}) {{\n{body}\ntransform.yield\n}}\n{more}\n}}"
    )


def imported(body, more=""):
    return td.parse_recipe(script(body, more), "s.mlir")


def test_an_imported_recipe_reads_as_one_written_by_hand():
    recipe = imported(
        '%f = transform.structured.match ops{["func.func"]} in %root : (!h) -> !h\n'
        '%0 = transform.structured.match ops{["linalg.matmul"]} in %f : (!h) -> !h\n'
        "%rows = transform.param.constant 4 : i64 -> !transform.param<i64>\n"
        "%1, %loops:2 = transform.structured.tile_using_for %0\n"
        "    tile_sizes [%rows, 0, 2] interchange = [2, 0, 1] : (!h, !transform.param<i64>) -> (!h, !h, !h)\n"
        "transform.include @clean failures(propagate) (%f) : (!h) -> ()\n"
        "transform.loop.unroll %loops#1 {factor = 2} : !h\n"
        "transform.apply_patterns to %f { transform.apply_patterns.canonicalization } {apply_cse} : !h",
        "transform.named_sequence @clean(%scope: !h {transform.readonly}) { transform.apply_dce to %scope : !h\n transform.yield }",
    )
    assert recipe.to_yaml().splitlines() == [
        "version: 1",
        "allow_noop: true",
        "sequences:",
        "  clean:",
        "    inputs: [scope]",
        "    steps:",
        "      - dce: {target: scope}",
        "steps:",
        "  - match: {op: func.func, as: f}",
        "  - match: {op: linalg.matmul, as: matmul}",
        "  - tile: {target: matmul, sizes: [4, 0, 2], order: [2, 0, 1], loops: [_, loops1]}",
        "  - include: {sequence: clean, inputs: {scope: f}}",
        "  - unroll: {target: loops1, factor: 2}",
        "  - canonicalize: {}",
        "  - cse: {}",
    ]


def test_a_script_in_a_payload(tmp_path, layer):
    (tmp_path / "both.mlir").write_text(
        script(MM + "%g = transform.structured.generalize %mm : (!h) -> !h", str(layer))
    )
    run_recipe(import_script(tmp_path / "both.mlir"), layer)
    assert not ops_named(layer, "linalg.matmul")


def test_an_empty_match_is_no_error_but_a_refusal_is(layer):
    tile = "%t, %l = transform.structured.tile_using_for %mm tile_sizes [0, 0, 0, 4] : (!h) -> (!h, !h)"
    assert all(step.skipped for step in run_recipe(imported(MM.replace("matmul", "dot") + tile), layer).steps)
    with pytest.raises(td.Refused, match=r"^s\.mlir:5:1: step 2"):
        run_recipe(imported(MM + tile), layer)
    suppressed = f"transform.sequence %root : !h failures(suppress) {{\n^bb0(%r: !h):\n{tile}\n}}"
    assert run_recipe(imported(MM + suppressed), layer).steps[1].skipped


def test_a_cast_checks_the_ops(layer):
    with pytest.raises(td.Refused, match=r"op 'linalg\.pack'"):
        run_recipe(imported(MM + '%p = transform.cast %mm : !h to !transform.op<"linalg.pack">'), layer)


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ("%b = transform.bufferization.one_shot_bufferize %root : (!h) -> !h", "one_shot_bufferize has no counterpart"),
        ('%f = transform.apply_registered_pass "inline" to %root : (!h) -> !h', "the pass 'inline' has no"),
        (
            "transform.apply_patterns to %root { transform.apply_patterns.vector.lower_scan } : !h",
            "vector.lower_scan has no",
        ),
        ("transform.loop.unroll %mm {factor = 2, fast} : !h", "the attribute 'fast'"),
        ("%t = transform.structured.generalize %mm quickly : (!h) -> !h", "'quickly' of"),
        ("%t = transform.structured.generalise %mm : (!h) -> !h", "did you mean 'transform.structured.generalize'"),
        ("%r = transform.foreach_match in %root @a -> @b : (!h) -> !h", "foreach_match has no counterpart"),
        ("transform.apply_cse to %m : !h", "%m is not defined"),
        ('transform.annotate %mm "x" : !h', "transform.annotate has no"),
        ("transform.include @__transform_main failures(propagate) (%mm) : (!h) -> ()", "cycle"),
        ('"transform.apply_cse"(%mm) : (!h) -> ()', "generic form"),
        (MM.replace("matmul", "matmull"), "no op named 'linalg.matmull'"),
    ],
)
def test_import_refuses_by_name(op, expected):
    with pytest.raises(td.BadInput, match=expected) as caught:
        imported(MM + op)
    assert caught.value.location.line == 5


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("to_loops: {target: mm}", "the step 'to_loops'"),
        ("tile: {target: mm, sizes: [3], remainder: peel}", "the field 'remainder'"),
        ("match: {kind: contraction}", "the kind 'contraction'"),
        ("foreach: {target: mm, steps: [vectorize: {target: mm}, print: {target: mm}]}", "no handle for 'mm'"),
        ("match: {dtype: f32}", "matching by 'dtype'"),
    ],
)
def test_export_refuses_by_name(recipe_of, step, expected):
    with pytest.raises(td.BadInput, match=expected) as caught:
        export_script(recipe_of(f"- match: {{op: linalg.matmul, as: mm}}\n- {step}", "allow_noop: true"))
    assert caught.value.location.line == 4


def test_text_stays_text_in_a_script(recipe_of):
    recipe = recipe_of("- print: {message: 'a \"b\"} \\ c'}", 'description: "x\\ntransform.yield"')
    assert td.parse_recipe(export_script(recipe), "s.mlir").steps[0].fields == {"message": 'a "b"} \\ c'}


def through_mlir(recipe, module, tmp_path):
    """The module as mlir-opt transforms it, and the recipe that the script, as mlir-opt prints it, imports to."""
    (tmp_path / "s.mlir").write_text(mlir_opt(export_script(recipe)))
    flags = f"--transform-preload-library=transform-library-paths={tmp_path}/s.mlir", "--transform-interpreter"
    return td.parse_module(mlir_opt(module, *flags)), import_script(tmp_path / "s.mlir")


def outline(module):
    kept = [op for op in module.walk() if op.name.startswith(("linalg.", "scf.for")) and op.results and not op.is_dead]
    kept = [op for op in kept if op.name != "linalg.pack"]  # MLIR also packs an init that is never read
    return sorted((op.name, len(list(op.ancestors())), str(op.results[0].type)) for op in kept)


MATCH = "- match: {op: linalg.matmul, as: mm, dims: [m, n, k]}\n"
GENERICS = "- match: {op: linalg.generic, count: 2, as: ops}\n"


@needs_mlir
@pytest.mark.parametrize(
    "steps",
    [
        MATCH + "- tile: {target: mm, sizes: {n: 4}}\n- interchange: {target: mm, order: [k, m, n]}\n- tile: {target: mm, sizes: {k: 3}}",
        MATCH + "- consumers: {target: mm, as: relu}\n- fuse: {target: relu, sizes: [2], stop_at: linalg.fill}\n- tile: {target: mm, sizes: {k: 4}}",
        MATCH + "- tile: {target: mm, sizes: [0, 0, 0, 1], optional: true}\n- tile: {target: mm, sizes: [2], optional: true}\n- generalize: {target: mm}",
        MATCH + "- tile: {target: mm, threads: [2]}\n- parent: {target: mm, op: scf.forall, as: rows}\n- match: {op: linalg.fill, index: 0, as: fill}\n"
        "- fuse_producer: {target: fill, into: rows}\n- expect: {within: rows, op: linalg.fill, at_least: 1}",
        GENERICS + "- foreach: {target: ops, outputs: [l], steps: [tile: {target: ops, sizes: [4], loops: [l]}]}\n"
        "- expect: {target: l, op: scf.for}\n- tile: {target: ops, sizes: [2]}",
        GENERICS + "- split_handle: {target: ops, as: [a, b]}\n- match: {op: linalg.fill, function: layer, index: 1, as: c}\n"
        "- merge_handles: {handles: [a, c], as: d}\n- tile: {target: d, threads: [2]}",
        MATCH + "- alternatives:\n    options:\n    - [tile: {target: mm, sizes: [2]}, match: {op: linalg.pack}]\n"
        "    - [tile: {target: mm, sizes: [4], loops: [l]}]\n- tile: {target: mm, sizes: {n: 8}}\n- expect: {target: l, count: 1}",
        GENERICS + "- pack: {target: ops, sizes: [2, 4]}\n- tile: {target: ops, sizes: [1]}",
        MATCH + "- tile: {target: mm, sizes: [4], loops: [x]}\n- unroll: {target: x, factor: 2}\n" + GENERICS
        + "- licm: {}\n- match: {op: linalg.fill, index: 1, as: x}\n- generalize: {target: x}",
        MATCH + "- consumers: {target: mm, as: relu}\n- tile: {target: mm, sizes: [4], loops: [i]}\n"
        "- fuse_consumer: {target: relu, into: [i], keep_results: true}",
    ],
    ids=["dims", "stop list", "optional", "graph", "foreach", "pick", "alternatives", "pack each", "name reused", "consumer"],
)  # fmt: skip
def test_mlir_and_the_reimported_script_reach_our_result(steps, recipe_of, layer, tmp_path):
    layer.body.last.destroy()  # MLIR tries alternatives on each function
    theirs, again = through_mlir(recipe_of(steps), layer, tmp_path)
    ours, reimported = (td.apply(recipe, layer, verify="none").module for recipe in (recipe_of(steps), again))
    assert outline(theirs) == outline(ours) == outline(reimported)


BLOCKED = """
- match: {op: linalg.matmul, as: mm, dims: [m, n, k]}
- pack: {target: mm, sizes: {m: $rows, n: 16}}
- pack_propagate: {}
- canonicalize: {}
- match: {op: linalg.unpack, as: out}
- fuse: {target: out, sizes: [$rows, 16], stop_at: [linalg.pack]}
- tile: {target: mm, sizes: {k: 1}, loops: [depth]}
- vectorize: {}
- unroll: {target: depth, factor: 4}
"""


@needs_mlir
def test_a_whole_schedule_survives_export_mlir_and_import(recipe_of, tmp_path):
    dense = td.parse_module((PAYLOADS / "dense.mlir").read_text().replace("256", "8").replace("1024", "32"))
    theirs, again = through_mlir(recipe_of(BLOCKED, "params: {rows: 4}"), dense, tmp_path)
    for result in (theirs, td.apply(again, dense, verify="none").module):
        assert_same_meaning(dense, result)
        assert [len(list(op.ancestors())) for op in ops_named(result, "vector.contract")] == [5] * 4


def test_a_pass_whose_step_takes_ops_is_a_match_and_that_step():
    recipe = imported(
        MM + "%t, %outer = transform.structured.tile_using_forall %mm tile_sizes [4, 0] : (!h) -> (!h, !h)\n"
        "%u, %inner = transform.structured.tile_using_forall %t tile_sizes [0, 4] : (!h) -> (!h, !h)\n"
        '%f = transform.structured.match ops{["func.func"]} in %root : (!h) -> !h\n'
        '%g = transform.apply_registered_pass "linalg-generalize-named-ops" to %f : (!h) -> !h\n'
        '%h = transform.apply_registered_pass "scf-forall-to-for" to %g : (!h) -> !h\n'
        '%i = transform.apply_registered_pass "scf-forall-to-for" to %h : (!h) -> !h'
    )
    module = td.apply(recipe, td.build(lambda a, b: a @ b, (9, 5), (5, 7))).module
    counts = [len(ops_named(module, name)) for name in ("linalg.generic", "scf.for", "scf.forall", "linalg.matmul")]
    assert counts == [2, 2, 0, 0]
