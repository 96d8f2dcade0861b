import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same_meaning, ops_named
from support.links import check

import transform_dsl as td
from transform_dsl.recipe import limits, run_recipe

MATCH = "- match: {op: linalg.matmul, as: mm, dims: [m, n, k]}\n"
FAIL = "{expect: {op: linalg.softmax}}"


def test_foreach_gathers_its_outputs(run, layer):
    done = run("""
        - match: {op: linalg.generic, as: ops}
        - foreach:
            target: ops
            outputs: [rows]
            steps:
              - expect: {target: ops, count: 1}
              - tile: {target: ops, sizes: [2], loops: [rows], as: private}
    """)
    assert done.names("rows") == ["scf.for", "scf.for"]
    assert [op.parent_op for op in done.handles["ops"]] == done.handles["rows"]
    assert "private" not in done.handles
    assert_same_meaning(layer, done.module)


def test_foreach_says_which_op_failed(failure):
    message = failure(
        "- match: {op: linalg.generic, as: ops}\n- foreach: {target: ops, steps: [expect: {target: ops, kind: elementwise}]}"
    )
    assert "step 2.1 (expect)" in message
    assert message.count("for linalg.generic at layer.mlir:16, in the 'foreach' at r.yaml:4:5") == 1


def test_alternatives_rolls_back_ir_handles_and_dims(run):
    done = run(
        MATCH + "- alternatives:\n"
        "    options:\n"
        f"      - [pack: {{target: mm, sizes: [2, 4], packs: moves}}, interchange: {{target: mm, order: [k]}}, {FAIL}]\n"
        "      - [tile: {target: mm, sizes: {k: 4}, loops: [depth]}]"
    )
    assert str(done.module) == str(run(MATCH + "- tile: {target: mm, sizes: {k: 4}}").module)
    assert (done.names("mm"), done.names("moves"), done.names("depth")) == (["linalg.matmul"], [], ["scf.for"])
    assert [step.name for step in done.report.steps if step.rolled_back] == ["pack", "interchange"]


EDITS = [
    "tile: {target: mm, sizes: {m: 3}, loops: [rows]}",
    "tile: {target: mm, sizes: {n: 5}, remainder: peel}",
    "tile: {target: relu, threads: [2]}",
    "fuse: {target: relu, sizes: [4, 4]}",
    "fuse_consumer: {target: relu}",
    "fuse_elementwise: {}",
    "pack: {target: mm, sizes: {m: 3, k: 4}}",
    "pack_propagate: {}",
    "pad: {target: mm, multiple_of: {n: 5}}",
    "interchange: {target: mm, order: [k]}",
    "tile_reduction: {target: mm, sizes: {k: 4}}",
    "unroll: {target: rows, factor: 2}",
    "peel: {target: rows}",
    "vectorize: {}",
    "canonicalize: {}",
    "licm: {}",
    "hoist: {}",
]


@given(st.lists(st.sampled_from(EDITS), max_size=2), st.lists(st.sampled_from(EDITS), min_size=1, max_size=5))
def test_any_edits_can_be_undone(run, kept, undone):
    kept, undone = (
        [step[:-1] + ", " * (step[-2] != "{") + "optional: true}" for step in steps] for steps in (kept, undone)
    )
    start = MATCH + "- match: {attributes: hot, as: relu}\n- tile: {target: mm, sizes: {m: 6}, loops: [rows]}\n"
    start += "".join(f"- {step}\n" for step in kept)
    done = run(start + f"- alternatives: {{options: [[{', '.join(undone)}, {FAIL}], []]}}")
    check(done.module)
    expected = run(start)
    assert str(done.module) == str(expected.module)
    assert [[len(result.uses) for result in op.results] for op in done.module.walk()] == [
        [len(result.uses) for result in op.results] for op in expected.module.walk()
    ]


def test_alternatives_lists_why_each_option_failed(failure):
    message = failure(f"- alternatives: {{options: [[{FAIL}], [match: {{op: scf.if}}]]}}")
    assert "every option failed" in message
    assert "option 0 failed" in message and "option 1 failed at r.yaml:3" in message


def test_a_parameter_chooses_an_option(run):
    steps = (
        "- alternatives: {choose: $way, options: [[match: {op: linalg.fill, as: x}], [match: {op: linalg.mul, as: x}]]}"
    )
    assert run(steps, "params: {way: 0}", way=1).names("x") == ["linalg.mul"]


def test_optional_passes_over_the_ops_that_refuse(run):
    done = run("- match: {kind: structured, as: all}\n- tile: {target: all, sizes: [0, 4], optional: true}")
    assert len(ops_named(done.module, "scf.for")) == 4
    assert len(done.report.steps[1].notes) == 2


def test_an_optional_block_leaves_nothing_half_done(run, layer):
    done = run(MATCH + f"- foreach: {{target: mm, optional: true, steps: [tile: {{target: mm, sizes: [2]}}, {FAIL}]}}")
    assert str(done.module) == str(layer)


