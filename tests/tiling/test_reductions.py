import pytest
from support import applied, ops_named, recipe, refusal
from tiling.payloads import HORNER, LAST, MM, SUM, function, generic, matmul, placed

WITH_INDEX = """%j = linalg.index 1 : index
    %n = arith.index_cast %j : index to i32
    %f = arith.sitofp %n : i32 to f32
    %t = arith.mulf %f, %x : f32
    %v = arith.addf %t, %acc : f32"""
MAXIMUM = "%v = arith.maximumf %x, %acc fastmath<ninf> : f32"
RESIDUAL = "%less = arith.subf %acc, %x fastmath<ninf> : f32\n%v = math.fma %x, %x, %less : f32"


def rows(body, shape="3x12"):
    return function(
        {"a": shape, "d": "3"}, generic("r", "i, j", "pr", ("a", shape, "i, j"), ("d", "3", "i"), body), ("r", "3")
    )


@pytest.mark.parametrize("body", [RESIDUAL, WITH_INDEX, MAXIMUM])
@pytest.mark.parametrize(
    ("fields", "partials"),
    [
        ("sizes: [0, 5]", (3, 5)),
        ("sizes: [2, 4]", (3, 4)),
        ("threads: [0, 7]", (3, 7)),
        ("sizes: [0, 5], loop: forall", (3, 3)),
    ],
)
def test_tile_reduction(body, fields, partials):
    module = applied(recipe(LAST, f"tile_reduction: {{target: op, {fields}}}"), rows(body))
    assert placed(module, "linalg.fill") == [(0, partials)]
    assert placed(module, "linalg.reduce") == [(0, (3,))]
    assert "ninf" not in str(module)


def test_tile_reduction_of_a_dynamic_dim_keeps_handles_and_dim_names():
    steps = recipe(MM, "tile_reduction: {target: mm, sizes: {k: 4}}", "tile: {target: mm, sizes: {m: 5}}")
    assert placed(applied(steps, matmul(k="?")), "linalg.generic") == [(2, (5, 12, None))]


@pytest.mark.parametrize("body", [RESIDUAL, WITH_INDEX, MAXIMUM])
@pytest.mark.parametrize(
    ("fields", "partials", "view"),
    [("position: 1", (3, 4), (3, 4, 3)), ("inner_parallel: true", (4, 3), (3, 3, 4))],
)
def test_split_reduction(body, fields, partials, view):
    module = applied(recipe(LAST, f"split_reduction: {{target: op, factor: 4, {fields}}}"), rows(body))
    assert placed(module, "linalg.generic") == [(0, partials), (0, (3,))]
    assert placed(module, "tensor.expand_shape") == [(0, view)]


@pytest.mark.parametrize("body", [SUM, WITH_INDEX, MAXIMUM])
@pytest.mark.parametrize("shape", ["3x12", "3x?"])
@pytest.mark.parametrize("inner", ["true", "false"])
def test_split_reduction_by_a_factor_that_may_not_divide(body, shape, inner):
    steps = recipe(LAST, f"split_reduction: {{target: op, factor: 5, inner_parallel: {inner}}}")
    assert placed(applied(steps, rows(body, shape)), "linalg.generic") == [(0, (5, 3)), (0, (3,)), (0, (3,))]


@pytest.mark.parametrize("step", ["tile", "tile_reduction"])
def test_a_size_that_is_dynamic_only_in_its_type(step):
    body = """%x = tensor.cast %a : tensor<3x12xf32> to tensor<?x12xf32>
        %init = tensor.cast %d : tensor<3xf32> to tensor<?xf32>
        %r = linalg.reduce { arith.addf } ins(%x : tensor<?x12xf32>) outs(%init : tensor<?xf32>) dimensions = [1]"""
    steps = recipe("match: {op: linalg.reduce, as: op}", f"{step}: {{target: op, sizes: [0, 4]}}")
    assert len(ops_named(applied(steps, function({"a": "3x12", "d": "3"}, body, ("r", "?"))), "scf.for")) == 1


def test_dim_names_follow_a_split_reduction():
    steps = recipe(MM, "split_reduction: {target: mm, factor: 2}", "tile: {target: mm, sizes: {n: 3}}")
    assert ops_named(applied(steps, matmul(k=8)), "linalg.generic")[0].result.type.shape == (2, 10, 3)


@pytest.mark.parametrize(
    ("step", "text", "message"),
    [
        ("tile_reduction: {target: op, sizes: [0, 4]}", rows(HORNER), "associative"),
        ("tile_reduction: {target: op, sizes: [0, 4]}", rows("%v = arith.subf %x, %acc : f32"), "associative"),
        ("tile_reduction: {target: op, sizes: [2]}", rows(SUM), "give a size to one of [1]"),
        ("split_reduction: {target: op, factor: 4}", rows(HORNER), "associative"),
        ("split_reduction: {target: op, factor: 13}", rows(SUM), "too few for 13 parts"),
        ("split_reduction: {target: op, factor: 3, dim: 0}", rows(SUM), "not a reduction"),
        ("split_reduction: {target: op, factor: 3, position: 2}", rows(SUM), "no new one can go at 2"),
    ],
)
def test_refusals(step, text, message):
    assert message in refusal(recipe(LAST, step), text)
