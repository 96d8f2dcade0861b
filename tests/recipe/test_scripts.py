import pytest
from support import ops_named

import transform_dsl as td
from transform_dsl.recipe import import_script, run_recipe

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
        "mlir_rules: true",
        "sequences:",
        "  clean:",
        "    inputs: [scope]",
        "    steps:",
        "      - dce: {target: scope}",
        "steps:",
        "  - match: {op: func.func, as: f}",
        "  - match: {op: linalg.matmul, within: f, as: matmul}",
        "  - tile: {target: matmul, sizes: [4, 0, 2], order: [2, 0, 1], loops: [_, loops1], mlir: {sizes_from_parameters: true}}",
        "  - include: {sequence: clean, inputs: {scope: f}}",
        "  - unroll: {target: loops1, factor: 2}",
        "  - canonicalize: {target: f}",
        "  - cse: {target: f}",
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
        ("%r = transform.foreach_match in %root @a -> @b : (!h) -> !h", "the sequence @a is not defined"),
        ("transform.structured.vectorize %mm vector_sizes [4, [4], 1] : !h", "a scalable size"),
        ("transform.apply_cse to %m : !h", "%m is not defined"),
        ("transform.include @__transform_main failures(propagate) (%mm) : (!h) -> ()", "cycle"),
        ('"transform.apply_cse"(%mm) : (!h) -> ()', "generic form"),
        (MM.replace("matmul", "matmull"), "no op named 'linalg.matmull'"),
    ],
)
def test_import_refuses_by_name(op, expected):
    with pytest.raises(td.BadInput, match=expected) as caught:
        imported(MM + op)
    assert caught.value.location.line == 5
