"""A script that we write does what the recipe does."""

import pytest
from support import PAYLOADS as FILES
from support import assert_same_meaning, mlir_opt, needs_mlir
from support.mlir_cases import HEAD, PAYLOADS, by_mlir, outline

import transform_dsl as td
from transform_dsl.recipe.reference import example_recipe
from transform_dsl.recipe.registry import built_in_steps

MM = "match: {op: linalg.matmul, as: mm}; "
MNK = "match: {op: linalg.matmul, as: mm, dims: [m, n, k]}; "
G = "match: {op: linalg.generic, as: g}; "
ALL = "match: {kind: structured, as: all}; "
ROWS = MM + "tile: {target: mm, sizes: [3], loops: [rows]}; "
CONV = "match: {op: linalg.conv_2d, as: c}; "
SIBLINGS = "match: {op: linalg.abs, as: x}; match: {op: linalg.ceil, as: y}; tile: {target: x, sizes: [4], loops: [i]}; tile: {target: y, sizes: [4], loops: [j]}; "  # fmt: skip

EXPORTED = {
    "by structure": ("dense", "match: {body: [arith.mulf, arith.addf], reduced: -1, as: mm}; expect: {target: mm, iterators: [parallel, parallel, reduction]}; tile: {target: mm, sizes: [4]}"),
    "by counts and maps": ("dense", "match: {input_count: {at_most: 1}, input_maps: {permutation: all}, function: f, as: g}; tile: {target: g, sizes: [4]}"),
    "dims from the end": ("dense", MM + "tile: {target: mm, sizes: {-1: 4}}; split: {target: mm, dim: -2, at: 3}"),
    "named dims": ("dense", MNK + "tile: {target: mm, sizes: {n: 4}}; interchange: {target: mm, order: [k]}; tile: {target: mm, sizes: {m: 2}}"),
    "partial loop order": ("dense", MNK + "tile: {target: mm, sizes: [2, 4, 4], order: [n], loops: [l]}; unroll: {target: l, factor: 2}"),
    "dims after pack": ("dense", MNK + "pack: {target: mm, sizes: {n: 4}, outer_order: [n, k]}; tile: {target: mm, sizes: {n_inner: 2}}"),
    "pack by position": ("chain", MM + "pack: {target: mm, sizes: [4], unpacks: u}; tile: {target: u, sizes: [4]}"),
    **{f"outer order {order}": ("chain", MNK + f"pack: {{target: mm, sizes: [4, 2, 1], outer_order: {order}}}") for order in ["[n, m]", "[n, k, m]", "[k]"]},
    "pack twice": ("dense", MNK + "pack: {target: mm, sizes: {m: 4}}; pack: {target: mm, sizes: {m_inner: 2}}"),
    "stop list": ("dense", MM + "consumers: {target: mm, as: r}; fuse: {target: r, sizes: [2], stop_at: linalg.fill}; tile: {target: mm, sizes: [0, 0, 4]}"),
    "keep out": ("dense", MM + G + "fuse: {target: g, sizes: [4], keep_out: mm}; tile: {target: mm, sizes: [0, 2]}"),
    "fuse in another order": ("dense", G + "fuse: {target: g, sizes: [2, 4], order: [1], innermost: true}"),
    "match after fuse": ("dense", G + "fuse: {target: g, sizes: [4]}; match: {op: linalg.matmul, count: 1, as: mm}; tile: {target: mm, sizes: [2]}"),
    "two handles to one op": ("dense", MM + ALL + "tile: {target: mm, sizes: [4]}; tile: {target: all, sizes: [0, 2]}"),
    "a copy of a handle": ("dense", MM + "match: {target: mm, as: same}; tile: {target: mm, sizes: [4]}; tile: {target: same, sizes: [2]}"),
    "ops that merge": ("twins", "match: {op: linalg.abs, as: x}; canonicalize: {}; tile: {target: x, sizes: [4]}"),
    "a split past the end of one op": ("dense", MM + "split: {target: mm, dim: 0, at: 3}; split: {target: mm, dim: 0, at: 4}; split_handle: {target: mm, as: [_, x, _]}; tile: {target: x, sizes: [2]}"),
    "one op twice": ("dense", MM + ALL + "merge_handles: {handles: [mm, all], unique: true, as: both}; tile: {target: both, sizes: [4]}"),
    "op in a peeled loop": ("dense", ROWS + "peel: {target: rows, peeled: edge}; unroll: {target: rows, factor: 2}"),
    "op in a loop with nothing to peel": ("dense", ROWS.replace("3", "2") + "peel: {target: rows, optional: true}; tile: {target: mm, sizes: [0, 4]}; unroll: {target: rows, factor: 2}"),
    "inner loop of a peeled one": ("dense", MM + "tile: {target: mm, sizes: [3, 2], loops: [i, j]}; peel: {target: i}; unroll: {target: j, factor: 2}"),
    "both parts of a split": ("chain", MM + ALL + "split: {target: mm, dim: 0, at: 2}; tile: {target: all, sizes: [0, 4]}"),
    "loop of a fused producer": ("dense", MM + "tile: {target: mm, sizes: [2], loop: forall, loops: [rows]}; match: {op: linalg.fill, as: fill}; fuse_producer: {target: fill, into: rows}; tile: {target: mm, sizes: [0, 4]}; tile: {target: fill, sizes: [1]}"),
    "a producer that is computed twice": ("fork", "match: {op: linalg.negf, as: n}; match: {op: linalg.abs, as: x}; tile: {target: x, sizes: [4], loops: [i]}; fuse_producer: {target: n, into: i, shared: recompute}; tile: {target: n, sizes: [2]}"),
    "a softmax stays outside": ("softmax", "match: {op: linalg.abs, as: x}; fuse: {target: x, sizes: [4], stop_at: linalg.softmax}"),
    "siblings": ("fork", SIBLINGS + "cse: {}; fuse_sibling: {target: i, into: j}"),
    "consumer": ("dense", MM + "consumers: {target: mm, as: r}; tile: {target: mm, sizes: [4], loops: [i]}; fuse_consumer: {target: r, into: [i], keep_results: true}; tile: {target: mm, sizes: [0, 2]}"),
    "loop through vectorize": ("dense", MM + "tile: {target: mm, sizes: [2, 0, 2], loops: [_, k]}; vectorize: {}; unroll: {target: k, factor: 4}"),
    "consumers of several ops": ("chain", MM + "consumers: {target: mm, as: users}; tile: {target: users, sizes: [4]}"),
    "a consumer with two uses": ("fork", "match: {op: linalg.negf, as: n}; consumers: {target: n, as: users}; tile: {target: users, sizes: [4]}"),
    "one parent of two ops": ("dense", G + "fuse: {target: g, sizes: [2]}; " + ALL + "parent: {target: all, op: scf.for, as: l}; unroll: {target: l, factor: 2}"),
    "within nested loops": ("dense", MM + "tile: {target: mm, sizes: [4, 4]}; match: {kind: loop, as: l}; match: {within: l, op: linalg.matmul, as: t}; tile: {target: t, sizes: [2]}"),
    "optional tile": ("chain", "match: {op: [linalg.abs, linalg.matmul], as: x}; tile: {target: x, sizes: [0, 0, 4], optional: true}; tile: {target: x, sizes: [2]}"),
    "optional match": ("dense", "match: {op: linalg.abs, index: 0, optional: true, as: x}; tile: {target: x, sizes: [2], optional: true}; " + MM + "generalize: {target: mm}"),
    "optional producer": ("chain", MM + "producer: {target: mm, as: x, optional: true}; tile: {target: x, sizes: [2]}"),
    "foreach": ("chain", MM + "foreach: {target: mm, outputs: [l], steps: [tile: {target: mm, sizes: [4], loops: [l]}]}; expect: {target: l, op: scf.for}; tile: {target: mm, sizes: [2]}"),
    "pick": ("chain", MM + "split_handle: {target: mm, as: [a, b]}; generalize: {target: a}; match: {op: linalg.abs, function: f, index: 0, as: c}; merge_handles: {handles: [b, c], as: d}; tile: {target: d, threads: [2]}"),
    "alternatives": ("two functions", MNK + "alternatives: {options: [[tile: {target: mm, sizes: [2]}, match: {op: linalg.pack}], [tile: {target: mm, sizes: [4], loops: [l]}]]}; tile: {target: mm, sizes: {n: 4}}; expect: {target: l, count: 2}"),
    "typed attribute": ("marks", "match: {attributes: {s: '1 : i32'}, as: x}; tile: {target: x, sizes: [4]}"),
    "string attribute": ("marks", "match: {attributes: {s: '1'}, as: x}; tile: {target: x, sizes: [4]}"),
    "unit attribute": ("marks", "match: {attributes: {s: unit}, as: x}; tile: {target: x, sizes: [4]}"),
    "annotate": ("dense", MM + "annotate: {target: mm, name: s, value: '2 : i8'}; match: {attributes: {s: '2 : i8'}, as: x}; tile: {target: x, sizes: [4]}"),
    "default padding": ("dense", MM + "pad: {target: mm, multiple_of: [3], nofold: 1}"),
    "float zero for integers": ("integers", MM + "pad: {target: mm, multiple_of: [0, 0, 3], padding: [0.0, 0, 0.0]}"),
    "large padding": ("dense", G + "pad: {target: g, multiple_of: [3], padding: [-1e30, 0.5]}"),
    "vector sizes": ("dense", MNK + "tile: {target: mm, sizes: {m: 3}}; vectorize: {target: mm, sizes: {m: 4, n: 8, k: 8}}"),
    "vectorize a gather": ("gather", "vectorize: {}"),
    "licm in inner loops": ("dense", G + "fuse: {target: g, sizes: [4, 4], loops: [l], innermost: true}; licm: {target: l}"),
}  # fmt: skip

