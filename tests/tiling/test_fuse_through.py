"""Fusion through concats, pads and reshapes."""

import pytest
from support import PAYLOADS, applied, ops_named, recipe, refusal
from tiling.payloads import function, named, notes, placed, tensor

EXP, ABS = "match: {op: linalg.exp, as: p}", "match: {op: linalg.abs, as: c}"


def between(source, middle, shape, more=""):
    """r = abs(q), where `middle` makes q from p = exp(a), and perhaps from n = negf(a)."""
    body = named("p", "exp", [("a", source)], ("a", source)) + more + f"%q = {middle}\n"
    body += named("r", "abs", [("q", shape)], ("d", shape))
    return function({"a": source, "d": shape}, body, ("r", shape))


def concat(source, dim, shape, inputs="%p, %n"):
    middle = f"tensor.concat dim({dim}) {inputs} : ({tensor(source)}, {tensor(source)}) -> {tensor(shape)}"
    return between(source, middle, shape, named("n", "negf", [("a", source)], ("a", source)) * ("%n" in inputs))


def pad(source, shape):
    body = "{ ^bb0(%i: index, %j: index): tensor.yield %zero : f32 }"
    return between(source, f"tensor.pad %p low[3, 0] high[2, 1] {body} : {tensor(source)} to {tensor(shape)}", shape)


def collapse(source, shape):
    return between(source, f"tensor.collapse_shape %p [[0, 1], [2]] : {tensor(source)} into {tensor(shape)}", shape)


EXPAND = between(
    "12x2",
    "tensor.expand_shape %p [[0, 1], [2]] output_shape [3, 4, 2] : tensor<12x2xf32> into tensor<3x4x2xf32>",
    "3x4x2",
)


def fuse(fields):
    return recipe(ABS, f"fuse: {{target: c, {fields}}}")


@pytest.mark.parametrize(
    ("text", "fields", "expected"),
    [
        (concat("6x3", 1, "6x6"), "sizes: [4]", (1, (None, 3))),
        (concat("6x3", 1, "6x6"), "sizes: [2, 4], loop: forall", (1, (2, None))),
        (concat("?x3", 0, "?x3"), "sizes: [4]", (1, (None, 3))),
        (pad("6x3", "11x4"), "sizes: [2, 3]", (2, (None, None))),
        (pad("?x3", "?x4"), "sizes: [2]", (1, (None, 3))),
        (EXPAND, "sizes: [2, 3]", (3, (None, 2))),
        (collapse("3x4x2", "12x2"), "threads: [5]", (2, (1, None, 2))),
        (collapse("1x9x2", "9x2"), "sizes: [4]", (1, (1, None, 2))),
        (collapse("2x?x2", "?x2"), "sizes: [3]", (2, (1, None, 2))),
    ],
)
def test_producers_come_in_and_none_is_said_to_be_recomputed(text, fields, expected):
    assert placed(applied(fuse(fields), text), "linalg.exp") == [expected]
    assert not notes(fuse(fields), text)


def test_overlapping_windows_of_a_pad_are_counted_as_far_as_they_reach():
    padded = pad("6x3", "11x4")
    convolution = named("s", "conv_2d", [("q", "11x4"), ("w", "3x1")], ("d", "9x4"))
    body = padded[padded.index("%p = ") : padded.index("%r = ")] + convolution
    text = function({"a": "6x3", "w": "3x1", "d": "9x4"}, body, ("s", "9x4"))
    report = notes(recipe("match: {op: linalg.conv_2d, as: s}", "fuse: {target: s, sizes: [3]}"), text)
    # Three windows of 5 rows, which hold 2, 5 and 3 of the source's 6.
    assert [part.split()[0] for part in report.split("about ")[1:]] == ["1.36", "1.67"]


TIMES_B = named("r", "matmul", [("q", "12x2"), ("b", "2x4")], ("d", "12x4"))
COLLAPSED_ROWS = function(
    {"a": "3x4x2", "b": "2x4", "d": "12x4"},
    named("p", "exp", [("a", "3x4x2")], ("a", "3x4x2"))
    + "%q = tensor.collapse_shape %p [[0, 1], [2]] : tensor<3x4x2xf32> into tensor<12x2xf32>\n"
    + TIMES_B,
    ("r", "12x4"),
)


@pytest.mark.parametrize(
    ("gather", "depth", "note"),
    [("auto", 0, "would be done about 2 times"), ("always", 2, "now done about 2 times"), ("never", 0, "is never")],
)
def test_behind_gathered_tiles_work_is_repeated_only_on_request(gather, depth, note):
    fields = f"sizes: [5, 2], loop: forall, gather: {gather}"
    steps = recipe("match: {op: linalg.matmul, as: mm}", f"fuse: {{target: mm, {fields}}}")
    assert placed(applied(steps, COLLAPSED_ROWS), "linalg.exp")[0][0] == depth
    assert note in notes(steps, COLLAPSED_ROWS)