def test_allow_noop_forgives_only_doing_nothing(run, failure):
    steps = "- match: {op: linalg.pack, as: none}\n- tile: {target: none, sizes: [1]}\n"
    assert [step.skipped for step in run(steps, "allow_noop: true").report.steps] == [True, True]
    assert "needs scf.for" in failure(MATCH + "- peel: {target: mm}", "allow_noop: true")


@pytest.mark.parametrize(("field", "head"), [(", optional: true", ""), ("", "allow_noop: true")])
def test_a_step_with_nothing_to_do_hands_its_op_on(run, field, head):
    steps = f"""
        - match: {{attributes: hot, as: a}}
        - generalize: {{target: a, as: b{field}}}
        - tile: {{target: b, sizes: [0], as: c{field}}}
        - tile: {{target: c, sizes: [2]}}
    """
    assert run(steps, head).handles["b"][0].loop_shape == (2, 16)


BLOCK = """
sequences:
  block:
    params: {size: 2}
    inputs: [op]
    outputs: [loop]
    steps:
      - tile: {target: op, sizes: {m: $size}, loops: [loop]}
params: {rows: 4}
"""


def test_a_sequence_takes_and_gives_handles(run):
    done = run(
        MATCH + "- include: {sequence: block, inputs: {op: mm}, params: {size: $rows}, outputs: {loop: mine}}", BLOCK
    )
    assert done.handles["mm"][0].loop_shape == (4, 16, 12)
    assert done.handles["mine"] == [done.handles["mm"][0].parent_op]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "main.yaml").write_text(
        "version: 1\nparams: {n: 2}\nsteps:\n- include: {file: parts/outer.yaml, params: {n: $n}}"
    )
    (tmp_path / "parts/outer.yaml").write_text(
        "version: 1\nparams: {n: 1}\nsteps:\n- include: {file: inner.json, sequence: check, params: {n: $n}}"
    )
    (tmp_path / "parts/inner.json").write_text(
        '{"version": 1, "steps": [], "sequences": {"check": {"params": {"n": 0},\n'
        '"steps": [{"expect": {"op": "linalg.fill", "count": "$n"}}]}}}'
    )
    return tmp_path


def test_a_failure_in_an_include_shows_the_chain(folder, layer):
    recipe = td.load_recipe(folder / "main.yaml")
    assert len(run_recipe(recipe, layer).steps) == 3
    with pytest.raises(td.Refused) as caught:
        run_recipe(recipe, layer, {"n": 3})
    assert str(caught.value).startswith(f"{folder}/parts/inner.json:2:11: step 1.1.1 (expect): expected 3 ops")
    assert caught.value.notes[-2:] == [
        f"included from {folder}/parts/outer.yaml:4:3",
        f"included from {folder}/main.yaml:4:3",
    ]


def test_a_standalone_copy_needs_no_other_file(folder, layer):
    copy = td.parse_recipe(td.load_recipe(folder / "main.yaml").with_defaults({"n": 5}).to_yaml(standalone=True))
    with pytest.raises(td.Refused, match="expected 5 ops"):
        run_recipe(copy, layer)


def test_include_cycles_are_refused(folder):
    (folder / "parts/outer.yaml").write_text("version: 1\nparams: {n: 1}\nsteps:\n- include: {file: ../main.yaml}")
    (fault,) = td.check_recipe(folder / "main.yaml")
    assert fault.cause == "the includes form a cycle: main -> outer -> main"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("op: linalg.fill, count: 1", "expected 1 op with op 'linalg.fill', but found 2"),
        ("op: linalg.fill, at_most: 1, message: one is enough", "one is enough: expected at most 1"),
        ("op: linalg.fill, at_least: 3", "expected at least 3"),
        ("target: mm, kind: elementwise", "payload op: linalg.matmul"),
        ("within: mm, op: arith.subf", "but found 0"),
    ],
)
def test_expect(failure, fields, expected):
    assert expected in failure(MATCH + f"- expect: {{{fields}}}")


def test_print(run):
    record = run(MATCH + "- print: {target: mm, message: now}").report.steps[1]
    assert record.summary == "now"
    assert "linalg.matmul ins(" in record.notes[0]


def test_nested_foreach_hits_the_step_limit(failure, monkeypatch):
    monkeypatch.setattr(limits, "REPEATED_STEPS", 100)
    steps = "[]"
    for _ in range(12):
        steps = f"[foreach: {{target: all, as: one, steps: {steps}}}]"
    assert "the limit for this payload" in failure(f"- match: {{kind: structured, as: all}}\n- {steps[1:-1]}")


def test_a_handle_cannot_grow_without_bound(failure, monkeypatch):
    monkeypatch.setattr(limits, "HANDLE_OPS", 1000)
    assert "at most 1,000 ops" in failure(MATCH + "- merge_handles: {handles: [mm, mm], as: mm}\n" * 20)


def test_a_step_is_reported_when_it_starts(layer, recipe_of):
    recipe, events = recipe_of(MATCH + "- foreach: {target: mm, steps: [generalize: {target: mm}]}"), []
    run_recipe(recipe, layer, None, lambda step, _: events.append(step.number), lambda step: events.append(step.label))
    assert events == ["step 1 (match)", "1", "step 2 (foreach)", "step 2.1 (generalize)", "2.1", "2"]