REFUSED = {
    "a size rule": ("tile: {target: mm, sizes: {0: {at_most: 4}}}", "depends on the payload"),
    "a handle as a multiple": ("pad: {target: mm, multiple_of: [mm]}", "as a constant size"),
    "extents": ("match: {extents: {0: 8}}", "counts dynamic sizes"),
    "a query": ("query: {target: mm, get: extents}", "without 'mlir_rules'"),
    "no op": ("to_loops: {target: mm}", "the step 'to_loops'"),
    "one loop twice": (MNK + "tile: {target: mm, sizes: {m: 2, 0: 4}}", "are the same loop"),
    "parallel dim in a partial reduction": ("tile_reduction: {target: mm, sizes: {k: 4, m: 2}}", "only reduced dims"),
    "unknown dims in a partial reduction": (G + "tile_reduction: {target: g, threads: [2, 2]}", "only reduced dims"),
    "padding of output rows": (CONV + "pad: {target: c, multiple_of: [4]}", "sliding window"),
    "padding of a window": (CONV + "pad: {target: c, multiple_of: [0, 0, 4]}", "sliding window"),
    "vectorize a 2-D convolution": (CONV + "vectorize: {target: c}", "linalg.conv_2d"),
    "vectorize a pad": ("match: {op: tensor.pad, as: p}; vectorize: {target: p}", "no 'sizes'"),
    "softmax producer": ("match: {op: linalg.softmax, as: s}; tile: {target: mm, sizes: [2], loops: [i]}; fuse_producer: {target: s, into: i}", "copies whole"),
    "consumer in an outer loop": (G + "tile: {target: mm, sizes: [2, 2], loops: [i]}; fuse_consumer: {target: g, into: i}", "nest of loops"),
    "siblings with bounds of their own": (SIBLINGS + "fuse_sibling: {target: i, into: j}", "same SSA values"),
    "no place": ("tile: {target: mm, sizes: [3], remainder: peel}", "the field 'remainder'"),
    "kind": ("match: {kind: contraction}", "the kind 'contraction'"),
    "condition": ("match: {dtype: f32}", "matching by 'dtype'"),
    "attribute name": ("match: {attributes: stage}", "with any value"),
    "attribute number": ("match: {attributes: {stage: 1}}", "of any type"),
    "operand count": ("match: {operand_types: [f32, f32]}", "more or fewer operands"),
    "consumed": ("tile: {target: mm, sizes: [1], loops: [l]}; unroll: {target: l, factor: 2}; print: {target: l}", "no handle for 'l'"),
    "alias of a rebuilt op": (ALL + "generalize: {target: mm}; tile: {target: all, sizes: [2]}", "loses the ops of 'all'"),
    "fused pack": (G + "match: {op: linalg.pack, as: p}; fuse: {target: g, sizes: [2]}; tile: {target: p, sizes: [1]}", "loses the ops of 'p'"),
    "elementwise fusion": (G + "fuse_elementwise: {generic_only: true}; tile: {target: g, sizes: [2]}", "loses the ops of 'g'"),
    "named ops in elementwise fusion": ("fuse_elementwise: {}", "generic_only"),
    "outer handle in a loop": (G + "foreach: {target: g, steps: [tile: {target: mm, sizes: [2]}]}", "from outside"),
    "order of consumers": ("consumers: {target: mm, as: u}; split_handle: {target: u, as: [a, b]}", "another order"),
    "optional forall": ("tile: {target: mm, threads: [0, 0, 2], optional: true}", "an optional 'tile'"),
    "optional on any op": (ALL + "tile: {target: all, sizes: [2], optional: true}", "an optional 'tile'"),
    "option that MLIR would not leave": ("alternatives: {options: [[vectorize: {target: mm}], []]}", "in an option"),
    "unknown loop count": (G + "interchange: {target: g, order: [1, 0]}", "count is not known"),
    "vector size left out": ("vectorize: {target: mm, sizes: {n: 8}}", "left out"),
    "pack with another neutral element": (G + "pack: {target: g, sizes: [3, 3]}", "pads with zeros"),
    "padding of unknown type": (G + "pad: {target: g, multiple_of: [3], padding: [1, 1]}", "the type of the padding"),
    "attributes of a rebuilt op": ("generalize: {target: mm}; match: {attributes: {hot: unit}}", "builds anew"),
    "one op twice": ("merge_handles: {handles: [mm, mm], as: x}; tile: {target: x, threads: [2]}", "list an op twice"),
    "fuse along a sum": ("fuse: {target: mm, sizes: {k: 2}}", "wrong result"),
}  # fmt: skip