def test_a_reshape_stays_outside_if_its_source_does():
    text = EXPAND.replace("return %r : tensor<3x4x2xf32>", "return %r, %p : tensor<3x4x2xf32>, tensor<12x2xf32>")
    text = text.replace("-> (tensor<3x4x2xf32>)", "-> (tensor<3x4x2xf32>, tensor<12x2xf32>)")
    steps = fuse("sizes: [2, 3], loop: forall")
    assert placed(applied(steps, text), "tensor.expand_shape") == [(0, (3, 4, 2))]
    assert "so does the linalg.exp behind it, since it has other users" in notes(steps, text)


def test_the_report_names_a_producer_that_cannot_be_tiled():
    text = between("4", "tensor.insert_slice %p into %d[0] [4] [1] : tensor<4xf32> into tensor<8xf32>", "8")
    assert "stays outside the loops: it cannot be tiled" in notes(fuse("sizes: [2]"), text)


def test_fuse_producer_crosses_a_reshape():
    steps = recipe(
        EXP, ABS, "tile: {target: c, sizes: [2, 2], loops: [_, inner]}", "fuse_producer: {target: p, into: inner}"
    )
    assert placed(applied(steps, EXPAND), "linalg.exp") == [(3, (2, 2))]


def test_ragged_rows_of_an_export_run_from_its_last_op_back_to_the_heads():
    text = (PAYLOADS / "torch" / "attention.mlir").read_text()
    steps = recipe("match: {op: linalg.generic, index: -1, as: c}", "fuse: {target: c, sizes: [0, 3]}")
    assert placed(applied(steps, text), "linalg.batch_matmul") == [(1, (2, None, 8))] * 2


# Consumers


def consume(fields, *names):
    matches = [f"match: {{op: {name}, as: c{place}}}" for place, name in enumerate(names)]
    fusions = [f"fuse_consumer: {{target: c{place}}}" for place in range(len(names))]
    return recipe(EXP, *matches, f"tile: {{target: p, {fields}}}", *fusions)


@pytest.mark.parametrize(("source", "shape"), [("6x3", "11x4"), ("?x3", "?x4")])
@pytest.mark.parametrize("fields", ["sizes: [4, 2]", "threads: [4]"])
def test_tiles_go_straight_into_a_pad_whose_borders_are_filled_once(source, shape, fields):
    module = applied(consume(fields, "tensor.pad"), pad(source, shape))
    assert [depth for depth, _ in placed(module, "linalg.fill")] == [0] * 3
    loop = next(op for op in module.walk() if op.name.startswith("scf.for"))
    assert [str(result.type) for result in loop.results] == [tensor(shape)]


@pytest.mark.parametrize(
    ("text", "middle", "outside"),
    [
        (pad("6x3", "11x4"), "tensor.pad", [(3, 4), (2, 4), (6, 1)]),
        (concat("6x3", 0, "12x3"), "tensor.concat", [(6, 3)]),
    ],
)
def test_the_next_consumer_does_the_rest_before_the_loop(text, middle, outside):
    module = applied(consume("sizes: [2]", middle, "linalg.abs"), text)
    assert placed(module, "linalg.abs") == [*((0, shape) for shape in outside), (1, (2, 3))]


def test_a_concat_takes_two_tiles_of_one_loop_unless_the_loop_cuts_its_dim():
    text = concat("6x3", 1, "6x6", "%p, %p")
    assert placed(applied(consume("sizes: [2]", "tensor.concat"), text), "tensor.concat") == [(1, (2, 6))]
    assert "different places" in refusal(consume("sizes: [0, 2]", "tensor.concat"), text)


@pytest.mark.parametrize(
    ("text", "fields", "expected"),
    [
        (EXPAND, "sizes: [8]", (1, (None, 4, 2))),
        (EXPAND, "sizes: [2]", (1, (1, 2, 2))),
        (EXPAND, "threads: [5]", (1, (None, 2))),
        (collapse("6x0x2", "0x2"), "threads: [3]", (1, (2, 0, 2))),
        (collapse("3x4x2", "12x2"), "sizes: [1, 3]", (2, (None, 2))),
        (collapse("?x?x2", "?x2"), "sizes: [2, 2]", (2, (None, None, 2))),
    ],
)
def test_a_consumer_comes_in_past_a_reshape(text, fields, expected):
    module = applied(consume(fields, "linalg.abs"), text)
    assert placed(module, ops_named(module, "math.absf")[0].parent_op.name)[-1] == expected


def test_a_reshape_itself_comes_in_only_where_tiles_stay_windows():
    assert placed(applied(consume("sizes: [4]", "tensor.expand_shape"), EXPAND), "tensor.expand_shape") == [
        (1, (1, 4, 2))
    ]
    assert "aim at the op that uses its result" in refusal(consume("sizes: [3]", "tensor.expand_shape"), EXPAND)
