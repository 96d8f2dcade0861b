import numpy as np
import pytest
from support import applied, ops_named, recipe, refusal
from tiling.payloads import MM, function, matmul, named, placed

import transform_dsl as td


def hoisting(tile, layout, operand, fields, *more):
    find = f"producer: {{target: mm, operand: {operand}, as: moved}}"
    return recipe(
        MM, f"tile: {{target: mm, {tile}}}", layout, find, *more, f"hoist_layout: {{target: moved, {fields}}}"
    )


PACK_B, PACK_ALL = "pack: {target: mm, sizes: {n: 2}}", "pack: {target: mm, sizes: {m: 4, n: 5}}"
PAD = "pad: {target: mm, copy_back: materialize}"


@pytest.mark.parametrize(
    ("tile", "count", "buffer"),
    [
        ("sizes: [5, 4, 3]", 1, (2, (3, 3, 2, 2))),
        ("sizes: [5, 4, 3]", 3, (0, (3, 3, 3, 2, 2))),
        ("sizes: [5, 4], loop: forall", 9, (0, (3, 7, 2, 2))),
    ],
)
def test_the_buffer_has_a_dim_for_each_loop_that_the_pack_depends_on(tile, count, buffer):
    module = applied(hoisting(tile, PACK_B, 1, f"loops_out: {count}"), matmul())
    outer = [op for op in ops_named(module, "linalg.pack")[0].ancestors() if op.name.startswith("scf.")]
    assert (buffer[0], outer[-1 - buffer[0]].results[0].type.shape) == buffer
    assert not outer[-1 - buffer[0]].contains(ops_named(module, "linalg.generic")[0])
    assert outer[0].name == ("scf.forall" if "forall" in tile else "scf.for")


def test_a_transposed_pad_is_stored_so_and_turned_back():
    module = applied(hoisting("sizes: [4, 6]", PAD, 0, "loops_out: 2, transpose: [1, 0]"), matmul())
    assert placed(module, "linalg.transpose") == [(1, (7, 4)), (2, (4, 7))]


@pytest.mark.parametrize("text", [matmul(), matmul("?", "?", "?")])
def test_an_accumulator_stays_packed_through_the_reduction_loop(text):
    steps = hoisting("sizes: {k: 2}", PACK_ALL, -1, "loops_out: 1", "tile: {target: mm, sizes: [1]}")
    module = applied(steps, text)
    (depth,) = [op for op in ops_named(module, "scf.for") if op.parent_op.name == "func.func" and op.find(type(op))]
    assert [result.type.rank for result in depth.results] == [4]
    assert not depth.contains(ops_named(module, "linalg.unpack")[0])


def test_accumulators_of_inner_loops_get_a_buffer_too():
    module = applied(hoisting("sizes: [4, 0, 2], order: [k, m]", PAD, -1, "loops_out: 2"), matmul())
    shapes = [op.results[0].type.shape for op in ops_named(module, "scf.for")]
    assert shapes == [(3, 4, 12)] * 3 + [(10, 12)]


def in_loop(body, trips="%c2"):
    start = """%c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %c2 = arith.constant 2 : index
        %n = tensor.dim %a, %c0 : tensor<?xf32>"""
    loop = f"%r = scf.for %i = %c0 to {trips} step %c1 iter_args(%acc = %d) -> tensor<3xf32> {{"
    pad = "tensor.pad %s low[0] high[1] { ^bb0(%j: index): tensor.yield %zero : f32 } : tensor<3xf32> to tensor<4xf32>"
    return function(
        {"a": "?", "d": "3"},
        f"{start}\n{loop}\n{body.replace('PAD', pad)}\nscf.yield %y : tensor<3xf32> }}",
        ("r", "3"),
    )


HOIST_PAD = recipe("match: {op: tensor.pad, as: p}", "hoist_layout: {target: p, loops_out: 1}")


def crop(source, offset=0):
    return f"%y = tensor.extract_slice %{source}[{offset}] [3] [1] : tensor<4xf32> to tensor<3xf32>"


def test_a_slice_is_not_taken_for_a_loop_that_never_runs():
    text = in_loop(
        "%s = tensor.extract_slice %a[0] [3] [1] : tensor<?xf32> to tensor<3xf32>\n%p = PAD\n" + crop("p"), "%n"
    )
    assert td.run(applied(HOIST_PAD, text), np.zeros(0, np.float32), np.float32([1, 2, 3])).tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (named("u", "exp", [("p", "4")], ("p", "4")) + crop("u"), "padding, which would no longer be reset"),
        (crop("p", 1), "not the same window"),
    ],
)
def test_accumulators_that_cannot_stay_padded(update, message):
    assert message in refusal(HOIST_PAD, in_loop("%p = PAD\n" + update).replace("%s", "%acc"))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (hoisting("sizes: [4]", PAD, 0, "loops_out: 1, transpose: [0, 0]"), "[0, 0] is no order"),
        (hoisting("sizes: [4], loop: forall", PAD, -1, "loops_out: 1"), "scf.forall has its own part"),
        (
            recipe(MM, PACK_B, "producer: {target: mm, operand: 1, as: p}", "hoist_layout: {target: p, loops_out: 1}"),
            "not directly inside",
        ),
    ],
)
def test_refusals(steps, message):
    assert message in refusal(steps, matmul())


INSERT = "%y = tensor.insert_slice %t into %acc[0] [3] [1] : tensor<3xf32> into tensor<3xf32>"


@pytest.mark.parametrize(("dest", "insert"), [("%scratch", ""), ("%d", ""), ("%scratch", INSERT)])
def test_hoist_finds_an_accumulator_that_is_written_to_another_tensor(dest, insert):
    body = f"""%scratch = tensor.empty() : tensor<3xf32>
        %v = vector.transfer_read %acc[%c0], %zero {{in_bounds = [true]}} : tensor<3xf32>, vector<3xf32>
        %w = arith.addf %v, %v : vector<3xf32>
        {"%t" if insert else "%y"} = vector.transfer_write %w, {dest}[%c0] : vector<3xf32>, tensor<3xf32>
        {insert}"""
    (loop,) = ops_named(applied(recipe("hoist: {}"), in_loop(body)), "scf.for")
    assert [str(result.type) for result in loop.results] == ["vector<3xf32>"]


def test_a_whole_accumulator_of_dynamic_size_is_hoisted_with_the_fix_that_its_refusal_gives():
    def padded(fields):
        return hoisting("sizes: {k: 4}", f"pad: {{target: mm, multiple_of: {{m: 5}}, {fields}}}", -1, "loops_out: 1")

    with pytest.raises(td.Refused, match="copy_back: copy"):
        applied(padded("copy_back: none"), matmul(m="?"))
    assert ops_named(applied(padded("copy_back: copy"), matmul(m="?")), "tensor.pad")[0].parent_op.name == "func.func"