def recipe(steps):
    return td.parse_recipe("version: 1\nsteps:\n" + "".join(f"- {step}\n" for step in steps.split("; ")), "r.yaml")


@pytest.fixture
def exported(tmp_path):
    """What mlir-opt makes of a payload with a recipe's script, or its error."""

    def run(recipe, payload):
        (tmp_path / "s.mlir").write_text(td.export_script(recipe))
        return by_mlir(payload, f"--transform-preload-library=transform-library-paths={tmp_path}/s.mlir")

    return run


@needs_mlir
@pytest.mark.parametrize("name", EXPORTED)
def test_mlir_reaches_the_recipes_result(name, exported):
    payload, steps = HEAD + PAYLOADS[EXPORTED[name][0]], recipe(EXPORTED[name][1])
    theirs = exported(steps, payload)
    assert not isinstance(theirs, str), theirs
    assert outline(theirs) == outline(td.apply(steps, td.parse_module(payload), verify="none").module)


@pytest.mark.parametrize("name", EXPORTED)
def test_an_exported_script_imports_to_the_same_result(name):
    module, steps = td.parse_module(HEAD + PAYLOADS[EXPORTED[name][0]]), recipe(EXPORTED[name][1])
    again = td.parse_recipe(td.export_script(steps), "s.mlir")
    assert outline(td.apply(again, module, verify="none").module) == outline(
        td.apply(steps, module, verify="none").module
    )


