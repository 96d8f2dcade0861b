import pytest


@pytest.mark.parametrize(
    ("conditions", "lines"),
    [
        ("op: linalg.fill", [7, 15]),
        ("op: [linalg.matmul, linalg.fill]", [7, 8, 15]),
        ("kind: contraction", [8]),
        ("kind: reduction", [8, 16]),
        ("kind: structured, function: scale", [24]),
        ("kind: elementwise, op: linalg.generic", [9]),
        ("contains: arith.maximumf", [9]),
        ("iterators: [parallel, reduction]", [16]),
        ("kind: structured, shape: [8]", [15, 16]),
        ("kind: structured, shape: ['?']", [24]),
        ("op: linalg.fill, shape: [any, 16]", [7]),
        ("kind: structured, dtype: i32", [24]),
        ("op: linalg.fill, type: 'tensor<8x*x*>'", [7]),
        ("kind: structured, operand_types: 'tensor<?xi32>'", [24]),
        ("operand_types: [f32, tensor<8xf32>]", [15]),
        ("attributes: hot", [9]),
        ("attributes: [stage]", [9, 16]),
        ("attributes: {stage: 2}", [16]),
        ("op: linalg.generic, index: 1", [16]),
        ("op: linalg.fill, index: -2, count: 2", [7]),
        ("op: linalg.pack, count: 0", []),
    ],
)
def test_match(run, conditions, lines):
    assert run(f"- match: {{{conditions}, as: found}}").lines("found") == lines


def test_match_inside_and_among_a_handle(run):
    done = run("""
        - match: {op: linalg.generic, as: generics}
        - match: {within: generics, op: [arith.addf, arith.maximumf, arith.mulf], as: inside}
        - match: {target: generics, kind: reduction, as: among}
    """)
    assert done.names("inside") == ["arith.maximumf", "arith.addf"]
    assert done.lines("among") == [16]


def test_inner_loops_come_first(run):
    done = run("""
        - match: {op: linalg.matmul, as: mm}
        - tile: {target: mm, sizes: [2, 4], loops: [outer, inner]}
        - match: {kind: loop, as: loops}
        - parent: {target: mm, kind: loop, level: 2, as: around}
    """)
    assert done.handles["loops"] == done.handles["inner"] + done.handles["outer"]
    assert done.handles["around"] == done.handles["outer"]


def test_walking_the_graph(run):
    done = run("""
        - match: {op: linalg.generic, as: generics}
        - split_handle: {target: generics, as: [relu, _]}
        - producer: {target: generics, as: sources}
        - producer: {target: relu, operand: -1, as: empty}
        - consumers: {target: empty, as: users}
        - merge_handles: {handles: [generics, users], unique: true, as: all}
        - parent: {target: all, unique: true, as: function}
    """)
    assert done.lines("sources") == [8, 9]
    assert done.lines("users") == [7, 9]
    assert done.lines("all") == [9, 16, 7]
    assert done.names("function") == ["func.func"]


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("match: {op: linalg.pack}", "nothing matches: op 'linalg.pack' fits none of: 2 linalg.fill, 2 linalg.generic"),
        ("match: {op: linalg.fill, dtype: f16}", "dtype 'f16' fits none of: 2 linalg.fill\n"),
        ("match: {op: linalg.fill, count: 1}", "'count' is 1, but the step finds 2 ops"),
        ("match: {op: linalg.fill, index: 2}", "'index' is 2, but the step finds 2 ops"),
        ("match: {op: linalg.matmul, dims: [m, n]}", "has 3 loops (parallel, parallel, reduction)"),
        ("producer: {target: mm}", "the operands with a producer are: 2 (linalg.fill)"),
        ("producer: {target: mm, operand: 3}", "there is no operand 3"),
        ("consumers: {target: mm, result: 1}", "there is no result 1"),
        ("parent: {target: mm, op: scf.for}", "has 0 such ops around it"),
        ("split_handle: {target: mm, as: [a, b]}", "holds 1 op (linalg.matmul), but 'as' has 2 names"),
    ],
)
def test_refusals(failure, step, expected):
    message = failure(f"- match: {{op: linalg.matmul, as: mm}}\n- {step}")
    assert message.startswith("r.yaml:4:5: step 2")
    assert expected in message
