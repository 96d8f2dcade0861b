import pytest

MATCH = "- match: {op: linalg.matmul, as: mm, dims: [m, n, k]}\n"


def test_every_handle_to_an_op_follows_it(run):
    done = run(MATCH + "- match: {kind: contraction, as: same}\n- tile: {target: mm, sizes: {m: 2}, as: tiled}")
    assert done.handles["same"] == done.handles["mm"] == done.handles["tiled"]
    assert done.handles["same"][0].result.type.shape == (2, 16)


def test_dims_follow_through_pack_interchange_and_fusion(run):
    done = run(
        MATCH + "- pack: {target: mm, sizes: {n: 4}}\n"
        "- interchange: {target: mm, order: [k, m]}\n"
        "- consumers: {target: mm, as: unpack}\n"
        "- fuse: {target: unpack, sizes: [4]}\n"
        "- tile: {target: mm, sizes: {k: 3, n_inner: 2}}"
    )
    assert done.dims("mm") == ["k", "m", "n", "n_inner"]
    assert done.handles["mm"][0].loop_shape == (3, 4, 4, 2)


def test_a_handle_gains_the_copies_that_peeling_makes(run):
    done = run(
        MATCH + "- tile: {target: mm, sizes: {m: 3}, remainder: peel}\n- match: {op: linalg.matmul, index: 0, as: one}"
    )
    assert [op.loop_shape[0] for op in done.handles["mm"]] == [3, 2]
    assert len(done.handles["one"]) == 1


def test_ops_that_merge_count_once(run):
    done = run("- match: {op: linalg.generic, as: both}\n- fuse_elementwise: {}")
    assert done.names("both") == ["linalg.generic"]


def test_a_dead_handle_names_its_killer(failure):
    message = failure(
        MATCH
        + "- tile: {target: mm, sizes: {m: 4}, loops: rows}\n- unroll: {target: rows, factor: 2}\n- unroll: {target: rows}"
    )
    assert (
        "r.yaml:6:5: step 4 (unroll): the handle 'rows' is dead: step 3 (unroll) at r.yaml:5:5 removed its scf.for"
        in message
    )


def test_an_error_shows_the_line_the_op_and_a_fix(failure):
    assert failure(MATCH + "- unroll_and_jam: {target: mm}").splitlines()[1:3] == [
        "  4 | - unroll_and_jam: {target: mm}",
        "  payload op: linalg.matmul -> tensor<8x16xf32> at layer.mlir:8:3",
    ]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("- match: {op: linalg.fill, as: f}\n- tile: {target: f, sizes: {m: 2}}", "linalg.fill has no dim named 'm'"),
        ("- tile: {target: mm, sizes: {m: 2, 0: 4}}", "two of the dims m, 0 are the same loop"),
        ("- tile: {target: mm, sizes: [2], loops: [a, b]}", "'loops' gives 2 names, but the step made 1"),
        ("- peel: {target: mm}", "'peel' needs scf.for, but 'mm' holds linalg.matmul"),
        ("- tile: {target: mm, sizes: [mm]}", "'mm' is used as a size"),
        ("- generalize: {target: mm}\n- generalize: {target: mm}", "step 3 (generalize): the step changed nothing"),
        ("- match: {op: linalg.pack, as: p, optional: true}\n- tile: {target: p, sizes: [1]}", "'p' is empty: step 2"),
    ],
)
def test_misuse(failure, steps, expected):
    assert expected in failure(MATCH + steps)


def test_the_report_says_what_changed_and_where(run):
    report = run(MATCH + "- tile: {target: mm, sizes: [2]}\n- peel: {target: mm, optional: true}").report
    assert [(s.name, s.changed, s.skipped, s.functions) for s in report.steps] == [
        ("match", False, False, []),
        ("tile", True, False, ["layer"]),
        ("peel", False, True, []),
    ]
    assert report.to_json()["steps"][1]["location"] == {"file": "r.yaml", "line": 4, "column": 5}