@pytest.mark.parametrize("name", REFUSED)
def test_export_refuses_at_the_step(name):
    with pytest.raises(td.BadInput, match=REFUSED[name][1]) as caught:
        td.export_script(recipe(MNK + REFUSED[name][0]))
    assert caught.value.location.line >= 4


@needs_mlir
@pytest.mark.parametrize(
    ("payload", "steps"),
    [
        ("row max", G + "fuse: {target: g, sizes: [0, 2]}"),
        ("dense", ROWS + "vectorize: {}"),
        ("dense", "match: {op: linalg.abs}"),
    ],
    ids=["fuse along a reduction", "ragged tile", "empty match"],
)
def test_the_script_fails_where_mlir_would_silently_differ(payload, steps, exported):
    assert "error: " in exported(recipe(steps), HEAD + PAYLOADS[payload])


def test_the_script_says_where_fuse_places_producers_differently():
    notes = [
        line
        for line in td.export_script(recipe(G + "fuse: {target: g, sizes: [2, 2]}")).splitlines()
        if "note:" in line
    ]
    assert notes[0].startswith("// note: r.yaml:4: MLIR puts each fused producer in the innermost loop")
    assert "softmax" in notes[-1]
    assert "note:" not in td.export_script(
        recipe(G + "fuse: {target: g, sizes: [2], innermost: true, shared: recompute, stop_at: linalg.softmax}")
    )


def test_text_stays_text_in_a_script(recipe_of):
    steps = recipe_of("- print: {message: 'a \"b\"} \\ c'}", 'description: "x\\ntransform.yield"')
    assert td.parse_recipe(td.export_script(steps), "s.mlir").steps[0].fields == {"message": 'a "b"} \\ c'}


def exportable_examples():
    for step in built_in_steps():
        try:
            td.export_script(steps := td.parse_recipe(example_recipe(step)))
        except td.BadInput:
            continue
        if step.name != "print":  # mlir-opt would print the op among its output
            yield pytest.param(steps, step.example.payload, id=step.name)


@needs_mlir
@pytest.mark.parametrize(("steps", "payload"), list(exportable_examples()))
def test_mlir_accepts_the_exported_example_of_each_step(steps, payload, exported):
    theirs = exported(steps, (FILES / f"{payload}.mlir").read_text())
    assert not isinstance(theirs, str), theirs


BLOCKED = (
    MNK
    + "pack: {target: mm, sizes: {m: 4, n: 16}}; pack_propagate: {}; canonicalize: {}; match: {op: linalg.unpack, as: out}; "
    "fuse: {target: out, sizes: [4, 16], stop_at: [linalg.pack]}; tile: {target: mm, sizes: {k: 1}, loops: [depth]}; "
    "vectorize: {}; unroll: {target: depth, factor: 4}"
)


@needs_mlir
def test_a_whole_schedule_survives_export_mlir_and_import(exported):
    text = (FILES / "dense.mlir").read_text().replace("256", "8").replace("1024", "32")
    dense, again = td.parse_module(text), td.parse_recipe(mlir_opt(td.export_script(recipe(BLOCKED))), "s.mlir")
    for result in (exported(recipe(BLOCKED), text), td.apply(again, dense, verify="none").module):
        assert_same_meaning(dense, result)
        assert [len(list(op.ancestors())) for op in result.walk() if op.name == "vector.contract"] == [5] * 4
